"""The reasons and fixes that all formats give, and one refusal for many nodes with one cure."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ncc.compiler.errors import NodeError, Refusal, quoted
from ncc.compiler.graph import Value
from ncc.compiler.settings import setting_advice

CUT_INPUT = "start the graph at a later, numeric tensor with -in NODE, and do the earlier steps on the host"
CUT_OUTPUT = "end the graph before it with -on NODE, and do the rest on the host"
CUT_EITHER = "cut it off with -on or -in, and compute it on the host"
NAME_OUTPUTS = "name the model's own outputs with -on"
_MAX_ALIKE = 3
_MAX_LISTED = 8


def no_lowering() -> NodeError:
    return NodeError("ncc has no lowering for this op", fix=CUT_EITHER)


def data_dependent_size() -> NodeError:
    return NodeError("the size of its result depends on the data, and a blob has fixed sizes", fix=CUT_OUTPUT)


def random_numbers(fix: str | None = None) -> NodeError:
    return NodeError("it draws random numbers, which the device cannot do", fix=fix)


def keeps_state(what: str = "it keeps a state from one run to the next") -> NodeError:
    return NodeError(f"{what}, which a blob cannot do", fix="make the state an input and an output of the model")


def run_time_condition(condition: Value, obstacle: str = "a blob cannot loop") -> NodeError:
    return NodeError(f"its condition is computed at run time, and {obstacle}", fix=setting_advice(condition))


def for_training() -> NodeError:
    return NodeError("it belongs to training", fix=NAME_OUTPUTS)


def grouped(refusals: Iterable[Refusal], cures: Collection[str] = ()) -> list[Refusal]:
    """Let the first of many alike speak for the rest, as for a suppression in each of 90 classes.

    `cures` are fixes that mend the whole graph, so that their nodes are alike whatever their types.
    """
    groups: dict[object, list[Refusal]] = {}
    ordered = list(refusals)
    for refusal in ordered:
        whole_graph = refusal.fix == NAME_OUTPUTS or refusal.fix in cures
        groups.setdefault(refusal.fix if whole_graph else refusal[1:], []).append(refusal)
    shown: dict[Refusal, Refusal] = {}
    for first, *rest in groups.values():
        if len(rest) < _MAX_ALIKE:
            shown.update({refusal: refusal for refusal in (first, *rest)})
        else:
            others = listed([refusal.node for refusal in rest])
            shown[first] = first._replace(reason=f"{first.reason}; the same holds for {len(rest)} more: {others}")
    return [shown[refusal] for refusal in ordered if refusal in shown]


def listed(names: Collection[str]) -> str:
    shown = ", ".join(map(quoted, list(names)[:_MAX_LISTED])) or "none"
    return shown if len(names) <= _MAX_LISTED else f"{shown} and {len(names) - _MAX_LISTED} more"
