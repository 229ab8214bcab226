"""Ops that combine the elements along axes. Results keep their operand's rank."""

from __future__ import annotations

import math
from enum import Enum

import numpy as np

from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.ops.operands import broadcast_shapes, common_dtype, require_float
from ncc.compiler.records import frozen


def weighted_sums(x: Bounds, weights: Array, axes: tuple[int, ...], bias: Array | float = 0) -> Bounds:
    """Return the bounds of `(x * weights).sum(axes) + bias`."""
    if math.isinf(x.peak):
        return Bounds()
    centre = weights.sum(axes, np.float64) * ((x.high + x.low) / 2) + bias
    radius = np.abs(weights).sum(axes, np.float64) * ((x.high - x.low) / 2)
    return Bounds.of(np.stack([centre - radius, centre + radius])).fractional()


def _around_zero(peak: float) -> Bounds:
    return Bounds(-peak, peak)


class ReduceFn(Enum):
    """NumPy's reductions. On booleans, MIN is "all" and MAX is "any"."""

    SUM = "sum"
    MEAN = "mean"
    MAX = "max"
    MIN = "min"
    PROD = "prod"


@frozen
class Reduce(Op):
    fn: ReduceFn
    axes: tuple[int, ...]  # ascending

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        if not x.size and self.fn not in (ReduceFn.SUM, ReduceFn.PROD):
            raise NodeError(f"an empty tensor has no {self.fn.value}")
        return tuple(1 if axis in self.axes else dim for axis, dim in enumerate(x.shape)), x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return getattr(np, self.fn.value)(inputs[0], axis=self.axes, keepdims=True)

    def bounds(self, *inputs: Value) -> Bounds:
        (x,) = inputs
        match self.fn:
            case ReduceFn.SUM:
                return x.bounds * Bounds.of(math.prod(x.shape[axis] for axis in self.axes))
            case ReduceFn.MEAN:
                return x.bounds.fractional()
            case ReduceFn.PROD:
                return Bounds(0, 1, x.bounds.whole) if x.bounds.within(0, 1) else Bounds()
        return x.bounds


@frozen
class CumSum(Op):
    axis: int

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return inputs[0].shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.cumsum(inputs[0], self.axis)

    def bounds(self, *inputs: Value) -> Bounds:
        return inputs[0].bounds * Bounds(1, inputs[0].shape[self.axis], whole=True)


@frozen
class Softmax(Op):
    axis: int

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return inputs[0].shape, require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        powers = np.exp(inputs[0] - inputs[0].max(self.axis, keepdims=True))
        return powers / powers.sum(self.axis, keepdims=True)

    def bounds(self, *inputs: Value) -> Bounds:
        return Bounds(0, 1)


@frozen
class Standardize(Op):
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`, or with `center` off `x / sqrt(mean(x²) + epsilon)`.

    It stays one op until lowering, since its squares would overflow fp16.
    """

    axes: tuple[int, ...]
    epsilon: float
    center: bool = True

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return inputs[0].shape, require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        if self.center:
            x = x - x.mean(self.axes, keepdims=True)
        return x / np.sqrt(np.square(x).mean(self.axes, keepdims=True) + self.epsilon)

    def bounds(self, *inputs: Value) -> Bounds:
        return _around_zero(math.sqrt(math.prod(inputs[0].shape[axis] for axis in self.axes)))


@frozen
class Mvn(Op):
    """The stage's `(x - mean) / (deviation + epsilon)` over each plane of NCHW data, its epsilon outside the root."""

    epsilon: float

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        assert inputs[0].rank == 4
        return inputs[0].shape, require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return (x - x.mean((2, 3), keepdims=True)) / (x.std((2, 3), keepdims=True) + self.epsilon)

    def bounds(self, *inputs: Value) -> Bounds:
        return _around_zero(math.sqrt(math.prod(inputs[0].shape[2:])))


@frozen
class Normalize(Op):
    """`x * scales / sqrt(sum(x²) + epsilon)` over the channels of one NHWC picture. The scales are [1, 1, 1, C]."""

    epsilon: float

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        x, scales = inputs
        assert x.rank == 4 and x.shape[0] == 1 and scales.shape == (1, 1, 1, x.shape[3])
        return x.shape, require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        x, scales = inputs
        return x * scales / np.sqrt(np.square(x).sum(3, keepdims=True) + self.epsilon)

    def bounds(self, *inputs: Value) -> Bounds:
        return _around_zero(inputs[1].bounds.peak)


@frozen
class TopK(Op):
    """The `k` largest or smallest elements in order, or their indices. Ties go to the lower index."""

    axis: int
    k: int
    largest: bool
    indices: bool

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        (x,) = inputs
        if not 0 <= self.k <= x.shape[self.axis]:
            raise NodeError(f"it takes {self.k} elements from an axis of size {x.shape[self.axis]}")
        return (*x.shape[: self.axis], self.k, *x.shape[self.axis + 1 :]), DType.INT if self.indices else x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        keys = x if x.dtype.kind == "f" else x.astype(np.int64)
        order = np.argsort(-keys if self.largest else keys, self.axis, kind="stable").take(range(self.k), self.axis)
        return order if self.indices else np.take_along_axis(x, order, self.axis)

    def bounds(self, *inputs: Value) -> Bounds:
        return Bounds(0, inputs[0].shape[self.axis] - 1) if self.indices else inputs[0].bounds


@frozen
class MatMul(Op):
    """Operands of equal rank, at least 2, whose outer dimensions broadcast."""

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        a, b = inputs
        assert a.rank == b.rank >= 2, "Builder.matmul aligns ranks"
        if a.shape[-1] != b.shape[-2]:
            raise NodeError(f"matrices of shape {list(a.shape)} and {list(b.shape)} cannot be multiplied")
        return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), common_dtype(a, b)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0] @ inputs[1]

    def bounds(self, *inputs: Value) -> Bounds:
        a, b = inputs
        if b.data is not None:
            return weighted_sums(a.bounds, b.data, (-2,))
        if a.data is not None:
            return weighted_sums(b.bounds, a.data, (-1,))
        return a.bounds * b.bounds * Bounds.of(a.shape[-1])
