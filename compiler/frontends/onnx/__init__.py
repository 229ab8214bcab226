"""The ONNX frontend."""

from ncc.compiler.frontends.onnx.ports import import_model
from ncc.compiler.frontends.onnx.summary import summarize, supported_ops

__all__ = ["import_model", "summarize", "supported_ops"]
