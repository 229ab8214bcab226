"""Which of a model's answers hang on a near tie, as the order of two equal detections does, and so may go either way.

The ops that choose are run again on operands that are slightly disturbed. What stays the same each time is firm.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Graph, Value, ancestors
from ncc.compiler.numerics import FP16_MIN_NORMAL

Arrays = dict[str, Array]  # outputs by name, in float64

DISTURBANCES = (0.002, 0.008, 0.025)  # of a value's size; the least that explains a difference is used

_SELECTING = (ops.TopK, ops.Suppress, ops.DetectionOutput)
_ORDERINGS = {ops.BinaryFn.GREATER, ops.BinaryFn.GREATER_EQUAL, ops.BinaryFn.LESS, ops.BinaryFn.LESS_EQUAL}
_RANDOM_DIRECTIONS = 3
_TWIN_REACH = 0.1  # of a column's scale
_MOST_ROWS, _MOST_COLUMNS = 2048, 64  # pairing takes time in step with rows² × columns


class Choices:
    """The end of a model, from its first choice on. `outputs` are those that a choice can change outright."""

    def __init__(self, model: Graph) -> None:
        self._ports = []
        self.row_axes: dict[str, int] = {}
        for port in model.outputs:
            made_by = [value for value in ancestors([port.value]) if _chooses(value)]
            selections = [value for value in made_by if isinstance(value.op, _SELECTING)]
            if selections or (made_by and port.value.dtype is not DType.FLOAT):
                self._ports.append(port)
            for rows in filter(None, map(_row_count, selections)):
                if rows in port.value.shape:
                    self.row_axes[port.name] = port.value.shape.index(rows)
        tail: dict[Value, None] = {}
        for value in ancestors(port.value for port in self._ports):
            if _chooses(value) or not tail.keys().isdisjoint(value.inputs):
                tail[value] = None
        self._tail = list(tail)
        self.outputs = [port.name for port in self._ports]
        self.operands = {x for node in tail for x in node.inputs if x not in tail and x.data is None}

    def outcomes(self, values: Mapping[Value, Array], disturbance: float) -> Iterator[Arrays]:
        """Disturb in opposite directions by turns, so that a close pair is seen both ways. `values` has `operands`."""
        for direction in range(_RANDOM_DIRECTIONS + 1):
            for amount in (disturbance, -disturbance):
                yield self._outcome(dict(values), amount, direction)

    def _outcome(self, values: dict[Value, Array], amount: float, direction: int) -> Arrays:
        with np.errstate(all="ignore"):
            for node in self._tail:
                assert node.op is not None
                operands = [values[x] if x.data is None else x.data for x in node.inputs]
                if _chooses(node):
                    operands = [
                        _disturbed(array, amount, direction, place) if _is_computed_float(x) else array
                        for place, (x, array) in enumerate(zip(node.inputs, operands))
                    ]
                values[node] = np.asarray(node.op.evaluate(*operands), node.dtype.numpy)
        return {port.name: values[port.value] for port in self._ports}


class Leeway:
    """What near ties excuse on one input. The outputs that list the same rows are paired row by row, as one table."""

    def __init__(self, choices: Choices, expected: Arrays, outcomes: Sequence[Arrays], disturbance: float) -> None:
        groups: dict[int, dict[str, int]] = {}
        for name, axis in choices.row_axes.items():
            groups.setdefault(expected[name].shape[axis], {})[name] = axis
        self._tables = [_Table(axes, expected, outcomes, disturbance) for axes in groups.values()]
        self._alternatives = {
            name: np.sort([expected[name], *(outcome[name] for outcome in outcomes)], 0)
            for name in choices.outputs
            if name not in choices.row_axes
        }
        self._disturbance = disturbance

    def paired(self, found: Arrays, reference: Arrays) -> tuple[Arrays, Arrays]:
        """Return both, with the rows of `found` in the reference's order, and NaN in both where a tie decides."""
        found, reference = dict(found), dict(reference)
        for table in self._tables:
            table.pair(found, reference)
        for name, alternatives in self._alternatives.items():
            tolerance = 0 if _is_whole(alternatives).all() else self._disturbance
            changes = np.count_nonzero(~np.isclose(alternatives[1:], alternatives[:-1], tolerance, 0), 0)
            is_seen = (changes > 0) & np.isclose(found[name], alternatives, tolerance, 0).any(0)
            is_open = (changes > 1) & ~is_seen  # where many tie, the outcomes do not show every answer
            found[name] = np.where(is_open, np.nan, np.where(is_seen, reference[name], found[name]))
            reference[name] = np.where(is_open, np.nan, reference[name])
        return found, reference


class _Table:
    """A firm row is there in every outcome, and a pinned one in the same place too.

    A row that is not firm may still have a twin in every outcome: another box on the same object.
    A steady column, such as that of sorted scores, hardly changes in any row, and so is compared as it stands.
    """

    def __init__(self, axes: Mapping[str, int], expected: Arrays, outcomes: Sequence[Arrays], disturbance: float):
        self._axes = axes
        self._is_steady = {
            name: _steady_columns(self._rows(expected, name), [self._rows(o, name) for o in outcomes], disturbance)
            for name in axes
        }
        self._scales = {name: _column_scales(self._rows(expected, name)) for name in axes}
        keys = self._keys(expected)
        everywhere = np.arange(len(keys))
        places = np.array([_nearest(keys, self._keys(o), everywhere, everywhere, disturbance) for o in outcomes])
        self._is_firm: Array = np.all(places >= 0, 0)
        self._is_pinned = (places == everywhere).all(0)
        self._is_measured = {name: np.any(~_is_whole(self._rows(expected, name)), axis=0) for name in axes}
        twins = np.flatnonzero(~self._is_firm & self._keys(expected, self._is_measured).any(1))
        for outcome, taken in zip(outcomes, places):
            left = np.setdiff1d(everywhere, taken[self._is_firm])
            twins = twins[self._nearest_twins(expected, outcome, twins, left, _TWIN_REACH) >= 0]
        self._twins = twins

    def pair(self, found: Arrays, reference: Arrays) -> None:
        order = np.arange(len(self._is_firm))
        moving, free = np.flatnonzero(self._is_firm & ~self._is_pinned), np.flatnonzero(~self._is_pinned)
        order[moving] = _nearest(self._keys(reference), self._keys(found), moving, free, np.inf)
        partners = self._nearest_twins(
            reference, found, self._twins, np.setdiff1d(free, order[moving]), 2 * _TWIN_REACH
        )
        for name, is_steady in self._is_steady.items():
            is_compared = is_steady | self._is_firm[:, None]
            rows, wanted = self._rows(found, name), self._rows(reference, name)
            paired = np.where(is_steady, rows, rows[order])
            # A twin counts as the row itself, and one that is missing as a row of zeros.
            cells = self._twins[:, None], np.flatnonzero(self._is_measured[name] & ~is_steady)
            is_compared[cells], paired[cells] = True, wanted[cells] * (partners >= 0)[:, None]
            self._store(found, name, np.where(is_compared, paired, np.nan))
            self._store(reference, name, np.where(is_compared, wanted, np.nan))

    def _nearest_twins(self, wanted: Arrays, offered: Arrays, rows: Array, free: Array, reach: float) -> Array:
        """Twins are told by their measured columns, since they differ in an index."""
        return _nearest(
            self._keys(wanted, self._is_measured), self._keys(offered, self._is_measured), rows, free, reach
        )

    def _rows(self, arrays: Arrays, name: str) -> Array:
        rows = np.moveaxis(arrays[name], self._axes[name], 0)
        return rows.reshape(len(rows), -1)

    def _store(self, arrays: Arrays, name: str, rows: Array) -> None:
        axis = self._axes[name]
        arrays[name] = np.moveaxis(rows.reshape(np.moveaxis(arrays[name], axis, 0).shape), 0, axis)

    def _keys(self, arrays: Arrays, among: Mapping[str, Array] | None = None) -> Array:
        """Return what tells the rows apart, with each column on its own scale."""
        columns = {name: ~steady & (among[name] if among else True) for name, steady in self._is_steady.items()}
        keys = [(self._rows(arrays, name) / self._scales[name])[:, columns[name]] for name in self._axes]
        return np.nan_to_num(np.hstack([key[:, :: key.shape[1] // _MOST_COLUMNS + 1] for key in keys]), nan=1e9)


def _chooses(value: Value) -> bool:
    if isinstance(value.op, ops.TopK) and not value.op.indices:
        return False  # the sorted values are nearly the same whichever way a tie goes
    is_ordering = isinstance(value.op, ops.Binary) and value.op.fn in _ORDERINGS
    return (is_ordering or isinstance(value.op, _SELECTING)) and any(map(_is_computed_float, value.inputs))


def _is_computed_float(value: Value) -> bool:
    return value.dtype is DType.FLOAT and value.data is None


def _row_count(selection: Value) -> int | None:
    """Return the length of a selection that makes one list, and not one for each item or pixel."""
    match selection.op:
        case ops.Suppress(rows=rows) | ops.DetectionOutput(rows=rows):
            pass
        case ops.TopK(k=rows) if rows == selection.size:
            pass
        case _:
            return None
    return rows if 1 < rows <= _MOST_ROWS else None


def _disturbed(array: Array, amount: float, direction: int, place: int) -> Array:
    """Direction 0 moves every value the same way. The others are the same for all nodes that read the operand."""
    sizes = np.nan_to_num(np.abs(array), posinf=0)
    noise = np.random.default_rng([direction, place]).uniform(-1, 1, array.shape) if direction else 1
    return array + noise * (amount * (sizes + np.median(sizes) / 4) + np.sign(amount) * FP16_MIN_NORMAL / 4)


def _is_whole(array: Array) -> Array:
    return array == np.round(array)


def _column_scales(rows: Array) -> Array:
    """Labels and indices must be equal, so their unit is 1."""
    peaks = np.nan_to_num(np.abs(rows), posinf=0).max(0)
    return np.where(_is_whole(rows).all(0) | (peaks == 0), 1, peaks)


def _steady_columns(rows: Array, outcomes: Sequence[Array], disturbance: float) -> Array:
    """Whole numbers never count: a label that is the same in all outcomes may be so by chance."""
    moved = np.abs(np.array(outcomes) - rows).max((0, 1))
    return (moved <= 3 * disturbance * _column_scales(rows)) & ~_is_whole(rows).all(0)


def _nearest(wanted: Array, offered: Array, rows: Array, free: Array, reach: float) -> Array:
    """Give each of `rows` the nearest of the `free` rows that is left, its own if that is as near, or else -1."""
    places = np.full(len(rows), -1)
    for index, row in enumerate(rows):
        distances = np.abs(offered[free] - wanted[row]).max(1, initial=0)
        best = np.lexsort((free != row, distances))[0]
        if distances[best] <= reach:
            places[index], free = free[best], np.delete(free, best)
    return places
