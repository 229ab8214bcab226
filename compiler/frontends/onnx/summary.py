"""What an ONNX file holds, and which ops ncc can take from one."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from ncc.compiler.errors import NccError, UnsupportedError
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.onnx.elements import type_name
from ncc.compiler.frontends.onnx.model import Declaration, read_model
from ncc.compiler.frontends.onnx.node import IMPORTERS
from ncc.compiler.frontends.onnx.ports import build_graph, placeholders, weight_bytes
from ncc.compiler.frontends.onnx.scope import OPSETS, why_unsupported
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary


def supported_ops() -> list[str]:
    """Return the op types that have an importer."""
    return sorted(IMPORTERS)


def side_files(file: ModelFile) -> set[Path]:
    model = read_model(file.data)
    graphs = [model.graph, *(function.body for function in model.functions.values())]
    return {file.path.parent / name for graph in graphs for item in graph.all_tensors() for name in item.locations()}


def summarize(file: ModelFile) -> ModelSummary:
    model = read_model(file.data)
    nodes = list(model.graph.all_nodes())
    inner = [node for function in model.functions.values() for node in function.body.all_nodes()]
    opset = model.opset if model.opset in OPSETS else None
    unsupported = Counter(n.qualified_type for n in nodes + inner if why_unsupported(model, n, opset or OPSETS[-1]))
    try:
        build_graph(model, file, ImportRequest())
    except UnsupportedError as error:
        unsupported |= Counter(refusal.op_type for refusal in error.refusals)
    except NccError:
        pass  # with a size left open, for instance, only the ops' types can be judged
    return ModelSummary(
        framework="onnx",
        version=f"opset {model.opset}" if model.opset else "",
        inputs=tuple(map(_tensor, placeholders(model))),
        outputs=tuple(map(_tensor, model.graph.outputs)),
        op_counts=dict(Counter(node.qualified_type for node in nodes)),
        unsupported=dict(unsupported),
        weight_bytes=weight_bytes(model, nodes + inner),
    )


def _tensor(port: Declaration) -> TensorSummary:
    return TensorSummary(port.name, port.shape, type_name(port.type_code) if port.type_code else "")
