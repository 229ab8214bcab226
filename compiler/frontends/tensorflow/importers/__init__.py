"""Translations of TensorFlow's ops into the graph's, a module for each family. Importing them fills the table."""

from ncc.compiler.frontends.tensorflow.importers import (  # noqa: F401
    arithmetic,
    blocks,
    constants,
    convolution,
    detection,
    fused,
    images,
    indexing,
    movement,
    normalization,
    pooling,
    quantization,
    recurrent,
    reduction,
    resizing,
    scatter,
    spectra,
    tensor_lists,
    unpooling,
)
from ncc.compiler.frontends.tensorflow.registry import IMPORTERS

__all__ = ["IMPORTERS"]
