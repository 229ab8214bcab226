"""An ONNX model under construction. onnxruntime runs each node as it is added, so every shape and value is known."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.onnx_reference import run_onnxruntime

OPSET = 22  # the first whose shape inference agrees with the pools' kernels on ceil_mode


def exact_in_fp16(array):
    return np.asarray(array).astype(np.float16).astype(np.float32)


class Sketch:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes = []
        self.constants = {}
        self.values = {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, name):
        return self.values[name].shape

    def input(self, shape):
        name = f"input{len(self.values)}"
        self.values[name] = exact_in_fp16(self.rng.standard_normal(shape))
        return name

    def constant(self, data):
        array = np.asarray(data)
        name = f"constant{len(self.constants)}"
        self.constants[name] = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return name

    def noise(self, shape, deviation=1.0, mean=0.0):
        return self.constant(mean + deviation * self.rng.standard_normal(shape))

    def add(self, op_type, *operands, outputs=None, **attributes):
        """Add a node, and return its output's name, or a list of `outputs` names. Non-strings become constants."""
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        names = [f"{op_type.lower()}{len(self.nodes)}_{index}" for index in range(outputs or 1)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        self.values |= run_onnxruntime(*self.model(names, given=inputs))
        return names if outputs else names[0]

    def model(self, outputs, given=()):
        """Return the part of the model between `given` and `outputs`, and the values of its inputs."""
        needed, nodes = dict.fromkeys(outputs), []
        for node in reversed(self.nodes):
            if any(name in needed and name not in given for name in node.output):
                nodes.insert(0, node)
                needed |= dict.fromkeys(node.input)
        made = {name for node in nodes for name in node.output}
        inputs = {name: self.values[name] for name in needed if name in self.values and name not in made}
        graph = helper.make_graph(
            nodes,
            "random",
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape) for name, value in inputs.items()],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            [numpy_helper.from_array(self.constants[name], name) for name in needed if name in self.constants],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10), inputs
