"""The cost model, by which the compiler plans and benchmarks compare blobs. Nothing here is timed on a device."""

from ncc.backends.myriad.cost.old import DDR_CONTENTION, YARDSTICK, conv_cycles, element_weight

__all__ = ["DDR_CONTENTION", "YARDSTICK", "conv_cycles", "element_weight"]
