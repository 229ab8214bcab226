"""How compile time grows with a model's size, in each direction in which models grow."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

import ncc
from tools.image_sketch import Sketch

_GROWTH = 10


def residual_chain(convolutions: int) -> bytes:
    """Return an ONNX model of this many convolutions, in residual pairs of several widths."""
    sketch = Sketch(28, 32)
    x = sketch.input
    for pair in range(convolutions // 2):
        y = sketch.conv(sketch.conv(x, 16 + 8 * (pair % 7), 3), x.channels, then=None)
        x = sketch.op("Relu", sketch.op("Add", x, y))
    return sketch.serialize(x)


def nested_skips(depth: int) -> bytes:
    """A U-Net of one size throughout: every layer on the way down stays alive until its turn on the way up."""
    sketch = Sketch(8, 8)
    down = [sketch.input]
    for _ in range(depth):
        down.append(sketch.conv(down[-1], 8, 1))
    x = down.pop()
    for skip in reversed(down):
        x = sketch.conv(sketch.op("Add", x, skip), 8, 1)
    return sketch.serialize(x)


def lstm(steps: int) -> bytes:
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal((1, 128, size), np.float32) / 8 for name, size in (("w", 16), ("r", 32))}
    return _model(helper.make_node("LSTM", ["x", *weights], ["y"], hidden_size=32), {"x": (steps, 1, 16)}, weights)


def many_inputs(count: int) -> bytes:
    shapes = {f"x{index}": (1, 8) for index in range(count)}
    return _model(helper.make_node("Concat", list(shapes), ["y"], axis=1), shapes, {})


def _model(node: NodeProto, shapes: Mapping[str, Sequence[int]], weights: Mapping[str, np.ndarray]) -> bytes:
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph([node], "scaling", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


# What is counted: the model, and its smaller size.
FAMILIES: dict[str, tuple[Callable[[int], bytes], int]] = {
    "convolutions": (residual_chain, 200),
    "LSTM steps": (lstm, 100),
    "inputs": (many_inputs, 250),
    "nested skip connections": (nested_skips, 250),
}


def show_scaling(runs: int, scratch: Path) -> int:
    """Time compiles inside this process, since starting one would flatter the ratios."""
    path = scratch / "model.onnx"

    def seconds(model: bytes) -> float:
        path.write_bytes(model)
        start = time.process_time()
        ncc.compile(path)
        return time.process_time() - start

    print("| Model | CPU, s | Ten times the size, s | Ratio |\n| --- | --: | --: | --: |")
    for unit, (build, size) in FAMILIES.items():
        seconds(build(2))  # loads the compiler's modules
        small, large = (median(map(seconds, [build(count)] * runs)) for count in (size, _GROWTH * size))
        print(f"| {size} {unit} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)
    return 0
