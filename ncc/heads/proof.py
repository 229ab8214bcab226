"""Showing that a rewritten YOLO head decodes to the model's own boxes.

Both heads hang on the same maps, so they are compared on seeded maps. A seeded picture would prove less: a trained
network finds nothing in it. A few cells of each level are loud, so that they survive any selection of the best boxes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from ncc.compiler.evaluator import evaluate_from
from ncc.compiler.graph import Array, Value
from ncc.heads.tail import Tail
from ncc.heads.yolo_forms import Proposal
from ncc.runtime.results.head import Head
from ncc.runtime.results.yolo import Candidates, candidates, cell_corners, corners

_LOUD_CELLS = 8
_LOUD, _QUIET = 1.0, -9.0  # the mean of a map's values
_AUDIBLE = 0.05  # a score that no quiet cell reaches
_QUIET_ROWS_COMPARED = 64
_TOLERANCE = 2e-3  # of a score, and of a box against the input's size: some files hold their constants in fp16
_QUANTISED_TOLERANCE = 2e-2  # a grid, a stride and an anchor in 8 bits are each up to half a step off
_MOST_TABLES = 3


class Reading(NamedTuple):
    """One way to read the model's outputs as rows: a box, as corners in input pixels, and the columns after it."""

    boxes: Array
    rest: Array
    pixels: Array  # the width and the height of the model's unit, in pixels
    is_raw: bool = False  # whether the model leaves its boxes for the user to decode, as YOLOX does


class Proven(NamedTuple):
    proposal: Proposal
    reading: Reading


class Probe:
    """The model's own `results` on seeded maps. `input_size` is width first."""

    def __init__(self, tail: Tail, results: Sequence[Value], input_size: tuple[int, int]) -> None:
        self._tail = tail
        self._size = np.array(input_size, np.float32)
        self._maps = _seeded_maps(tail)
        # A quantised tensor's range suits what real pictures give, and would cut seeded values off.
        self._tables = list(_tables(evaluate_from(self._maps, results, skipped=tail.ranges)))
        self._tolerance = _QUANTISED_TOLERANCE if tail.is_quantised else _TOLERANCE

    def has_row_for_each_box(self, proposal: Proposal) -> bool:
        return any(len(table) == self._box_count(proposal) and table.shape[1] > 4 for table in self._tables)

    @np.errstate(all="ignore")  # a wrong reading may overflow
    def prove(self, proposal: Proposal) -> Proven | None:
        """Return the proposal with its anchors, if its boxes and scores are the model's."""
        tables = [table for table in self._tables if self._could_be(table, proposal)]
        if not tables:
            return None
        names = [name for name in proposal.outputs if name != proposal.head.prototypes_output]
        arrays = evaluate_from(self._maps, [proposal.outputs[name] for name in names])
        outputs = {name: array[0] for name, array in zip(names, arrays)}
        unsized = found = candidates(proposal.head, outputs, int(self._size[1]))
        for reading in (reading for table in tables for reading in self._readings(table)):
            head: Head | None = proposal.head
            if proposal.head.anchors:
                head = self._with_anchors(proposal.head, unsized, reading)
                if head is None:
                    continue
                found = candidates(head, outputs, int(self._size[1]))
            if head and (self._are_among(found, reading) if self._tail.selects else self._are_equal(found, reading)):
                return Proven(proposal._replace(head=head), reading)
        return None

    def _box_count(self, proposal: Proposal) -> int:
        return self._tail.cells * (len(proposal.head.anchors[0]) if proposal.head.anchors else 1)

    def _could_be(self, table: Array, proposal: Proposal) -> bool:
        """Judge by the shape alone, which spares most proposals their evaluation."""
        points = proposal.head.keypoint_count
        scores = {table.shape[1] - 4 - proposal.head.prototype_count - numbers * points for numbers in (2, 3)}
        if self._tail.selects:
            return bool(scores & {2, 3})
        return len(table) == self._box_count(proposal) and bool(scores & {proposal.class_count + i for i in (0, 1)})

    def _readings(self, table: Array) -> Iterator[Reading]:
        layouts = [table]
        if self._tail.selects and table.shape[1] == 7:  # YOLOv7's: the item of the batch, the box, label and score
            layouts.append(table[:, [1, 2, 3, 4, 6, 5]])
        for rows, pixels in product(layouts, (np.ones(2, np.float32), self._size)):
            first, second, rest = rows[:, :2], rows[:, 2:4], rows[:, 4:]
            yield Reading(corners(first * pixels, second * pixels), rest, pixels)
            yield Reading(np.hstack([first * pixels, second * pixels]), rest, pixels)
            yield Reading(np.hstack([first[:, ::-1] * pixels, second[:, ::-1] * pixels]), rest, pixels)
        if len(table) == self._tail.cells:
            levels = [(cell_corners(*level.size), level.stride) for level in self._tail.levels]
            cells = np.concatenate([cells for cells, _ in levels])
            strides = np.concatenate([np.full((len(cells), 1), stride) for cells, stride in levels])
            boxes = corners(cells + table[:, :2], np.exp(table[:, 2:4])) * strides
            yield Reading(boxes, table[:, 4:], np.ones(2, np.float32), is_raw=True)

    def _near(self, boxes: Array, box: Array) -> Array:
        """Return the rows of `boxes` that equal `box`."""
        limit = self._tolerance * max(self._size.max() / 2, np.abs(box).max())
        rows = np.flatnonzero(np.abs(boxes[:, 0] - box[0]) <= limit)
        return rows[(np.abs(boxes[rows] - box) <= limit).all(1)]

    def _with_anchors(self, head: Head, unsized: Candidates, reading: Reading) -> Head | None:
        """A box's centre does not depend on its anchor. The anchor is what the model's box of that centre adds."""
        (centres, sizes), (model_centres, model_sizes) = _centred(unsized.boxes), _centred(reading.boxes)
        scores = _best_scores(unsized)
        anchors, start = [], 0
        for level, _ in product(self._tail.levels, head.anchors[0]):
            cells = level.size[0] * level.size[1]
            ratios = []
            for row in start + np.flatnonzero(scores[start : start + cells] > _AUDIBLE):
                if len(near := self._near(model_centres, centres[row])):
                    own = (unsized.objectness[row], scores[row])  # a row's first score is one of the two
                    mismatch = np.abs(reading.rest[near, :1] - own).min(1) * self._size.max()
                    nearest = near[(np.abs(model_centres[near] - centres[row]).sum(1) + mismatch).argmin()]
                    ratios.append(model_sizes[nearest] / sizes[row])
            if not ratios:
                return None
            anchors.append(tuple(float(f"{side:.4g}") for side in np.median(ratios, 0)))
            start += cells
        count = len(head.anchors[0])
        levels = (anchors[first : first + count] for first in range(0, len(anchors), count))
        return replace(head, anchors=tuple(tuple((width, height) for width, height in level) for level in levels))

    def _are_equal(self, found: Candidates, reading: Reading) -> bool:
        """For a model that gives every box: each loud candidate is one of its rows, and so is a sample of the rest."""
        quiet = np.linspace(0, len(found.boxes) - 1, _QUIET_ROWS_COMPARED).astype(int)
        for row in (*np.flatnonzero(_best_scores(found) > _AUDIBLE), *quiet):
            objectness, classes = found.objectness[row], found.classes[row]
            rows = reading.rest[self._near(reading.boxes, found.boxes[row])]
            spellings = (objectness * classes, np.append(objectness, classes))
            if not any(self._holds(rows, scores, found, row, reading) for scores in spellings):
                return False
        return True

    def _are_among(self, found: Candidates, reading: Reading) -> bool:
        """For a model that selects: each row of score and label is a candidate, and the best candidate is there."""
        loud = np.flatnonzero(reading.rest[:, 0] > _AUDIBLE)
        if not len(loud) or abs(reading.rest[:, 0].max() - _best_scores(found).max()) > self._tolerance:
            return False
        for index in loud:
            rest = reading.rest[index : index + 1]
            label = int(np.clip(np.nan_to_num(rest[0, 1]), 0, found.classes.shape[1] - 1))
            scores = found.objectness * found.classes[:, label]
            rows = self._near(found.boxes, reading.boxes[index])
            if not any(self._holds(rest, np.array([scores[row], label]), found, row, reading) for row in rows):
                return False
        return True

    def _holds(self, rows: Array, scores: Array, found: Candidates, row: int, reading: Reading) -> bool:
        """Whether one of `rows` is these scores, and then the mask coefficients or the keypoints of a candidate."""
        points = found.keypoints[row] / np.append(reading.pixels, 1)
        for numbers in (3, 2):
            expected = np.concatenate([scores, found.coefficients[row], points[:, :numbers].ravel()])
            if len(expected) == rows.shape[1]:
                return bool(np.isclose(rows, expected, self._tolerance, self._tolerance).all(1).any())
        return False


def _seeded_maps(tail: Tail) -> dict[Value, Array]:
    random = np.random.default_rng(0)
    maps = {}
    for level in tail.levels:
        means = np.full(level.size, _QUIET, np.float32)
        means.flat[random.permutation(means.size)[:_LOUD_CELLS]] = _LOUD
        for each in level.maps:
            maps[each.value] = (random.standard_normal(each.shape, np.float32) + means).transpose(each.axes)
    return maps


def _tables(outputs: Sequence[Array]) -> Iterator[Array]:
    """Yield each way to stand the outputs side by side as one table."""
    matrices = [np.atleast_2d(output.squeeze()).astype(np.float32) for output in outputs]
    for count in dict.fromkeys(matrices[0].shape):
        columns = [[m for m in (each, each.T) if len(m) == count] for each in matrices]
        orders = permutations(columns) if len(columns) <= _MOST_TABLES else [columns]
        for parts in (parts for order in orders for parts in product(*order)):
            yield parts[0] if len(parts) == 1 else np.hstack(parts)


def _centred(boxes: Array) -> tuple[Array, Array]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]


def _best_scores(found: Candidates) -> Array:
    return found.objectness * found.classes.max(1)
