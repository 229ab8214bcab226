"""Layers for the ops that move data. Where strides allow, they are views and cost nothing."""

from __future__ import annotations

import math

from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.format import params as p
from ncc.backends.myriad.program.frames import ConstantFrame, MirrorFrame
from ncc.backends.myriad.program.layers import WholeLayer
from ncc.backends.myriad.program.movement import PermuteLayer, permute_step
from ncc.backends.myriad.program.views import View
from ncc.backends.myriad.selection.context import Context
from ncc.backends.myriad.selection.destinations import concat_windows
from ncc.compiler import ops
from ncc.compiler.graph import Value


def select_reshape(c: Context, node: Value, op: ops.Reshape) -> None:
    source, destination = c.view(node.inputs[0]), c.layout.destinations[node]
    home = destination.reshaped(source.shape)
    if home == source:
        c.views[node] = destination
    elif view := source.reshaped(op.shape):
        c.views[node] = view
    elif home:
        c.copy(home, source)
        c.views[node] = destination
    else:
        c.views[node] = c.compact(source, op.shape or (1,))


def select_concat(c: Context, node: Value, op: ops.Concat) -> None:
    for part, window in zip(node.inputs, concat_windows(node, op, c.result(node))):
        c.copy(window, c.view(part))


def select_slice(c: Context, node: Value, op: ops.Slice) -> None:
    view = c.view(node.inputs[0])
    for axis, kept in enumerate(op.ranges):
        view = view.window(axis, min(kept[0], kept[-1]), max(kept[0], kept[-1]) + 1)
    steps = [kept.step if len(kept) > 1 else 1 for kept in op.ranges]
    for axis, step in enumerate(steps):
        if step > 1 and (stepped := view.stepped(axis, step)):
            view, steps[axis] = stepped, 1
    if all(step == 1 for step in steps):
        c.views[node] = view
        return
    if not c.target.chip.format.has(Code.STRIDED_SLICE):
        _gather_steps(c, node, view, steps)
        return
    # A set bit means that the bound is used. A backward slice runs to the start, which no end index can say.
    begins = [0 if step > 0 else size - 1 for step, size in zip(steps, view.shape)]
    ends = [size if step > 0 else 0 for step, size in zip(steps, view.shape)]
    masks = p.StridedSliceParams(2 ** len(steps) - 1, sum(1 << axis for axis, step in enumerate(steps) if step > 0))
    vectors = [c.constant(vector, DataType.S32) for vector in (begins, ends, steps)]
    c.stage(Code.STRIDED_SLICE, masks, c.result(node), view, *vectors)


def _gather_steps(c: Context, node: Value, view: View, steps: list[int]) -> None:
    axes = [axis for axis, step in enumerate(steps) if step != 1]
    for axis in axes:
        indices = c.constant(range(view.shape[axis])[:: steps[axis]], DataType.S32)
        shape = (*view.shape[:axis], indices.size, *view.shape[axis + 1 :])
        output = c.compact_result(node) if axis == axes[-1] else c.scratch(shape, view.dtype)
        view = _gather(c, output, view, indices, axis)


def select_transpose(c: Context, node: Value, op: ops.Transpose) -> None:
    source, output = c.view(node.inputs[0]), c.result(node)
    if node.rank == 4:
        c.layers.append(PermuteLayer(output, source, op.perm, c.origin, c.target))
    else:
        c.layers.append(WholeLayer(permute_step(output, source, op.perm, c.origin), c.target))


def select_pad(c: Context, node: Value, op: ops.Pad) -> None:
    source, output = c.view(node.inputs[0]), c.result(node)
    if inside := c.layout.frames.get(node):
        frame = ConstantFrame if op.mode is ops.PadMode.CONSTANT else MirrorFrame
        c.layers.append(frame(output, c.copy(inside, source), op, c.origin))
    else:
        widths = tuple(width for pair in reversed(op.widths) for width in pair)
        value = op.value if op.mode is ops.PadMode.CONSTANT else 0
        c.stage(Code.PAD, p.PadParams(widths, value, p.PadMode[op.mode.name]), output, source)


def select_tile(c: Context, node: Value, op: ops.Tile) -> None:
    count = max(op.repeats)
    c.stage(Code.TILE, p.TileParams(op.repeats[::-1].index(count), count), c.result(node), c.view(node.inputs[0]))


def select_gather(c: Context, node: Value, op: ops.Gather) -> None:
    data, indices = map(c.view, node.inputs)
    _gather(c, c.compact_result(node), data, indices, op.axis)


def _gather(c: Context, output: View, data: View, indices: View, axis: int) -> View:
    outer, inner = math.prod(data.shape[:axis]), math.prod(data.shape[axis + 1 :])
    table, chosen = c.compact(data, (outer, data.shape[axis], inner)), c.compact(indices, (indices.size,))
    c.stage(Code.GATHER, p.AxisParams(1), output.without_gaps((outer, indices.size, inner)), table, chosen)
    return output
