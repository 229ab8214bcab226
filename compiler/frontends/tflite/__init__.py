"""The TensorFlow Lite frontend."""

from ncc.compiler.frontends.tflite.network import import_model, side_files, summarize, supported_ops

__all__ = ["import_model", "side_files", "summarize", "supported_ops"]
