"""The frontend for frozen TensorFlow graphs, binary or text."""

from ncc.compiler.frontends.tensorflow.model import import_model
from ncc.compiler.frontends.tensorflow.overview import side_files, summarize, supported_ops

__all__ = ["import_model", "side_files", "summarize", "supported_ops"]
