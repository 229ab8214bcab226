"""Models that the vendor's compiler is known to get wrong.

Each function draws the user's model, or with `as_compiled` the other model that the vendor's blob computes.
"""

import numpy as np


def relu_after_software_deconv(s, as_compiled):
    y = s.op("ConvTranspose", s.input([1, 4, 5, 5]), s.weights(4, 1, 3, 3), group=4, strides=[2, 2])
    return y if as_compiled else s.op("Relu", y)


def dilated_max_pool(s, as_compiled):
    reach = 1 if as_compiled else 2
    return s.op("MaxPool", s.input([1, 3, 9, 9]), kernel_shape=[3, 3], dilations=[reach] * 2)


def flattening_softmax(s, as_compiled):
    s.opset = 13 if as_compiled else 11
    return s.op("Softmax", s.input([1, 4, 3, 5]), axis=1)


def l2_normalization(s, as_compiled):
    x = s.input([1, 5, 6, 7])
    squares = s.op("ReduceSum", s.op("Pow", x, 2.0), [1])
    if as_compiled:
        return s.op("Div", x, s.op("Sqrt", s.op("Add", squares, 1.0)))
    return s.op("Div", x, s.op("Add", s.op("Sqrt", squares), 1e-6))


def lrn_with_fractional_bias(s, as_compiled):
    return s.op("LRN", s.input([1, 6, 5, 8]), size=3, alpha=0.5, bias=1.0 if as_compiled else 1.75)


def fractional_resize(s, as_compiled):
    scales = np.array([1, 1, *[9 / 5 if as_compiled else 1.95] * 2], np.float32)
    return s.op("Resize", s.input([1, 2, 5, 5]), np.zeros(0, np.float32), scales, mode="linear")


def prelu_with_a_slope_for_each_element(s, as_compiled):
    x, slopes = s.input([1, 3, 4, 5]), s.values([3, 4, 5])
    return s.op("PRelu", x, slopes.ravel()[:3].reshape(3, 1, 1) if as_compiled else slopes)


def average_without_padding(s, as_compiled):
    x = s.input([1, 4, 8, 8])
    return s.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=int(as_compiled))


MISCOMPILES = (
    relu_after_software_deconv,
    dilated_max_pool,
    flattening_softmax,
    l2_normalization,
    lrn_with_fractional_bias,
    fractional_resize,
    prelu_with_a_slope_for_each_element,
    average_without_padding,
)
