"""Weighted means as a model spells them, and the covariance under such a mean."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial, reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Shape, Value
from ncc.compiler.ops import ReduceFn
from ncc.compiler.records import NamedTuple, frozen
from ncc.passes import views
from ncc.passes.affine import Affine, terms
from ncc.passes.precision.following import SATURATE, Rebuilder, stacked, unit_of
from ncc.passes.precision.mixes import Mix, Taps, as_mix, is_fixed_move
from ncc.passes.windows import Window, windows

_MOST_STEPS = 32
_PEAK = 2.0**6  # a deviation may be twice as large


def is_averaging(node: Value) -> bool:
    match node.op, node.inputs:
        case ops.Conv(groups=groups), [_, weights, bias] if weights.data is not None and bias.data is not None:
            kernels = weights.data
            is_depthwise = kernels.shape[:2] == (groups, 1) and not bias.data.any()
            return is_depthwise and kernels[0].min() >= 0 and kernels[0].any() and bool((kernels == kernels[0]).all())
        case ops.Pool(fn), _:
            return fn is not ops.PoolFn.MAX
    return isinstance(node.op, ops.Reduce) and node.op.fn in (ReduceFn.SUM, ReduceFn.MEAN) and node.dtype is DType.FLOAT


def is_step(node: Value) -> bool:
    """Tell whether the node may be part of a weighted mean of its first operand."""
    if isinstance(node.op, Affine):
        scale, shift = terms(node)
        return scale.min() > 0 and not shift.any()
    return is_fixed_move(node) or is_averaging(node)


@frozen
class Average:
    """The nodes that lead from `source` to a weighted sum of it."""

    source: Value
    steps: tuple[Value, ...]

    def apply(self, x: Array) -> Array:
        x = np.broadcast_to(x, self.source.shape)
        for step in self.steps:
            x = _evaluate(step, x)
        return x

    @cached_property
    def mass(self) -> Array:
        """The sum of the weights at each position."""
        return self.apply(np.ones((), np.float32))

    def ratio(self, x: Value, other: Value) -> Array | None:
        """If `other` is this same sum of `x`, apart from a constant factor at each position, return that factor."""
        theirs = next((average for average in averages_into(other) if average.source is x), None)
        if theirs is None:
            return None
        probe = np.random.default_rng(0).uniform(1, 2, x.shape).astype(np.float32)
        sums, mass = theirs.apply(probe), theirs.mass
        if sums.size == self.mass.size:
            sums, mass = sums.reshape(self.mass.shape), mass.reshape(self.mass.shape)
        elif sums.ndim != self.mass.ndim or any(dim not in (1, own) for dim, own in zip(sums.shape, self.mass.shape)):
            return None
        is_same = np.allclose(self.apply(probe) * mass, sums * self.mass, rtol=1e-5, atol=0)
        return mass.astype(np.float64) / self.mass if is_same else None


def _evaluate(step: Value, x: Array) -> Array:
    """A convolution is given as many copies of its one kernel as `x` has channels."""
    assert step.op is not None
    constants = [operand.data for operand in step.inputs[1:] if operand.data is not None]
    if isinstance(step.op, ops.Conv):
        op = ops.Conv(step.op.strides, step.op.pads, step.op.dilations, x.shape[1])
        return op.evaluate(x, *(data[:1].repeat(x.shape[1], 0) for data in constants))
    return step.op.evaluate(x, *constants)


def averages_into(node: Value) -> Iterator[Average]:
    """Yield each way to read the node as a weighted sum, the shortest first."""
    steps: tuple[Value, ...] = ()
    while len(steps) < _MOST_STEPS and (step := node if is_step(node) else as_mix(node)):
        steps, node = (step, *steps), step.inputs[0]
        if any(is_averaging(each) or isinstance(each.op, Mix) for each in steps):
            yield Average(node, steps)
            if part := _part_of_batch(node, steps):
                yield from (Average(source, (*before, *steps[:-1])) for source, before in _earlier(part))


def _earlier(node: Value) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    yield node, ()
    if isinstance(node.op, ops.Pad) and is_step(node):
        yield node.inputs[0], (node,)


def _part_of_batch(joined: Value, steps: Sequence[Value]) -> Value | None:
    """Several tensors may be joined, blurred at once, and cut apart again. Return the one that the last step keeps."""
    *between, cut = steps
    if not isinstance(joined.op, ops.Concat) or not isinstance(cut.op, ops.Slice) or (axis := joined.op.axis) > 1:
        return None
    by_plane = (
        isinstance(step.op, ops.Conv | ops.Pool | ops.Pad) and step.shape[:2] == joined.shape[:2] for step in between
    )
    if not all(by_plane) or cut.size * joined.shape[axis] != cut.inputs[0].size * cut.shape[axis]:
        return None
    start = 0
    for part in joined.inputs:
        if cut.op.ranges[axis] == range(start, start := start + part.shape[axis]):
            return part
    return None


class _Mean(NamedTuple):
    """A mean as fp16 holds it, and the little by which that is off. Deviations are multiplied in the `unit`."""

    unit: Value | None
    rounded: Value
    error: Value | None = None


class _State(NamedTuple):
    x: _Mean
    y: _Mean
    covariance: Value | None = None


class Covariances:
    """Each step adds the covariance of the means so far to the mean of the covariances, so a blur stays separable."""

    def __init__(self, b: Rebuilder) -> None:
        self._b = b
        self._weights: dict[tuple[Shape, bytes], Value] = {}

    def of(self, average: Average, x: Value, y: Value) -> Value:
        b, mass = self._b, np.ones(average.source.shape, np.float32)
        is_blur = any(isinstance(step.op, ops.Conv | ops.Pool | Mix) for step in average.steps)
        first, second = (
            _Mean(unit_of(b, own, _PEAK) if is_blur else None, b.broadcast(own, mass.shape)) for own in (x, y)
        )
        state = _State(first, second)
        for step in average.steps:
            if isinstance(step.op, ops.Reduce):
                state = self._reduced(state, step.op.axes, mass)
            elif isinstance(step.op, ops.Conv | ops.Pool):
                state = self._blurred(state, step, mass)
            elif isinstance(step.op, Mix):
                state = self._mixed(state, step.op, mass)
            elif not isinstance(step.op, Affine):
                state = self._moved(state, step)
            mass = _evaluate(step, mass)
        assert state.covariance is not None
        if state.x.unit and state.y.unit:
            return b.mul(b.mul(b.emit(SATURATE, state.covariance), state.x.unit), state.y.unit)
        return state.covariance

    def _moved(self, state: _State, step: Value) -> _State:
        def move(x: Value) -> Value:
            assert step.op is not None
            return self._b.emit(step.op, x, *step.inputs[1:])

        x, y = (_Mean(mean.unit, move(mean.rounded), mean.error and move(mean.error)) for mean in (state.x, state.y))
        return _State(x, y, state.covariance and move(state.covariance))

    def _reduced(self, state: _State, axes: Sequence[int], mass: Array) -> _State:
        """This is the spelling in which normalisations are recognised."""
        b, weights = self._b, self._constant(np.nan_to_num(mass / mass.mean(tuple(axes), keepdims=True)))

        def mean(x: Value) -> Value:
            return b.reduce(ReduceFn.MEAN, x if weights.bounds.within(1, 1) else b.mul(x, weights), axes)

        def centred(own: _Mean) -> tuple[_Mean, Value]:
            deviations = _plus(b, b.sub(own.rounded, mean(own.rounded)), own.error)
            return _Mean(own.unit, mean(own.rounded), mean(deviations)), _in_units(b, deviations, own)

        (x_mean, x), (y_mean, y) = centred(state.x), centred(state.y)
        products = b.emit(ops.Power(exponent=2), x) if x is y else b.mul(x, y)
        return _State(x_mean, y_mean, mean(_plus(b, products, state.covariance)))

    def _blurred(self, state: _State, step: Value, mass: Array) -> _State:
        assert isinstance(step.op, ops.Conv | ops.Pool)
        kernel = (
            np.ones(step.op.kernel) if isinstance(step.op, ops.Pool) else self._b.known(step.inputs[1], "kernel")[0, 0]
        )
        every = windows(step.op, state.x.rounded, kernel.shape)
        lines = [
            kernel.sum(tuple(other for other in range(kernel.ndim) if other != axis)) for axis in range(kernel.ndim)
        ]
        is_separable = np.allclose(
            reduce(np.multiply.outer, lines) / kernel.sum() ** (kernel.ndim - 1), kernel, 1e-4, 0
        )
        for slides, taps in zip(([window] for window in every), lines) if is_separable else [(every, kernel)]:
            if any((window.kernel, window.stride, window.pads) != (1, 1, (0, 0)) for window in slides):
                weights, mass = self._shares(mass, slides, taps)
                state = self._slid(state, partial(stacked, slides=slides), weights)
        return state

    def _mixed(self, state: _State, mix: Mix, mass: Array) -> _State:
        weights = views.compact(self._b.known(mix.taps(self._b, self._b.constant(mass)), "weights")) * mix.weights
        return self._slid(state, mix.taps, self._constant(np.nan_to_num(weights / weights.sum(0))))

    def _shares(self, mass: Array, slides: Sequence[Window], taps: Array) -> tuple[Value, Array]:
        """Return each tap's share of a window, which differs near the borders, and the windows' mass."""
        b, axes = self._b, tuple(window.axis for window in slides)
        peak = mass.max(axes, keepdims=True)
        relative = views.compact(np.nan_to_num(mass / peak))
        shape = [dim if axis in axes else 1 for axis, dim in enumerate(mass.shape)]
        weights = b.known(stacked(b, b.broadcast(b.constant(relative), shape), slides), "weights")
        weights = weights * taps.reshape(-1, *[1] * mass.ndim)
        return self._constant(np.nan_to_num(weights / weights.sum(0))), weights.sum(0) * peak

    def _slid(self, state: _State, taps: Taps, weights: Value) -> _State:
        b = self._b

        def total(x: Value) -> Value:
            return b.reduce(ReduceFn.SUM, x, [0], keep_dims=False)

        def centred(own: _Mean) -> tuple[_Mean, Value, Value]:
            seen = taps(b, own.rounded)
            centre = total(b.mul(seen, weights))
            deviations = _plus(b, b.sub(seen, centre), own.error and taps(b, own.error))
            error = total(b.mul(deviations, weights))
            return _Mean(own.unit, centre, error), _in_units(b, deviations, own), _in_units(b, error, own)

        (x_mean, x, x_error), (y_mean, y, y_error) = centred(state.x), centred(state.y)
        products = _plus(b, b.mul(x, y), state.covariance and taps(b, state.covariance))
        return _State(x_mean, y_mean, b.sub(total(b.mul(products, weights)), b.mul(x_error, y_error)))

    def _constant(self, data: Array) -> Value:
        """Equal weights are one value, so that several covariances share the deviations of a tensor."""
        data = views.compact(data.astype(np.float16))
        return self._weights.setdefault((data.shape, data.tobytes()), self._b.constant(data))


def _plus(b: Rebuilder, x: Value, more: Value | None) -> Value:
    return b.add(x, more) if more else x


def _in_units(b: Rebuilder, x: Value, mean: _Mean) -> Value:
    return b.div(b.emit(SATURATE, x), mean.unit) if mean.unit else x
