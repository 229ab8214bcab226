"""What a blob takes on a stick, and how many streams the stick can give it."""

from __future__ import annotations

from typing import NamedTuple

from ncc.backends.myriad.format import Chip, Header
from ncc.compiler.errors import BlobError
from ncc.runtime.errors import DeviceMemoryError, RefusedError

_MYRIAD_2_ELEMENTS = 4


class Share(NamedTuple):
    streams: int
    elements: int  # in each of the two FIFOs
    size_bytes: int


def choose_share(header: Header, chip: Chip, max_streams: int, free_bytes: int, streams: int | None) -> Share:
    """Return the share for `streams`, or else the largest that fits in memory, or else the smallest."""
    if not header.input_bytes or not header.output_bytes:
        raise BlobError("a stick cannot run a blob that has no input or no output")
    if header.has_engine_stage and not chip.has_engine:
        raise RefusedError(
            f"the blob uses the neural compute engine, which {chip.name} lacks", fix="compile it with --target ncs"
        )
    most = min(max_streams, chip.shaves // max(header.shaves, 1), chip.slices // max(header.slices, 1))
    if (streams or 1) > most:
        raise RefusedError(
            f"the blob takes {header.shaves} SHAVEs and {header.slices} CMX slices for each stream; "
            f"{chip.name} has {chip.shaves} and {chip.slices}, and this stick can run {most} such, not {streams or 1}",
            fix="ask for fewer streams" if most else "compile it with fewer --shaves and --slices",
        )
    shares = [_share(header, chip, count) for count in ([streams] if streams else range(most, 0, -1))]
    return next((share for share in shares if share.size_bytes <= free_bytes), shares[-1])


def other_format(name: str, header: Header, chip: Chip) -> RefusedError:
    return RefusedError(
        f"the blob has format {header.format}, and the firmware of stick {name} ({chip.name}) runs {chip.format}",
        fix=f"compile the model with --target {'ncs2' if chip.has_engine else 'ncs'}",
    )


def out_of_memory(name: str, share: Share, free_bytes: int) -> DeviceMemoryError:
    return DeviceMemoryError(
        f"stick {name} is out of memory: the network needs {_megabytes(share.size_bytes)} "
        f"for {share.streams} stream(s), and {_megabytes(free_bytes)} are free",
        fix="close other networks, or use fewer streams or a smaller input; `ncc estimate` shows what takes the room",
    )


def _share(header: Header, chip: Chip, streams: int) -> Share:
    elements = 2 * streams if chip.has_engine else max(2 * streams, _MYRIAD_2_ELEMENTS)
    queues_bytes = elements * (header.input_bytes + header.output_bytes)
    return Share(streams, elements, header.file_bytes + streams * header.bss_bytes + queues_bytes)


def _megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:.{1 if size_bytes >= 1e6 else 4}f} MB"
