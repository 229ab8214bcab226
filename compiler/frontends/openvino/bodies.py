"""Layers that hold a graph: loops are unrolled and branches decided, since a blob is a straight line of stages."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError, quoted
from ncc.compiler.frontends.importing.operands import check_unrolling, known_integer
from ncc.compiler.frontends.importing.plain import PlainWalk
from ncc.compiler.frontends.importing.refusals import run_time_condition
from ncc.compiler.frontends.openvino.layer import Body, Layer, Text
from ncc.compiler.frontends.recipes.branches import either_branch
from ncc.compiler.frontends.recipes.shapes import split_by
from ncc.compiler.graph import Origin, Value


@dataclass
class IrWalk(PlainWalk[Layer]):
    owner: Layer | None = None  # of the body that is walked

    def build(self, node: Layer, wanted: Sequence[bool]) -> Sequence[Value | None]:
        if node.op_type not in WITH_BODIES or not node.opset:
            return super().build(node, wanted)
        operands = [value for name in node.inputs if (value := self.lookup(name))]
        results = WITH_BODIES[node.op_type](self, node, operands)
        node.check_understood()
        return results

    def origin(self, node: Layer) -> Origin:
        return Origin(f"{self.owner.name}/{node.name}", node.op_type) if self.owner else node.origin

    def refuse(self, node: Layer, error: NodeError) -> None:
        if self.owner:
            raise NodeError(f"in its body, {quoted(node.name)} ({quoted(node.op_type)}): {error.reason}", fix=error.fix)
        super().refuse(node, error)

    def run_body(self, owner: Layer, body: Body, given: Mapping[str, Value]) -> dict[str, Value]:
        """Return every tensor that the body's results need, given its inputs and any that are built already."""
        inner = replace(self, graph=body.graph, values=dict(given), owner=owner)
        outputs = list(body.tensors.values())
        inner.run(outputs)
        self.progress.builder.origins = (self.origin(owner),)
        return {name: value for name in [*outputs, *inner.values] if (value := inner.lookup(name))}


def _body(node: Layer, tag: str) -> Body:
    if tag not in node.bodies:
        raise NodeError(f"it has no {tag}")
    return node.bodies[tag]


def _tensor(body: Body, entry: Text, key: str = "internal_layer_id") -> str:
    if entry.text(key) not in body.tensors:
        raise NodeError("its port map names a layer that is not in its body")
    return body.tensors[entry.text(key)]


def _operand(entry: Text, operands: Sequence[Value]) -> Value:
    return operands[entry.option("external_port_id", range(len(operands)))]


def _given_out(body: Body) -> list[Text]:
    entries = [entry for entry in body.outputs if entry.integer("external_port_id") >= 0]
    return sorted(entries, key=lambda entry: entry.integer("external_port_id"))


def _holds(b: Builder, condition: Value) -> bool:
    if condition.data is None:
        raise run_time_condition(condition)
    return bool(known_integer(b, condition, "condition"))


def _branch(walk: IrWalk, node: Layer, operands: Sequence[Value]) -> list[Value]:
    def results(name: str) -> list[Value]:
        body = _body(node, name)
        values = walk.run_body(node, body, {_tensor(body, entry): _operand(entry, operands) for entry in body.inputs})
        return [values[_tensor(body, entry)] for entry in _given_out(body)]

    if not operands:
        raise NodeError("it has no condition")
    b, condition = walk.progress.builder, operands[0]
    if condition.data is None:
        return [either_branch(b, condition, *pair) for pair in zip(results("then_body"), results("else_body"))]
    return results("then_body" if _holds(b, condition) else "else_body")


def _parts(b: Builder, entry: Text, x: Value) -> list[Value]:
    """Return what each round takes of an input that is sliced."""
    axis, size = normalize_axis(entry.integer("axis"), x.rank), entry.integer("part_size", 1)
    length, stride = x.shape[axis], entry.integer("stride", 1)
    first, last = (entry.integer("start", 0), entry.integer("end", -1))[:: 1 if stride > 0 else -1]
    if first not in (0, -length) or last not in (-1, length - 1, length) or abs(stride) != size or not size:
        raise NodeError("it takes only some of the slices of an input")
    check_unrolling(length // size)
    return split_by(b, x, axis, [size] * (length // size))[:: 1 if stride > 0 else -1]


def _joined(b: Builder, entry: Text, rounds: Sequence[Value]) -> Value:
    if not entry.has("axis"):
        return rounds[-1]
    return b.concat(rounds[:: 1 if entry.integer("stride", 1) > 0 else -1], entry.integer("axis"))


def _iterate(walk: IrWalk, node: Layer, operands: Sequence[Value], trips: float = math.inf) -> list[Value]:
    b, body = walk.progress.builder, _body(node, "body")
    counters = {_tensor(body, entry) for entry in body.inputs if entry.has("purpose")}
    conditions = [_tensor(body, entry) for entry in body.outputs if entry.has("purpose")]
    taken = [(entry, _operand(entry, operands)) for entry in body.inputs if not entry.has("purpose")]
    sliced = {_tensor(body, entry): _parts(b, entry, x) for entry, x in taken if entry.has("axis")}
    given = {_tensor(body, entry): x for entry, x in taken if not entry.has("axis")}
    carried = {_tensor(body, edge, "to-layer"): _tensor(body, edge, "from-layer") for edge in body.back_edges}
    varying = _dependents(body, {*counters, *sliced, *carried})
    trips = min([trips, *map(len, sliced.values())])
    rounds: list[dict[str, Value]] = []
    while len(rounds) < trips and (not rounds or all(_holds(b, rounds[-1][name]) for name in conditions)):
        counted = varying.isdisjoint(conditions) and bool(rounds)  # so that only the trip count can end it
        check_unrolling((trips if counted else len(rounds)) * (len(body.graph.nodes) + 1))
        for port in body.graph.inputs:
            if port.name in counters:
                given[port.name] = b.with_rank(b.constant(len(rounds)), len(port.shape or ()))
        values = walk.run_body(node, body, given | {name: parts[len(rounds)] for name, parts in sliced.items()})
        rounds.append(values)
        given = {name: value for name, value in values.items() if name not in varying}
        given |= {name: values[source] for name, source in carried.items()}
    if not rounds:
        raise NodeError("its loop never runs")
    return [_joined(b, entry, [values[_tensor(body, entry)] for values in rounds]) for entry in _given_out(body)]


def _dependents(body: Body, sources: set[str]) -> set[str]:
    """Return the tensors that differ from round to round. The others, such as weights, are built once."""
    found = set(sources)
    for node in body.graph.needed(port.name for port in body.graph.outputs):
        if not found.isdisjoint(node.reads):
            found.update(node.outputs)
    return found


def _loop(walk: IrWalk, node: Layer, operands: Sequence[Value]) -> list[Value]:
    if len(operands) < 2:
        raise NodeError("it lacks its trip count or its condition")
    b = walk.progress.builder
    trips = known_integer(b, operands[0], "trip count") if _holds(b, operands[1]) else 0
    return _iterate(walk, node, operands, math.inf if trips < 0 else trips)


WITH_BODIES: dict[str, Callable[[IrWalk, Layer, Sequence[Value]], list[Value]]] = {
    "If": _branch,
    "Loop": _loop,
    "TensorIterator": _iterate,
}
