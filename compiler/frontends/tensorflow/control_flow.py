"""Ops that only choose which tensor to use: identities, branches, calls and loops.

Control dependencies order side effects, which a blob does not have. They matter only in TensorFlow 1 branches, where
a node is dead if any node that it waits for is.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import NodeError, Refusal, printable
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.ports import PLACEHOLDERS
from ncc.compiler.frontends.tensorflow.refusals import Failure
from ncc.compiler.frontends.tensorflow.walk import Scope, Source, Steps, Tensor, Walk, input_at, output_at
from ncc.compiler.graph import DType, Value, ancestors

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


class _Unknown(NamedTuple):
    """Whether a tensor is live depends on a condition that is not a constant."""

    failure: Failure


def _identity(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    return (yield Walk.tensor, scope, output_at([input_at(node, 0)], slot))


def _identity_n(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    return (yield Walk.tensor, scope, output_at(node.inputs, slot))


def _placeholder(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    """The placeholders that give data are fed, so this one can only steer a branch."""
    raise NodeError("it has no value", fix=f"give it one with --set {shlex.quote(printable(node.name))}=VALUE")
    yield  # unreachable, but it makes this a generator, as the walk expects


def _decision(walk: Walk, scope: Scope, ref: Ref) -> Steps:
    """Return a condition or branch index as an int, or one `Failure` for all the nodes that depend on it."""
    condition: Tensor = yield Walk.tensor, scope, ref
    if isinstance(condition, Failure):
        return condition
    if not isinstance(condition, Value) or condition.size != 1 or condition.dtype is DType.FLOAT:
        return Failure(Refusal(scope.prefix + str(ref), "", "it is a condition, and must be one boolean or integer"))
    if condition.data is not None:
        return int(condition.data.item())
    flags = [value for value in ancestors([condition]) if value.op is None and value.data is None and value.size == 1]
    fix = None
    if flags:
        example = "false" if flags[0].dtype is DType.BOOL else "VALUE"
        fix = f"make it a constant with --set {shlex.quote(printable(flags[0].name))}={example}"
    reason = "it steers a branch or a loop at run time, and a blob has no control flow"
    return Failure(Refusal(*condition.origins[0], reason, fix))


def _switch(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    """A constant passes whatever the condition, so a network that is cut out of a branch keeps its weights."""
    tensor = yield Walk.tensor, scope, output_at([input_at(node, 0)] * 2, slot)
    if _is_constant(tensor):
        return tensor
    taken = yield _decision, scope, input_at(node, 1)
    if isinstance(taken, Failure):
        return taken
    if taken != slot:
        raise NodeError("the outputs need its branch that is not taken", fix="name a tensor after the Merge with -on")
    return tensor


def _is_constant(tensor: Tensor) -> bool:
    return isinstance(tensor, Value) and tensor.data is not None


def _merge(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    position = yield from _merged_position(scope, node)
    if isinstance(position, Failure):
        return position
    if output_at([False, True], slot):
        walk.b.origins = (scope.origin(node),)
        return walk.b.constant(np.array(position))
    carried = _op_of(scope, node.inputs[position]).endswith("NextIteration")
    return (yield Walk.tensor, scope.previous if carried and scope.previous else scope, node.inputs[position])


def _merged_position(scope: Scope, node: Node) -> Steps:
    entered = [_op_of(scope, ref) in _ENTERS for ref in node.inputs]
    if sorted(entered) == [False, True]:  # the head of a loop
        return entered.index(scope.previous is None)
    states = []
    for ref in node.inputs:
        states.append((yield is_live, scope, ref))
    candidates = [position for position, state in enumerate(states) if state]
    if len(candidates) == 1:
        return candidates[0]
    if unknown := [state.failure for state in states if isinstance(state, _Unknown)]:
        return unknown[0]
    raise NodeError(f"{len(candidates)} of its inputs are live, and exactly one must be")


def is_live(walk: Walk, scope: Scope, ref: Ref) -> Steps:
    """Return False for a tensor on a branch that is not taken, and else True or `_Unknown`. Imports only conditions."""
    node = scope.nodes.get(ref.node)
    if node is None or node.op in _ENTERS or (scope is walk.top and ref in walk.feeds):
        return True
    if node.op in _EXITS:
        entry = _loop_entry(scope, node)
        return (yield is_live, scope, entry.inputs[0]) if entry else True
    if node.op in _MERGES:
        if any(_op_of(scope, source) in _ENTERS for source in node.inputs):
            return True
        for source in node.inputs:
            if (yield is_live, scope, source):
                return True
        return False
    state = True
    for source in (*node.inputs, *(Ref(name, -1) for name in node.controls)):
        found = yield is_live, scope, source
        if not found:
            return False
        state = found if state is True else state
    if node.op in _SWITCHES and len(node.inputs) == 2 and ref.slot >= 0:
        taken = yield _decision, scope, node.inputs[1]
        return _Unknown(taken) if isinstance(taken, Failure) else taken == ref.slot and state
    return state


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
            going = yield _decision, iteration, condition
            if not going or isinstance(going, Failure):
                return going or iteration
        raise _endless()
    except NodeError as error:
        return Failure(Refusal(scope.prefix + condition.node, _op_of(scope, condition), error.reason))


def _call(walk: Walk, scope: Scope, node: Node, slot: int) -> Steps:
    results = yield _call_results, scope, node
    return results if isinstance(results, Failure) else (yield Walk.tensor, *output_at(results, slot))


def _call_results(walk: Walk, scope: Scope, node: Node) -> Steps:
    """Return the `Source` of each result of a call, an If, a Case or a While."""
    sources = [Source(scope, ref) for ref in node.inputs]
    try:
        if node.op in _WHILES:
            return (yield from _unrolled(walk, scope, node, sources))
        if node.op not in (*_IFS, *_CASES):
            return _inlined(walk, scope, node, node.function("f") if node.op in _CALLS else node.op, sources)
        taken = yield _decision, scope, input_at(node, 0)
        if isinstance(taken, Failure):
            return taken
        if node.op in _IFS:
            return _inlined(walk, scope, node, node.function("then_branch" if taken else "else_branch"), sources[1:])
        branches = node.functions("branches") or [""]
        return _inlined(walk, scope, node, branches[taken if 0 <= taken < len(branches) else -1], sources[1:])
    except NodeError as error:
        return scope.refuse(node, error)


def _unrolled(walk: Walk, scope: Scope, node: Node, state: list[Source]) -> Steps:
    for _ in range(limits.MAX_LOOP_ITERATIONS + 1):
        going = yield _decision, *output_at(_inlined(walk, scope, node, node.function("cond"), state), 0)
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
