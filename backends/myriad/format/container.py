"""What a blob holds, and the fixed parts of the file around it."""

import struct

from ncc.backends.myriad.format.description import Description
from ncc.backends.myriad.format.stages import Code, Stage
from ncc.backends.myriad.format.tensors import BlobPort
from ncc.backends.myriad.format.versions import FORMAT_6, FORMATS, Format
from ncc.compiler.records import NamedTuple

PREAMBLE = b"\x7felf".ljust(16, b"\0") + bytes([1, 0, 2, 0, 2]).ljust(24, b"\0") + b"\xa0\x01".ljust(12, b"\0")
MAGIC = 9709
BORDER_MARK = 0x7F83FF19
SIZE_LIMIT_BYTES = 2**31  # every size and offset lies below it, since the vendor's code holds them in signed words


class Header(NamedTuple):
    """The words after the preamble."""

    magic: int
    file_bytes: int
    version_major: int
    version_minor: int
    input_count: int
    output_count: int
    stage_count: int
    input_bytes: int
    output_bytes: int
    batch: int
    bss_bytes: int
    slices: int
    shaves: int
    has_engine_stage: int
    has_shave_stage: int
    has_dma_stage: int
    inputs_offset: int
    outputs_offset: int
    stages_offset: int
    constants_offset: int

    @property
    def format(self) -> Format:
        return FORMATS[self.version_major, self.version_minor]


HEADER_WORDS = struct.Struct(f"<{len(Header._fields)}I")
HEADER_BYTES = len(PREAMBLE) + HEADER_WORDS.size  # what a host sends first, for the device to check

_DMA_CODES = frozenset({Code.COPY, Code.LOOP_START, Code.LOOP_END})


def area_bytes(ports: tuple[BlobPort, ...], batch: int) -> int:
    """Return the size of the area that holds these ports, each with its batch items end to end."""
    return max((port.offset + port.size_bytes * batch for port in ports), default=0)


class Executable(NamedTuple):
    """A blob, but for the bytes of its constants."""

    inputs: tuple[BlobPort, ...]
    outputs: tuple[BlobPort, ...]
    stages: tuple[Stage, ...]
    constants_bytes: int  # the tensors' part of the constant section, which any shape tables follow
    bss_bytes: int
    shaves: int
    slices: int
    batch: int = 1  # the stages run this many times, each time on the next item of every port
    description: Description = Description()
    format: Format = FORMAT_6

    @property
    def input_bytes(self) -> int:
        return area_bytes(self.inputs, self.batch)

    @property
    def output_bytes(self) -> int:
        return area_bytes(self.outputs, self.batch)

    @property
    def stage_kinds(self) -> tuple[bool, bool, bool]:
        """The header's flags: whether a listed stage is a hardware stage, a SHAVE stage, a DMA stage."""
        codes = {stage.code for stage in self.stages}
        return Code.ENGINE in codes, bool(codes - _DMA_CODES - {Code.ENGINE}), bool(codes & _DMA_CODES)
