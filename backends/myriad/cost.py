"""The cost model: a stage takes a fixed time, plus the time of the busiest of the engine, DDR and the SHAVEs.

The compiler plans by the `YARDSTICK` rates, and benchmarks compare blobs by them. Nothing here is timed on a device.
"""

from __future__ import annotations

from typing import NamedTuple


class Rates(NamedTuple):
    stage_seconds: float
    cycles_per_second: float
    ddr_bytes_per_second: float
    elements_per_second: float  # of one SHAVE
    macs_per_second: float  # of one SHAVE

    def seconds(self, cycles: float, ddr_bytes: float, elements: float = 0, macs: float = 0) -> float:
        """Time one stage together with its guest. `elements` and `macs` are one SHAVE's share."""
        shaves = elements / self.elements_per_second + macs / self.macs_per_second
        return self.stage_seconds + max(cycles / self.cycles_per_second, ddr_bytes / self.ddr_bytes_per_second, shaves)


YARDSTICK = Rates(20e-6, 500e6, 2.5e9, 0.3e9, 2.6e9)

_MODE_OVERHEAD = (0, 5, 11, 19, 31)


def conv_cycles(mode: int, inputs: int, taps: int, descriptors: int) -> int:
    """Return the engine's model cycles for each output pixel of a convolution with `taps` kernel positions."""
    return descriptors * (-(-inputs >> mode) * taps + _MODE_OVERHEAD[mode])
