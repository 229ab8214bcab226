"""A small builder of ONNX image networks whose weights do not matter, for timing and counting."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Image(NamedTuple):
    name: str
    channels: int
    side: int


class Sketch:
    """With `same`, strided layers pad as TensorFlow's SAME does; otherwise on both sides alike."""

    def __init__(self, side: int, channels: int = 3, *, same: bool = False) -> None:
        self.input = Image("input", channels, side)
        self._same = same
        self._nodes: list[Any] = []
        self._weights: list[Any] = []
        self._rng = np.random.default_rng(0)

    def serialize(self, result: Image) -> bytes:
        shape = [1, self.input.channels, self.input.side, self.input.side]
        inputs = [helper.make_tensor_value_info(self.input.name, TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info(result.name, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "sketch", inputs, outputs, self._weights)
        return helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)]).SerializeToString()

    def constant(self, values: Any, dtype: type = np.float32) -> str:
        self._weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"w{len(self._weights)}"))
        return self._weights[-1].name

    def random(self, *shape: int) -> str:
        scale = float(np.prod(shape[1:]) * 10) ** -0.5
        return self.constant(np.resize(self._rng.normal(0, scale, 1009).astype(np.float32), shape))

    def op(self, kind: str, x: Image, *others: Image | str, **attributes: Any) -> Image:
        """Add a node whose result has the shape of `x`."""
        name = f"n{len(self._nodes)}"
        inputs = [value if isinstance(value, str) else value.name for value in (x, *others)]
        self._nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return x._replace(name=name)

    def activate(self, x: Image, kind: str | None) -> Image:
        match kind:
            case None:
                return x
            case "Relu6":
                return self.op("Clip", x, self.constant(0), self.constant(6))
            case "LeakyRelu":
                return self.op(kind, x, alpha=0.1)
            case "Swish":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case "HardSigmoid":
                return self.op("Mul", self.activate(self.op("Add", x, self.constant(3)), "Relu6"), self.constant(1 / 6))
            case "HardSwish":
                gated = self.op("Mul", x, self.activate(self.op("Add", x, self.constant(3)), "Relu6"))
                return self.op("Mul", gated, self.constant(1 / 6))
        return self.op(kind, x)

    def _window(self, x: Image, kernel: tuple[int, int], stride: int, valid: bool) -> tuple[dict[str, Any], int]:
        totals = [0 if valid else size - 1 for size in kernel]
        if self._same and not valid:
            totals = [max(size - (x.side % stride or stride), 0) for size in kernel]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
        side = (x.side + totals[0] - kernel[0]) // stride + 1
        return {"kernel_shape": kernel, "strides": [stride, stride], "pads": pads}, side

    def conv(
        self,
        x: Image,
        channels: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        *,
        then: str | None = "Relu",
        valid: bool = False,
        groups: int = 1,
    ) -> Image:
        kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
        window, side = self._window(x, kernel, stride, valid)
        weights = self.random(channels, x.channels // groups, *kernel), self.random(channels)
        return self.activate(Image(self.op("Conv", x, *weights, group=groups, **window).name, channels, side), then)

    def depthwise(self, x: Image, kernel: int, stride: int, then: str | None) -> Image:
        return self.conv(x, x.channels, kernel, stride, then=then, groups=x.channels)

    def pool(self, x: Image, kernel: int, stride: int, kind: str = "Max", *, valid: bool = True) -> Image:
        window, side = self._window(x, (kernel, kernel), stride, valid)
        return self.op(f"{kind}Pool", x, **window)._replace(side=side)

    def caffe_pool(self, x: Image) -> Image:
        """A 3x3 maximum at stride 2 that rounds its size up."""
        pooled = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
        return pooled._replace(side=-(-(x.side - 3) // 2) + 1)

    def mean(self, x: Image) -> Image:
        return self.op("GlobalAveragePool", x)._replace(side=1)

    def batch_norm(self, x: Image) -> Image:
        """One that no convolution comes before, so that it stays a stage."""
        return self.op("Add", self.op("Mul", x, self.random(1, x.channels, 1, 1)), self.random(1, x.channels, 1, 1))

    def concat(self, *parts: Image) -> Image:
        return self.op("Concat", *parts, axis=1)._replace(channels=sum(part.channels for part in parts))

    def halves(self, x: Image) -> tuple[Image, Image]:
        half = x.channels // 2
        bounds = ((0, half, 1), (half, x.channels, 1))
        first, second = (self.op("Slice", x, *(self.constant([n], np.int64) for n in each)) for each in bounds)
        return first._replace(channels=half), second._replace(channels=half)

    def double(self, x: Image) -> Image:
        modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.op("Resize", x, self.constant([]), self.constant([1, 1, 2, 2]), **modes)._replace(side=2 * x.side)

    def dense(self, x: Image, units: int, then: str | None = None) -> Image:
        weights = self.random(units, x.channels * x.side**2), self.random(units)
        return self.activate(Image(self.op("Gemm", self.op("Flatten", x), *weights, transB=1).name, units, 1), then)

    def classify(self, x: Image) -> Image:
        return self.dense(self.mean(x), 1000, "Softmax")
