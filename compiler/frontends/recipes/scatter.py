"""Writing elements by index, which is reading from the old and the new elements side by side.

A `reduction` is "none", where the last write to a place wins, or a key of `COMBINE`.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, check_unrolling, require_shape
from ncc.compiler.frontends.recipes.gather import element_positions, from_start, row_positions, take
from ncc.compiler.frontends.recipes.masked_rows import across_rows, masked, masking, on_rows, plain
from ncc.compiler.frontends.recipes.shapes import counting
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.ops import BinaryFn, ReduceFn

COMBINE = {"add": BinaryFn.ADD, "mean": BinaryFn.ADD, "mul": BinaryFn.MUL, "max": BinaryFn.MAX, "min": BinaryFn.MIN}


def scatter_elements(
    b: Builder, data: Value, indices: Value, updates: Value, axis: int, reduction: str = "none"
) -> Value:
    """The counterpart of `gather_elements`."""
    if any(map(masking, (data, indices, updates))):
        raise across_rows()
    require_shape(updates, "tensor of updates", indices.shape)
    axis = normalize_axis(axis, data.rank)
    positions = element_positions(b, data, indices, axis)
    if positions.data is not None:
        return scatter_flat(b, data, positions.data, updates, reduction)
    box = [range(size) for size in (*indices.shape[:axis], data.shape[axis], *indices.shape[axis + 1 :])]
    reached = b.emit(ops.Slice(tuple(box)), data)
    old, places, new = (_around(b, x, axis) for x in (reached, from_start(b, indices, data.shape[axis]), updates))
    return assigned(b, data, box, b.reshape(_scatter_at_run_time(b, old, places, new, reduction), reached.shape))


def scatter_rows(
    b: Builder, data: Value, indices: Value, updates: Value, reduction: str = "none", from_end: bool = True
) -> Value:
    """ScatterND, the counterpart of `gather_rows`."""
    rows, depth = row_positions(b, data, indices, 0, from_end)
    if any(map(masking, (data, rows, updates))):
        return _scatter_masked(b, data, rows, depth, updates, reduction)
    require_shape(updates, "tensor of updates", rows.shape + data.shape[depth:])
    return _scatter_positions(b, data, rows, depth, updates, reduction)


def _scatter_masked(b: Builder, data: Value, positions: Value, depth: int, updates: Value, reduction: str) -> Value:
    """As in `x[mask] = y`. An update that does not exist writes back what is there, or goes to a spare row."""
    chosen, target = masking(positions), masking(data)
    if chosen is None or (target and target.axis >= depth):
        raise across_rows()
    inner = data.shape[depth:]
    table, places = b.reshape(plain(data), (-1, *inner)), chosen.dense
    updates = b.broadcast(on_rows(b, updates, chosen.axis, chosen.rows), places.shape + inner)
    require_shape(updates, "tensor of updates", places.shape + inner)
    count, known = table.shape[0], places.data
    if reduction == "none" and known is not None and (np.diff(known.ravel(), prepend=-1, append=count) > 0).all():
        updates = replace(chosen, dense=updates).elsewhere(b, take(b, table, places, 0))
    else:
        table, places = b.concat([table, b.zeros((1, *inner), table.dtype)], 0), chosen.elsewhere(b, count)
    result = b.reshape(b.slice(_scatter_positions(b, table, places, 1, updates, reduction), 0, 0, count), data.shape)
    return masked(b, result, target.axis, target.rows) if target else result


def _scatter_positions(b: Builder, data: Value, rows: Value, depth: int, updates: Value, reduction: str) -> Value:
    if rows.data is not None:
        return scatter_flat(b, data, rows.data, updates, reduction, depth)
    old, new = b.reshape(data, (1, math.prod(data.shape[:depth]), -1)), b.reshape(updates, (1, rows.size, -1))
    return b.reshape(_scatter_at_run_time(b, old, b.reshape(rows, (1, -1, 1)), new, reduction), data.shape)


def scatter_flat(b: Builder, data: Value, positions: Array, updates: Value, reduction: str, depth: int = -1) -> Value:
    """Write at row-major `positions` of the first `depth` axes, or of all axes. The last write to a place wins."""
    depth = data.rank if depth < 0 else depth
    outer, inner, positions = data.shape[:depth], data.shape[depth:], positions.ravel()
    count = math.prod(outer)
    if not positions.size:
        return data
    if not 0 <= positions.min() <= positions.max() < count:
        raise NodeError(f"an index lies outside a tensor of shape {list(data.shape)}")
    if reduction == "none" and (box := _box(positions, outer)):
        return assigned(b, data, box, b.reshape(updates, (*map(len, box), *inner)))
    check_table(count)
    table, new = b.reshape(data, (count, *inner)), b.reshape(updates, (positions.size, *inner))
    if reduction == "none":
        return b.reshape(_replaced(b, table, positions, new), data.shape)

    # Round n combines the n-th update of every place that has one.
    order = np.argsort(positions, kind="stable")
    places, firsts, counts = np.unique(positions[order], return_index=True, return_counts=True)
    check_unrolling(5 * counts.max())
    check_table(counts.max() * places.size)
    totals = take(b, table, b.constant(places), 0)
    for turn in range(counts.max()):
        active = np.flatnonzero(counts > turn)
        old, more = take(b, totals, b.constant(active), 0), take(b, new, b.constant(order[firsts[active] + turn]), 0)
        combined = b.binary(COMBINE[reduction], old, more)
        totals = combined if active.size == places.size else _replaced(b, totals, active, combined)
    if reduction == "mean":
        ops.require_float(totals)
        totals = b.div(totals, (counts + 1).reshape(-1, *[1] * len(inner)))
    return b.reshape(_replaced(b, table, places, totals), data.shape)


def _replaced(b: Builder, table: Value, rows: Array, new: Value) -> Value:
    sources = np.arange(table.shape[0])
    np.maximum.at(sources, rows, table.shape[0] + np.arange(rows.size))
    return take(b, b.concat([table, new], 0), b.constant(sources), 0)


def _box(positions: Array, sizes: tuple[int, ...]) -> list[range] | None:
    """Return the ranges of the block that the positions fill in order, as those of a slice assignment do."""
    if not sizes:
        return None
    first, last = np.unravel_index(positions[0], sizes), np.unravel_index(positions[-1], sizes)
    box = [range(low, high + 1) for low, high in zip(first, last)]
    if math.prod(map(len, box)) != positions.size:
        return None
    return box if np.array_equal(np.ravel_multi_index(np.ix_(*box), sizes).ravel(), positions) else None


def assigned(b: Builder, data: Value, box: list[range], block: Value, axis: int = 0) -> Value:
    if axis == len(box):
        return block
    start, stop = box[axis].start, box[axis].stop
    middle = assigned(b, b.slice(data, axis, start, stop), box, block, axis + 1)
    return b.concat([b.slice(data, axis, 0, start), middle, b.slice(data, axis, stop, None)], axis)


def _scatter_at_run_time(b: Builder, data: Value, places: Value, updates: Value, reduction: str) -> Value:
    """Write along the middle of three axes, by comparing every place with every index. `places` may broadcast."""
    (outer, size, inner), count = data.shape, updates.shape[1]
    if not updates.size:
        return data
    places = b.reshape(places, (places.shape[0], 1, count, places.shape[2]))
    check_table(size * (places.size if reduction == "none" else updates.size))
    own = counting(b, (1, size, 1, 1), 1)
    hits = b.binary(BinaryFn.EQUAL, places, own)

    def over_updates(fn: ReduceFn, chosen: Value | int, otherwise: Value | int) -> Value:
        return b.reduce(fn, b.select(hits, chosen, otherwise), [2], keep_dims=False)

    if reduction == "none":
        sources = over_updates(ReduceFn.MAX, b.add(counting(b, hits.shape, 2), size), own)
        both = b.concat([data, updates], 1)
        if sources.size == size:
            return take(b, both, b.reshape(sources, [size]), 1)
        positions = element_positions(b, both, b.broadcast(sources, data.shape), 1)
        return take(b, b.reshape(both, [both.size]), positions, 0)
    new, old = b.reshape(updates, (outer, 1, count, inner)), b.reshape(data, (outer, size, 1, inner))
    if reduction in ("max", "min"):
        return b.binary(COMBINE[reduction], data, over_updates(ReduceFn(reduction), new, old))
    if reduction == "mul":
        return b.mul(data, over_updates(ReduceFn.PROD, new, 1))
    totals = b.add(data, over_updates(ReduceFn.SUM, new, 0))
    if reduction == "add":
        return totals
    ops.require_float(totals)
    return b.div(totals, b.add(b.reduce(ReduceFn.SUM, b.cast(hits, DType.FLOAT), [2], keep_dims=False), 1))


def _around(b: Builder, x: Value, axis: int) -> Value:
    """Merge the axes before this one, and those after it."""
    return b.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
