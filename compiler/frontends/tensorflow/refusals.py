"""Why a tensor could not be imported, and what the user can do about it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ncc.compiler.errors import ModelError, NodeError, Refusal
from ncc.compiler.frontends.importing import cut, refusals
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import Operand
from ncc.compiler.records import frozen

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp", "AutoReloadVariable", "TemporaryVariable"})
DECODERS = frozenset({"DecodeJpeg", "DecodePng", "DecodeBmp", "DecodeImage", "DecodeAndCropJpeg"})
PIPELINES = frozenset(
    {"IteratorGetNext", "IteratorGetNextSync"}
    | {f"QueueDequeue{kind}{version}" for kind in ("", "Many", "UpTo") for version in ("", "V2")}
)
_FREEZE = "give the SavedModel or the checkpoint's .meta file, or freeze the graph (see docs/tensorflow.md)"
SWITCH_OFF_TRAINING = "if this is dropout, turn it off with --set, as in --set keep_prob=1 or --set is_training=false"
_USE_FLOATS = "compile the float graph"


@frozen(eq=False)
class Failure:
    """Stands in for a tensor that could not be imported, so that the walk can go on and find every other.

    `bounds` are the least and greatest values of a random tensor, which dropout may yet turn into a constant.
    """

    problem: Refusal | ModelError | None = None
    causes: tuple[Failure, ...] = ()
    bounds: tuple[Operand, ...] = ()

    @property
    def is_constant(self) -> bool:
        return isinstance(self.problem, Refusal) and self.problem.op_type == "Const"


def no_importer(node: Node) -> NodeError:
    op_type = node.op
    if op_type in VARIABLES:
        return NodeError("it is a variable, whose value is not in this file", fix=_FREEZE)
    if op_type in PIPELINES:
        return NodeError("it reads from an input pipeline", fix="name it with -in, and give its --input-shape")
    if op_type in DECODERS or op_type.startswith(("Decode", "Parse", "ReadFile", "String")):
        return NodeError("it works on strings, which the device cannot hold", fix=refusals.CUT_INPUT)
    if "Random" in op_type or op_type in ("TruncatedNormal", "Multinomial"):
        return refusals.random_numbers(SWITCH_OFF_TRAINING)
    if op_type in ("Unique", "UniqueV2", "NonMaxSuppressionWithOverlaps", "CTCBeamSearchDecoder"):
        return refusals.data_dependent_size()
    if re.search(r"Grad(V\d)?$|BackpropFilter|CrossEntropy|Summary|Apply[A-Z]", op_type) or _is_gradient(node):
        return refusals.for_training()
    if op_type.startswith(("Quantize", "Requantiz")):
        return NodeError("it is 8-bit arithmetic, and the device works in fp16", fix=_USE_FLOATS)
    return refusals.no_lowering()


def _is_gradient(node: Node) -> bool:
    """Whether the node lies in a scope that tf.gradients makes, such as `gradients/MatMul_grad/`."""
    return "_grad/" in node.name and "gradients" in node.name


def collect(failures: Iterable[Failure]) -> list[Refusal]:
    """Return the refusals behind the failures, causes first. Problems with the model as a whole are raised."""
    found: dict[Refusal, None] = {}
    errors: dict[ModelError, None] = {}
    seen: set[Failure] = set()
    stack = [(failure, False) for failure in failures][::-1]
    while stack:
        failure, expanded = stack.pop()
        if isinstance(failure.problem, ModelError):
            errors[failure.problem] = None
        elif expanded and failure.problem:
            found[failure.problem] = None
        elif failure not in seen:
            seen.add(failure)
            stack += [(failure, True), *((cause, False) for cause in reversed(failure.causes))]
    if errors:
        raise cut.joined_errors(list(errors))
    return refusals.grouped(found, (_FREEZE, _USE_FLOATS))
