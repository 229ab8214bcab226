"""Models that suppress class by class, with a node for each: the suppressions run as one, and so does all around them.

Node by node, 90 classes would take thousands of stages. The steps before and after each suppression are the same ops
on different tensors, so each can run once on those tensors stacked.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Graph, Op, Value
from ncc.compiler.limits import MAX_SEPARATE_SUPPRESSIONS
from ncc.compiler.ops.stacking import ELEMENTWISE, stacked
from ncc.passes.driver import PassOptions
from ncc.passes.rebuilding import rebuild

_DEEPEST = 100  # steps that are followed back; anything earlier is stacked by copies


def merge_class_loops(graph: Graph, options: PassOptions) -> Graph:
    classes: dict[int, dict[Value, Value]] = defaultdict(dict)  # for each family, the boxes that go with each scores
    for node in graph.nodes:
        if isinstance(node.op, ops.Suppress) and node.op.family:
            classes[node.op.family][node.inputs[1]] = node.inputs[0]
    classes = {family: members for family, members in classes.items() if len(members) > MAX_SEPARATE_SUPPRESSIONS}
    if not classes:
        return graph
    labels = {family: {scores: label for label, scores in enumerate(each)} for family, each in classes.items()}
    stacker = _Stacker()
    grids: dict[Op, Value] = {}
    after: set[Value] = set()
    terms: dict[Value, list[Value]] = {}  # of sums, such as that of every class's count

    def members_of(node: Value) -> Mapping[Value, Value]:
        return classes.get(node.op.family, {}) if isinstance(node.op, ops.Suppress) else {}

    def terms_of(node: Value, rebuilt: Value) -> list[Value]:
        return terms.pop(node, [rebuilt]) if len(graph.readers[node]) == 1 else [rebuilt]

    def build(b: Builder, node: Value, new: Mapping[Value, Value]) -> Value | None:
        if members := members_of(node):
            assert isinstance(node.op, ops.Suppress)
            if node.op not in grids:
                scores = stacker.every(b, [new[each] for each in members])
                grids[node.op] = _grid(b, node.op, new[next(iter(members.values()))], scores)
            after.add(node)
            label = labels[node.op.family][node.inputs[1]]
            return b.reshape(b.slice(grids[node.op], 0, label, label + 1), node.shape)
        if after.isdisjoint(node.inputs):
            return None
        after.add(node)
        parts = [new[part] for part in node.inputs]
        if isinstance(node.op, ops.Concat) and len(parts) > MAX_SEPARATE_SUPPRESSIONS and _are_alike(parts):
            return b.reshape(_first_axis_to(b, stacker.every(b, parts), node.op.axis), node.shape)
        if node.op == ops.Binary(ops.BinaryFn.ADD) and _are_alike(parts):
            terms[node] = [term for x in node.inputs for term in terms_of(x, new[x])]
            is_whole = not any(reader.op == node.op for reader in graph.readers[node])
            if is_whole and len(terms[node]) > MAX_SEPARATE_SUPPRESSIONS:
                return b.reduce(ops.ReduceFn.SUM, stacker.every(b, terms[node]), [0], keep_dims=False)
        return None

    return rebuild(graph, build, lambda node: (*node.inputs, *members_of(node), *members_of(node).values()))


def _grid(b: Builder, op: ops.Suppress, boxes: Value, scores: Value) -> Value:
    """Return a field of all the classes, with a row for each."""
    classes = scores.shape[0]
    whole = replace(op, class_limit=op.limit, limit=classes * op.limit, order=ops.RowOrder.GRID, family=0)
    grid = b.reshape(b.emit(whole, boxes, b.transpose(b.reshape(scores, (classes, -1)), (1, 0))), (classes, -1))
    return b.concat([grid, b.zeros((classes, op.rows - op.limit), grid.dtype)], 1)


def _are_alike(values: Sequence[Value]) -> bool:
    return len({(value.shape, value.dtype) for value in values}) == 1


def _first_axis_to(b: Builder, x: Value, axis: int) -> Value:
    return b.transpose(x, (*range(1, axis + 1), 0, *range(axis + 1, x.rank)))


def _to_first_axis(b: Builder, x: Value, axis: int) -> Value:
    return b.transpose(x, (axis, *range(axis), *range(axis + 1, x.rank)))


class _Stacker:
    """Stacks values of one type along a new first axis, which has size 1 where they are all the same."""

    def __init__(self) -> None:
        self._done: dict[tuple[Value, ...], Value] = {}

    def every(self, b: Builder, values: Sequence[Value]) -> Value:
        return _spread(b, self._stack(b, tuple(values), _DEEPEST), len(values))

    def _stack(self, b: Builder, values: tuple[Value, ...], depth: int) -> Value:
        if values not in self._done:
            found = self._together(b, values, depth) if depth else None
            self._done[values] = found or b.concat([b.with_rank(x, x.rank + 1) for x in values], 0)
        return self._done[values]

    def _together(self, b: Builder, values: tuple[Value, ...], depth: int) -> Value | None:
        first, count = values[0], len(values)
        one = b.with_rank(first, first.rank + 1)
        if all(x is first or (x.op is None and _are_equal_constants(x, first)) for x in values):
            return one
        if first.op is None or any(
            type(x.op) is not type(first.op) or len(x.inputs) != len(first.inputs) for x in values
        ):
            return None
        columns = list(zip(*(x.inputs for x in values)))
        op = stacked(first.op, count)
        if op is None or not all(map(_are_alike, columns)):
            return None
        operands = [self._stack(b, column, depth - 1) for column in columns]
        are_shared = [operand.shape[0] == 1 for operand in operands]
        if any(x.op != first.op for x in values):
            return _windows(b, values) if are_shared == [True] else None
        if all(are_shared):
            return one
        if isinstance(first.op, ops.Gather):
            return _gathered(b, first, first.op.axis, *operands)
        return b.emit(op, *(x if isinstance(op, ELEMENTWISE) else _spread(b, x, count) for x in operands))


def _are_equal_constants(a: Value, b: Value) -> bool:
    return a.data is not None and b.data is not None and np.array_equal(a.data, b.data)


def _spread(b: Builder, x: Value, count: int) -> Value:
    return b.broadcast(x, (count, *x.shape[1:]))


def _windows(b: Builder, slices: Sequence[Value]) -> Value | None:
    """Stack slices of one tensor that differ along one axis."""
    ranges = [x.op.ranges for x in slices if isinstance(x.op, ops.Slice)]
    differing = [axis for axis, column in enumerate(zip(*ranges)) if len(set(column)) > 1]
    if len(differing) != 1:
        return None
    (axis,), source = differing, slices[0].inputs[0]
    common = b.slice_ranges(source, [*ranges[0][:axis], range(source.shape[axis]), *ranges[0][axis + 1 :]])
    return _to_first_axis(b, b.emit(ops.Gather(axis), common, b.constant([list(each[axis]) for each in ranges])), axis)


def _gathered(b: Builder, first: Value, axis: int, data: Value, indices: Value) -> Value | None:
    count, size = max(data.shape[0], indices.shape[0]), data.shape[axis + 1]
    if indices.shape[0] == 1:
        return b.emit(ops.Gather(axis + 1), data, first.inputs[1])
    if data.shape[0] == 1:
        return _to_first_axis(b, b.emit(ops.Gather(axis), first.inputs[0], indices), axis)
    if math.prod(data.shape[1 : axis + 1]) > 1:
        return None
    starts = size * np.arange(count).reshape(-1, *[1] * (indices.rank - 1))
    table = b.reshape(data, (count * size, -1))
    return b.reshape(b.emit(ops.Gather(0), table, b.add(indices, starts)), (count, *first.shape))
