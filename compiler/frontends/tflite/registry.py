"""The table of importers, and what is done to the result of any of them: its activation, and its range."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.registry import Importer, Registry
from ncc.compiler.frontends.recipes.quantization import Grid, dequantized
from ncc.compiler.frontends.recipes.tensorflow_ops import held_to_type
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.tensors import Tensor
from ncc.compiler.graph import DType, Value
from ncc.compiler.records import frozen

Bounds = tuple[float, float]

UNBOUNDED = (-math.inf, math.inf)
_ACTIVATIONS = {0: UNBOUNDED, 1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0), 4: None}  # the last is tanh
_OF_INTEGER_KERNELS = ("asymmetric_quantize_inputs", "quantized_bias_type", "pot_scale_int16")


@frozen
class LiteImporter(Importer):
    """Importers work on real numbers. A quantised tensor is its real values, held to the range of its codes."""

    fused: bool = False  # its options may name an activation for its result
    limit: Bounds = UNBOUNDED  # an activation that is the op's whole work
    selects: bool = False  # its result lies within the range of its operands
    may_wrap: bool = False  # its integer result can leave the range of its type
    complex_input: bool = False

    def __call__(self, b: Builder, node: Node, operands: Sequence[Value | None]) -> list[Value | None]:
        if not node.results:
            raise NodeError("it has no result")
        node.accept(*_OF_INTEGER_KERNELS)
        activation = activation_of(node) if self.fused else self.limit
        operands = self.fitted(operands)
        if any(tensor and "complex" in tensor.dtype for tensor in node.operands) != self.complex_input:
            raise NodeError("a complex tensor can only be reshaped, or give its magnitude or one of its parts")
        results = zip(self.run(b, node, operands), node.results)
        return [value and self._finished(b, node, value, tensor, activation) for value, tensor in results]

    def _finished(self, b: Builder, node: Node, x: Value, tensor: Tensor, activation: Bounds | None) -> Value:
        if activation is None:
            x, activation = activated(b, x, None), UNBOUNDED
        if self.may_wrap and x.dtype in (DType.INT, DType.UINT8):
            x = held_to_type(b, x, tensor.numpy_type)
        low, high = tensor.bounds
        sources = [each.bounds for each in node.operands if each and each.grid] if self.selects else []
        if sources and all(low <= least and most <= high for least, most in sources):
            low, high = UNBOUNDED
        if activation == UNBOUNDED and (low, high) != UNBOUNDED and x.dtype is DType.FLOAT:
            return b.emit(ops.Clip(low, high, is_range=True), x)
        return activated(b, x, (max(low, activation[0]), min(high, activation[1])))


IMPORTERS = Registry(LiteImporter)
importer = IMPORTERS.importer


def activation_of(node: Node) -> Bounds | None:
    return _ACTIVATIONS[node.option("fused_activation_function", _ACTIVATIONS, 0)]


def activated(b: Builder, x: Value, activation: Bounds | None) -> Value:
    if activation is None:
        return b.unary(ops.UnaryFn.TANH, x)
    if activation == UNBOUNDED:
        return x
    if activation == (0, math.inf):
        return b.emit(ops.RELU, x)
    if x.dtype is DType.FLOAT:
        return b.emit(ops.Clip(*activation), x)
    return b.binary(ops.BinaryFn.MIN, b.binary(ops.BinaryFn.MAX, x, activation[0]), activation[1])


def real_values(b: Builder, codes: Value, tensor: Tensor) -> Value:
    """Return what the codes of a tensor stand for, if it is quantised."""
    if tensor.grid is None:
        return codes
    scale, zero = tensor.grid
    return dequantized(b, codes, Grid(b.constant(np.float32(scale)), b.constant(np.float32(zero))))
