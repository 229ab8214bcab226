"""Random layers. Each takes a sketch and a tensor, and returns a new tensor, or None if the tensor does not suit it."""

import math

import numpy as np


def _divisors(number):
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def _window(s, sizes, kernels, dilate=True, pad_limit=None):
    """Return the attributes of a window that fits: mostly square and centred, sometimes neither."""
    count, regular = len(sizes), s.chance(0.6)

    def per_axis(*options):
        return [s.pick(*options)] * count if regular else [s.pick(*options) for _ in sizes]

    kernel, strides = per_axis(*kernels), per_axis(1, 1, 1, 1, 2, 2, 2, 3, 4)
    dilations = per_axis(1, 2, 2, 3, 6) if dilate and s.chance(0.2) else [1] * count
    style, befores, afters = s.pick("centred", "centred", "none", "tensorflow", "uneven"), [], []
    for axis, size in enumerate(sizes):
        reach = (kernel[axis] - 1) * dilations[axis]
        same = max(reach - (size - 1) % strides[axis], 0)
        pads = {
            "centred": (reach // 2, reach // 2),
            "none": (0, 0),
            "tensorflow": (same // 2, same - same // 2),
            "uneven": (s.between(0, reach + 1), s.between(0, reach + 1)),
        }[style]
        before, after = (min(pad, pad_limit(kernel[axis])) if pad_limit else pad for pad in pads)
        if size + before + after <= reach or (pad_limit and size <= reach and dilations[axis] > 1):
            kernel[axis], before, after = 1, 0, 0
        befores.append(before)
        afters.append(after)
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": befores + afters}


def _grouping(s, channels, outputs):
    kind = s.pick("dense", "dense", "dense", "depthwise", "grouped")
    if kind == "depthwise":
        return channels, channels * s.pick(1, 1, 1, 2)
    groups = s.pick(*_divisors(channels)[:5]) if kind == "grouped" else 1
    return groups, groups * max(outputs // groups, 1)


def _bias(s, count):
    return [s.noise([count], 0.3)] if s.chance(0.7) else []


def conv(s, x, outputs=None, keep_size=False):
    shape = s.shape(x)
    if not 3 <= len(shape) <= 5:
        return None
    if keep_size:
        size, count = s.pick(1, 3, 3, 5), len(shape) - 2
        window = {"kernel_shape": [size] * count, "pads": [size // 2] * 2 * count}
        groups = s.pick(1, 1, math.gcd(shape[1], outputs))
    else:
        window = _window(s, shape[2:], (1, 1, 2, 3, 3, 3, 4, 5, 7) if len(shape) < 5 else (1, 2, 3))
        groups, outputs = _grouping(s, shape[1], outputs or s.between(1, 24))
    weights = (outputs, shape[1] // groups, *window["kernel_shape"])
    return s.add(
        "Conv", x, s.noise(weights, math.prod(weights[1:]) ** -0.5), *_bias(s, outputs), group=groups, **window
    )


def conv_transpose(s, x, outputs=None):
    shape = s.shape(x)
    if len(shape) not in (3, 4):
        return None
    count = len(shape) - 2
    kernel, strides = ([s.pick(*options) for _ in range(count)] for options in ((1, 2, 2, 3, 4, 5), (1, 2, 2, 2, 3)))
    if s.chance(0.6):
        kernel, strides = kernel[:1] * count, strides[:1] * count
    groups, outputs = _grouping(s, shape[1], outputs or s.between(1, 12))
    weights = s.noise((shape[1], outputs // groups, *kernel), (shape[1] / groups * math.prod(kernel) / 2) ** -0.5)
    return s.add(
        "ConvTranspose",
        x,
        weights,
        *_bias(s, outputs),
        group=groups,
        strides=strides,
        dilations=[s.pick(1, 1, 1, 1, 2) for _ in kernel],
        pads=[s.between(0, (size - 1) // 2) for size in kernel * 2],
        output_padding=[s.between(0, stride - 1) * s.chance(0.4) for stride in strides],
    )


def pool(s, x):
    shape = s.shape(x)
    if not 3 <= len(shape) <= 5:
        return None
    op_type = s.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    window = _window(
        s, shape[2:], (1, 2, 2, 3, 3, 3, 5, 7) if len(shape) < 5 else (1, 2, 3), s.chance(0.5), lambda k: k - 1
    )
    if op_type == "AveragePool":
        window["count_include_pad"] = s.between(0, 1)
    return s.add(op_type, x, ceil_mode=int(max(window["dilations"]) == 1 and s.chance(0.3)), **window)


def global_pool(s, x):
    return s.add(s.pick("GlobalAveragePool", "GlobalMaxPool"), x) if len(s.shape(x)) >= 3 else None


def resize(s, x):
    shape = s.shape(x)
    if len(shape) != 4:
        return None
    factor = s.pick(2, 2, 3, None, None)
    sizes = [size * factor if factor else s.between(max(size // 2, 1), 2 * size) for size in shape[2:]]
    attributes = {
        "mode": s.pick("nearest", "nearest", "linear", "linear", "cubic"),
        "coordinate_transformation_mode": s.pick("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"),
        "nearest_mode": s.pick("floor", "floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
    }
    return s.add("Resize", x, "", "", [*shape[:2], *sizes], **attributes)


def activation(s, x):
    match s.pick("Relu", "Relu", "Relu", "LeakyRelu", "Clip", "PRelu", "Swish", "other", "other"):
        case "Relu":
            return s.add("Relu", x)
        case "LeakyRelu":
            return s.add("LeakyRelu", x, alpha=s.pick(0.01, 0.1, 0.2, 0.37))
        case "Clip":
            return s.add("Clip", x, *s.pick((0.0, 6.0), (0.0, 1.0), (-1.0, 0.75)))
        case "PRelu":
            return s.add("PRelu", x, s.noise(s.pick([1], _per_channel(s.shape(x))), 0.3))
        case "Swish":
            return s.add("Mul", x, s.add("Sigmoid", x))
    others = ("Sigmoid", "Tanh", "Elu", "HardSwish", "HardSigmoid", "Softplus", "Mish", "Abs", "Neg", "Erf", "Selu")
    return s.add(s.pick(*others, "Gelu"), x)


def _per_channel(shape):
    return [size if axis == 1 else 1 for axis, size in enumerate(shape)]


def batch_norm(s, x):
    if len(s.shape(x)) < 2:
        return None
    size = s.shape(x)[1:2]
    parameters = (s.noise(size, 0.6, 0.8), s.noise(size, 0.3), s.noise(size, 0.3), s.rng.uniform(0.5, 2, size))
    return s.add("BatchNormalization", x, *parameters)


def normalize(s, x):
    shape = s.shape(x)
    kind = s.pick("layer", "instance", "lrn")
    if kind == "layer" and shape[-1] > 3:
        return s.add("LayerNormalization", x, s.noise(shape[-1:], 0.2, 1), s.noise(shape[-1:], 0.2), epsilon=1e-3)
    if kind == "instance" and math.prod(shape[2:]) > 3:
        return s.add("InstanceNormalization", x, s.noise(shape[1:2], 0.2, 1), s.noise(shape[1:2], 0.2), epsilon=1e-3)
    if kind == "lrn" and len(shape) == 4:
        return s.add("LRN", x, size=s.pick(3, 5), alpha=0.1, bias=s.pick(1.0, 2.0, 1.5))
    return None


def with_constant(s, x):
    shape = s.shape(x)
    dims = s.pick([], _per_channel(shape), [s.pick(1, size) for size in shape][s.between(0, len(shape) - 1) :])
    op_type = s.pick("Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min")
    if op_type == "Div":
        return s.add("Div", x, s.rng.uniform(0.5, 2, dims))
    return s.add(op_type, *s.pick((x, s.noise(dims)), (x, s.noise(dims)), (s.noise(dims), x)))


def _broadcasts(small, large):
    return len(small) <= len(large) and all(have in (1, want) for have, want in zip(small[::-1], large[::-1]))


def join(s, x):
    others = [name for name in s.values if _broadcasts(s.shape(name), s.shape(x))]
    if s.chance(0.15):
        return s.add("Sum", x, *(s.pick(*others) for _ in range(s.between(2, 4))))
    other = s.pick(*others)
    op_type = s.pick("Add", "Add", "Mul", "Max", "Min", "Add" if other == x else "Sub")
    return s.add(op_type, *s.pick((x, other), (other, x)))


def residual(s, x):
    if len(shape := s.shape(x)) != 4:
        return None
    inner = activation(s, conv(s, x, s.pick(shape[1], max(shape[1] // 2, 1), s.between(1, 24)), keep_size=True))
    return s.add("Add", *s.rng.permutation([x, conv(s, inner, shape[1], keep_size=True)]).tolist())


def excite(s, x):
    if len(shape := s.shape(x)) != 4:
        return None
    return s.add("Mul", x, s.add("Sigmoid", conv(s, s.add("GlobalAveragePool", x), shape[1], keep_size=True)))


def branches(s, x, most=24):
    if len(s.shape(x)) != 4:
        return None
    parts = [activation(s, conv(s, x, s.between(1, most), keep_size=True)) for _ in range(s.between(1, 3))]
    parts.append(s.pick(x, x, None) or s.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4))
    return s.add("Concat", *s.rng.permutation(parts).tolist(), axis=1)


def _axis(s, x):
    return s.between(0, len(s.shape(x)) - 1)


def concat(s, x):
    axis, shape = _axis(s, x), s.shape(x)
    others = [
        name
        for name, value in s.values.items()
        if value.ndim == len(shape) and np.array_equal(np.delete(value.shape, axis), np.delete(shape, axis))
    ]
    parts = [x, *(s.pick(*others) for _ in range(s.between(1, 3)))]
    if s.chance(0.15):
        parts.append(s.noise([s.between(1, 3) if index == axis else size for index, size in enumerate(shape)]))
    return s.add("Concat", *s.rng.permutation(parts).tolist(), axis=axis)


def cut(s, x):
    axes = s.rng.permutation(len(s.shape(x)))[: s.between(1, 2)].tolist()
    bounds = []
    for size in (s.shape(x)[axis] for axis in axes):
        low, high, step = s.between(0, (size - 1) // 2), s.between(size // 2, size - 1), s.pick(1, 1, 1, 1, 2, 3, -1)
        bounds.append((low, high + 1, step) if step > 0 else (high, low - size - 1, step))
    starts, ends, steps = zip(*bounds)
    return s.add("Slice", x, starts, ends, axes, steps)


def split(s, x):
    axis = s.pick(_axis(s, x), min(1, len(s.shape(x)) - 1))
    if (size := s.shape(x)[axis]) < 2:
        return None
    first = s.pick(size // 2, s.between(1, size - 1))
    left, right = s.add("Split", x, [first, size - first], axis=axis, outputs=2)
    return s.add("Concat", *s.pick((activation(s, right), left), (left, activation(s, right))), axis=axis)


def pad(s, x):
    shape, mode = s.shape(x), s.pick("constant", "constant", "constant", "reflect", "edge")
    padded = [axis >= len(shape) - 2 or s.chance(0.2) for axis in range(len(shape))]
    widths = [
        s.between(0, min(3, size - 1) if mode == "reflect" else 3) * on for size, on in zip(shape * 2, padded * 2)
    ]
    return s.add("Pad", x, widths, *([s.pick(0.0, 0.0, -1.5)] if mode == "constant" else []), mode=mode)


def transpose(s, x):
    return s.add("Transpose", x, perm=s.rng.permutation(len(s.shape(x))).tolist())


def reshape(s, x):
    shape = list(s.shape(x))
    start = s.between(0, len(shape) - 1)
    stop = s.between(start + 1, len(shape))
    rest, dims = math.prod(shape[start:stop]), []
    for _ in range(s.between(0, min(2, 4 - len(shape) + stop - start))):
        dims.append(s.pick(*(divisor for divisor in range(1, min(rest, 64) + 1) if rest % divisor == 0)))
        rest //= dims[-1]
    return s.add("Reshape", x, [*shape[:start], *dims, rest, *shape[stop:]])


def shuffle(s, x):
    if len(s.shape(x)) != 4:
        return None
    n, c, h, w = s.shape(x)
    if c % 4 == 0 and s.chance(0.4):
        return s.add("DepthToSpace", x, blocksize=2, mode=s.pick("DCR", "CRD"))
    if h % 2 == w % 2 == 0 and s.chance(0.5):
        return s.add("SpaceToDepth", x, blocksize=2)
    grouped = s.add("Reshape", x, [n, s.pick(*_divisors(c)), -1, h, w])
    return s.add("Reshape", s.add("Transpose", grouped, perm=[0, 2, 1, 3, 4]), [n, c, h, w])


def repeat(s, x):
    if s.chance(0.5):
        return s.add("Expand", x, [s.between(1, 4) if size == 1 else 1 for size in s.shape(x)])
    return s.add("Tile", x, [s.pick(1, 1, 2) for _ in s.shape(x)])


def gather(s, x):
    axis = _axis(s, x)
    return s.add("Gather", x, s.rng.integers(-s.shape(x)[axis], s.shape(x)[axis], s.between(1, 7)), axis=axis)


def dense(s, x):
    shape, outputs = s.shape(x), s.between(1, 40)
    if s.chance(0.4) and (features := math.prod(shape[1:])) <= 20_000:
        weights = s.noise((outputs, features), features**-0.5)
        return s.add("Gemm", s.add("Flatten", x), weights, *_bias(s, outputs), transB=1)
    if len(shape) > 1 and s.chance(0.2):
        return s.add("MatMul", s.noise((outputs, shape[-2]), shape[-2] ** -0.5), x)
    return s.add("MatMul", x, s.noise((shape[-1], outputs), shape[-1] ** -0.5))


def attend(s, x):
    shape = s.shape(x)
    if len(shape) < 2 or shape[-2] > 64 or shape[-1] > 512:
        return None
    keys = s.add("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
    return s.add("MatMul", s.add("Softmax", s.add("Div", s.add("MatMul", x, keys), float(shape[-1]))), x)


def reduction(s, x):
    rank = len(s.shape(x))
    axes = s.rng.permutation(rank)[: s.between(1, 2)].tolist()
    op_type = s.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2")
    if math.prod(s.shape(x)[axis] for axis in axes) > 1000 and op_type == "ReduceSum":
        return None
    return s.add(op_type, x, axes, keepdims=int(len(axes) == rank or s.chance(0.7)))


def softmax(s, x):
    axis = _axis(s, x)
    return s.add(s.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=axis) if s.shape(x)[axis] <= 1000 else None


def channels_last(s, x):
    """A section as a converter from TensorFlow writes it."""
    if len(s.shape(x)) != 4:
        return None
    x = s.add("Transpose", x, perm=[0, 2, 3, 1])
    for _ in range(s.between(1, 3)):
        y = s.pick(activation, with_constant, join, concat, cut, pad, softmax, reduction, normalize, split)(s, x)
        x = y if y and len(s.shape(y)) == 4 else x
    return s.add("Transpose", x, perm=[0, 3, 1, 2])


def undone_gain(s, x):
    """Two convolutions. The first has a gain, for all channels or for each, that the second takes back."""
    if len(shape := s.shape(x)) != 4:
        return None
    inner, outputs, size = s.between(2, 24), s.between(1, 12), s.pick(1, 3)
    gain = 10.0 ** s.pick(
        *(np.full(inner, power) for power in (-7, -5, -3, 3, 4, 7)), *s.rng.uniform(-5, 5, (3, inner))
    )
    first = s.rng.standard_normal((inner, shape[1], 3, 3)) / (3 * shape[1] ** 0.5) * gain[:, None, None, None]
    y = s.add("Conv", x, first, 0.3 * s.rng.standard_normal(inner) * gain, pads=[1] * 4)
    y = s.pick(lambda: s.add("Relu", y), lambda: s.add("LeakyRelu", y, alpha=s.pick(0.1, 0.03)), lambda: y)()
    if s.chance(0.3):
        y = s.add(s.pick("MaxPool", "AveragePool"), y, kernel_shape=[3, 3], pads=[1] * 4)
    second = s.rng.standard_normal((outputs, inner, size, size)) / (size * inner**0.5) / gain[:, None, None]
    return s.add("Conv", y, second, *_bias(s, outputs), pads=[size // 2] * 4)
