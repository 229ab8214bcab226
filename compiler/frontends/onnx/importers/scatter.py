"""Writing elements by index, which is reading from the old and the new elements side by side."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.importers.gather import counting, element_positions, from_start, row_positions, take
from ncc.compiler.frontends.onnx.masking import BY_MASK
from ncc.compiler.frontends.onnx.node import Narrow, Node, check_table, check_unrolling, importer
from ncc.compiler.frontends.onnx.operands import integers
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.ops import BinaryFn, ReduceFn

_COMBINE = {"add": BinaryFn.ADD, "mean": BinaryFn.ADD, "mul": BinaryFn.MUL, "max": BinaryFn.MAX, "min": BinaryFn.MIN}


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
        return _assigned(b, data, box, b.reshape(updates, (*map(len, box), *inner)))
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
        combined = b.binary(_COMBINE[reduction], old, more)
        totals = combined if active.size == places.size else _replaced(b, totals, active, combined)
    if reduction == "mean":
        ops.elementwise.require_float(totals)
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


def _assigned(b: Builder, data: Value, box: list[range], block: Value, axis: int = 0) -> Value:
    if axis == len(box):
        return block
    start, stop = box[axis].start, box[axis].stop
    middle = _assigned(b, b.slice(data, axis, start, stop), box, block, axis + 1)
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
        return b.binary(_COMBINE[reduction], data, over_updates(ReduceFn(reduction), new, old))
    if reduction == "mul":
        return b.mul(data, over_updates(ReduceFn.PROD, new, 1))
    totals = b.add(data, over_updates(ReduceFn.SUM, new, 0))
    if reduction == "add":
        return totals
    ops.elementwise.require_float(totals)
    return b.div(totals, b.add(b.reduce(ReduceFn.SUM, b.cast(hits, DType.FLOAT), [2], keep_dims=False), 1))


def _around(b: Builder, x: Value, axis: int) -> Value:
    """Merge the axes before this one, and those after it."""
    return b.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def _reduction(node: Node) -> str:
    reduction = node.choice("reduction", ("none", *_COMBINE), "none")
    if reduction in ("add", "mean", "mul") and node.element(0).can_wrap:
        raise NodeError(
            f"it computes on {node.element(0).label}, and the device would not wrap round as that type does"
        )
    return reduction


def _check_updates(updates: Value, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise NodeError(f"its updates have the shape {list(updates.shape)}, and must have {list(shape)}")


@importer("Scatter", "ScatterElements", narrow=Narrow.KEPT)
def scatter_elements(b: Builder, node: Node, data: Value, indices: Value, updates: Value) -> Value:
    _check_updates(updates, indices.shape)
    axis = normalize_axis(node.integer("axis", 0), data.rank)
    positions = element_positions(b, data, indices, axis)
    if positions.data is not None:
        return scatter_flat(b, data, positions.data, updates, _reduction(node))
    box = [range(size) for size in (*indices.shape[:axis], data.shape[axis], *indices.shape[axis + 1 :])]
    reached = b.emit(ops.Slice(tuple(box)), data)
    old, places, new = (_around(b, x, axis) for x in (reached, from_start(b, indices, data.shape[axis]), updates))
    written = _scatter_at_run_time(b, old, places, new, _reduction(node))
    return _assigned(b, data, box, b.reshape(written, reached.shape))


def _filled(b: Builder, node: Node, data: Value, mask: Value, number: Value) -> Value:
    node.choice("reduction", ["none"], "none")
    if mask.shape != data.shape[: mask.rank]:
        raise NodeError(f"its mask of shape {list(mask.shape)} does not suit data of shape {list(data.shape)}")
    chosen = b.reshape(b.cast(mask, DType.BOOL), mask.shape + (1,) * (data.rank - mask.rank))
    return b.select(chosen, b.reshape(number, ()), data)


@importer("ScatterND", narrow=Narrow.KEPT)
def scatter_nd(b: Builder, node: Node, data: Value, indices: Value, updates: Value) -> Value:
    if node.flag(BY_MASK):
        return _filled(b, node, data, indices, updates)
    rows, depth = row_positions(b, data, indices)
    _check_updates(updates, rows.shape + data.shape[depth:])
    if rows.data is not None:
        return scatter_flat(b, data, rows.data, updates, _reduction(node), depth)
    old, new = b.reshape(data, (1, math.prod(data.shape[:depth]), -1)), b.reshape(updates, (1, rows.size, -1))
    return b.reshape(_scatter_at_run_time(b, old, b.reshape(rows, (1, -1, 1)), new, _reduction(node)), data.shape)


@importer("TensorScatter", narrow=Narrow.KEPT)
def tensor_scatter(b: Builder, node: Node, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = normalize_axis(node.integer("axis", -2), cache.rank)
    size, steps = cache.shape[axis], update.shape[axis]
    _check_updates(update, (*cache.shape[:axis], steps, *cache.shape[axis + 1 :]))
    check_table(math.prod(update.shape[: axis + 1]))
    firsts = np.array(integers(b, starts, "write_indices") if starts else [0] * cache.shape[0])
    places = firsts.reshape(cache.shape[0], *[1] * axis) + np.arange(steps)
    if node.choice("mode", ("linear", "circular"), "linear") == "circular":
        places %= size
    if not axis or not 0 <= places.min() <= places.max() < size:
        raise NodeError(f"it writes outside axis {axis} of a cache of shape {list(cache.shape)}")
    rows = np.arange(math.prod(cache.shape[:axis])).reshape(*cache.shape[:axis], 1) * size + places
    return scatter_flat(b, cache, rows, update, "none", axis + 1)
