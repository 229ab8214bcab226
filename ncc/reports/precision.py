"""Where fp16 hurts: the graph is run in float32 and, layer by layer beside it, with every result rounded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import Array, DType, Graph, Origin, Value
from ncc.compiler.numerics import FP16_MAX, FP16_MIN_NORMAL, ceil_div

_FP16_ROUNDS_TO_INFINITY = 65520
_NOTICEABLE_ERROR = 0.02
_MOST_WEIGHTS_AT_ONCE = 2**19

Trouble = Literal["overflow", "scaling", "underflow", "divergence"]


@dataclass(frozen=True)
class LayerTrouble:
    """`peak` is the layer's largest magnitude in float32, and `error` its relative L2 distance from float32."""

    kind: Trouble
    layer: str
    op_type: str
    merged: tuple[str, ...]  # the user's other nodes that the compiler merged into the layer
    peak: float
    error: float


def relative_error(found: Array, expected: Array) -> float:
    """Return ‖found − expected‖ / ‖expected‖. Infinities and NaN must be in the same places in both."""
    found, expected = np.ravel(found).astype(np.float64), np.ravel(expected).astype(np.float64)
    finite = np.isfinite(expected)
    if not finite.all():
        if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
            return np.inf
        found, expected = found[finite], expected[finite]
    distance = float(np.linalg.norm(found - expected))
    scale = float(np.linalg.norm(expected))
    if not distance:
        return 0.0
    return distance / scale if scale and np.isfinite(distance) else np.inf


def peak_of(array: Array) -> float:
    """Return the largest finite magnitude."""
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


class RoundedRun:
    """One run of a graph in fp16. `outputs` are its results; `first` has the first layer in each kind of trouble."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Array]) -> None:
        self.first: dict[Trouble, LayerTrouble] = {}
        self._rounded: dict[Value, Array] = {}
        self._unread = Counter(operand for node in graph.nodes for operand in node.inputs)
        self._unread.update(port.value for port in graph.outputs)
        with np.errstate(all="ignore"):
            for port in graph.inputs:
                given = np.asarray(inputs[port.name], port.value.dtype.numpy)
                self._keep(port.value, given, given, (Origin(port.name, "input"),))
            evaluate(graph, inputs, self._follow)
            self.outputs = {port.name: self._read(port.value) for port in graph.outputs}

    def _follow(self, node: Value, exact: Array) -> Array:
        assert node.op is not None
        operands = [self._read(operand, _has_weights(node)) for operand in node.inputs]
        self._keep(node, exact, np.asarray(_with_rounded_weights(node, operands), node.dtype.numpy), node.origins)
        return exact

    def _read(self, value: Value, as_weights: bool = False) -> Array:
        if value.data is None:
            self._unread[value] -= 1
            return self._rounded[value] if self._unread[value] else self._rounded.pop(value)
        if value.dtype is not DType.FLOAT or as_weights:
            return value.data
        return _to_fp16(np.clip(value.data, -FP16_MAX, FP16_MAX))

    def _keep(self, value: Value, exact: Array, computed: Array, origins: tuple[Origin, ...]) -> None:
        if value.dtype is not DType.FLOAT:
            self._rounded[value] = computed
            return
        self._rounded[value] = rounded = _to_fp16(computed)
        peak = np.inf if np.isposinf(exact).any() else peak_of(exact)  # minus infinity is a mask
        kind: Trouble = "divergence"
        if peak >= _FP16_ROUNDS_TO_INFINITY:
            kind = "overflow"
        elif _scaled_sum(value, exact) > FP16_MAX:
            kind = "scaling"
        elif 0 < peak < FP16_MIN_NORMAL:
            kind = "underflow"
        # A term that fades inside a layer, as a normalisation's epsilon may, is harmless if the layer recovers.
        faded = self.first.get("underflow") if kind == "divergence" else None
        is_same_layer = faded is not None and origins[:1] == (Origin(faded.layer, faded.op_type),)
        if is_same_layer and relative_error(rounded, exact) <= _NOTICEABLE_ERROR:
            del self.first["underflow"]
        # Whatever follows the first trouble diverges because of it.
        if kind in self.first or (kind == "divergence" and self.first):
            known = self.first.get(kind)
            if kind == "divergence" and known and origins[:1] == (Origin(known.layer, known.op_type),):
                # A layer that is built from several ops is judged by the last of them.
                error = relative_error(rounded, exact)
                self.first[kind] = replace(known, peak=peak, error=error) if error > _NOTICEABLE_ERROR else known
            return
        error = relative_error(rounded, exact)
        if kind in ("overflow", "scaling") or error > _NOTICEABLE_ERROR:
            chief, *merged = origins or (Origin("", ""),)
            self.first[kind] = LayerTrouble(kind, *chief, tuple(origin.name for origin in merged), peak, error)


def _scaled_sum(node: Value, result: Array) -> float:
    """Return the peak on the engine before the weights' scale is undone, less what the activation cuts off."""
    if not isinstance(node.op, ops.Conv) or not node.op.shift or isinstance(node.op.activation, ops.Clip):
        return 0.0
    if isinstance(node.op.activation, ops.LeakyRelu) and node.op.activation.slope > 0:
        result = np.minimum(result, result / node.op.activation.slope)
    return peak_of(result) * 2**node.op.shift


def _has_weights(node: Value) -> bool:
    return isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.MatMul) and node.dtype is DType.FLOAT


def _with_rounded_weights(node: Value, operands: Sequence[Array]) -> Array:
    """Evaluate a node. A large layer goes a few outputs at a time, so that its weights are never copied whole."""
    assert node.op is not None
    if not _has_weights(node):
        return node.op.evaluate(*operands)
    x, weights, *bias = operands
    count = ceil_div(weights.size, _MOST_WEIGHTS_AT_ONCE)
    pieces, axis = [operands], 0
    if isinstance(node.op, ops.MatMul):
        pieces, axis = [[x, columns] for columns in np.array_split(weights, min(count, weights.shape[-1]), -1)], -1
    elif isinstance(node.op, ops.Conv) and node.op.groups == 1:
        split = [np.array_split(each, min(count, len(weights))) for each in (weights, *bias)]
        pieces, axis = [[x, *piece] for piece in zip(*split)], 1
    results = [
        node.op.evaluate(
            *(array if value.data is None else _fewer_digits(array) for value, array in zip(node.inputs, piece))
        )
        for piece in pieces
    ]
    return np.concatenate(results, axis)


def _fewer_digits(weights: Array) -> Array:
    """The backend scales small weights up, so they lose digits but not range."""
    fraction, exponent = np.frexp(weights)
    return np.ldexp(_to_fp16(fraction), exponent)


def _to_fp16(array: Array) -> Array:
    return np.asarray(array).astype(np.float16).astype(np.float32)
