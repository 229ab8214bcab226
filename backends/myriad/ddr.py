"""What a loaded network takes of the device's DDR: the blob once, scratch for each stream, and the port queues."""

from __future__ import annotations

from ncc.backends.myriad.format import Executable
from ncc.backends.myriad.format.container import SIZE_LIMIT_BYTES
from ncc.backends.myriad.targets import MYRIAD_2, TARGETS, Target
from ncc.compiler.records import frozen

_LIMIT_SOURCES = {
    "ncs": "what a first-generation stick reports; assumed to hold under this firmware",
    "ncs2": "assumed: it is what a first-generation stick reports, and an NCS2's is not known",
    "oak": "assumed: it is the low end of what DepthAI leaves, and the camera's frames take some of it",
}


@frozen
class Ddr:
    """`scratch_bytes` is one stream's. `weight_bytes` is the part of the blob that holds constants."""

    used_bytes: int
    limit_bytes: int
    limit_source: str
    blob_bytes: int
    weight_bytes: int
    scratch_bytes: int
    streams: int
    queue_bytes: int
    queue_depth: int
    input_bytes: int
    output_bytes: int

    @classmethod
    def of(cls, executable: Executable, blob_bytes: int, target: Target) -> Ddr:
        depth = 4 if target.chip is MYRIAD_2 and target.streams == 1 else 2 * target.streams
        queue_bytes = depth * (executable.input_bytes + executable.output_bytes)
        is_usual = target.ddr_bytes == TARGETS[target.name].ddr_bytes
        return cls(
            used_bytes=blob_bytes + target.streams * executable.bss_bytes + queue_bytes,
            limit_bytes=target.ddr_bytes,
            limit_source=_LIMIT_SOURCES[target.name] if is_usual else _overridden(target.ddr_bytes),
            blob_bytes=blob_bytes,
            weight_bytes=executable.constants_bytes,
            scratch_bytes=executable.bss_bytes,
            streams=target.streams,
            queue_bytes=queue_bytes,
            queue_depth=depth,
            input_bytes=executable.input_bytes,
            output_bytes=executable.output_bytes,
        )

    @property
    def excess_bytes(self) -> int:
        """Negative when there is headroom."""
        return self.used_bytes - self.limit_bytes

    @property
    def largest_area_bytes(self) -> int:
        return max(self.blob_bytes, self.scratch_bytes, self.input_bytes, self.output_bytes)

    @property
    def fits(self) -> bool:
        return self.excess_bytes <= 0 and self.largest_area_bytes < SIZE_LIMIT_BYTES


def _overridden(limit_bytes: int) -> str:
    if limit_bytes <= 1024:  # surely meant as megabytes
        return f"set by --memory, which counts bytes unless it has a unit, as in {limit_bytes}MB"
    return "set by --memory"
