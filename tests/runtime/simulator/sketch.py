"""Draw a small ONNX model and its inputs from a seed."""

import zlib
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper, shape_inference


class Sketch:
    """Weights and inputs are exact in fp16, so that only the arithmetic can differ from the reference."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(zlib.crc32(seed.encode()))
        self.opset = 13
        self.options = {}  # for the vendor's compiler
        self.feeds = {}
        self._nodes = []
        self._constants = []

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def shape(self, *ranks):
        """At ranks 4 and 5 the vendor runs the items of a batch apart, so there the leading size is 1."""
        rank = self.pick(*ranks)
        return [1 if axis == 0 and rank in (4, 5) else self.between(2, 7) for axis in range(rank)]

    def image(self, channels=(2, 9), sides=(6, 15)):
        return [1, self.between(*channels), self.between(*sides), self.between(*sides)]

    def values(self, shape, low=-2.0, high=2.0):
        return self.rng.uniform(low, high, shape).astype(np.float16).astype(np.float32)

    def feed(self, array):
        name = f"in{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def input(self, shape, low=-2.0, high=2.0):
        return self.feed(self.values(shape, low, high))

    def whole_input(self, shape, low=-3, high=3, dtype=np.float32):
        return self.feed(self.rng.integers(low, high + 1, shape).astype(dtype))

    def weights(self, *shape):
        bound = float(np.prod(shape[1:])) ** -0.5
        return self.values(shape, -bound, bound)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """Inputs are names, arrays, floats, or lists of int64."""
        names = [f"t{len(self._nodes)}_{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(op_type, [self._name(value) for value in inputs], names, **attributes))
        return names[0] if outputs == 1 else names

    def conv(self, x, channels, filters, kernel=(3, 3), group=1, bias=True, **attributes):
        operands = [self.weights(filters, channels // group, *kernel)] + [self.values([filters], -1, 1)] * bias
        return self.op("Conv", x, *operands, group=group, **attributes)

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else getattr(value, "dtype", np.int64))
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def model(self, outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feeds.items()
        ]
        names = [outputs] if isinstance(outputs, str) else outputs
        untyped = [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in names]
        graph = helper.make_graph(self._nodes, "sketch", inputs, untyped, self._constants)
        model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", self.opset)])
        return shape_inference.infer_shapes(model).SerializeToString()


class Case(NamedTuple):
    model: bytes
    feeds: dict
    options: dict


def draw_case(seed, draw, variant):
    sketch = Sketch(seed)
    model = sketch.model(draw(sketch, variant))
    return Case(model, sketch.feeds, sketch.options)
