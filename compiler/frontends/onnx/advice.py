"""Finding the outputs at which a model that cannot be compiled whole can end."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from ncc.compiler.errors import Refusal, printable
from ncc.compiler.frontends.onnx.model import NodeDef
from ncc.compiler.frontends.onnx.node import Typed
from ncc.compiler.graph import Value

_FEW_ENDS = 4
_LAYER_WORDS = ("Conv", "Gemm", "MatMul", "Attention", "Einsum", "LSTM", "GRU", "RNN")


def with_cut(
    refusals: Sequence[Refusal], nodes: Sequence[NodeDef], outputs: Sequence[str], built: Mapping[str, Typed | None]
) -> list[Refusal]:
    """Offer the cut in the first refusal that has no fix of its own, since the one cut avoids them all."""
    cut = " ".join(f"-on {shlex.quote(printable(name))}" for name in _ends(nodes, outputs, built))
    first = next((refusal for refusal in refusals if not refusal.fix), None) if cut else None
    fix = f"end the graph before it with {cut}, and do the rest on the host"
    return [refusal._replace(fix=fix) if refusal is first else refusal for refusal in refusals]


def _ends(nodes: Sequence[NodeDef], outputs: Sequence[str], built: Mapping[str, Typed | None]) -> list[str]:
    """Return every run-time tensor that the host needs to finish the model. `nodes` come after their inputs."""
    values = {name: typed.value for name, typed in built.items() if typed}
    live = {name for name, value in values.items() if not isinstance(value, Value) or value.data is None}
    computed = {name for name, value in values.items() if isinstance(value, Value) and value.op}
    computed &= {name for node in nodes for name in node.outputs}
    unbuilt = (node for node in nodes if built.keys().isdisjoint(node.outputs))
    wanted = [*(name for node in unbuilt for name in node.reads), *outputs]
    ends = dict.fromkeys(name for name in wanted if name in computed)
    best = list(ends)
    if len(best) <= _FEW_ENDS:
        return best
    # A detector fans its scores out class by class. Step back to the narrowest place after the last layers.
    for node in reversed(nodes):
        sources = [name for name in node.reads if name in live]
        is_layer = any(word in node.op_type for word in _LAYER_WORDS)
        if not is_layer and computed.issuperset(sources) and not ends.keys().isdisjoint(node.outputs):
            for name in node.outputs:
                ends.pop(name, None)
            ends.update(dict.fromkeys(sources))
            if len(ends) < len(best):
                best = list(ends)
    return best
