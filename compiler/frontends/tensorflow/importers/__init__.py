"""Translations of TensorFlow's ops into the graph's, a module for each family. Importing them fills the table."""

from ncc.compiler.frontends.tensorflow.importers import (  # noqa: F401
    arithmetic,
    blocks,
    constants,
    convolution,
    fused,
    indexing,
    movement,
    normalization,
    pooling,
    quantization,
    reduction,
    resizing,
    tensor_lists,
)
from ncc.compiler.frontends.tensorflow.registry import IMPORTERS

__all__ = ["IMPORTERS"]
