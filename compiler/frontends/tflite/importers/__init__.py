"""Importing this package fills the table of importers."""

from ncc.compiler.frontends.tflite.importers import (
    arithmetic,
    detection,
    indexing,
    layers,
    mediapipe,
    movement,
    recurrent,
    spectra,
)
from ncc.compiler.frontends.tflite.registry import IMPORTERS

__all__ = [
    "IMPORTERS",
    "arithmetic",
    "detection",
    "indexing",
    "layers",
    "mediapipe",
    "movement",
    "recurrent",
    "spectra",
]
