"""Branches, and loops whose course is known at compile time. A blob is a straight line of stages."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_unrolling, known_integer
from ncc.compiler.frontends.importing.refusals import run_time_condition
from ncc.compiler.frontends.importing.walk import BlockedError
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.importers.sequences import as_tensor
from ncc.compiler.frontends.onnx.node import Narrow, Node, TensorList, Typed, importer
from ncc.compiler.frontends.recipes.branches import either_branch
from ncc.compiler.frontends.recipes.shapes import stack, unstack
from ncc.compiler.graph import Value
from ncc.compiler.settings import setting_advice


def _holds(b: Builder, condition: Value | TensorList) -> bool:
    if as_tensor(condition).data is None:
        raise run_time_condition(as_tensor(condition))
    return bool(known_integer(b, as_tensor(condition), "condition"))


def _stacked(b: Builder, results: Sequence[Typed], axis: int) -> Typed:
    return Typed(stack(b, [as_tensor(result.value) for result in results], axis), results[0].element)


@importer("If")
def branch(b: Builder, node: Node, condition: Value) -> list[Typed]:
    taken, other = node.graph("then_branch"), node.graph("else_branch")
    if condition.data is None:
        try:
            pairs = zip(*(node.scope.run_subgraph(each, []) for each in (taken, other)), strict=True)
        except BlockedError:
            if setting_advice(condition):
                raise run_time_condition(condition, "one of its branches cannot be compiled") from None
            raise
        return [Typed(either_branch(b, condition, as_tensor(x.value), as_tensor(y.value)), x.element) for x, y in pairs]
    return node.scope.run_subgraph(taken if _holds(b, condition) else other, [])


@importer("Loop", narrow=Narrow.KEPT, takes_lists=True)
def loop(
    b: Builder, node: Node, trips: Value | None = None, condition: Value | None = None, *carried: Value
) -> list[Typed]:
    body, states = node.graph("body"), [typed for typed in node.operands[2:] if typed]
    limit = math.inf if trips is None else known_integer(b, as_tensor(trips), "trip count")
    going = Typed(b.constant(True) if condition is None else condition, Element.BOOL)
    rounds: list[list[Typed]] = []
    while len(rounds) < limit and (condition is None or _holds(b, going.value)):
        before, count = going, Typed(b.constant(len(rounds)), Element.INT64)
        going, *results = node.scope.run_subgraph(body, [count, going, *states])
        counted = condition is None or going == before  # so that only the trip count can end it
        check_unrolling((limit if counted else len(rounds)) * (len(body.nodes) + 1))
        states = results[: len(carried)]
        rounds.append(results[len(carried) :])
    return states + [_stacked(b, column, 0) for column in zip(*rounds)]


@importer("Scan", narrow=Narrow.KEPT)
def scan(b: Builder, node: Node, first: Value, *rest: Value) -> list[Typed]:
    body, scanned = node.graph("body"), node.integer("num_scan_inputs")
    operands = [typed for typed in node.operands if typed]
    kept = len(operands) - scanned
    made = len(body.outputs) - kept
    if node.opset < 9 or scanned < 1 or kept < 0 or made < 0:
        raise NodeError("it needs opset 9 or later, and a subgraph that matches its inputs")

    def layouts(side: str, count: int) -> list[tuple[int, int]]:
        axes, directions = (node.integers(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions"))
        return [(axis, -1 if backward else 1) for axis, backward in zip(axes, directions, strict=True)]

    columns = [
        [Typed(part, typed.element) for part in unstack(b, as_tensor(typed.value), axis)[::step]]
        for typed, (axis, step) in zip(operands[kept:], layouts("input", scanned), strict=True)
    ]
    check_unrolling(len(columns[0]) * len(body.nodes))
    states, rounds = operands[:kept], []
    for slices in zip(*columns, strict=True):
        results = node.scope.run_subgraph(body, [*states, *slices])
        states = results[:kept]
        rounds.append(results[kept:])
    outputs = zip(zip(*rounds), layouts("output", made), strict=True)
    return states + [_stacked(b, column[::step], axis) for column, (axis, step) in outputs]
