"""The frontend for OpenVINO IR, versions 10 and 11."""

from ncc.compiler.frontends.openvino.network import import_model, side_files, summarize, supported_ops

__all__ = ["import_model", "side_files", "summarize", "supported_ops"]
