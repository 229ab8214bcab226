"""Ops that end a detector or a reader of text."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from ncc.compiler.bounds import Bounds
from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.ops.operands import require_float
from ncc.compiler.ops.resizing import Taps
from ncc.compiler.records import NamedTuple, frozen

USUAL_CANDIDATES, USUAL_ROUNDS = 256, 16
_FEW_SCORES, _FEW_ROUNDS = 512, 64


def greedy_survivors(boxes: Array, scores: Array, threshold: float, overlap: float, limit: int) -> Array:
    """Return the boxes that non-maximum suppression keeps, best first. Each is its low corner, then its high one."""
    waiting = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > threshold)]
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = (high - low).prod(1)
    kept: list[int] = []
    while waiting.size and len(kept) < limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        shared = np.maximum(np.minimum(high[waiting], high[best]) - np.maximum(low[waiting], low[best]), 0).prod(1)
        waiting = waiting[~(shared > overlap * (areas[waiting] + areas[best] - shared))]
    return np.array(kept, np.int64)


class NmsReach(NamedTuple):
    """How far the matrix form of suppression goes. None leaves the choice to ncc, which makes a small job exact."""

    candidates: int | None = None
    rounds: int | None = None

    def candidates_among(self, scores: int) -> int:
        return min(scores, self.candidates or (scores if scores <= _FEW_SCORES else USUAL_CANDIDATES))

    def rounds_among(self, scores: int, exact_rounds: int) -> int:
        """A number that is too small must be even, which only ever leaves extra boxes."""
        is_small = exact_rounds <= _FEW_ROUNDS and self.candidates_among(scores) == scores
        rounds = self.rounds or (exact_rounds if is_small else USUAL_ROUNDS)
        return min(rounds + rounds % 2, exact_rounds)


class RowOrder(Enum):
    SCORE = auto()
    CLASS = auto()  # and by score within a class
    GRID = auto()  # likewise, but each class has `class_limit` rows of its own


class RowField(Enum):
    USED = auto()
    LABEL = auto()
    BOX = auto()


@frozen
class Suppress(Op):
    """One field of the rows that non-maximum suppression keeps. An unused row holds any valid label and box.

    Operands: boxes [N, 1 or C, 4], as two opposite corners, and scores [N, C]. Two more move the boxes apart: box `i`
    lies `shifts[i] * scale` further along both axes, a sum that fp16 could not hold.
    """

    overlap: float
    threshold: float
    class_limit: int
    limit: int  # of all classes together
    order: RowOrder
    reach: NmsReach
    is_cut: bool = False  # whether `limit` comes from the reach, and is lower than the model's own
    family: int = 0  # if not 0, equal for the nodes that differ only in their scores
    field: RowField = RowField.USED

    @property
    def rows(self) -> int:
        """At least two, since an axis of size 1 cannot be told from one that broadcasts."""
        return max(self.limit, 2)

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        boxes, scores, *_ = inputs
        assert boxes.shape in ((scores.shape[0], 1, 4), (*scores.shape, 4))
        require_float(*inputs)
        return (self.rows,), DType.BOOL if self.field is RowField.USED else DType.INT

    def bounds(self, *inputs: Value) -> Bounds:
        boxes, classes = inputs[1].shape
        return Bounds(0, {RowField.USED: 2, RowField.LABEL: classes, RowField.BOX: boxes}[self.field] - 1)

    def evaluate(self, *inputs: Array) -> Array:
        corners, scores, *apart = inputs
        pairs = corners.reshape(len(corners), -1, 2, 2).astype(np.float64)
        boxes = np.broadcast_to(np.sort(pairs, 2).reshape(corners.shape), (*scores.shape, 4))
        if apart:
            boxes = boxes + apart[0].reshape(-1, 1, 1).astype(np.float64) * apart[1]
        most = min(self.class_limit, self.limit)
        kept = [
            greedy_survivors(boxes[:, label], column, self.threshold, self.overlap, most)
            for label, column in enumerate(scores.T)
        ]
        labels, chosen = np.repeat(np.arange(len(kept)), list(map(len, kept))), np.concatenate(kept)
        best = np.argsort(-scores[chosen, labels], kind="stable")[: self.limit]
        order = best if self.order is RowOrder.SCORE else np.sort(best)
        places = np.arange(order.size)
        if self.order is RowOrder.GRID:
            places += labels * self.class_limit - np.searchsorted(labels, labels)
        result = np.zeros(self.rows, np.int64)
        fields = {RowField.USED: np.ones_like(labels), RowField.LABEL: labels, RowField.BOX: chosen}
        result[places] = fields[self.field][order]
        return result


@frozen
class DetectionOutput(Op):
    """The tail of an SSD for one picture, whose class 0 is the background and whose offsets move centres and sizes.

    Operands: offsets [1, P * 4], scores [1, P * C], and constant priors [1, 2, P * 4]: corners, then variances.
    A row is 0, label, score and corners. A row that starts with -1 ends the list, and what follows that is undefined.
    """

    overlap: float
    threshold: float
    top_k: int
    rows: int
    clip_before: bool = False
    clip_after: bool = False

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return (1, 1, self.rows, 7), require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        priors, variances = inputs[2].reshape(2, -1, 4)
        moves, scores = inputs[0].reshape(-1, 4) * variances, inputs[1].reshape(len(priors), -1)
        sizes = priors[:, 2:] - priors[:, :2]
        centres, halves = priors[:, :2] + (0.5 + moves[:, :2]) * sizes, np.exp(moves[:, 2:]) * sizes / 2
        boxes = np.hstack([centres - halves, centres + halves])
        boxes = boxes.clip(0, 1) if self.clip_before else boxes
        found = []
        for label, column in enumerate(scores.T[1:], 1):
            best = np.argsort(-column, kind="stable")[: self.top_k]
            kept = best[greedy_survivors(boxes[best], column[best], self.threshold, self.overlap, self.rows)]
            corners = boxes[kept].clip(0, 1) if self.clip_after else boxes[kept]
            found.append(np.column_stack([0 * kept, np.full(kept.size, label), column[kept], corners]))
        rows = np.concatenate(found)
        rows = rows[np.sort(np.argsort(-rows[:, 2], kind="stable")[: self.rows])]
        ending = -np.eye(self.rows - len(rows), 7) * (np.arange(7) == 0)
        return np.concatenate([rows, ending])[None, None]


@frozen
class RegionYolo(Op):
    """Darknet's activations on [1, anchors * (coords + 1 + classes), H, W]. Widths and heights pass through."""

    anchors: int
    classes: int
    coords: int
    softmax: bool

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return inputs[0].shape, require_float(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0].reshape(self.anchors, self.coords + 1 + self.classes, -1)
        result = 1 / (1 + np.exp(-x))
        result[:, 2 : self.coords] = x[:, 2 : self.coords]
        if self.softmax:
            classes = x[:, self.coords + 1 :]
            powers = np.exp(classes - classes.max(1, keepdims=True))
            result[:, self.coords + 1 :] = powers / powers.sum(1, keepdims=True)
        return result.reshape(inputs[0].shape)


@frozen
class RoiAlign(Op):
    """The mean of `samples` squared points in each bin, with no half-pixel shift, of regions at least 1 wide and high.

    Operands: maps [N, C, H, W], regions [R, 4] as left, top, right and bottom, and each region's picture [R].
    """

    bins: Shape
    samples: int

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        maps, regions, _ = inputs
        return (regions.shape[0], maps.shape[1], *self.bins), require_float(maps, regions)

    def evaluate(self, *inputs: Array) -> Array:
        maps, regions, pictures = inputs
        results = []
        for (left, top, right, bottom), picture in zip(regions, pictures):
            rows = self._taps(1, top, bottom, maps.shape[2])
            results.append(self._taps(2, left, right, maps.shape[3]).apply(rows.apply(maps[picture])))
        return np.stack(results)

    def _taps(self, axis: int, start: float, stop: float, size: int) -> Taps:
        points = self.bins[axis - 1] * self.samples
        positions = start + (np.arange(points)[:, None] + 0.5) / points * max(stop - start, 1)
        whole, fraction = np.divmod(np.nan_to_num(positions).clip(0, size - 1), 1)
        indices = np.minimum(whole.astype(np.int64) + np.arange(2), size - 1)
        weights = np.hstack([1 - fraction, fraction]) * ((positions >= -1) & (positions <= size)) / self.samples
        return Taps(axis, indices.reshape(-1, 2 * self.samples), weights.reshape(-1, 2 * self.samples))


@frozen
class CtcDecode(Op):
    """Each step's best class, without blanks, padded with -1. Operands: scores [B, T, C], and lengths [B]."""

    blank: int
    merge_repeats: bool

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        require_float(inputs[0])
        return inputs[0].shape[:2], DType.INT

    def evaluate(self, *inputs: Array) -> Array:
        best = inputs[0].argmax(2)
        kept = (best != self.blank) & (np.arange(best.shape[1]) < inputs[1][:, None])
        if self.merge_repeats:
            kept[:, 1:] &= best[:, 1:] != best[:, :-1]
        return np.take_along_axis(np.where(kept, best, -1), np.argsort(~kept, 1, kind="stable"), 1)
