"""The frontend for TensorFlow 1 checkpoints: a `.meta` graph, and a bundle of variables beside it."""

from ncc.compiler.frontends.checkpoint.model import import_model, side_files, summarize
from ncc.compiler.frontends.tensorflow import supported_ops

__all__ = ["import_model", "side_files", "summarize", "supported_ops"]
