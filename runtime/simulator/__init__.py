"""Runs a blob on the host's CPU, from its bytes alone. It shares no arithmetic with the compiler."""

from ncc.runtime.simulator.engine_model import COARSE_ENGINE, EXACT_ENGINE, EngineModel
from ncc.runtime.simulator.machine import Simulator

__all__ = ["COARSE_ENGINE", "EXACT_ENGINE", "EngineModel", "Simulator"]
