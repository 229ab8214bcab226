"""Grouping nodes into tasks, each of which becomes a layer, and putting those in an order that needs little memory."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from ncc.backends.myriad.engine.descriptors import engine_activation
from ncc.backends.myriad.engine.forms import FUSED_POOL, conv_geometry, pool_geometry, prefers_shaves
from ncc.backends.myriad.engine.geometry import ConvGeometry, Geometry
from ncc.backends.myriad.format import SPECS, Code, ShaveClass
from ncc.backends.myriad.lowering.lowered import LONGEST_TAIL
from ncc.backends.myriad.lowering.suppression import StaticNms
from ncc.backends.myriad.selection.kernels import kernel_for
from ncc.compiler import ops
from ncc.compiler.graph import DType, Graph, Value, ancestors


@dataclass(eq=False)
class Task:
    """One node and those `joined` to it, which the same stage computes.

    Or an engine node, perhaps a fused pool, and the elementwise nodes that take each of its tiles on.
    """

    head: Value
    geometry: Geometry | None = None
    pool: Value | None = None
    tail: list[Value] = field(default_factory=list)
    joined: list[Value] = field(default_factory=list)

    @property
    def result(self) -> Value:
        return self.tail[-1] if self.tail else self.pool or self.head

    @property
    def results(self) -> list[Value]:
        return [self.result, *self.joined]

    @property
    def operands(self) -> list[Value]:
        inner = [self.head, *filter(None, [self.pool]), *self.tail]
        return [operand for node in inner for operand in node.inputs if operand not in inner]


def make_tasks(graph: Graph, use_engine: bool, with_tails: bool) -> list[Task]:
    outputs = {port.value for port in graph.outputs}
    tasks: dict[Value, Task] = {}
    depth: dict[Value, int] = {}
    heads: dict[Hashable, Value] = {}
    for node in graph.nodes:
        depth[node] = 1 + max(depth.get(operand, 0) for operand in node.inputs)
        if (key := _shared_stage(node)) and (head := heads.setdefault(key, node)).op != node.op:
            tasks[node] = tasks[head]
            tasks[node].joined.append(node)
            del heads[key]
            continue
        hosts = [
            tasks[operand]
            for operand in node.inputs
            if operand in tasks
            and tasks[operand].geometry
            and len(graph.readers[operand]) == 1
            and operand not in outputs
        ]
        # Of two convolutions that meet in a sum, the one on the shorter branch runs last and carries the sum.
        hosts.sort(key=lambda task: (len(task.tail), depth[task.head]))
        for host in hosts:
            ended_with = host.result
            if _fuse_pool(host, node) or (with_tails and _extend_tail(host, node)):
                tasks[node] = tasks.pop(ended_with)
                break
        else:
            tasks[node] = Task(node, _geometry(node) if use_engine else None)
    return _ordered(tasks, [port.value for port in graph.outputs])


def _shared_stage(node: Value) -> Hashable | None:
    """Return a key that is equal for the two nodes that are the results of one stage."""
    if isinstance(node.op, ops.TopK):
        return replace(node.op, indices=False), node.inputs
    if isinstance(node.op, StaticNms):
        return replace(node.op, gives_shape=False), node.inputs
    return None


def _geometry(node: Value) -> Geometry | None:
    match node:
        case Value(ops.Conv() as conv, [x, weights, _]) if engine_activation(conv.activation):
            return None if prefers_shaves(conv, x.shape, weights.shape) else conv_geometry(conv, x.shape, weights.shape)
        case Value(ops.Pool() as pool, [x]):
            return pool_geometry(pool, x.shape)
    return None


def _fuse_pool(task: Task, node: Value) -> bool:
    if node.op != FUSED_POOL or task.result is not task.head or not isinstance(task.geometry, ConvGeometry):
        return False
    pooled = task.geometry.with_pool()
    if pooled:
        task.geometry, task.pool = pooled, node
    return pooled is not None


def _extend_tail(task: Task, node: Value) -> bool:
    if len(task.tail) == LONGEST_TAIL or node.shape != task.result.shape or node.dtype is not DType.FLOAT:
        return False
    kernel = kernel_for(node)
    if kernel is None or kernel.code is Code.SELECT or SPECS[kernel.code].shaves is ShaveClass.ALL:
        return False
    task.tail.append(node)
    return True


def _ordered(tasks: dict[Value, Task], outputs: Sequence[Value]) -> list[Task]:
    """Try a few ways to walk the branches, and take the one that keeps the fewest elements alive."""
    operands = {task: [tasks[x] for x in dict.fromkeys(task.operands) if x in tasks] for task in tasks.values()}
    roots = [tasks[value] for value in outputs if value in tasks]
    depth: dict[Task, int] = {}
    for task in tasks.values():
        depth[task] = 1 + max((depth[operand] for operand in operands[task]), default=0)

    as_written = ancestors(roots, operands.__getitem__)
    deepest_first = ancestors(roots, lambda task: sorted(operands[task], key=depth.__getitem__, reverse=True))
    orders = [as_written, deepest_first, _shortest_branch_first(as_written, operands)]
    return min(orders, key=lambda order: _element_steps(order, operands))


def _shortest_branch_first(order: Sequence[Task], operands: dict[Task, list[Task]]) -> list[Task]:
    """Finish side branches, such as a detector's heads, while what they read is still fresh."""
    readers: dict[Task, list[Task]] = {task: [] for task in order}
    remaining = dict.fromkeys(order, 0)
    for task in reversed(order):
        for operand in operands[task]:
            readers[operand].append(task)
            remaining[operand] = max(remaining[operand], remaining[task] + 1)
    position = {task: index for index, task in enumerate(order)}
    waiting = {task: len(operands[task]) for task in order}
    # A task that reads only ports and constants would only hold memory if it ran early.
    ready = [(len(order), position[task]) for task in order if not waiting[task]]
    result = []
    while ready:
        task = order[heapq.heappop(ready)[1]]
        result.append(task)
        for reader in readers[task]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (remaining[reader], position[reader]))
    return result


def _element_steps(order: Sequence[Task], operands: dict[Task, list[Task]]) -> int:
    """Sum, over all tasks, the elements of a result times the tasks that it waits through."""
    position = {task: index for index, task in enumerate(order)}
    last_read = {operand: position[task] for task in order for operand in operands[task]}
    return sum(task.result.size * (last - position[task]) for task, last in last_read.items())
