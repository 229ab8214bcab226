"""Families of small ONNX models that between them make the vendor's compiler emit every stage that it can.

A family takes a `Sketch` and one of its variants, and returns the names of the outputs. The sizes come from the seed.
"""

import numpy as np
from onnx import TensorProto

FAMILIES = {}
PLANAR = {"MYRIAD_ENABLE_HW_ACCELERATION": "NO", "MYRIAD_DISABLE_REORDER": "YES"}


def family(*variants, seeds=1):
    def register(draw):
        for variant in variants or ("any",):
            for seed in range(seeds):
                FAMILIES[f"{draw.__name__}-{variant}-{seed}"] = (draw, variant)
        return draw

    return register


def _activate(s, x, kind):
    match kind:
        case "Linear":
            return x
        case "Clip":
            return s.op("Clip", x, 0.0, s.pick(0.5, 1.5))
        case "LeakyRelu":
            return s.op("LeakyRelu", x, alpha=s.pick(0.1, 0.25, 0.3))
        case "Swish":
            return s.op("Mul", x, s.op("Sigmoid", x))
        case "Mish":
            return s.op("Mul", x, s.op("Tanh", s.op("Softplus", x)))
        case "HSwish":
            return s.op("Div", s.op("Mul", x, s.op("Min", s.op("Relu", s.op("Add", x, 3.0)), 6.0)), 6.0)
        case "Gelu":
            return s.op("Mul", s.op("Mul", x, 0.5), s.op("Add", s.op("Erf", s.op("Div", x, 2**0.5)), 1.0))
        case "Elu":
            return s.op("Elu", x, alpha=s.pick(1.0, 0.5))
    return s.op(kind, x)


@family(
    *("Relu", "LeakyRelu", "Clip", "Elu", "Sigmoid", "Tanh", "Exp", "Erf", "Floor", "Ceil", "Softplus", "Neg"),
    *("Swish", "Mish", "HSwish", "Gelu"),
    seeds=2,
)
def activation(s, kind):
    return _activate(s, s.input(s.shape(1, 2, 3, 4, 5), -4, 4), kind)


@family("Log", "Sqrt", "Reciprocal")
def positive(s, kind):
    return s.op(kind, s.input(s.shape(2, 3, 4), 0.2, 5))


@family()
def rounding(s, _):
    return s.op("Round", s.feed(s.rng.integers(-20, 20, s.shape(3, 4)).astype(np.float32) / 4))


@family("Add", "Mul", "PRelu", "BatchNormalization", "scalars", seeds=3)
def per_channel(s, kind):
    shape = s.image()
    x, count = s.input(shape), shape[1]
    if kind == "BatchNormalization":
        return s.op(kind, x, *(s.values([count], 0.5, 2) for _ in range(4)))
    if kind == "scalars":
        return s.op("Pow", s.op("Add", s.op("Mul", x, 0.75), -0.5), s.pick(2.0, 3.0))
    return s.op(kind, x, s.values([count, 1, 1]))


@family("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", seeds=4)
def eltwise(s, kind):
    shape = s.shape(2, 3, 4, 5)
    shapes = [shape, [size if s.between(0, 2) else 1 for size in shape]][:: s.pick(1, -1)]
    y = s.op(kind, *(s.input(shape, 0.5 if kind in ("Div", "Pow") else -2) for shape in shapes))
    return _activate(s, y, s.pick("Linear", "Relu", "LeakyRelu", "Clip"))


@family("Add", "Mul", "Div", "Max", "Min")
def integers(s, kind):
    shape = s.shape(2, 3)
    return s.op(kind, s.whole_input(shape, -5000, 5000, np.int32), s.whole_input(shape, 1, 9, np.int32))


@family("Equal", "Greater", "Less", "Not", "And", seeds=2)
def condition(s, kind):
    shape = s.shape(2, 3, 4)
    a, b = s.whole_input(shape), s.whole_input(shape)
    if kind == "Not":
        mask = s.op("Not", s.op("Less", a, b))
    elif kind == "And":
        mask = s.op("And", s.op("Less", a, b), s.op("Greater", a, s.whole_input(shape)))
    else:
        mask = s.op(kind, a, b)
    return s.op("Where", mask, s.input(shape), s.input(shape))


@family("U8", "FP32", "to_int", "from_int")
def convert(s, kind):
    shape = s.image()
    if kind == "to_int":
        return s.op("Cast", s.input(shape, -9, 9), to=TensorProto.INT32)
    if kind == "from_int":
        return s.op("Cast", s.whole_input(shape, -99, 99, np.int32), to=TensorProto.FLOAT)
    s.options = {"input_type": kind, "output_type": "FP32"}
    return s.conv(s.whole_input(shape, 0, 255), shape[1], 4)


@family(seeds=8)
def transpose(s, _):
    shape = s.shape(2, 3, 4, 5)
    order = [int(axis) for axis in s.rng.permutation(len(shape))]
    return s.op("Transpose", s.op("Tanh", s.input(shape)), perm=order)


@family("constant", "edge", "reflect", seeds=3)
def pad(s, mode):
    pads = [0, s.between(0, 1), s.between(0, 3), s.between(1, 3), 0, s.between(0, 1), s.between(0, 3), s.between(0, 3)]
    return s.op("Pad", s.input(s.image()), pads, *[1.5] * (mode == "constant"), mode=mode)


@family("Tile", "Expand", "Gather", "Slice", "Concat", "Split", seeds=4)
def movement(s, kind):
    shape = s.shape(2, 3, 4)
    x, axis = s.input(shape), s.between(len(shape) == 4, len(shape) - 1)
    match kind:
        case "Tile":
            return s.op(kind, x, [1] + [s.between(2, 3) for _ in shape[1:]])
        case "Expand":
            return s.op(kind, s.op("Unsqueeze", x, [1]), [shape[0], 3, *shape[1:]])
        case "Gather":
            return s.op(kind, x, s.rng.integers(0, shape[axis], s.pick([5], [2, 3])), axis=axis)
        case "Slice":
            start, end, step = s.pick((1, 99, 2), (-1, -99, -1), (0, -1, 2), (-1, 0, -2))
            return s.op(kind, x, [start], [end], [axis], [step])
        case "Concat":
            return s.op(kind, s.op("Relu", x), x, s.op("Tanh", s.input(shape)), axis=axis)
    return [s.op("Sigmoid", part) for part in s.op(kind, x, [1, shape[axis] - 1], axis=axis, outputs=2)]


@family("DepthToSpace", "SpaceToDepth")
def shuffle(s, kind):
    return s.op(kind, s.input([1, 8, 2 * s.between(2, 5), 2 * s.between(2, 5)]), blocksize=2)


@family("pointwise", "narrow", "wide", "oblong", "dilated", "depthwise", "grouped", "planar", "uneven", seeds=6)
def conv(s, kind):
    shape = s.image((17, 40) if kind == "wide" else (2, 9), (9, 17))
    filters, group = s.between(17, 70) if kind == "wide" else s.between(2, 12), 1
    kernel = {"pointwise": (1, 1), "wide": (3, 3), "oblong": s.pick((1, 7), (7, 1), (2, 3), (4, 4), (5, 3))}.get(
        kind, s.pick((3, 3), (3, 3), (5, 5), (7, 7))
    )
    attributes = {"strides": [s.pick(1, 1, 2, 3)] * 2, "pads": [side // 2 for side in kernel * 2]}
    if s.between(0, 2) == 0:
        attributes["pads"] = [0] * 4
    if kind == "dilated":
        kernel, attributes["dilations"] = (3, 3), [s.between(2, 3), s.between(1, 3)]
    elif kind == "depthwise":
        shape[1] = filters = group = s.between(2, 40)
    elif kind == "grouped":
        group = s.between(2, 3)
        shape[1], filters = shape[1] * group, filters * group
    elif kind == "planar":
        s.options = {"config": PLANAR}
    elif kind == "uneven":
        attributes = {"strides": [s.between(1, 2), s.between(1, 2)], "pads": [s.between(0, 2) for _ in range(4)]}
    y = s.conv(s.input(shape), shape[1], filters, kernel, group, s.between(0, 3) > 0, **attributes)
    return _activate(s, y, s.pick("Linear", "Relu", "LeakyRelu", "Clip"))


@family("rows", "columns", "channels", "dilated", seeds=2)
def tiled_conv(s, kind):
    channels, filters, height, width = {
        "rows": (8, 48, s.between(100, 130), s.between(100, 130)),
        "columns": (40, 8, 12, s.between(520, 700)),
        "channels": (s.between(500, 700), 24, 7, 7),
        "dilated": (8, 8, 16, 24),
    }[kind]
    reach = 1 + (kind == "dilated")
    s.options = {"config": {"MYRIAD_HW_DILATION": "YES"}}
    x = s.input([1, channels, height, width])
    return s.op("Relu", s.conv(x, channels, filters, pads=[reach] * 4, dilations=[reach] * 2))


@family("Linear", "Relu", "LeakyRelu", seeds=2)
def conv_pool(s, kind):
    shape = [1, s.between(3, 20), 2 * s.between(4, 20), 4 * s.between(2, 10)]
    y = _activate(s, s.conv(s.input(shape), shape[1], s.between(8, 40), pads=[1] * 4), kind)
    return s.op("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])


@family("Sigmoid", "Tanh", "Swish", "Elu", seeds=2)
def branches(s, kind):
    """Independent work beside a convolution, which the vendor injects."""
    shape = s.image((8, 16), (12, 24))
    x, count = s.input(shape), shape[1]
    left = _activate(s, s.conv(x, count, count, pads=[1] * 4), kind)
    right = s.op("PRelu", s.conv(x, count, count, (1, 1)), s.values([count, 1, 1]))
    joined = s.op("Concat", s.op("Add", left, right), s.conv(x, count, 5, (5, 5), pads=[2] * 4), axis=1)
    return s.conv(joined, count + 5, 6, (1, 1))


@family("repeated", "kept", seeds=3)
def batch(s, kind):
    shape = [s.between(2, 3), *s.image(sides=(8, 12))[1:]]
    if kind == "kept":
        s.options = {"config": {"MYRIAD_DETECT_NETWORK_BATCH": "NO"}}
    y = s.conv(s.op("Add", s.input(shape), s.input(shape)), shape[1], 6, pads=[1] * 4)
    return [s.op("MaxPool", s.op("Tanh", y), kernel_shape=[3, 3], strides=[2, 2]), s.op("Sigmoid", y)]


@family("even", "uneven", "output_padding", "depthwise", "planar", "planar_depthwise", seeds=3)
def deconv(s, kind):
    shape, kernel = s.image(sides=(4, 8)), [s.between(2, 5), s.between(3, 5)]
    group = shape[1] if "depthwise" in kind else 1
    attributes = {"strides": [2, s.pick(1, 2, 2)], "pads": [s.between(0, 1), s.between(0, 2)] * 2}
    if kind == "uneven":
        attributes["pads"] = [0, 1, 1, 0]
    elif kind == "output_padding":
        attributes["output_padding"] = [1, 0]
    elif "planar" in kind:
        s.options = {"config": PLANAR}
    weights = s.weights(shape[1], 1 if group > 1 else s.between(2, 7), *kernel)
    bias = s.values([weights.shape[1] * group])
    return s.op("ConvTranspose", s.input(shape), weights, bias, group=group, **attributes)


@family("max", "max_padded", "max_ceil", "max_same", "average", "average_padded", "average_real", seeds=4)
def pool(s, kind):
    side, stride = s.pick((3, 1), (3, 2), (5, 1), (2, 2) if "_" not in kind else (3, 2))
    attributes = {"kernel_shape": [side] * 2, "strides": [stride] * 2}
    attributes |= {
        "max_padded": {"pads": [side // 2] * 4},
        "max_ceil": {"ceil_mode": 1},
        "max_same": {"auto_pad": "SAME_UPPER"},
        "average_padded": {"pads": [side // 2] * 4, "count_include_pad": 1},
        "average_real": {"pads": [side // 2] * 4},
    }.get(kind, {})
    if kind == "average_real":  # on the engine, the vendor miscompiles this
        s.options = {"config": {"MYRIAD_ENABLE_HW_ACCELERATION": "NO"}}
    y = s.op("MaxPool" if "max" in kind else "AveragePool", s.input(s.image((2, 40), (7, 20))), **attributes)
    return _activate(s, y, s.pick("Linear", "Linear", "Relu"))


@family("GlobalMaxPool", "GlobalAveragePool", "MaxPool", "AveragePool", seeds=2)
def global_pool(s, kind):
    shape = s.image(sides=(4, 20))
    return s.op(kind, s.input(shape), **({} if "Global" in kind else {"kernel_shape": shape[2:]}))


@family("Gemm", "flat", "point", "constant", "computed", "transposed", seeds=3)
def dense(s, kind):
    rows, inner, columns = s.between(2, 6), s.between(3, 70), s.between(2, 30)
    match kind:
        case "Gemm":
            return s.op("Gemm", s.input([1, inner]), s.weights(columns, inner), s.values([columns]), transB=1)
        case "flat":
            shape = s.image(sides=(2, 5))
            return s.op("MatMul", s.op("Flatten", s.input(shape)), s.weights(columns, int(np.prod(shape))).T)
        case "point":
            return s.conv(s.input([1, inner, 1, 1]), inner, columns, (1, 1))
        case "constant":
            return s.op("MatMul", s.input([rows, inner]), s.weights(columns, inner).T)
        case "transposed":
            return s.op("Gemm", s.input([inner, rows]), s.input([columns, inner]), transA=1, transB=1)
    outer = s.pick([], [3], [1, 3])
    return s.op("MatMul", s.input([*outer, rows, inner]), s.input([*outer, inner, columns]))


@family(seeds=6)
def softmax(s, _):
    shape = s.shape(2, 3, 4, 5)
    return s.op("Softmax", s.input(shape), axis=s.between(1, len(shape) - 1))


@family("LRN", "InstanceNormalization", "MeanVarianceNormalization", "layer", seeds=3)
def normalization(s, kind):
    shape = s.image((5, 9))
    x = s.input(shape)
    match kind:
        case "LRN":
            return s.op(kind, x, size=s.pick(3, 5), alpha=0.5, beta=0.75, bias=s.pick(1.0, 2.0))
        case "InstanceNormalization":
            return s.op(kind, x, s.values([shape[1]]), s.values([shape[1]]))
        case "MeanVarianceNormalization":
            return s.op(kind, x, axes=s.pick([2, 3], [1, 2, 3]))
    centred = s.op("Sub", x, s.op("ReduceMean", x, axes=[3]))
    deviation = s.op("Sqrt", s.op("ReduceMean", s.op("Pow", centred, 2.0), axes=[3]))
    return s.op("Div", centred, s.op("Add", deviation, 1e-4))


@family("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", seeds=4)
def reduction(s, kind):
    s.opset = 11
    shape, keep = s.shape(2, 3, 4, 5), s.between(0, 1)
    axes = sorted({s.between(1, len(shape) - 1) for _ in range(2)})
    s.options = {"config": {"MYRIAD_DISABLE_REORDER": "YES"}}  # the vendor mislabels results of channel-minor data
    return s.op(kind, s.input(shape), axes=axes, keepdims=keep)


@family(seeds=2)
def scattered_sum(s, _):
    """Over neighbouring axes, the vendor sums with a pool."""
    return s.op("ReduceSum", s.input(s.shape(4, 5)), [1, 3])


@family("largest", "smallest", "ArgMax", "ArgMin", seeds=2)
def top_k(s, kind):
    shape = s.shape(2, 4)
    x, axis = s.whole_input(shape), s.between(1, len(shape) - 1)
    if kind.startswith("Arg"):
        return s.op(kind, x, axis=axis)
    values, indices = s.op("TopK", x, [2], axis=axis, largest=int(kind == "largest"), outputs=2)
    return [s.op("Neg", values), s.op("Cast", indices, to=TensorProto.FLOAT)]  # the vendor renames TopK's own outputs


@family("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", seeds=2)
def bilinear(s, coordinates, **attributes):
    shape = s.image(sides=(3, 9))
    sizes = [*shape[:2], s.between(2, 20), s.between(2, 20)]
    empty = np.zeros(0, np.float32)
    attributes = attributes or {"mode": "linear"}
    return s.op("Resize", s.input(shape), empty, empty, sizes, coordinate_transformation_mode=coordinates, **attributes)


@family("floor", "ceil", "round_prefer_floor", "round_prefer_ceil", seeds=3)
def nearest(s, rounding):
    return bilinear(s, s.pick("half_pixel", "asymmetric", "align_corners"), mode="nearest", nearest_mode=rounding)


@family("Relu", "LeakyRelu")
def screlu(s, kind):
    s.options = {"config": {"MYRIAD_ENABLE_REPL_WITH_SCRELU": "YES"}}
    shape = s.image()
    x = s.conv(s.input(shape), shape[1], 8)
    both = s.op("Concat", x, s.op("Neg", x), axis=1)
    return _activate(s, s.op("Add", s.op("Mul", both, s.values([16, 1, 1])), s.values([16, 1, 1])), kind)
