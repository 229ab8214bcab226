"""Naming the tensors at which a model that cannot be compiled whole can end."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from ncc.compiler.errors import Refusal, printable
from ncc.compiler.frontends.importing.refusals import CUT_EITHER, CUT_OUTPUT
from ncc.compiler.frontends.importing.topology import Wired
from ncc.compiler.frontends.importing.walk import Walk

_FEW_ENDS = 4
_LAYER_WORDS = (
    *("conv", "gemm", "matmul", "einsum", "attention", "lstm", "gru", "rnn"),
    *("dense", "fully_connected", "innerproduct", "partitionedcall"),
)


def is_layer(op_type: str) -> bool:
    """Whether nodes of this type, in any format, do the work that the device is wanted for."""
    spelling = op_type.lower().replace("convert", "")
    return any(word in spelling for word in _LAYER_WORDS)


def flags(option: str, words: Iterable[object]) -> str:
    return " ".join(f"{option} {shlex.quote(printable(word))}" for word in dict.fromkeys(map(str, words)))


def end_before(options: str) -> str:
    return f"end the graph before it with {options}, and do the rest on the host"


def with_cut(
    refusals: Sequence[Refusal], walk: Walk[Any, Any], nodes: Sequence[Wired], outputs: Sequence[str]
) -> list[Refusal]:
    """Offer the cut in the first refusal that has no better fix, and in no other, since the one cut avoids them all."""
    options = flags("-on", _ends(walk, nodes, outputs))
    general = [refusal for refusal in refusals if refusal.fix in (None, CUT_EITHER, CUT_OUTPUT)] if options else []
    fixes = {refusal: None if index else end_before(options) for index, refusal in enumerate(general)}
    return [refusal._replace(fix=fixes.get(refusal, refusal.fix)) for refusal in refusals]


def _ends(walk: Walk[Any, Any], nodes: Sequence[Wired], outputs: Sequence[str]) -> list[str]:
    """Return every run-time tensor that the host needs to finish the model. `nodes` come after their inputs."""
    built = {name: walk.described(tensor) for name, tensor in walk.values.items() if tensor}
    live = {name for name, found in built.items() if not found or found[0].data is None}
    computed = {name for name, found in built.items() if found and found[0].op}
    computed &= {name for node in nodes for name in node.outputs}
    unbuilt = (node for node in nodes if walk.values.keys().isdisjoint(node.outputs))
    wanted = [*(name for node in unbuilt for name in node.reads), *outputs]
    ends = dict.fromkeys(name for name in wanted if name in computed)
    best = list(ends)
    if len(best) <= _FEW_ENDS:
        return best
    # A detector fans its scores out class by class. Step back to the narrowest place after the last layers.
    for node in reversed(nodes):
        sources = [name for name in node.reads if name in live]
        can_pass = not is_layer(node.origin.op_type) and computed.issuperset(sources)
        if can_pass and not ends.keys().isdisjoint(node.outputs):
            for name in node.outputs:
                ends.pop(name, None)
            ends.update(dict.fromkeys(sources))
            if len(ends) < len(best):
                best = list(ends)
    return best
