"""Importing this package fills the table of importers."""

from ncc.compiler.frontends.keras.importers import (
    activations,
    attention,
    dense,
    functions,
    movement,
    recurrent,
    windows,
)
from ncc.compiler.frontends.keras.node import IMPORTERS

__all__ = ["IMPORTERS", "activations", "attention", "dense", "functions", "movement", "recurrent", "windows"]
