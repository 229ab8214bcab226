"""Guesses at the engine's arithmetic, which is not documented."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineModel:
    """How the simulated engine departs from exact sums."""

    product_step: float = 0.0  # each product is rounded down to a multiple of this
    largest_sum: float = 65504.0  # a larger sum plus bias is infinite, before the scale can bring it back
    first_scale_only: bool = False  # a stage's first scale serves all its channels


EXACT_ENGINE = EngineModel()
COARSE_ENGINE = EngineModel(product_step=2.0**-14)
