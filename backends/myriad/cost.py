"""The cost model of `ncc.passes.costs`, with what it needs to know of stages."""

from __future__ import annotations

from ncc.backends.myriad.format import Code
from ncc.passes.costs import YARDSTICK, Rates, conv_cycles

__all__ = ["DDR_CONTENTION", "YARDSTICK", "Rates", "conv_cycles", "element_weight"]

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
