"""Rules for what a stage and its guest share: bytes, SHAVEs and CMX slices."""

from __future__ import annotations

import numpy as np

from ncc.backends.myriad.format import SLICE_BYTES, SPECS, Area, Buffer, Code, ShaveClass, Stage, align
from ncc.backends.myriad.verifier.detection import nms_slices
from ncc.backends.myriad.verifier.findings import Audit

ENGINE_ALIGNMENT = 16


def check_aliasing(audit: Audit, stage: Stage) -> None:
    others = stage.reads
    for result in _clobbered(stage):
        audit.require(not _any_overlap([result], others), "in-place", "it writes over another of its buffers")
        others.append(result)


def check_shaves(audit: Audit, stage: Stage) -> None:
    """A stage's SHAVE count is its guest's, if it has one."""
    worker, available = stage.guest or stage, audit.executable.shaves
    audit.require(stage.shaves == worker.shaves, "shaves", "it must have its guest's SHAVE count")
    least, most = 0, available
    if not audit.chip.has_engine:
        least = available
    elif worker.is_described:
        match _shave_class(worker):
            case ShaveClass.NONE:
                most = 0
            case ShaveClass.ONE:
                least = most = 1
            case ShaveClass.TWO:
                least, most = 1, min(2, available)
            case ShaveClass.FLEXIBLE:
                least, most = 1, min(2, available) if stage.guest else available
            case ShaveClass.ALL:
                audit.require(not stage.guest, "guest", "a stage that takes all SHAVEs cannot be injected")
                least = available
    if not least <= stage.shaves <= most:
        audit.require(False, "shaves", f"it has {stage.shaves} SHAVEs, and must have from {least} to {most}")

    cmx = Area.CMX
    offsets = [buffer.offset for part in stage.parts for buffer in part.buffers if buffer.area == cmx]
    if offsets:
        audit.require(audit.has_engine_stage, "cmx", "a blob without hardware stages keeps no data in CMX")
        audit.require(min(offsets) >= stage.shaves * SLICE_BYTES, "cmx", "a buffer lies in the slices of its SHAVEs")


def _shave_class(stage: Stage) -> ShaveClass:
    if (
        stage.code == Code.STATIC_SHAPE_NMS
        and nms_slices(stage.buffers[0].elements // 4 // stage.buffers[0].size("C")) == 1
    ):
        return ShaveClass.ONE
    if stage.code == Code.GATHER_ELEMENTS and (stage.params.axis + 1) % len(stage.buffers[0].dims):
        return ShaveClass.NONE
    return SPECS[stage.code].shaves


def check_guest(audit: Audit, stage: Stage) -> None:
    guest = stage.guest
    if guest is not None:
        written = guest.writes
        clash = _any_overlap(_clobbered(stage), guest.reads + written) or _any_overlap(written, stage.reads)
        audit.require(not clash, "guest", "it and its guest run at once, and one writes bytes that the other uses")


def _clobbered(stage: Stage) -> list[Buffer]:
    """Return the buffers that a stage writes. The engine may also fill each row up to a multiple of 16 bytes."""
    if stage.code != Code.ENGINE:
        return stage.writes
    result = stage.buffers[-1]
    width = align(result.dims[0], ENGINE_ALIGNMENT // 2)
    return [result if width == result.dims[0] else result._replace(dims=(width, *result.dims[1:]))]


def _any_overlap(these: list[Buffer], those: list[Buffer]) -> bool:
    return any(_overlap(a, b) for a in these for b in those if a.area == b.area and a.port == b.port)


def _overlap(a: Buffer, b: Buffer) -> bool:
    """Whether two buffers of one area share a byte. It is exact: interleaved windows of one tensor do not."""
    if (b.offset >= a.end) if a.offset < b.offset else (a.offset >= b.end):
        return False
    (a_starts, a_bytes), (b_starts, b_bytes) = _runs(a), _runs(b)
    following = np.searchsorted(b_starts, a_starts - b_bytes, side="right")  # b's first run to end after a's starts
    exists = following < len(b_starts)
    return bool((b_starts[following[exists]] < a_starts[exists] + a_bytes).any())


def _runs(buffer: Buffer) -> tuple[np.ndarray, int]:
    """Return the ascending offsets of a buffer's unbroken runs of bytes, and their common length."""
    starts, run_bytes = np.array([buffer.offset], np.int64), buffer.dtype.itemsize
    for dim, stride in zip(buffer.dims, buffer.strides):
        if len(starts) == 1 and stride == run_bytes:
            run_bytes *= dim
        else:
            starts = (np.arange(dim, dtype=np.int64)[:, None] * stride + starts).ravel()
    return starts, run_bytes
