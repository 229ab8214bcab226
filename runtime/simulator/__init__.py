"""Runs a blob on the host's CPU, from its bytes alone. It shares no arithmetic with the compiler."""

from ncc.runtime.simulator.machine import Simulator

__all__ = ["Simulator"]
