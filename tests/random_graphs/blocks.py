"""Random blocks of well-known networks. Like a layer, each takes a sketch and a picture, and may return None."""

from tests.random_graphs import layers
from tests.random_graphs.sketch import exact_in_fp16


def _conv(s, x, outputs, size=1, stride=1, dilation=1, groups=1, pads=None):
    inputs = s.shape(x)[1] // groups
    return s.add(
        "Conv",
        x,
        exact_in_fp16(s.rng.standard_normal((outputs, inputs, size, size)) * (inputs * size * size) ** -0.5),
        s.noise([outputs], 0.3),
        group=groups,
        strides=[stride] * 2,
        dilations=[dilation] * 2,
        pads=pads or [size // 2 * dilation] * 4,
    )


def _depthwise(s, x, size=3, **window):
    return _conv(s, x, s.shape(x)[1], size, groups=s.shape(x)[1], **window)


def _activated(s, x):
    return s.add("Relu", x) if s.chance(0.5) else layers.activation(s, x)


def _excited(s, x):
    squeezed = s.add("Relu", _conv(s, s.add("GlobalAveragePool", x), 8))
    return s.add("Mul", x, s.add(s.pick("Sigmoid", "HardSigmoid"), _conv(s, squeezed, s.shape(x)[1])))


def inverted_residuals(s, x):
    """MobileNet's blocks, dilated as in DeepLab or not."""
    channels, dilation, size = s.shape(x)[1], s.pick(1, 2, 2, 3, 4, 6), s.pick(3, 3, 5)
    for _ in range(s.between(1, 3)):
        wide = _activated(s, _conv(s, x, min(channels * s.pick(2, 4, 6), 128)))
        wide = _activated(s, _depthwise(s, wide, size, dilation=dilation))
        narrow = _conv(s, _excited(s, wide) if s.chance(0.4) else wide, channels)
        x = s.add("Add", x, s.add("Relu", narrow) if s.chance(0.3) else narrow)
    return x


def halving(s, x):
    """A depthwise layer at stride 2, padded as by TensorFlow or as by PyTorch."""
    wide, size = _activated(s, _conv(s, x, s.pick(24, 48, 96))), s.pick(3, 3, 5)
    if min(s.shape(x)[2:]) < size:
        return None
    pads = s.pick(None, [size // 2 - 1] * 2 + [size // 2] * 2)
    return _conv(s, _activated(s, _depthwise(s, wide, size, stride=2, pads=pads)), s.between(8, 32))


def _bottleneck(s, x, outputs, strides, dilation=1):
    narrow = s.pick(8, 16, 32, 64)
    y = _activated(s, _conv(s, x, narrow, stride=strides[0]))
    y = _conv(s, _activated(s, _conv(s, y, narrow, 3, strides[1], dilation, s.pick(1, 1, 4))), outputs)
    return _activated(s, s.add("Add", y, x if s.shape(x) == s.shape(y) else _conv(s, x, outputs, stride=max(strides))))


def bottlenecks(s, x):
    """The end of one of ResNet's stages and the start of the next, whose stride is in either of two layers."""
    x = _bottleneck(s, x, s.shape(x)[1], (1, 1), s.pick(1, 1, 1, 2, 4))
    return _bottleneck(s, x, s.pick(24, 32, 64), s.pick((2, 1), (2, 1), (1, 2), (1, 1)))


def shuffle_units(s, x):
    n, channels, height, width = s.shape(x)
    groups = s.pick(2, 2, 3)
    size = channels // groups
    for _ in range(s.between(1, 3) if size else 0):
        kept, changed = (s.add("Slice", x, [first], [stop], [1]) for first, stop in ((size, groups * size), (0, size)))
        changed = _activated(s, _conv(s, _depthwise(s, _activated(s, _conv(s, changed, size))), size, s.pick(1, 1, 3)))
        joined = s.add("Concat", *s.pick((kept, changed), (changed, kept)), axis=1)
        grouped = s.add("Reshape", joined, [n, groups, size, height, width])
        x = s.add("Reshape", s.add("Transpose", grouped, perm=[0, 2, 1, 3, 4]), [n, -1, height, width])
    return x if size else None


def blaze(s, x):
    """MediaPipe's block, whose shortcut has channels of zeros added."""
    before, after = s.pick(0, 0, 2), s.pick(0, 4, 7)
    y = _conv(s, _depthwise(s, x, s.pick(3, 5)), s.shape(x)[1] + before + after)
    return _activated(s, s.add("Add", y, s.add("Pad", x, [0, before, 0, 0, 0, after, 0, 0])))


def repvgg(s, x):
    channels = s.shape(x)[1]
    groups = s.pick(1, channels)
    branches = [layers.batch_norm(s, y) for y in (x, *(_conv(s, x, channels, k, groups=groups) for k in (1, 3)))]
    return _activated(s, s.add("Sum", *s.rng.permutation(branches).tolist()))


def split_attention(s, x):
    (n, _, *size), count, channels = s.shape(x), s.between(2, 3), s.pick(8, 20, 32)
    stack = s.add("Reshape", s.add("Relu", _conv(s, x, count * channels, 3)), [n, count, channels, *size])
    scores = _conv(s, s.add("GlobalAveragePool", s.add("ReduceSum", stack, [1], keepdims=0)), count * channels)
    gates = s.add("Sigmoid", s.add("Reshape", scores, [n, count, channels, 1, 1]))
    return s.add("ReduceSum", s.add("Mul", stack, gates), [1], keepdims=0)


def _halved(s, op_type, x):
    size = s.pick(2, 2, 3)
    if min(s.shape(x)[2:]) < size:
        return x
    return s.add(op_type, x, kernel_shape=[size] * 2, strides=[2, 2], ceil_mode=s.between(0, 1))


def dense_block(s, x):
    for _ in range(s.between(1, 3)):
        new = _conv(s, s.add("Relu", layers.batch_norm(s, x)), 8, s.pick(1, 3))
        x = s.add("Concat", x, new, axis=1)
    return _halved(s, "AveragePool", _conv(s, s.add("Relu", layers.batch_norm(s, x)), s.between(8, 32)))


def pooled(s, x):
    y = layers.activation(s, _conv(s, x, s.between(4, 32), 3))
    return _halved(s, "MaxPool", s.pick(layers.batch_norm, _excited, lambda s, y: y)(s, y))


def pyramid(s, x):
    """DeepLab's head: dilated branches, and the mean of the whole picture."""
    n, _, *size = s.shape(x)
    mean = _activated(s, _conv(s, s.add("GlobalAveragePool", x), 96))
    parts = [s.add("Resize", mean, "", "", [n, 96, *size], mode=s.pick("nearest", "linear"))]
    parts += [_activated(s, _conv(s, x, 16, 3, dilation=s.pick(1, 2, 6, 12))) for _ in range(s.between(1, 2))]
    return _activated(s, _conv(s, s.add("Concat", *s.rng.permutation(parts).tolist(), axis=1), s.between(2, 24)))


def decoder(s, x):
    if s.values[x].size > 40_000:
        return None
    factor = s.pick(2, 2, 2, 4, 8) if s.values[x].size < 8_000 else 2
    x = s.add("Resize", x, "", [1.0, 1.0, factor, factor], mode=s.pick("nearest", "linear", "linear"))
    return _activated(s, _conv(s, x, s.between(2, 16), 3))


def deep_residual(s, x):
    """ResNet's last blocks, whose layers have more inputs than one stage takes."""
    if s.values[x].size > 400 * s.shape(x)[1]:
        return None
    wide = s.add("Relu", _conv(s, x, s.pick(256, 460, 512)))
    outputs = s.pick(64, 130)
    return _activated(s, s.add("Add", *s.rng.permutation([_conv(s, wide, outputs, 3), _conv(s, x, outputs)]).tolist()))


def heads(s, x):
    """Narrow branches of two layers each, as in YuNet and in receptive field blocks, and Inception's pool branch."""
    size, is_depthwise = s.pick(1, 3, 3, 5), s.chance(0.5)
    firsts = [s.add("Relu", _conv(s, x, s.between(1, 10))) for _ in range(s.between(2, 4))]
    ends = [_depthwise(s, y, size) if is_depthwise else _conv(s, y, s.between(1, 12), size) for y in firsts]
    pooled = s.add("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
    return s.add("Concat", *s.rng.permutation([*ends, _activated(s, _conv(s, pooled, 8))]).tolist(), axis=1)


def scales(s, x):
    """YOLO's head: boxes and scores of each scale are joined and flattened, and then split again."""
    n, boxes, classes = s.shape(x)[0], s.pick(4, 16), s.pick(3, 80, 200)
    if s.values[x].size > 2000 * s.shape(x)[1]:
        return None
    pictures = x, _halved(s, "MaxPool", x)
    joined = [s.add("Concat", _conv(s, y, boxes), _conv(s, s.add("Relu", y), classes), axis=1) for y in pictures]
    flat = s.add("Concat", *(s.add("Reshape", y, [n, boxes + classes, -1, 1]) for y in joined), axis=2)
    scores = s.add("Sigmoid", s.add("Slice", flat, [boxes], [boxes + classes], [1]))
    return s.add("Concat", s.add("Slice", flat, [0], [boxes], [1]), scores, axis=1)


BLOCKS = (
    *(inverted_residuals, inverted_residuals, halving, bottlenecks, bottlenecks, shuffle_units),
    *(blaze, repvgg, split_attention, dense_block, pooled, pyramid, decoder, deep_residual, heads, scales),
)
