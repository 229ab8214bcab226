"""The cost model: a stage takes a fixed time, plus the time of the busiest of the engine, DDR and the SHAVEs."""

from __future__ import annotations

from typing import NamedTuple

from ncc.backends.myriad.format import Code
from ncc.compiler.numerics import ceil_div

MODE_OVERHEAD = (0, 5, 11, 19, 31)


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

# Seconds that planning charges for a DDR byte even when its transfer is hidden, since other streams share the bus.
DDR_CONTENTION = 0.25 / YARDSTICK.ddr_bytes_per_second

_TRANSCENDENTAL = frozenset(
    {
        *(Code.SOFTMAX, Code.SIGMOID, Code.TANH, Code.ELU, Code.POW, Code.LOG),
        *(Code.EXP, Code.ERF, Code.MISH, Code.GELU, Code.SOFT_PLUS, Code.SWISH),
    }
)


def element_weight(code: int) -> int:
    """Return how many times each element of a software stage counts."""
    return 0 if code == Code.COPY else 2 if code in _TRANSCENDENTAL else 1


def conv_cycles(mode: int, inputs: int, taps: int, descriptors: int) -> int:
    """Return the engine's model cycles for each output pixel of a convolution with `taps` kernel positions."""
    return descriptors * (ceil_div(inputs, 1 << mode) * taps + MODE_OVERHEAD[mode])
