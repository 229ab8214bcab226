"""The frontend for TensorFlow's SavedModel, from TensorFlow 1 or 2."""

from ncc.compiler.frontends.saved_model.model import import_model, side_files, summarize
from ncc.compiler.frontends.tensorflow import supported_ops

__all__ = ["import_model", "side_files", "summarize", "supported_ops"]
