"""The Keras frontend. It reads the layers' configurations, and never runs code from a model."""

from ncc.compiler.frontends.keras.container import side_files
from ncc.compiler.frontends.keras.network import import_model, summarize, supported_ops

__all__ = ["import_model", "side_files", "summarize", "supported_ops"]
