"""Turning general advice into the flags that this graph needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ncc.compiler.errors import ModelError, Refusal
from ncc.compiler.frontends.importing.advice import end_before, flags, is_layer
from ncc.compiler.frontends.importing.refusals import CUT_EITHER, CUT_INPUT, CUT_OUTPUT
from ncc.compiler.frontends.tensorflow.control_flow import is_live
from ncc.compiler.frontends.tensorflow.graph_def import GraphFile
from ncc.compiler.frontends.tensorflow.node import Node, Ref
from ncc.compiler.frontends.tensorflow.ports import SHAPE_READERS, recorded_type
from ncc.compiler.frontends.tensorflow.refusals import SWITCH_OFF_TRAINING
from ncc.compiler.frontends.tensorflow.tensors import is_numeric
from ncc.compiler.frontends.tensorflow.walk import Walk
from ncc.compiler.graph import DType, Value

_PREPROCESSING = ("Identity", "Cast", "ExpandDims", "Squeeze", "Reshape", "Resize", "Add", "Sub", "Mul", "RealDiv")
_SUMS = ("Add", "AddV2")
_MAX_PREPROCESSING_STEPS = 16
_MAX_SUGGESTED = 8


def with_flags(walk: Walk, outputs: Sequence[Ref], refusals: Sequence[Refusal]) -> list[Refusal]:
    """Name the tensors to cut at, and the settings that turn dropout off, wherever the graph shows them."""
    file = walk.file
    needed = {ref.node for ref in file.upstream(outputs, walk.feeds)}
    layers = [Ref(name, 0) for name in needed & file.nodes.keys() if is_layer(file.nodes[name].op)]
    after_layers = file.downstream(layers) | {ref.node for ref in layers}
    before_layers = {ref.node for ref in file.upstream(layers, walk.feeds)} - after_layers
    cuttable = (CUT_INPUT, CUT_EITHER, CUT_OUTPUT)
    early = {refusal.node for refusal in refusals if refusal.fix in cuttable and refusal.node in before_layers}
    starts = _flags("-in", _starts(file, early, needed))
    ends = _flags("-on", _ends(walk, outputs, after_layers))
    settings = _flags("--set", (f"{ref}={off}" for ref, off in dropout_settings(file).items() if ref.node in needed))

    def fix(refusal: Refusal) -> str | None:
        if refusal.node in early and starts:
            return f"start the graph after it with {starts}, and do the earlier steps on the host"
        if refusal.fix in (CUT_EITHER, CUT_OUTPUT) and ends:
            return end_before(ends)
        if "Normal" in refusal.op_type and refusal.fix == SWITCH_OFF_TRAINING and refusal.node in file.nodes:
            return f"put its mean in its place with {_flags('--set', [f'{refusal.node}=0'])}"
        if refusal.fix == SWITCH_OFF_TRAINING and settings:
            return f"turn dropout off with {settings}"
        return refusal.fix

    return [refusal._replace(fix=fix(refusal)) for refusal in refusals]


def dropout_settings(file: GraphFile) -> dict[Ref, int]:
    """Return the tensors that dropout compares its random numbers with, and the value that keeps everything."""
    settings = {}
    for mask in file.nodes.values():
        # The mask is `noise >= rate`, or before TensorFlow 1.14 `floor(keep_prob + noise)`.
        test = file.nodes.get(mask.inputs[0].node) if mask.op == "Floor" and mask.inputs else mask
        if test is None or len(test.inputs) != 2 or test.op not in (("GreaterEqual",) if test is mask else _SUMS):
            continue
        for noise, threshold in (test.inputs, test.inputs[::-1]):
            if any(node.op == "RandomUniform" for _, node in _chain(file, noise, 0, (*_SUMS, "Mul"))):
                settings.update(_setting(file, threshold, int(test is not mask)))
    return settings


def _setting(file: GraphFile, threshold: Ref, off: int) -> dict[Ref, int]:
    shared = False  # a constant turns dropout off only if the factor that makes up for the loss comes from it too
    for ref, node in _chain(file, threshold, -1, ("Sub", "Identity", "Cast")):
        shared |= len(file.readers[ref]) > 1
        if node.op.startswith("Placeholder") or (node.op == "Const" and shared):
            return {ref: off}
        off ^= node.op == "Sub"  # a rate is 1 - keep_prob
    return {}


def _chain(file: GraphFile, ref: Ref, operand: int, through: Sequence[str]) -> Iterator[tuple[Ref, Node]]:
    """Yield a tensor and the few before it, following one operand of the ops in `through`."""
    for _ in range(4):
        if (node := file.nodes.get(ref.node)) is None:
            return
        yield ref, node
        if node.op not in through or not node.inputs:
            return
        ref = node.inputs[operand]


def _starts(file: GraphFile, refused: set[str], needed: set[str]) -> list[Ref]:
    """Return the tensors that the network proper starts from: past the refused nodes and the scaling after them."""
    kept = needed - {ref.node for ref in file.upstream([Ref(name, 0) for name in refused], ())}
    starts = []
    for ref, readers in file.readers.items():
        if ref.node in refused and any(node.name in kept for node in readers):
            start = ref
            for _ in range(_MAX_PREPROCESSING_STEPS):
                users = [node for node in file.readers.get(start, ()) if node.name in needed]
                if len(users) != 1 or not users[0].op.startswith(_PREPROCESSING):
                    break
                start = Ref(users[0].name, 0)
            starts.append(start)
    return starts if all(is_numeric(recorded_type(file.nodes[x.node], x.slot) or "float32") for x in starts) else []


def _ends(walk: Walk, outputs: Sequence[Ref], after_layers: set[str]) -> list[Ref]:
    """Return the last float tensors that can be computed, among those that the layers lead to."""
    ends, seen, pending = [], set(), list(outputs)[::-1]
    while pending:
        ref = pending.pop()
        if ref in seen or ref in walk.feeds or ref.node not in after_layers:
            continue
        seen.add(ref)
        node = walk.file.nodes[ref.node]
        try:
            if node.op in SHAPE_READERS or not walk.run(is_live, ref):
                continue
            tensor = walk.run(Walk.tensor, ref)
        except ModelError:  # advice must not hide the refusals behind a second fault
            return []
        if not isinstance(tensor, Value) or (tensor.data is None and tensor.dtype is not DType.FLOAT):
            pending += reversed(node.inputs)
        elif tensor.data is None:
            ends.append(ref)
    return ends


def _flags(option: str, words: Iterable[object]) -> str:
    listed = dict.fromkeys(words)
    return "" if len(listed) > _MAX_SUGGESTED else flags(option, listed)
