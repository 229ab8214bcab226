"""The one cost model: records of a stage's work, and the formula that times them.

Its constants are fitted to the layer timers of a real NCS2 and to published throughputs, all of Intel's blobs.
docs/latency-model.md gives the formula, its error and its guesses. No blob of ncc's has been timed.
"""

from __future__ import annotations

from ncc.backends.myriad.format import ELTWISE_CODES, Code
from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple

MODE_OVERHEAD = (0, 5, 11, 19, 31)  # cycles for each descriptor and pixel
DEPTHWISE_CODES = frozenset({Code.DEPTH_CONV, Code.DEPTH_DECONV})
_FUNCTIONS = frozenset(
    {
        *(Code.SOFTMAX, Code.SIGMOID, Code.TANH, Code.ELU, Code.POW, Code.LOG),
        *(Code.EXP, Code.ERF, Code.MISH, Code.GELU, Code.SOFT_PLUS, Code.SWISH),
    }
)
_DENSE_CONVOLUTIONS = frozenset({Code.CONV, Code.DECONV, Code.IM2COL_CONV, Code.REF_CONV})


class EngineWork(NamedTuple):
    """The work of a hardware stage."""

    descriptors: float
    cycles: float  # model cycles
    pixels: float  # of the output, after any fused pool
    outputs: float  # elements
    weight_bytes: float = 0
    ddr_rows: float = 0  # of the input, counted once for each descriptor that reads them
    row_bytes: float = 0
    kernel_share: float = 0  # a convolution's kernel rows over its input rows
    is_pool: bool = False


class SoftwareWork(NamedTuple):
    """The work of any other stage."""

    code: int
    elements: float  # of the larger of its first two buffers; for a Copy, the bytes of its source
    ddr_bytes: float = 0
    runs: float = 1  # a Copy's contiguous pieces
    macs: float = 0


class Busy(NamedTuple):
    """How long one unit works on a stage."""

    seconds: float
    on_ddr: float  # the part of that in which the engine reads DDR; all of it if a software stage names DDR


IDLE = Busy(0, 0)


class Rates(NamedTuple):
    """The constants of the formula. The defaults are for a Myriad X on which a second stream runs."""

    stage_seconds: float = 9e-6
    slow: float = 1.75  # how much longer DDR takes than for a stream that runs alone
    cycles_per_second: float = 700e6
    engine_start_seconds: float = 4.3e-6
    descriptor_seconds: float = 0.3e-6
    convolution_toll: float = 17  # cycles for each descriptor and pixel
    pool_toll: float = 8
    outputs_per_cycle: float = 1.4
    weight_bytes_per_second: float = 10.3e9
    fetch_row_seconds: float = 5.7e-9
    fetch_bytes_per_second: float = 6.4e9
    lead_kernels: float = 3.7  # the engine starts once this many kernels' heights of rows have come
    software_start_seconds: float = 12e-6
    copy_bytes_per_second: float = 8.7e9
    copy_run_seconds: float = 17e-9
    ddr_bytes_per_second: float = 7.3e9  # as the SHAVEs see it
    macs_per_second: float = 2.6e9  # this and the next six are for one SHAVE
    depthwise_factor: float = 12
    convolution_element_seconds: float = 20e-9
    function_element_seconds: float = 9e-9
    permute_element_seconds: float = 4e-9
    eltwise_element_seconds: float = 2.5e-9
    other_element_seconds: float = 1.6e-9
    clash: float = 0.9  # of the time in which a host and its guest both want DDR
    hidden: float = 1.0  # the share of a SHAVE guest that its host can hide

    def engine(self, work: EngineWork, reads_ddr: bool = True) -> Busy:
        compute, weights = self.compute(work), self.weights(work.weight_bytes)
        seconds = self.engine_start_seconds + self.descriptor_seconds * work.descriptors + compute + weights
        if not (reads_ddr and work.ddr_rows):
            return Busy(seconds, weights)
        fetch = self.slow * work.ddr_rows * (self.fetch_row_seconds + work.row_bytes / self.fetch_bytes_per_second)
        lead = fetch * min(1, self.lead_kernels * work.kernel_share)
        return Busy(seconds + max(lead, fetch - compute), weights + fetch)

    def compute(self, work: EngineWork) -> float:
        toll = (self.pool_toll if work.is_pool else self.convolution_toll) * work.descriptors * work.pixels
        return max(work.cycles + toll, work.outputs / self.outputs_per_cycle) / self.cycles_per_second

    def weights(self, size_bytes: float) -> float:
        return self.slow * size_bytes / self.weight_bytes_per_second

    def software(self, work: SoftwareWork, shaves: int = 1) -> Busy:
        code, elements, ddr_bytes, runs, macs = work
        if code == Code.COPY:
            seconds = elements / self.copy_bytes_per_second + self.copy_run_seconds * runs
            seconds *= self.slow if ddr_bytes else 1
        else:
            seconds = elements * self.element_seconds(code)
            if macs:
                seconds += macs * (self.depthwise_factor if code in DEPTHWISE_CODES else 1) / self.macs_per_second
            seconds = max(seconds / (shaves or 1), self.slow * ddr_bytes / self.ddr_bytes_per_second)
        seconds += self.software_start_seconds
        return Busy(seconds, seconds if ddr_bytes else 0)

    def stage(self, host: Busy, guest: Busy = IDLE, on_shaves: bool = False) -> float:
        """Time one entry of a blob's list: either unit alone, or a host with its guest."""
        together = max(host.seconds, guest.seconds)
        if on_shaves:
            together += (1 - self.hidden) * min(host.seconds, guest.seconds)
        return self.stage_seconds + together + self.clash * min(host.on_ddr, guest.on_ddr)

    def alone(self, work: SoftwareWork, shaves: int = 1) -> float:
        """Time a software stage that has no host."""
        return self.stage_seconds + self.software(work, shaves).seconds

    def element_seconds(self, code: int) -> float:
        if code in _FUNCTIONS:
            return self.function_element_seconds
        if code in ELTWISE_CODES:
            return self.eltwise_element_seconds
        if code in _DENSE_CONVOLUTIONS:
            return self.convolution_element_seconds
        return self.permute_element_seconds if code == Code.PERMUTE else self.other_element_seconds


YARDSTICK = Rates()
EMPTY_STAGE_SECONDS = YARDSTICK.stage_seconds + YARDSTICK.software_start_seconds


def conv_cycles(mode: int, inputs: int, taps: int, descriptors: int) -> int:
    """Return the engine's model cycles for each output pixel of a convolution with `taps` kernel positions."""
    return descriptors * (ceil_div(inputs, 1 << mode) * taps + MODE_OVERHEAD[mode])


def contiguous_runs(dims: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Count the unbroken pieces of a buffer, whose dims and strides are given innermost first."""
    runs, piece_bytes = 1, strides[0]
    for dim, stride in zip(dims, strides):
        if dim > 1 and (runs > 1 or stride != piece_bytes):
            runs *= dim
        else:
            piece_bytes *= dim
    return runs
