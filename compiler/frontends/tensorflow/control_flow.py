"""Ops that only choose which tensor to use: identities, branches, calls and loops.

Control dependencies order side effects, which a blob does not have. They matter only in TensorFlow 1 branches, where
a node is dead if any node that it waits for is.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import NodeError, Refusal, printable
from ncc.compiler.frontends.importing.refusals import run_time_condition
from ncc.compiler.frontends.recipes.branches import either_branch
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.ports import PLACEHOLDERS
from ncc.compiler.frontends.tensorflow.refusals import Failure
from ncc.compiler.frontends.tensorflow.walk import Scope, Source, Steps, Tensor, Walk, input_at, output_at
from ncc.compiler.graph import DType, Origin, Value
from ncc.compiler.ops import BinaryFn
from ncc.compiler.records import NamedTuple
from ncc.compiler.settings import setting_advice

_SWITCHES = ("Switch", "RefSwitch")
_MERGES = ("Merge", "RefMerge")
_ENTERS = ("Enter", "RefEnter")
_EXITS = ("Exit", "RefExit")
_IFS = ("If", "StatelessIf")
_CASES = ("Case", "StatelessCase")
_WHILES = ("While", "StatelessWhile")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_IDENTITIES = (
    *("Identity", "RefIdentity", "Snapshot", "DeepCopy", "StopGradient", "PreventGradient", "GuaranteeConst"),
    *("Print", "CheckNumerics", "CheckNumericsV2", "DebugIdentity", "DebugIdentityV2", "EnsureShape"),
    *("PlaceholderWithDefault", "ReadVariableOp", "LoopCond", "NextIteration", "RefNextIteration"),
)
_TRAINING = re.compile("train|phase", re.IGNORECASE)
_Condition = tuple[Value | Failure, int]


class _Undecided(NamedTuple):
    """A tensor that is live only where each of these run-time conditions has the value beside it."""

    conditions: frozenset[_Condition]


def _identity(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    return (yield Walk.tensor, scope, output_at([input_at(node, 0)], slot))


def _identity_n(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    return (yield Walk.tensor, scope, output_at(node.inputs, slot))


def _placeholder(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    """The placeholders that give data are fed, so this one can only steer a branch."""
    raise NodeError("it has no value", fix=f"give it one with --set {shlex.quote(printable(node.name))}=VALUE")
    yield  # unreachable, but it makes this a generator, as the walk expects


def _decision(walk: Walk, scope: Scope, ref: Ref) -> Steps:
    """Return a condition or branch index as an int, as a `Value` if it is computed at run time, or else a `Failure`."""
    condition: Tensor = yield Walk.tensor, scope, ref
    if isinstance(condition, Failure):
        return condition
    if not isinstance(condition, Value) or condition.size != 1 or condition.dtype is DType.FLOAT:
        return Failure(Refusal(scope.prefix + str(ref), "", "it is a condition, and must be one boolean or integer"))
    if condition.data is not None:
        return int(condition.data.item())
    is_training_flag = condition.op is None and condition.dtype is DType.BOOL and _TRAINING.search(condition.name)
    return _steering(condition, "between training and inference") if is_training_flag else condition


def _steering(condition: Value, what: str, *causes: Failure) -> Failure:
    reason = (
        f"it steers a branch {what} at run time" if what else "it steers a loop at run time, and a blob cannot loop"
    )
    return Failure(Refusal(*condition.origins[0], reason, setting_advice(condition)), causes)


def _going(walk: Walk, scope: Scope, ref: Ref) -> Steps:
    """Return a loop's condition as an int, or a `Failure`."""
    going = yield _decision, scope, ref
    return _steering(going, "") if isinstance(going, Value) else going


def _selected(walk: Walk, origin: Origin, condition: Value, first: Tensor, second: Tensor) -> Tensor:
    if failures := [tensor for tensor in (first, second) if isinstance(tensor, Failure)]:
        hint = "with a side that cannot be compiled,"
        return _steering(condition, hint, *failures) if setting_advice(condition) else Failure(None, tuple(failures))
    if not isinstance(first, Value) or not isinstance(second, Value):
        raise run_time_condition(condition, "its branches do not give plain tensors")
    walk.b.origins = (origin,)
    return either_branch(walk.b, condition, first, second)


def _switch(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    """A constant passes whatever the condition, so a network that is cut out of a branch keeps its weights."""
    tensor = yield Walk.tensor, scope, output_at([input_at(node, 0)] * 2, slot)
    if _is_constant(tensor):
        return tensor
    taken = yield _decision, scope, input_at(node, 1)
    if isinstance(taken, Failure):
        return taken
    if not isinstance(taken, Value) and taken != slot:
        raise NodeError("the outputs need its branch that is not taken", fix="name a tensor after the Merge with -on")
    return tensor


def _is_constant(tensor: Tensor) -> bool:
    return isinstance(tensor, Value) and tensor.data is not None


def _merge(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    live = yield from _live_inputs(scope, node)
    parting = _parting_conditions(*live.values()) if len(live) == 2 else []
    if failures := [condition for condition, _ in parting if isinstance(condition, Failure)]:
        return failures[0]
    if len(live) != 1 and len(parting) != 1:
        raise NodeError(f"{len(live)} of its inputs are live, and exactly one must be")
    sides = []
    for position in live:
        if output_at([False, True], slot):
            walk.b.origins = (scope.origin(node),)
            sides.append(walk.b.constant(np.array(position)))
        else:
            carried = _op_of(scope, node.inputs[position]).endswith("NextIteration")
            sides.append(
                (yield Walk.tensor, scope.previous if carried and scope.previous else scope, node.inputs[position])
            )
    if len(live) == 1:
        return sides[0]
    ((condition, holds_first),) = parting
    assert isinstance(condition, Value)
    return _selected(walk, scope.origin(node), condition, *sides[:: 1 if holds_first else -1])


def _live_inputs(scope: Scope, node: Node) -> Steps:
    """Return the positions of a Merge's inputs that are live or may be, each with its state."""
    entered = [_op_of(scope, ref) in _ENTERS for ref in node.inputs]
    if sorted(entered) == [False, True]:  # the head of a loop
        return {entered.index(scope.previous is None): True}
    states = []
    for ref in node.inputs:
        states.append((yield is_live, scope, ref))
    return {position: state for position, state in enumerate(states) if state}


def _conditions(state: bool | _Undecided) -> frozenset[_Condition]:
    return state.conditions if isinstance(state, _Undecided) else frozenset()


def _parting_conditions(first: bool | _Undecided, second: bool | _Undecided) -> list[_Condition]:
    """Return what the first needs, of the conditions on which the two disagree."""
    return [(condition, side) for condition, side in _conditions(first) if (condition, 1 - side) in _conditions(second)]


def is_live(walk: Walk, scope: Scope, ref: Ref) -> Steps:
    """Return False for a tensor on a branch that is not taken, else True or `_Undecided`. Imports only conditions."""
    node = scope.nodes.get(ref.node)
    if node is None or node.op in _ENTERS or (scope is walk.top and ref in walk.feeds):
        return True
    if node.op in _EXITS:
        entry = _loop_entry(scope, node)
        return (yield is_live, scope, entry.inputs[0]) if entry else True
    if node.op in _MERGES:
        if any(_op_of(scope, source) in _ENTERS for source in node.inputs):
            return True
        live = yield from _live_inputs(scope, node)
        return bool(live) and _Undecided(frozenset.intersection(*map(_conditions, live.values())))
    conditions: frozenset[_Condition] = frozenset()
    for source in (*node.inputs, *(Ref(name, -1) for name in node.controls)):
        found = yield is_live, scope, source
        if not found:
            return False
        conditions |= _conditions(found)
    if node.op in _SWITCHES and len(node.inputs) == 2 and ref.slot >= 0:
        taken = yield _decision, scope, node.inputs[1]
        if not isinstance(taken, int):
            conditions |= {(taken, ref.slot)}
        elif taken != ref.slot:
            return False
    return _Undecided(conditions) if conditions else True


def _op_of(scope: Scope, ref: Ref) -> str:
    return scope.nodes[ref.node].op if ref.node in scope.nodes else ""


def _loop_entry(scope: Scope, leaving: Node) -> Node | None:
    """Follow a loop variable back from its Exit, through its Switch and Merge, to its Enter."""
    node = leaving
    for op_types in (_SWITCHES, _MERGES, _ENTERS):
        sources = [scope.nodes[ref.node] for ref in node.inputs if _op_of(scope, ref) in op_types]
        if not sources:
            return None
        node = sources[0]
    return node if node.inputs else None


def _enter(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    """A network that is cut out of a loop's body still reads its weights through these."""
    if scope.outer is not None:
        return (yield Walk.tensor, scope.outer, input_at(node, 0))
    if node.flag("is_constant"):  # the same in every iteration
        tensor = yield Walk.tensor, scope, input_at(node, 0)
        if _is_constant(tensor):
            return tensor
    raise NodeError("it is read from outside its loop", fix="put -in and -on both inside the loop or both outside")


def _exit(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    if _loop_entry(scope, node) is None or _op_of(scope, node.inputs[0]) not in _SWITCHES:
        raise NodeError("it does not end a well-formed loop")
    switch = scope.nodes[node.inputs[0].node]
    last = yield _last_iteration, scope, input_at(switch, 1)
    return last if isinstance(last, Failure) else (yield Walk.tensor, last, switch.inputs[0])


def _last_iteration(walk: Walk, scope: Scope, condition: Ref) -> Steps:
    """Return the scope of a TensorFlow 1 loop in which its condition is false."""
    iteration = None
    try:
        for _ in range(limits.MAX_LOOP_ITERATIONS + 1):
            iteration = Scope(scope.nodes, scope.prefix, _deeper(scope), outer=scope, previous=iteration)
            going = yield _going, iteration, condition
            if not going or isinstance(going, Failure):
                return going or iteration
        raise _endless()
    except NodeError as error:
        return Failure(Refusal(scope.prefix + condition.node, _op_of(scope, condition), error.reason))


def _call(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    branches = yield _branches, scope, node
    if isinstance(branches, Failure):
        return branches
    *others, (_, results) = branches
    tensor = yield Walk.tensor, *output_at(results, slot)
    for condition, results in reversed(others):
        tensor = _selected(walk, scope.origin(node), condition, (yield Walk.tensor, *output_at(results, slot)), tensor)
    return tensor


def _branches(walk: Walk, scope: Scope, node: Node) -> Steps:
    """Return each way that a call, an If, a Case or a While may go: its condition, and the `Source` of each result.

    The last way is taken when no other is, and needs no condition.
    """
    sources = [Source(scope, ref) for ref in node.inputs]
    try:
        if node.op in _WHILES:
            results = yield from _unrolled(walk, scope, node, sources)
            return results if isinstance(results, Failure) else [(None, results)]
        if node.op not in (*_IFS, *_CASES):
            return [(None, _inlined(walk, scope, node, node.function("f") if node.op in _CALLS else node.op, sources))]
        taken = yield _decision, scope, input_at(node, 0)
        if isinstance(taken, Failure):
            return taken
        ways = _ways(walk, scope, node, taken)
        return [(condition, _inlined(walk, scope, node, name, sources[1:])) for condition, name in ways]
    except NodeError as error:
        return scope.refuse(node, error)


def _ways(walk: Walk, scope: Scope, node: Node, taken: Value | int) -> list[tuple[Value | None, str]]:
    if node.op in _IFS:
        if isinstance(taken, int):
            return [(None, node.function("then_branch" if taken else "else_branch"))]
        return [(taken, node.function("then_branch")), (None, node.function("else_branch"))]
    names = node.functions("branches") or [""]
    if isinstance(taken, int):
        return [(None, names[taken if 0 <= taken < len(names) else -1])]
    walk.b.origins = (scope.origin(node),)
    return [(walk.b.binary(BinaryFn.EQUAL, taken, index), name) for index, name in enumerate(names)]


def _unrolled(walk: Walk, scope: Scope, node: Node, state: list[Source]) -> Steps:
    for _ in range(limits.MAX_LOOP_ITERATIONS + 1):
        going = yield _going, *output_at(_inlined(walk, scope, node, node.function("cond"), state), 0)
        if not going or isinstance(going, Failure):
            return going or state
        state = _inlined(walk, scope, node, node.function("body"), state)
    raise _endless()


def _inlined(walk: Walk, scope: Scope, node: Node, name: str, arguments: Sequence[Source]) -> list[Source]:
    function = walk.file.functions.get(name)
    if function is None:
        raise NodeError(f"it calls the function '{printable(name)}', which is not in the file")
    if len(arguments) != len(function.arguments):
        raise NodeError(f"it passes {len(arguments)} argument(s) to a function that takes {len(function.arguments)}")
    prefix = f"{scope.prefix}{node.name}/"
    inner = Scope(function.nodes, prefix, _deeper(scope), dict(zip(function.arguments, arguments)))
    return [Source(inner, ref) for ref in function.results]


def _deeper(scope: Scope) -> int:
    if scope.depth >= limits.MAX_FUNCTION_DEPTH:
        raise NodeError(f"functions and loops are nested past the limit of {limits.MAX_FUNCTION_DEPTH}")
    return scope.depth + 1


def _endless() -> NodeError:
    return NodeError(f"its loop runs past the limit of {limits.MAX_LOOP_ITERATIONS:,} iterations")


RULES: dict[str, Callable[[Walk, Scope, Node, int], Steps]] = {
    op_type: rule
    for op_types, rule in (
        (_IDENTITIES, _identity),
        (("IdentityN",), _identity_n),
        (PLACEHOLDERS, _placeholder),
        (_SWITCHES, _switch),
        (_MERGES, _merge),
        (_ENTERS, _enter),
        (_EXITS, _exit),
        ((*_CALLS, *_IFS, *_CASES, *_WHILES), _call),
    )
    for op_type in op_types
}
