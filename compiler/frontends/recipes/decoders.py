"""The last layers of Darknet's YOLO, and of readers of text and speech."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_unrolling, require_rank
from ncc.compiler.frontends.recipes.shapes import counting
from ncc.compiler.graph import DType, Value
from ncc.compiler.packing import count_marked


def region_yolo(b: Builder, x: Value, anchors: int, classes: int, coords: int, softmax: bool) -> Value:
    """Squash each anchor's position, objectness and classes, the last by a softmax or else by a sigmoid."""
    require_rank(x, "input", 4)
    if min(anchors, classes, coords - 1) < 1 or x.shape[1] != anchors * (coords + 1 + classes):
        raise NodeError(f"its {x.shape[1]} channels are not {anchors} anchors of {coords} + 1 + {classes} values")
    check_unrolling(2 * x.shape[0])
    op = ops.RegionYolo(anchors, classes, coords, softmax)
    return b.concat([b.emit(op, b.slice(x, 0, item, item + 1)) for item in range(x.shape[0])], 0)


def ctc_greedy(
    b: Builder, scores: Value, lengths: Value | None, blank: int, merge_repeats: bool
) -> tuple[Value, Value]:
    """Return the [B, T] labels that [B, T, C] scores spell, padded with -1, and how many each item has."""
    require_rank(scores, "tensor of scores", 3)
    batch, steps, classes = scores.shape
    if not -classes <= blank < classes:
        raise NodeError(f"its blank, {blank}, is not one of its {classes} classes")
    if lengths is not None and lengths.size != batch:
        raise NodeError(f"it has {lengths.size} length(s) for {batch} sequence(s)")
    lengths = b.reshape(b.cast(lengths, DType.INT), (batch,)) if lengths else b.constant([steps] * batch)
    labels = b.emit(ops.CtcDecode(blank % classes, merge_repeats), scores, lengths)
    return labels, b.reshape(count_marked(b, b.binary(ops.BinaryFn.GREATER_EQUAL, labels, 0)), (batch,))


def ctc_by_mask(b: Builder, scores: Value, mask: Value, merge_repeats: bool) -> Value:
    """The older form: [T, B, C] scores whose last class is the blank, and a [T, B] mask whose first 0 ends a sequence.

    Returns [B, T, 1, 1] labels.
    """
    require_rank(scores, "tensor of scores", 3)
    steps, batch, _ = scores.shape
    ended = b.binary(ops.BinaryFn.EQUAL, b.reshape(mask, (steps, batch)), 0)
    lengths = b.reduce(ops.ReduceFn.MIN, b.select(ended, counting(b, (steps, batch)), steps), [0])
    labels, _ = ctc_greedy(b, b.transpose(scores, (1, 0, 2)), lengths, -1, merge_repeats)
    return b.reshape(labels, (batch, steps, 1, 1))
