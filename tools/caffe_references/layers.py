"""The layers of BVLC's Caffe."""

import numpy as np

from tools.caffe_references.recording import Case


def record_all(count):
    for record in (_activations, _arithmetic, _normalization, _movement, _reductions, _products, _other_windows):
        with Case(record.__name__.lstrip("_")) as c:
            record(c)
    for number in range(count):
        for record in (_convolutions, _pools):
            with Case(f"{record.__name__.lstrip('_')}_{number}") as c:
                record(c)


def _activations(c):
    x = c.input(1, 3, 2, 3)
    for op_type in ("AbsVal", "BNLL", "Sigmoid", "TanH", "ReLU", "ELU", "PReLU", "Dropout", "Exp", "Threshold"):
        c.layer(op_type, x)
    c.layer("ReLU", x, "relu", "negative_slope: 0.2")
    c.layer("PReLU", x, "prelu", "channel_shared: true")
    c.layer("ELU", x, "elu", "alpha: 0.4")
    c.layer("Threshold", x, "threshold", "threshold: 0.7")
    c.layer("Exp", x, "exp", "base: 2 scale: 0.5 shift: 1")
    c.layer("Log", x, "log", "base: 10 scale: 0.5 shift: 2")
    for options in ("scale: -2 shift: 1", "power: 2 shift: 0.5", "power: -0.5 shift: 3"):
        c.layer("Power", x, "power", options)


def _arithmetic(c):
    x, y, plane, gain = c.input(2, 3, 2, 2), c.input(2, 3, 2, 2), c.input(3, 2), c.input(2, 3)
    for options in ("", "coeff: 1 coeff: -0.5 coeff: 2", "operation: PROD", "operation: 2"):
        c.layer("Eltwise", f"{x} {y} {x}", "eltwise", options)
    for op_type in ("Scale", "Bias"):
        for options in ("", "axis: 2 num_axes: -1", "num_axes: 0", "axis: -3 num_axes: 2"):
            c.layer(op_type, x, op_type.lower(), options)
        c.layer(op_type, f"{x} {plane}")
    c.layer("Scale", x, "scale", "bias_term: true")
    c.layer("Scale", f"{x} {gain}", "scale", "axis: 0 bias_term: true")
    c.layer("Bias", f"{x} {c.layer('Parameter', '', 'parameter', 'shape { dim: 3 }')}")


def _normalization(c):
    x = c.input(2, 4, 3, 3)
    for factor in (1, 999.982, 0):
        statistics = c.noise(4) * factor, np.abs(c.noise(4)) * factor, [factor]
        c.layer("BatchNorm", x, "batch_norm", "eps: 0.05", blobs=statistics)
    c.layer("BatchNorm", x, "batch_norm", "use_global_stats: false")
    c.layer("LRN", x)
    for region in ("ACROSS_CHANNELS", "WITHIN_CHANNEL"):
        c.layer("LRN", x, "lrn", f"local_size: 3 alpha: 0.5 beta: 0.6 k: 2 norm_region: {region}")
    for options in ("", "across_channels: true eps: 0.3", "normalize_variance: false"):
        c.layer("MVN", x, "mvn", options)


def _movement(c):
    x = c.input(2, 4, 3, 5)
    c.layer("Split", x, tops=2)
    c.layer("Silence", c.layer("ReLU", x), tops=0)
    for options in ("", "axis: -1", "concat_dim: 0"):
        c.layer("Concat", f"{x} {x}", "concat", options)
    for options, tops in (("", 2), ("axis: 3 slice_point: 1 slice_point: 3", 3), ("slice_dim: 0", 2)):
        c.layer("Slice", x, "slice", options, tops)
    for options in ("", "axis: 2", "axis: 0 end_axis: -3"):
        c.layer("Flatten", x, "flatten", options)
    for options in (
        "shape { dim: 0 dim: -1 dim: 5 }",
        "shape { dim: [2, 2] } axis: 1 num_axes: 1",
        "shape { dim: 1 } axis: -1 num_axes: 0",
    ):
        c.layer("Reshape", x, "reshape", options)
    for options in ("", "offset: 1", "axis: 1 offset: [2, 0, 1]"):
        c.layer("Crop", f"{x} {c.input(2, 2, 2, 3)}", "crop", options)
    c.layer("Tile", x, "tile", "axis: 2 tiles: 2")
    c.layer("BatchReindex", f"{x} {c.input(data=[1, 1, 0])}")


def _reductions(c):
    x = c.input(data=c.random.permutation(48).reshape(2, 4, 3, 2) / 16 - 1)
    for options in ("", "axis: -1"):
        c.layer("Softmax", x, "softmax", options)
    for options in (
        "axis: 1",
        "operation: ASUM axis: 2",
        "operation: SUMSQ axis: -1",
        "operation: MEAN axis: 1 coeff: 3",
    ):
        c.layer("Reduction", x, "reduction", options)
    for options in ("", "top_k: 2 out_max_val: true", "axis: 1 top_k: 2", "axis: -2 out_max_val: true"):
        c.layer("ArgMax", x, "argmax", options)


def _products(c):
    x = c.input(3, 2, 2, 2)
    for options in ("", "bias_term: false axis: 2", "transpose: true"):
        c.layer("InnerProduct", x, "inner_product", f"num_output: 5 {options}")
    c.layer("Embed", c.input(data=[[3, 0, 1]]), "embed", "num_output: 2 input_dim: 4")
    continues = c.input(data=[[0, 0], [1, 1], [1, 0]])
    for op_type in ("LSTM", "RNN"):
        c.layer(op_type, f"{x} {continues}", "recurrent", "num_output: 3")


def _other_windows(c):
    x = c.input(1, 2, 7, 8)
    c.layer("Convolution", f"{x} {c.input(1, 2, 7, 8)}", "convolution", "num_output: 1 kernel_size: 5", tops=2)
    c.layer("Convolution", c.input(1, 2, 6), "convolution", "num_output: 2 kernel_size: 3")
    c.layer("Im2col", x, "convolution", "kernel_size: 2 stride: 3 pad: 1")
    for method in ("MAX", "AVE"):
        c.layer("Pooling", x, "pooling", f"pool: {method} global_pooling: true")
        c.layer("SPP", x, "spp", f"pool: {method} pyramid_height: 3")
    distinct = c.input(data=c.random.permutation(60).reshape(1, 2, 5, 6) / 16)
    c.layer("Pooling", distinct, "pooling", "kernel_size: 3 stride: 2 pad: 1", tops=2)


def _spelt(c, name, low, high, repeated):
    first, second = c.random.randint(low, high + 1, 2)
    stem = name.replace("_size", "")
    forms = f"{name}: {first}", f"{stem}_h: {first} {stem}_w: {second}", f"{name}: {first} {name}: {second}"
    return c.pick(*forms[: 2 + repeated])


def _window(c, repeated):
    ranges = ("kernel_size", 2, 3), ("stride", 1, 2), ("pad", 0, 1)
    return " ".join(_spelt(c, *each, repeated) for each in ranges)


def _convolutions(c):
    x = c.input(1, 4, 5, 6)
    for op_type in ("Convolution", "Deconvolution"):
        options = f"num_output: 2 group: {c.pick(1, 2)} dilation: {c.pick(1, 2)} bias_term: {c.pick('true', 'false')}"
        c.layer(op_type, x, "convolution", f"{options} {_window(c, repeated=True)}")


def _pools(c):
    x = c.input(1, 1, *c.random.randint(4, 9, 2))
    for method in ("MAX", "AVE", "AVE"):
        c.layer("Pooling", x, "pooling", f"pool: {method} {_window(c, repeated=False)}")
