"""Differences of running sums, as sums over their windows. Running sums are large, and their errors do not cancel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Graph, Shape, Value, ancestors
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.records import NamedTuple
from ncc.passes.affine import Affine, affine, scalar
from ncc.passes.driver import PassOptions
from ncc.passes.precision.following import Rebuilder, is_move, unit_of
from ncc.passes.windows import check_table, windows, with_window

_MOST_STEP_BITS = 15
_MOST_BOXES = 8  # the corners of a window in three dimensions
_WIDE = 4  # times the usual width of a window
_MOST_CUTS = 4  # around the steps at both ends of an axis


class _Box(NamedTuple):
    """Each element is `gain` times a sum of `source` over a box. An axis's span has rows of starts and stops."""

    source: Value
    spans: tuple[Array, ...]
    gain: float = 1.0
    has_cancelled: bool = False

    def along(self, axis: int, span: Array) -> _Box:
        return self._replace(spans=(*self.spans[:axis], span, *self.spans[axis + 1 :]))

    def differences(self, other: _Box) -> list[int]:
        return [axis for axis, (p, q) in enumerate(zip(self.spans, other.spans)) if not _same(p, q)]


def _same(first: Array, second: Array) -> bool:
    """One of the spans may broadcast."""
    return (first.shape == second.shape or 1 in (first.shape[1], second.shape[1])) and bool((first == second).all())


def _each_alone(size: int) -> Array:
    return np.arange(size) + np.arange(2)[:, None]


def sum_over_windows(graph: Graph, options: PassOptions) -> Graph:
    if not any(isinstance(node.op, ops.CumSum) and node.dtype is DType.FLOAT for node in graph.nodes):
        return graph
    b, sums = Rebuilder(), dict[Value, list[_Box]]()

    def visit(node: Value) -> Value | None:
        if isinstance(node.op, ops.CumSum) and node.dtype is DType.FLOAT:
            sums[node] = _accumulated(b, node.inputs[0], sums.get(node.inputs[0], []), node.op.axis)
        elif isinstance(node.op, ops.Conv) and len(sums.get(node.inputs[0], ())) == 1:
            return _filtered(b, node, node.op, sums[node.inputs[0]][0])
        elif any(x in sums for x in node.inputs) and (boxes := _follow(b, node, sums)):
            sums[node] = boxes
            if len(boxes) == 1 and boxes[0].has_cancelled:
                return _summed(b, boxes[0])
        elif node.op == ops.Binary(BinaryFn.SUB) and node.dtype is DType.FLOAT:
            return _in_fixed_point(b, node)
        return None

    return b.rebuild(graph, visit)


def _accumulated(b: Rebuilder, x: Value, boxes: list[_Box], axis: int) -> list[_Box]:
    """An integral image is a running sum of running sums, with perhaps a row of zeros put in between."""
    if len(boxes) == 1 and not boxes[0].has_cancelled and x.shape[axis] == boxes[0].spans[axis].shape[1]:
        starts, stops = boxes[0].spans[axis]
        if np.array_equal(starts, [0, *stops[:-1]]):
            return [boxes[0].along(axis, np.stack([0 * stops, stops]))]
    alone = _Box(b.copy_of(x), tuple(map(_each_alone, x.shape)))
    return [alone.along(axis, alone.spans[axis] * [[0], [1]])]


def _follow(b: Rebuilder, node: Value, sums: dict[Value, list[_Box]]) -> list[_Box]:
    x, *others = node.inputs
    boxes = sums.get(x, [])
    match node.op:
        case ops.Binary(BinaryFn.ADD | BinaryFn.SUB as fn) if boxes and others[0] in sums:
            for box in sums[others[0]]:
                boxes = _added(boxes, box._replace(gain=box.gain if fn is BinaryFn.ADD else -box.gain))
            return boxes if len(boxes) <= _MOST_BOXES else []
        case Affine() if (gain := scalar(others[0])) and scalar(others[1]) == 0:
            return [box._replace(gain=box.gain * gain) for box in boxes]
        case ops.Concat(axis):
            return _joined(node.inputs, sums, axis)
        case ops.Transpose(perm):
            return [_reordered(b, box, perm) for box in boxes]
        case ops.Reshape(shape) if len(boxes) == 1:
            return _reshaped(b, boxes[0], x.shape, shape)
        case ops.Slice() | ops.Tile() | ops.Gather() | ops.Pad() if picks := _picks(node):
            return [box._replace(spans=tuple(map(_picked, box.spans, x.shape, picks))) for box in boxes]
    return []


def _added(boxes: list[_Box], new: _Box) -> list[_Box]:
    """Boxes of opposite signs that start together, and differ along one axis, leave what lies between their ends."""
    for index, old in enumerate(boxes):
        if old.source is new.source and old.gain == -new.gain and len(axes := old.differences(new)) == 1:
            first, second = np.broadcast_arrays(old.spans[axes[0]], new.spans[axes[0]])
            if np.array_equal(first[0], second[0]):
                between = old.along(axes[0], np.stack([second[1], first[1]]))._replace(has_cancelled=True)
                if (first[1] <= second[1]).all():
                    between = between.along(axes[0], between.spans[axes[0]][::-1])._replace(gain=new.gain)
                return _added(boxes[:index] + boxes[index + 1 :], between)
    return [*boxes, new]


def _joined(parts: Sequence[Value], sums: dict[Value, list[_Box]], axis: int) -> list[_Box]:
    """Zeros are sums of nothing."""
    if not all(len(sums.get(part, ())) == 1 or scalar(part) == 0 for part in parts):
        return []
    first, *rest = boxes = [sums[part][0] for part in parts if part in sums]
    if any((box.source, box.gain) != (first.source, first.gain) or {*box.differences(first)} - {axis} for box in rest):
        return []
    spans = (np.broadcast_to(sums[x][0].spans[axis] if x in sums else 0, (2, x.shape[axis])) for x in parts)
    return [first.along(axis, np.hstack(list(spans)))._replace(has_cancelled=any(box.has_cancelled for box in boxes))]


def _reordered(b: Rebuilder, box: _Box, perm: Sequence[int]) -> _Box:
    return box._replace(source=b.transpose(box.source, perm), spans=tuple(box.spans[axis] for axis in perm))


def _reshaped(b: Rebuilder, box: _Box, old: Shape, new: Shape) -> list[_Box]:
    """Follow a reshape that only adds and removes axes of size 1, along which nothing is summed."""
    kept = [axis for axis, dim in enumerate(old) if dim > 1]
    is_plain = all(
        axis in kept or (box.source.shape[axis] == 1 and box.spans[axis][1] > box.spans[axis][0])
        for axis in range(len(old))
    )
    if not is_plain or [old[axis] for axis in kept] != [dim for dim in new if dim > 1]:
        return []
    axes = [kept.pop(0) if dim > 1 else None for dim in new]
    source = b.reshape(box.source, [1 if axis is None else box.source.shape[axis] for axis in axes])
    return [
        box._replace(source=source, spans=tuple(_each_alone(1) if axis is None else box.spans[axis] for axis in axes))
    ]


def _picks(node: Value) -> list[Array]:
    """Return, along each axis, where the node takes its elements from. -1 stands for a zero."""
    every = [np.arange(dim) for dim in node.inputs[0].shape]
    match node.op, node.inputs:
        case ops.Slice(ranges), _:
            return list(map(np.array, ranges))
        case ops.Tile(repeats), _:
            return list(map(np.tile, every, repeats))
        case ops.Gather(axis), [_, indices] if indices.data is not None and indices.rank == 1:
            return [*every[:axis], indices.data, *every[axis + 1 :]]
        case ops.Pad(widths, ops.PadMode.CONSTANT, 0), _:
            return [np.pad(own, pair, constant_values=-1) for own, pair in zip(every, widths)]
        case ops.Pad(widths, mode), _ if mode is not ops.PadMode.CONSTANT:
            return [np.pad(own, pair, mode.value) for own, pair in zip(every, widths)]
    return []


def _picked(span: Array, size: int, picks: Array) -> Array:
    return np.broadcast_to(span, (2, size))[:, picks] * (picks >= 0)


def _filtered(b: Rebuilder, node: Value, op: ops.Conv, box: _Box) -> Value | None:
    """A kernel that adds up to 0 can filter the terms of running sums instead, once it is summed from its end."""
    _, weights, bias = node.inputs
    if weights.data is None or box.has_cancelled:
        return None
    kernel = weights.data.astype(np.float64)
    for window in windows(op, node.inputs[0], kernel.shape[2:]):
        axis, (before, after) = window.axis, window.pads
        starts, stops = np.broadcast_to(box.spans[axis], (2, window.size))
        if np.abs(kernel.sum(axis)).max() <= 2**-23 * np.abs(kernel).max() and not starts.any():
            stops, step = np.pad(stops, (0, after)), window.dilation
            first = np.maximum(stops[:step] - step, 0) * (not before)  # only a window in the padding weighs these
            box = box.along(axis, np.stack([[*first, *stops[:-step]], stops]))._replace(has_cancelled=True)
            op = with_window(op, axis, window.stride, (before, 0), step)
            kernel = kernel - np.cumsum(kernel, axis)
    if not box.has_cancelled:
        return None
    return b.emit(op, _summed_apart(b, box), b.constant(kernel.astype(np.float32)), b.copy_of(bias))


def _summed_apart(b: Rebuilder, box: _Box) -> Value:
    """The step between a running sum and its padding is the whole sum. It is kept apart from the narrow steps."""
    for axis, span in enumerate(box.spans):
        widths = np.abs(span[1] - span[0])
        is_wide = widths > _WIDE * max(np.median(widths), 1)
        cuts = np.flatnonzero(np.diff(is_wide)) + 1
        if 0 < len(cuts) <= _MOST_CUTS:
            return b.concat([_summed_apart(b, box.along(axis, part)) for part in np.split(span, cuts, 1)], axis)
    if any((span[0] == span[1]).all() for span in box.spans):
        return b.zeros([span.shape[1] for span in box.spans])
    for axis, span in enumerate(box.spans):
        if (span[0] > span[1]).all():
            box = box.along(axis, span[::-1])._replace(gain=-box.gain)
    return _summed(b, box)


def _summed(b: Rebuilder, box: _Box) -> Value:
    """Means are taken in place of sums, so that only the result has to fit."""
    x, gain = box.source, box.gain
    for axis in sorted(range(x.rank), key=lambda axis: box.spans[axis].shape[1] / x.shape[axis]):
        if not np.array_equal(box.spans[axis], _each_alone(x.shape[axis])):
            width = max(int(np.abs(np.diff(box.spans[axis], axis=0)).max()), 1)
            x, gain = _means(b, x, axis, box.spans[axis], width), gain * width
    return affine(b, x, gain)


def _means(b: Rebuilder, x: Value, axis: int, span: Array, width: int) -> Value:
    """Return each window's sum, divided by `width`: a pool if the windows slide evenly, and else a table of taps."""
    (starts, stops), size = span, x.shape[axis]
    stride = int(np.diff(span).max(initial=1))
    first = int(starts[0] or stops[0] - width)
    sliding = first + stride * np.arange(len(starts)) + np.array([[0], [width]])
    if np.array_equal(sliding.clip(0, size), span) and (stops > starts).all():
        part = b.slice(x, axis, max(first, 0), int(stops[-1]))
        pads = (max(-first, 0), int(sliding[1, -1] - stops[-1]))
        rows = b.reshape(part, (1, math.prod(x.shape[:axis]), part.shape[axis], *x.shape[axis + 1 :]))
        ones = (1,) * (rows.rank - 3)
        op = ops.Pool(
            ops.PoolFn.MEAN_WITH_PADS, (width, *ones), (stride, *ones), (pads, *[(0, 0)] * len(ones)), (1, *ones)
        )
        return b.reshape(b.emit(op, rows), (*x.shape[:axis], len(starts), *x.shape[axis + 1 :]))
    check_table(len(starts) * width)
    indices = span.min(0)[:, None] + np.arange(width)
    weights = (indices < span.max(0)[:, None]) * np.sign(stops - starts)[:, None] / width
    return b.emit(ops.Interpolate((ops.Taps(axis, indices.clip(0, size - 1), weights),)), x)


def _in_fixed_point(b: Rebuilder, difference: Value) -> Value | None:
    """Windows of any other kind, such as those with ends that are computed. In integers, running sums have no error."""

    def moved_operands(node: Value) -> Sequence[Value]:
        if node is difference or isinstance(node.op, ops.Concat):
            return node.inputs
        return node.inputs[:1] if is_move(node) or (isinstance(node.op, ops.Pad) and not node.op.value) else ()

    steps = ancestors([difference], moved_operands)
    table, *others = [node for node in steps if not moved_operands(node) and scalar(node) != 0]
    if others or not isinstance(table.op, ops.CumSum):
        return None
    x = b.copy_of(table.inputs[0])
    one, unit = 2.0 ** min(_MOST_STEP_BITS, 30 - x.shape[table.op.axis].bit_length()), unit_of(b, x, 1)
    counts = {table: b.emit(table.op, b.cast(b.unary(UnaryFn.ROUND, b.mul(b.div(x, unit), one)), DType.INT))}
    for node in steps:
        if node.data is not None:
            counts[node] = b.cast(node, DType.INT)
        elif node.op and node is not table:
            counts[node] = b.emit(node.op, *(counts.get(y) or b.copy_of(y) for y in node.inputs))
    return b.mul(affine(b, b.cast(counts[difference], DType.FLOAT), 1 / one), unit)
