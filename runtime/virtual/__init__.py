"""A software model of the device side of a Neural Compute Stick, for testing hosts without hardware.

It shares no protocol code with ncc's host, so that the two cannot agree on a mistake.
"""

from ncc.runtime.virtual.faults import PHASES, Failure, Faults
from ncc.runtime.virtual.stick import VirtualStick

__all__ = ["PHASES", "Failure", "Faults", "VirtualStick"]
