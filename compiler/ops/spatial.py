"""Sliding windows over [N, C, *spatial] data. Every attribute has one entry for each spatial axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import numpy as np

from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.ops.activations import Activation
from ncc.compiler.ops.operands import require_float
from ncc.compiler.ops.reduction import weighted_sums
from ncc.compiler.records import frozen

Pads = tuple[tuple[int, int], ...]


def _check_window(x: Shape, kernel: Shape, strides: Shape, pads: Pads, dilations: Shape) -> None:
    if not len(x) - 2 == len(kernel) == len(strides) == len(pads) == len(dilations) > 0:
        raise NodeError(f"a kernel of {list(kernel)} with strides {list(strides)} does not suit an input of {list(x)}")
    if min(*kernel, *strides, *dilations, *x) < 1:
        raise NodeError("its input, kernel, strides and dilations must all be at least 1")


@lru_cache(maxsize=1024)
def window_counts(x: Shape, kernel: Shape, strides: Shape, pads: Pads, dilations: Shape) -> Shape:
    """Return how many windows fit along each spatial axis of an input of shape `x`."""
    _check_window(x, kernel, strides, pads, dilations)
    if any(min(pair) < 0 for pair in pads):
        raise NodeError(f"its pads {list(pads)} are negative")
    counts = tuple(
        (size + sum(pad) - (k - 1) * d - 1) // s + 1
        for size, k, s, pad, d in zip(x[2:], kernel, strides, pads, dilations)
    )
    if min(counts) < 1:
        raise NodeError(f"its {list(kernel)} kernel is larger than its padded input, of size {list(x[2:])}")
    return counts


def _taps(
    kernel: Shape, strides: Shape, dilations: Shape, counts: Shape
) -> Iterator[tuple[tuple[Any, ...], tuple[slice, ...]]]:
    """Yield the index of each kernel position, and that of the padded elements which it meets."""
    for tap in itertools.product(*map(range, kernel)):
        spatial = (slice(t * d, t * d + (n - 1) * s + 1, s) for t, s, d, n in zip(tap, strides, dilations, counts))
        yield (..., *tap), (slice(None), slice(None), *spatial)


def _per_channel(vector: Array, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 2))


def _with_zeros(x: Value) -> Bounds:
    return Bounds.hull([x.bounds, Bounds(0, 0)])


@frozen
class Conv(Op):
    """Operands: x, weights [K, C / groups, *kernel] and bias [K]. Only fusion sets `activation`.

    The engine sums with the weights and bias times 2**`shift`, and then undoes that. The last step of lowering sets it.
    """

    strides: tuple[int, ...] = (1, 1)
    pads: Pads = ((0, 0), (0, 0))
    dilations: tuple[int, ...] = (1, 1)
    groups: int = 1
    activation: Activation | None = None
    shift: int = 0

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        x, weights, bias = inputs
        counts = window_counts(x.shape, weights.shape[2:], self.strides, self.pads, self.dilations)
        outputs, per_group = weights.shape[:2]
        if x.shape[1] == per_group * self.groups and outputs % self.groups:
            raise NodeError(
                f"its input has {x.shape[1]} channels, which make {self.groups} groups of {per_group}, "
                f"but its {outputs} outputs cannot be split into {self.groups} groups"
            )
        if x.shape[1] != per_group * self.groups or bias.shape != (outputs,):
            raise NodeError(
                f"its input has {x.shape[1]} channels, but its weights map {per_group * self.groups} channels "
                f"to {outputs} in {self.groups} group(s), with a bias of shape {list(bias.shape)}"
            )
        return (x.shape[0], outputs, *counts), require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        x, weights, bias = inputs
        counts = window_counts(x.shape, weights.shape[2:], self.strides, self.pads, self.dilations)
        padded = np.pad(x, ((0, 0), (0, 0), *self.pads))
        batch, per_group = len(x), weights.shape[1]
        total = np.float32(0)
        for tap, index in _taps(weights.shape[2:], self.strides, self.dilations, counts):
            matrix = np.ascontiguousarray(weights[tap]).reshape(self.groups, -1, per_group)
            columns = padded[index].reshape(batch, self.groups, per_group, -1)
            total = total + (matrix * columns if per_group == 1 else matrix @ columns)
        result = np.reshape(total, (batch, -1, *counts)) + _per_channel(bias, x.ndim)
        return self.activation.evaluate(result) if self.activation else result

    def bounds(self, *inputs: Value) -> Bounds:
        sums = self.sum_bounds(*inputs)
        return self.activation.image(sums) if self.activation else sums

    def sum_bounds(self, x: Value, weights: Value, bias: Value) -> Bounds:
        """Return the bounds before the activation."""
        read = _with_zeros(x) if any(map(any, self.pads)) else x.bounds
        if weights.data is None or bias.data is None:
            return read * weights.bounds * Bounds.of(math.prod(weights.shape[1:])) + bias.bounds
        return weighted_sums(read, weights.data, tuple(range(1, weights.rank)), bias.data)


@frozen
class ConvTranspose(Op):
    """Operands: x, weights [C, K / groups, *kernel] and bias [K].

    `crops` are cut from each end of the full result. A negative crop extends it with the bias alone.
    """

    strides: tuple[int, ...] = (1, 1)
    crops: Pads = ((0, 0), (0, 0))
    dilations: tuple[int, ...] = (1, 1)
    groups: int = 1

    def _full_size(self, x: Shape, kernel: Shape) -> Shape:
        return tuple((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(x[2:], kernel, self.strides, self.dilations))

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        x, weights, bias = inputs
        _check_window(x.shape, weights.shape[2:], self.strides, self.crops, self.dilations)
        outputs = weights.shape[1] * self.groups
        if self.groups < 1 or x.shape[1] != weights.shape[0] or x.shape[1] % self.groups or bias.shape != (outputs,):
            raise NodeError(f"its input has {x.shape[1]} channels, which weights of {list(weights.shape)} do not suit")
        size = [full - sum(crop) for full, crop in zip(self._full_size(x.shape, weights.shape[2:]), self.crops)]
        if min(size) < 1:
            raise NodeError(f"its pads leave an output of size {size}")
        return (x.shape[0], outputs, *size), require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        x, weights, bias = inputs
        full = np.zeros((len(x), len(bias), *self._full_size(x.shape, weights.shape[2:])), np.float32)
        columns = x.reshape(len(x), self.groups, x.shape[1] // self.groups, -1)
        for tap, index in _taps(weights.shape[2:], self.strides, self.dilations, x.shape[2:]):
            matrix = weights[tap].reshape(self.groups, -1, weights.shape[1]).transpose(0, 2, 1)
            full[index] += (np.ascontiguousarray(matrix) @ columns).reshape(len(x), -1, *x.shape[2:])
        grown = np.pad(full, ((0, 0), (0, 0), *((max(-a, 0), max(-b, 0)) for a, b in self.crops)))
        kept = (slice(max(a, 0), size - max(b, 0)) for (a, b), size in zip(self.crops, grown.shape[2:]))
        return grown[:, :, *kept] + _per_channel(bias, x.ndim)

    def bounds(self, *inputs: Value) -> Bounds:
        x, weights, bias = inputs
        return _with_zeros(x) * weights.bounds * Bounds.of(weights.size // bias.size) + bias.bounds


class PoolFn(Enum):
    MAX = auto()  # ignores padding
    MEAN = auto()  # of the real elements in the window
    MEAN_WITH_PADS = auto()  # padding counts as zeros, so the divisor is always the window's size


@frozen
class Pool(Op):
    """Sizes round down: importers turn a ceiling mode into end pads."""

    fn: PoolFn
    kernel: tuple[int, ...]
    strides: tuple[int, ...] = (1, 1)
    pads: Pads = ((0, 0), (0, 0))
    dilations: tuple[int, ...] = (1, 1)

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        counts = window_counts(x.shape, self.kernel, self.strides, self.pads, self.dilations)
        return (*x.shape[:2], *counts), require_float(x)

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        if self.fn is PoolFn.MAX:
            return self._combine(x, np.maximum, -np.inf)
        total = self._combine(x, np.add, 0)
        return total / (self.real_elements(x.shape) if self.fn is PoolFn.MEAN else np.float32(np.prod(self.kernel)))

    def bounds(self, *inputs: Value) -> Bounds:
        (x,) = inputs
        if self.fn is PoolFn.MAX:
            return x.bounds
        return (
            _with_zeros(x) if self.fn is PoolFn.MEAN_WITH_PADS and any(map(any, self.pads)) else x.bounds.fractional()
        )

    def real_elements(self, x: Shape) -> Array:
        """Count the elements that are not padding in each window, as [1, 1, *spatial]."""
        return self._combine(np.ones((1, 1, *x[2:]), np.float32), np.add, 0)

    def _combine(self, x: Array, combine: np.ufunc, neutral: float) -> Array:
        counts = window_counts(x.shape, self.kernel, self.strides, self.pads, self.dilations)
        padded = np.pad(x, ((0, 0), (0, 0), *self.pads), constant_values=neutral)
        result = np.full((*x.shape[:2], *counts), neutral, np.float32)
        for _, index in _taps(self.kernel, self.strides, self.dilations, counts):
            combine(result, padded[index], out=result)
        return result


@frozen
class Lrn(Op):
    """`x * (bias + alpha * mean(x²)) ** -beta`, the mean over `size` channels with zeros beyond the ends."""

    size: int
    alpha: float
    beta: float
    bias: float

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        if x.rank < 2 or self.size < 1:
            raise NodeError(f"a window of {self.size} channels does not suit a tensor of shape {list(x.shape)}")
        return x.shape, require_float(x)

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        squares = np.pad(x * x, ((0, 0), ((self.size - 1) // 2, self.size // 2), *[(0, 0)] * (x.ndim - 2)))
        total = sum(squares[:, first : first + x.shape[1]] for first in range(self.size))
        return x * (self.bias + self.alpha / self.size * total) ** -self.beta
