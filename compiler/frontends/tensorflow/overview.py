"""Describing a GraphDef without compiling it."""

from __future__ import annotations

import math
from collections import Counter
from pathlib import Path

from ncc.compiler import limits
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary
from ncc.compiler.frontends.tensorflow import ports
from ncc.compiler.frontends.tensorflow.control_flow import RULES
from ncc.compiler.frontends.tensorflow.graph_def import GraphFile, read_graph_def
from ncc.compiler.frontends.tensorflow.importers import IMPORTERS
from ncc.compiler.frontends.tensorflow.node import Ref
from ncc.compiler.frontends.tensorflow.probe import implied_shape, infer_types

_WEIGHT_TYPES = ("float32", "float64", "float16", "bfloat16", "qint8", "quint8")


def supported_ops() -> list[str]:
    """Return the op types that can be imported. Those without a tensor, such as Assert, are dropped."""
    return sorted({*IMPORTERS, *RULES, "NoOp", "Assert", "PrintV2"} - {"RandomUniform"})


def side_files(file: ModelFile) -> list[Path]:
    return []


def summarize(file: ModelFile) -> ModelSummary:
    return summarize_graph(read_graph_def(file))


def summarize_graph(file: GraphFile) -> ModelSummary:
    inputs = ports.data_sources(file)
    outputs = ports.final_tensors(file, inputs)
    inferred = infer_types(file, outputs, {})
    declared = (ports.recorded_shape(file.nodes[ref.node], ref.slot) or implied_shape(file, ref) for ref in inputs)
    open_batch = any(shape and shape[0] is None for shape in declared)

    def describe(ref: Ref) -> TensorSummary:
        node = file.nodes[ref.node]
        shape = ports.recorded_shape(node, ref.slot)
        if shape is None and ref in inferred:
            shape = inferred[ref][0]
            if shape and shape[0] == 1 and open_batch:
                shape = (None, *shape[1:])
        return TensorSummary(str(ref), shape, ports.recorded_type(node, ref.slot))

    op_counts, unsupported = count_ops(file)
    return ModelSummary(
        framework="tensorflow",
        version=f"GraphDef {file.producer}" if file.producer else "GraphDef",
        inputs=tuple(map(describe, inputs)),
        outputs=tuple(map(describe, outputs)),
        op_counts=op_counts,
        unsupported=unsupported,
        weight_bytes=weight_bytes(file),
    )


def count_ops(file: GraphFile) -> tuple[dict[str, int], dict[str, int]]:
    """Count the nodes of each type, and again those of the types that cannot be imported."""
    counts = dict(Counter(node.op for node in file.all_nodes()).most_common())
    known = {*supported_ops(), *file.functions}
    return counts, {op_type: count for op_type, count in counts.items() if op_type not in known}


def weight_bytes(file: GraphFile) -> int:
    """Return the size in fp16 of the file's weights."""
    constants = (node for node in file.all_nodes() if node.op == "Const")
    shapes = (node.tensor_shape("value") for node in constants if ports.recorded_type(node, 0) in _WEIGHT_TYPES)
    sane = (shape for shape in shapes if shape is not None and len(shape) <= limits.MAX_TENSOR_RANK)
    return 2 * sum(math.prod(dim or 0 for dim in shape) for shape in sane)
