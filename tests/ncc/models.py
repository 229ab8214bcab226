"""Small ONNX models for the tests of the front door, and their float32 results from onnxruntime."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ncc.backends.myriad.format import read_outline
from ncc.runtime import Device
from ncc.runtime.ports import input_area, output_area
from ncc.runtime.simulator import Simulator
from tests.folders import ROOT

CLASSIFIER = ROOT / "examples" / "classifier.pb"


def node(op_type, name, *inputs, **attributes):
    """A node whose result has the node's own name."""
    return helper.make_node(op_type, inputs, [name], name=name, **attributes)


def save(path, nodes, inputs, weights=None, outputs=None):
    """Write a model with float inputs of the given shapes. By default its output is the last node's."""
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs or nodes[-1].output],
        [numpy_helper.from_array(np.asarray(data, np.float32), name) for name, data in (weights or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def convnet(path, height=16, width=24, channels=8, gains=(1, 1, 1), names=("image", "first", "middle", "last")):
    """Three padded 3x3 convolutions with ReLU between. Each multiplies the size of the values by about its gain."""
    image, *layers = names
    nodes, weights, source = [], {}, image
    for index, (name, gain, inputs, outputs) in enumerate(
        zip(layers, gains, (3, channels, channels), (channels, channels, 2))
    ):
        weights[f"w{index}"] = random(outputs, inputs, 3, 3) * gain / (4.5 * inputs) ** 0.5
        nodes.append(node("Conv", name, source, f"w{index}", pads=[1] * 4))
        if index < 2:
            source = f"relu{index}"
            nodes.append(node("Relu", source, name))
    return save(path, nodes, {image: (1, 3, height, width)}, weights)


def wide_skip(path):
    """A wide tensor that a softmax over its rows needs whole, so that scratch grows with the picture."""
    nodes = [
        node("Conv", "widen", "image", "w0", pads=[1] * 4),
        node("Softmax", "rows", "widen", axis=2),
        node("Add", "join", "rows", "widen"),
        node("Conv", "narrow", "join", "w1"),
    ]
    weights = {"w0": random(32, 3, 3, 3) / 5, "w1": random(1, 32, 1, 1) / 5}
    return save(path, nodes, {"image": (1, 3, 256, 256)}, weights)


def dense(path):
    """2 MB of fp16 weights in `giant`, and few elsewhere."""
    nodes = [
        node("MatMul", "giant", "x", "w0"),
        node("Tanh", "squash", "giant"),
        node("MatMul", "head", "squash", "w1"),
    ]
    return save(path, nodes, {"x": (1, 1000)}, {"w0": random(1000, 1000) / 32, "w1": random(1000, 8) / 32})


def simulate(blob, inputs):
    with Device.open("sim") as device:
        return device.load(blob).infer(inputs)


def simulate_on(engine, blob, inputs):
    """The blob's own arithmetic, as on a host that knows nothing of its limits."""
    outline = read_outline(bytes(blob))
    ports = input_area(outline)
    ports.limits.clear()
    area = Simulator(bytes(blob), engine).run(bytes(ports.pack(inputs)))
    return output_area(outline).unpack(bytearray(area))


def distance(found, expected):
    """Relative L2."""
    return np.linalg.norm(found.astype(np.float64) - expected) / np.linalg.norm(expected)
