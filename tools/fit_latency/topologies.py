"""The layers of well-known networks, as their papers give them. Each function returns the network's result."""

from __future__ import annotations

from math import ceil
from typing import Any

from tools.image_sketch import Image, Sketch


def _width(channels: float) -> int:
    """Round to a multiple of 8, losing at most a tenth."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * channels)


def _excite(s: Sketch, x: Image, channels: int, activation: str = "Relu", gate: str = "Sigmoid") -> Image:
    return s.op("Mul", x, s.conv(s.conv(s.mean(x), channels, then=activation), x.channels, then=gate))


def vgg(s: Sketch, deep_count: int) -> Image:
    x = s.input
    for channels, count in ((64, 2), (128, 2), (256, deep_count), (512, deep_count), (512, deep_count)):
        for _ in range(count):
            x = s.conv(x, channels, 3)
        x = s.pool(x, 2, 2)
    return s.dense(s.dense(s.dense(x, 4096, "Relu"), 4096, "Relu"), 1000, "Softmax")


def squeezenet(s: Sketch, revised: bool) -> Image:
    x = s.conv(s.input, *((64, 3) if revised else (96, 7)), 2, valid=True)
    for index in range(8):
        if index in ((0, 2, 4) if revised else (0, 3, 7)):
            x = s.caffe_pool(x)
        x = s.conv(x, 16 * (index // 2 + 1))
        x = s.concat(s.conv(x, 4 * x.channels), s.conv(x, 4 * x.channels, 3))
    return s.op("Softmax", s.mean(s.conv(x, 1000)))


def resnet(s: Sketch, counts: tuple[int, ...], style: str) -> Image:
    """`style` is basic, bottleneck, excited (which strides a block's first layer) or slim (a group's last block)."""
    x = s.conv(s.input, 64, 7, 2)
    x = s.caffe_pool(x) if style in ("excited", "slim") else s.pool(x, 3, 2, valid=False)
    for group, count in enumerate(counts):
        width = 64 << group
        for index in range(count):
            stride = 1 + (index == count - 1 and group < 3 if style == "slim" else index == 0 and group > 0)
            if style == "basic":
                y = s.conv(s.conv(x, width, 3, stride), width, 3, then=None)
            else:
                first, second = (stride, 1) if style == "excited" else (1, stride)
                y = s.conv(s.conv(s.conv(x, width, 1, first), width, 3, second), 4 * width, then=None)
            if style == "excited":
                y = _excite(s, y, width // 4)
            if x.channels != y.channels:
                x = s.conv(x, y.channels, 1, stride, then=None)
            elif stride > 1:
                x = s.pool(x, 1, stride)
            x = s.op("Relu", s.op("Add", y, x))
    return s.classify(x)


def densenet(s: Sketch, counts: tuple[int, ...], growth: int) -> Image:
    x = s.caffe_pool(s.conv(s.input, 2 * growth, 7, 2))
    for group, count in enumerate(counts):
        if group:
            x = s.pool(s.conv(s.op("Relu", s.batch_norm(x)), x.channels // 2, then=None), 2, 2, "Average")
        for _ in range(count):
            x = s.concat(x, s.conv(s.conv(s.op("Relu", s.batch_norm(x)), 4 * growth), growth, 3, then=None))
    return s.classify(s.op("Relu", s.batch_norm(x)))


def mobilenet_v1(s: Sketch, width: float, activation: str = "Relu6") -> Image:
    x = s.conv(s.input, int(32 * width), 3, 2, then=activation)
    for channels, count in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
        for index in range(count):
            stride = 1 + (index == 0 and channels > 64)
            x = s.conv(s.depthwise(x, 3, stride, activation), int(channels * width), then=activation)
    return s.classify(x)


def _inverted_residual(
    s: Sketch, x: Image, hidden: int, channels: int, kernel: int, stride: int, activation: str, *excite: Any
) -> Image:
    y = x if hidden == x.channels else s.conv(x, hidden, then=activation)
    y = s.depthwise(y, kernel, stride, activation)
    y = s.conv(_excite(s, y, *excite) if excite else y, channels, then=None)
    return s.op("Add", y, x) if y[1:] == x[1:] else y


def mobilenet_v2(s: Sketch, width: float) -> Image:
    x = s.conv(s.input, _width(32 * width), 3, 2, then="Relu6")
    for channels, count, stride in (
        (16, 1, 1),
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ):
        for index in range(count):
            hidden = x.channels * (1 if channels == 16 else 6)
            x = _inverted_residual(s, x, hidden, _width(channels * width), 3, 1 if index else stride, "Relu6")
    return s.classify(s.conv(x, _width(1280 * width), then="Relu6"))


def mobilenet_v3_large(s: Sketch) -> Image:
    x = s.conv(s.input, 16, 3, 2, then="HardSwish")
    hidden = (16, 64, 72, 72, 120, 120, 240, 200, 184, 184, 480, 672, 672, 960, 960)
    widths = (16, 24, 24, 40, 40, 40, 80, 80, 80, 80, 112, 112, 160, 160, 160)
    for index, sizes in enumerate(zip(hidden, widths)):
        kernel, stride = 5 if sizes[1] in (40, 160) else 3, 1 + (index in (1, 3, 6, 12))
        excite = (_width(sizes[0] / 4), "Relu", "HardSigmoid") if sizes[1] in (40, 112, 160) else ()
        x = _inverted_residual(s, x, *sizes, kernel, stride, "Relu" if index < 6 else "HardSwish", *excite)
    return s.dense(s.conv(s.mean(s.conv(x, 960, then="HardSwish")), 1280, then="HardSwish"), 1000, "Softmax")


def efficientnet(s: Sketch, width: float, depth: float) -> Image:
    x = s.conv(s.input, _width(32 * width), 3, 2, then="Swish")
    groups = zip((16, 24, 40, 80, 112, 192, 320), (1, 2, 2, 3, 3, 4, 1), (3, 3, 5, 3, 5, 5, 3), (1, 2, 2, 2, 1, 2, 1))
    for channels, count, kernel, stride in groups:
        for index in range(ceil(count * depth)):
            sizes = x.channels * (1 if channels == 16 else 6), _width(channels * width)
            x = _inverted_residual(s, x, *sizes, kernel, 1 if index else stride, "Swish", x.channels // 4, "Swish")
    return s.classify(s.conv(x, _width(1280 * width), then="Swish"))


def yolo_v2(s: Sketch, outputs: int) -> Image:
    def conv(x: Image, channels: int, kernel: int = 3) -> Image:
        return s.conv(x, channels, kernel, then="LeakyRelu")

    x = fine = conv(s.input, 32)
    for channels, pairs in ((64, 0), (128, 1), (256, 1), (512, 2), (1024, 2)):
        fine, x = x, conv(s.pool(x, 2, 2), channels)
        for _ in range(pairs):
            x = conv(conv(x, channels // 2, 1), channels)
    folded = s.op("SpaceToDepth", conv(fine, 64, 1), blocksize=2)._replace(channels=256, side=x.side)
    return s.conv(conv(s.concat(folded, conv(conv(x, 1024), 1024)), 1024), outputs, then=None)


def googlenet(s: Sketch, slim: bool) -> Image:
    """TF-Slim's has no LRN, and 3x3 kernels where the paper has 5x5."""

    def norm(x: Image) -> Image:
        return x if slim else s.op("LRN", x, size=5)

    x = norm(s.caffe_pool(s.conv(s.input, 64, 7, 2)))
    x = norm(s.conv(s.conv(x, 64), 192, 3))
    for index, (a, b1, b2, c1, c2, d) in enumerate(
        [
            *((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64), (192, 96, 208, 16, 48, 64)),
            *((160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64), (112, 144, 288, 32, 64, 64)),
            *((256, 160, 320, 32, 128, 128), (256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
        ]
    ):
        x = s.caffe_pool(x) if index in (0, 2, 7) else x
        wide = s.conv(s.conv(x, c1), c2, 3 if slim else 5)
        x = s.concat(s.conv(x, a), s.conv(s.conv(x, b1), b2, 3), wide, s.conv(s.pool(x, 3, 1, valid=False), d))
    return s.classify(x)


# The steps of an Inception branch. A number is the channels of the convolutions that follow it.
_STEPS: dict[str, dict[str, Any]] = {
    "1": {},
    "3": {"kernel": 3},
    "5": {"kernel": 5},
    "valid": {"kernel": 3, "valid": True},
    "down": {"kernel": 3, "stride": 2, "valid": True},
    "row": {"kernel": (1, 7)},
    "column": {"kernel": (7, 1)},
    "row3": {"kernel": (1, 3)},
    "column3": {"kernel": (3, 1)},
}


def _mixed(s: Sketch, x: Image, *branches: str) -> Image:
    """Concatenate branches, each written as steps such as `64:1 96:3 96:down`, `mean 32:1` or `384:fork`."""
    ends = []
    for branch in branches:
        parts = [x]
        for step in branch.split():
            channels, _, kind = step.rpartition(":")
            if kind == "mean":
                parts = [s.pool(parts[0], 3, 1, "Average", valid=False)]
            elif kind == "max":
                parts = [s.pool(parts[0], 3, 2)]
            else:
                kinds = ("row3", "column3") if kind == "fork" else (kind,)
                parts = [s.conv(parts[0], int(channels), **_STEPS[each]) for each in kinds]
        ends += parts
    return s.concat(*ends) if len(ends) > 1 else ends[0]


def inception_v3(s: Sketch) -> Image:
    x = _mixed(s, s.input, "32:down 32:valid 64:3 max 80:1 192:valid max")
    for pooled in (32, 64, 64):
        x = _mixed(s, x, "64:1", "48:1 64:5", "64:1 96:3 96:3", f"mean {pooled}:1")
    x = _mixed(s, x, "384:down", "64:1 96:3 96:down", "max")
    for n in (128, 160, 160, 192):
        long = f"{n}:1 {n}:column {n}:row {n}:column 192:row"
        x = _mixed(s, x, "192:1", f"{n}:1 {n}:row 192:column", long, "mean 192:1")
    x = _mixed(s, x, "192:1 320:down", "192:1 192:row 192:column 192:down", "max")
    for _ in range(2):
        x = _mixed(s, x, "320:1", "384:1 384:fork", "448:1 384:3 384:fork", "mean 192:1")
    return s.classify(x)


def inception_v4(s: Sketch) -> Image:
    x = _mixed(s, _mixed(s, s.input, "32:down 32:valid 64:3"), "max", "96:down")
    x = _mixed(s, _mixed(s, x, "64:1 96:valid", "64:1 64:row 64:column 96:valid"), "192:down", "max")
    for _ in range(4):
        x = _mixed(s, x, "96:1", "64:1 96:3", "64:1 96:3 96:3", "mean 96:1")
    x = _mixed(s, x, "384:down", "192:1 224:3 256:down", "max")
    for _ in range(7):
        long = "192:1 192:column 224:row 224:column 256:row"
        x = _mixed(s, x, "384:1", "192:1 224:row 256:column", long, "mean 128:1")
    x = _mixed(s, x, "192:1 192:down", "256:1 256:row 320:column 320:down", "max")
    for _ in range(3):
        x = _mixed(s, x, "256:1", "384:1 256:fork", "384:1 448:column3 512:row3 256:fork", "mean 256:1")
    return s.classify(x)


def inception_resnet_v2(s: Sketch) -> Image:
    def residuals(x: Image, count: int, *branches: str) -> Image:
        for _ in range(count):
            x = s.op("Relu", s.op("Add", x, s.conv(_mixed(s, x, *branches), x.channels, then=None)))
        return x

    x = _mixed(s, s.input, "32:down 32:valid 64:3 max 80:1 192:valid max")
    x = _mixed(s, x, "96:1", "48:1 64:5", "64:1 96:3 96:3", "mean 64:1")
    x = residuals(x, 10, "32:1", "32:1 32:3", "32:1 48:3 64:3")
    x = residuals(_mixed(s, x, "384:down", "256:1 256:3 384:down", "max"), 20, "192:1", "128:1 160:row 192:column")
    x = _mixed(s, x, "256:1 384:down", "256:1 288:down", "256:1 288:3 320:down", "max")
    return s.classify(s.conv(residuals(x, 10, "192:1", "192:1 224:row3 256:column3"), 1536))


def yolo_v8(s: Sketch, width: int, widest: int, depth: int) -> Image:
    """With 80 classes, and without the decoding of boxes."""

    def conv(x: Image, channels: int, kernel: int = 1, stride: int = 1) -> Image:
        return s.conv(x, channels, kernel, stride, then="Swish")

    def block(x: Image, channels: int, count: int = depth, residual: bool = False) -> Image:
        parts = list(s.halves(conv(x, channels)))
        for _ in range(count):
            y = conv(conv(parts[-1], channels // 2, 3), channels // 2, 3)
            parts.append(s.op("Add", parts[-1], y) if residual else y)
        return conv(s.concat(*parts), channels)

    levels = [conv(s.input, width, 3, 2)]
    for channels, count in ((2 * width, depth), (4 * width, 2 * depth), (8 * width, 2 * depth), (widest, depth)):
        levels.append(block(conv(levels[-1], channels, 3, 2), channels, count, residual=True))
    fine, middle, coarse = levels[2:]
    pyramid = [conv(coarse, widest // 2)]
    for _ in range(3):
        pyramid.append(s.pool(pyramid[-1], 5, 1, valid=False))
    coarse = conv(s.concat(*pyramid), widest)
    middle = block(s.concat(s.double(coarse), middle), middle.channels)
    fine = block(s.concat(s.double(middle), fine), fine.channels)
    middle = block(s.concat(conv(fine, fine.channels, 3, 2), middle), middle.channels)
    coarse = block(s.concat(conv(middle, middle.channels, 3, 2), coarse), widest)
    heads = [
        s.op("Flatten", s.conv(conv(conv(x, hidden, 3), hidden, 3), outputs, then=then))
        for x in (fine, middle, coarse)
        for hidden, outputs, then in ((64, 64, None), (fine.channels, 80, "Sigmoid"))
    ]
    return s.concat(*heads)
