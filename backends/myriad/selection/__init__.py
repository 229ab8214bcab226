"""Stage selection: from a lowered graph to layers over views, in the order in which they will run."""

from ncc.backends.myriad.selection.selector import Program, select

__all__ = ["Program", "select"]
