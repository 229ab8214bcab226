"""Lowering: from an optimised graph to one in which every node has a stage."""

from ncc.backends.myriad.lowering.lowered import Lowered
from ncc.backends.myriad.lowering.pipeline import lower, uses_engine

__all__ = ["Lowered", "lower", "uses_engine"]
