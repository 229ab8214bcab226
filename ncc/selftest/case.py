"""A graph of the self-test, with its inputs."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, DType, Graph, Origin, Port, Value


class Sketch(Builder):
    """A builder that draws inputs and weights from a seed. Inputs are exact in fp16."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.origins = (Origin(name, "selftest"),)
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self.feeds: dict[Value, Array] = {}

    def feed(self, array: Array) -> Value:
        value = self.input(array.shape, DType.of(array.dtype))
        self.feeds[value] = array
        return value

    def floats(self, *shape: int, low: float = -2, high: float = 2) -> Value:
        return self.feed(self.random.uniform(low, high, shape).astype(np.float16))

    def steps(self, *shape: int, low: int = -6, high: int = 6) -> Value:
        """Multiples of a half, so that ties occur and a function with jumps has one right answer."""
        return self.feed((self.random.integers(low, high + 1, shape) / 2).astype(np.float16))

    def distinct(self, *shape: int) -> Value:
        return self.feed((self.random.permutation(math.prod(shape)).reshape(shape) / 8).astype(np.float16))

    def integers(self, *shape: int, low: int = -9, high: int = 9) -> Value:
        return self.feed(self.random.integers(low, high + 1, shape))

    def booleans(self, *shape: int) -> Value:
        return self.feed(self.random.random(shape) < 0.5)

    def weights(self, *shape: int) -> Value:
        bound = (3 / math.prod(shape[1:])) ** 0.5
        return self.constant(self.random.uniform(-bound, bound, shape))

    def conv(
        self,
        x: Value,
        outputs: int,
        kernel: int = 3,
        *,
        stride: int = 1,
        pad: int = 0,
        has_bias: bool = True,
        then: ops.Activation | None = None,
        **attributes: Any,
    ) -> Value:
        op = ops.Conv(**{"strides": (stride, stride), "pads": ((pad, pad), (pad, pad)), **attributes})
        weights = self.weights(outputs, x.shape[1] // op.groups, kernel, kernel)
        result = self.emit(op, x, weights, self.constant(self.random.uniform(-1, 1, outputs) * has_bias))
        return self.emit(then, result) if then else result

    def pool(self, x: Value, fn: ops.PoolFn, kernel: int, stride: int, pads: tuple[int, int] = (0, 0)) -> Value:
        return self.emit(ops.Pool(fn, (kernel, kernel), (stride, stride), (pads, pads)), x)


@dataclass(frozen=True)
class Case:
    """`options` are keywords of `ncc.compile`. A case that `needs_engine` is left out on Myriad 2."""

    name: str
    build: Callable[[Sketch], Value | Sequence[Value]]
    options: Mapping[str, Any] = field(default_factory=dict)
    needs_engine: bool = False

    def draw(self) -> tuple[Graph, dict[str, Array]]:
        """Return the graph, and an array for each input."""
        sketch = Sketch(self.name)
        results = self.build(sketch)
        inputs = tuple(Port(f"in{index}", value) for index, value in enumerate(sketch.feeds))
        outputs = [results] if isinstance(results, Value) else results
        graph = Graph(inputs, tuple(Port(f"out{index}", value) for index, value in enumerate(outputs)))
        return graph, {port.name: sketch.feeds[port.value] for port in inputs}
