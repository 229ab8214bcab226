"""Normalisation and reduction."""

from collections.abc import Callable
from math import prod

import numpy as np

from ncc.backends.myriad.format import Code
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.eltwise import divide
from ncc.runtime.simulator.operands import FP16, S32, Operands, Preparer, numpy_axis, widen, with_size
from ncc.runtime.simulator.windows import Sweep, Windows

_BY_VALUE, _BY_INDEX = 1, 2


def _softmax(op: Operands) -> None:
    x, out = op.pair()
    axis = numpy_axis(op.params.axis, x)

    def compute() -> Array:
        values = widen(x)
        powers = np.exp(values - values.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    op.write(out, x.shape, compute)


def _lrn(op: Operands) -> None:
    x, out = op.images()
    p, across_channels = op.params, op.stage.code == Code.LRN
    require(p.size % 2 and p.size > 1, f"what the firmware does with size {p.size} is unknown")
    if across_channels:  # with the channels as rows, the window is a column
        x, out = x.swapaxes(0, 1), out.swapaxes(0, 1)
    width = 1 if across_channels else p.size
    windows = Windows(
        op.budget, len(x), Sweep(p.size, 1, p.size // 2, x.shape[1]), Sweep(width, 1, width // 2, x.shape[2])
    )
    total = windows.reducer(np.add)
    op.write(out, x.shape, lambda: widen(x) * (p.k + p.alpha * total(windows.pad(x, 0) ** 2) / windows.taps) ** -p.beta)


def _mvn(op: Operands) -> None:
    x, out = op.images()
    p = op.params
    require(not (p.width_only and p.across_channels), "it cannot work across channels and on the width alone")
    axes = (2,) if p.width_only else (0, 1, 2) if p.across_channels else (1, 2)

    def compute() -> Array:
        centred = widen(x)
        centred -= centred.mean(axes, keepdims=True)
        if not p.normalize_variance:
            return centred
        return centred / (np.sqrt(np.square(centred).mean(axes, keepdims=True)) + p.eps)

    op.write(out, x.shape, compute)


def _normalize(op: Operands) -> None:
    x, out = op.images()
    p, scales = op.params, op.view("scales")
    count = 1 if p.shared_scale else len(x)
    require(scales.size >= count, f"its scales are too few for {count} channels")
    axes = (0, 1, 2) if p.across_spatial else (0,)

    def compute() -> Array:
        values = widen(x)
        norms = np.sqrt(np.square(values).sum(axes, keepdims=True) + p.eps)
        return values * widen(scales).ravel()[:count, None, None] / norms

    op.write(out, x.shape, compute)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    total = x.sum(axes, keepdims=True)
    return divide(total, np.array(x.size // total.size, total.dtype))


_REDUCTIONS: dict[int, Callable[[Array, tuple[int, ...]], Array]] = {
    Code.REDUCE_MIN: np.min,
    Code.REDUCE_MAX: np.max,
    Code.REDUCE_SUM: np.sum,
    Code.REDUCE_MEAN: _mean,
    Code.REDUCE_AND: np.all,
}


def _reduce(op: Operands) -> None:
    """The results come out in the input's storage order, whatever the output's descriptor says."""
    x, out = op.view("input", FP16 + S32), op.view("output", [op.buffer("input").dtype])
    stored_dims = op.integers("axes")
    require(stored_dims == sorted(set(stored_dims)), "its axes do not ascend")
    axes = tuple(numpy_axis(dim, x) for dim in stored_dims)
    count = x.size // prod(x.shape[axis] for axis in axes)
    require(count == out.size, f"it has {count:,} results, and its output buffer {out.size:,} elements")
    reduce = _REDUCTIONS[op.stage.code]
    op.write(out, out.shape, lambda: np.reshape(reduce(widen(x), axes), out.shape))


def _top_k(op: Operands) -> None:
    x, p = op.view("input"), op.params
    axis, (k, *extra) = numpy_axis(p.axis, x), op.integers("k")
    require(not extra and 1 <= k <= x.shape[axis], f"its k is not one number from 1 to {x.shape[axis]}")
    require(p.mode in (0, 1), f"its mode {p.mode} is unknown")
    require(p.sort in (_BY_VALUE, _BY_INDEX) or (p.sort, k) == (0, 1), f"the firmware lacks sort {p.sort}")
    op.budget.spend(x.size * (2 if k == 1 else 4 * x.shape[axis].bit_length()))

    def indices() -> Array:
        keys = widen(x) if p.mode else -widen(x)
        if k == 1:
            return keys.argmin(axis, keepdims=True)
        keys[np.isnan(keys)] = -np.inf  # NaN wins, as it does in argmin, so that it shows
        best = keys.argsort(axis, kind="stable").take(np.arange(k), axis)
        return np.sort(best, axis) if p.sort == _BY_INDEX else best

    shape = with_size(x.shape, axis, k)
    if p.has_values:
        op.write(op.view("output"), shape, lambda: np.take_along_axis(x, indices(), axis))
    if p.has_indices:
        op.write(op.view("output_indices", S32), shape, indices)


PREPARERS: dict[int, Preparer] = {
    Code.SOFTMAX: _softmax,
    Code.LRN: _lrn,
    Code.INNER_LRN: _lrn,
    Code.MVN: _mvn,
    Code.NORMALIZE: _normalize,
    Code.TOP_K: _top_k,
    Code.ARG_MAX: _top_k,
    **dict.fromkeys(_REDUCTIONS, _reduce),
}
