"""Seeded YOLOs in ONNX, with their heads spelt in many ways. They share no code with ncc's own."""

import itertools
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Sketch:
    """`sketch.Add(x, 2.0)` adds a node. A number or an array becomes a constant."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self._nodes, self._constants, self._names = [], [], map("t{}".format, itertools.count())

    def __getattr__(self, op):
        def add(*operands, results=1, **attributes):
            names = [next(self._names) for _ in range(results)]
            self._nodes.append(helper.make_node(op, list(map(self._tensor, operands)), names, **attributes))
            return names if results > 1 else names[0]

        return add

    def _tensor(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        self._constants.append(
            numpy_helper.from_array(array.astype("f" if array.dtype.kind == "f" else np.int64), next(self._names))
        )
        return self._constants[-1].name

    def cut(self, x, axis, start, stop):
        return self.Slice(x, [start], [stop], [axis])

    def project(self, x, inputs, outputs, gain=1.0, bias=0.0):
        weights = gain * self.random.standard_normal((outputs, inputs, 1, 1)) / inputs**0.5
        return self.Conv(x, weights, np.full(outputs, bias))

    def model(self, size, outputs, metadata=None):
        for name, tensor in outputs.items():
            self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        picture = helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, size[1], size[0]])
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self._nodes, "sketch", [picture], results, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        helper.set_model_props(model, metadata or {})
        return model


@dataclass
class Yolo:
    """`table(outputs)` reads the model's own outputs as corners in pixels, and a score for each class."""

    family: str
    size: tuple = (96, 64)
    strides: tuple = (8, 16, 32)
    classes: int = 3
    bins: int = 16
    anchors: int = 3
    corners: bool = False  # or else centres and sizes
    fractions: bool = False  # of the input, or else pixels
    rows_first: bool = False
    middle: float = 0.5  # of a cell; any other value makes a head that DepthAI cannot decode
    divides: bool = False  # by 255, in the graph
    seed: int = 0

    def model(self):
        s = Sketch(self.seed)
        picture = s.Div("images", 255.0) if self.divides else "images"
        stem = s.Tanh(s.project(picture, 3, 8, 4, bias=-0.5))
        levels = [s.AveragePool(stem, kernel_shape=[k, k], strides=[k, k]) for k in self.strides]
        level = getattr(self, f"_{self.family}")
        rows = s.Concat(*(level(s, x, stride) for x, stride in zip(levels, self.strides)), axis=2)
        return s.model(self.size, {"output0": s.Transpose(rows, perm=[0, 2, 1]) if self.rows_first else rows})

    def _cells(self, stride):
        width, height = (side // stride for side in self.size)
        return np.array([[x, y] for y in range(height) for x in range(width)], float).T

    def _box(self, s, centre, extent):
        half = s.Mul(extent, 0.5)
        box = s.Concat(*((s.Sub(centre, half), s.Add(centre, half)) if self.corners else (centre, extent)), axis=-2)
        return s.Div(box, np.tile(self.size, 2)[:, None] * 1.0) if self.fractions else box

    def _distances(self, s, x, stride):
        reach = s.Reshape(s.project(x, 8, 4 * self.bins, 0.5, bias=1.0), [1, 4, self.bins, -1])
        if self.bins > 1:
            reach = s.MatMul(np.arange(self.bins, dtype=float)[None], s.Softmax(reach, axis=2))
        reach = s.Reshape(reach, [1, 4, -1])
        middles = self._cells(stride) + self.middle
        low, high = s.Sub(middles, s.cut(reach, 1, 0, 2)), s.Add(middles, s.cut(reach, 1, 2, 4))
        box = self._box(s, s.Mul(s.Add(low, high), stride / 2), s.Mul(s.Sub(high, low), float(stride)))
        scores = s.Sigmoid(s.Reshape(s.project(x, 8, self.classes, 4), [1, self.classes, -1]))
        return s.Concat(box, scores, axis=1)

    def _anchored(self, s, x, stride, place):
        width = 5 + self.classes
        raw = s.Reshape(s.project(x, 8, self.anchors * width, 1.5, bias=0.5), [self.anchors, width, -1])
        sizes = s.random.integers(stride, 3 * stride, (self.anchors, 2, 1)).astype(float)
        centre, extent = place(s.cut(raw, 1, 0, 2), s.cut(raw, 1, 2, 4))
        box = self._box(s, s.Mul(s.Add(centre, self._cells(stride)), float(stride)), s.Mul(extent, sizes))
        rows = s.Concat(box, s.Sigmoid(s.cut(raw, 1, 4, width)), axis=1)
        return s.Reshape(s.Transpose(rows, perm=[1, 0, 2]), [1, width, -1])

    def _v5(self, s, x, stride):
        def place(centre, extent):
            return s.Sub(s.Mul(s.Sigmoid(centre), 2.0), self.middle), s.Pow(s.Mul(s.Sigmoid(extent), 2.0), 2.0)

        return self._anchored(s, x, stride, place)

    def _v3(self, s, x, stride):
        return self._anchored(s, x, stride, lambda centre, extent: (s.Sigmoid(centre), s.Exp(extent)))

    def _v6(self, s, x, stride):
        raw = s.Reshape(s.project(x, 8, 4, 0.5, bias=0.5), [1, 4, -1])
        centre, extent = s.Add(s.cut(raw, 1, 0, 2), self._cells(stride)), s.Exp(s.cut(raw, 1, 2, 4))
        box = self._box(s, s.Mul(centre, float(stride)), s.Mul(extent, float(stride)))
        scores = s.Concat(s.project(x, 8, 1, 0.1, bias=9.0), s.project(x, 8, self.classes, 4), axis=1)
        return s.Concat(box, s.Sigmoid(s.Reshape(scores, [1, 1 + self.classes, -1])), axis=1)

    def table(self, outputs):
        rows = outputs["output0"][0] if self.rows_first else outputs["output0"][0].T
        first, second = (part * (self.size if self.fractions else 1) for part in (rows[:, :2], rows[:, 2:4]))
        boxes = np.hstack([first, second] if self.corners else [first - second / 2, first + second / 2])
        scores = rows[:, 4:] if self.family == "distances" else rows[:, 4:5] * rows[:, 5:]
        return boxes.clip(0, np.tile(self.size, 2)), scores


def blocks(size, seed=0):
    """An RGB picture of random blocks of colour."""
    coarse = np.random.default_rng(seed).integers(0, 256, (size[1] // 16, size[0] // 16, 3), np.uint8)
    return coarse.repeat(16, 0).repeat(16, 1)
