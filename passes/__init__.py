"""Graph rewrites. Private: nothing here is public API."""

from ncc.passes.driver import PassOptions
from ncc.passes.pipeline import optimize

__all__ = ["PassOptions", "optimize"]
