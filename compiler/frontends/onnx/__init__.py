"""The ONNX frontend."""

from ncc.compiler.frontends.onnx.ports import import_model
from ncc.compiler.frontends.onnx.summary import side_files, summarize, supported_ops

__all__ = ["import_model", "side_files", "summarize", "supported_ops"]
