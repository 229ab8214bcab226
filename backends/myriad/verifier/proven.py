"""Forms that fit the format, but that neither Intel's compiler, its device tests nor a shipped blob shows to run."""

from __future__ import annotations

from ncc.backends.myriad.format import (
    SLICE_BYTES,
    SPECS,
    Area,
    Buffer,
    Code,
    EngineOp,
    PoolType,
    ShaveClass,
    Stage,
    align,
)
from ncc.backends.myriad.verifier.arithmetic import ACTIVATION_CODES
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.operands import is_channel_minor
from ncc.backends.myriad.verifier.resources import ENGINE_ALIGNMENT

_LONGEST_GAPPED_ROW = 512
_MOST_AVERAGE_STRIDE = 2


def check(audit: Audit, stage: Stage) -> None:
    if stage.code == Code.ENGINE:
        _check_engine(audit, stage)
        return
    if SPECS[stage.code].shaves is ShaveClass.ALL:
        in_cmx = any(buffer.area == Area.CMX for buffer in stage.writes)
        audit.avoid(in_cmx, "unproven-cmx", "it takes all SHAVEs and writes CMX")
    if stage.code in ACTIVATION_CODES:
        (result,) = stage.writes
        is_window = result.dims[0] > _LONGEST_GAPPED_ROW and _has_gaps(result)
        audit.avoid(is_window, "unproven-window", "it writes a window, as rows of over 512 elements with gaps")
    if stage.code == Code.NORMALIZE:
        audit.avoid(not is_channel_minor(stage.buffers[0]), "unproven-normalize", "its data is planar")


def _check_engine(audit: Audit, stage: Stage) -> None:
    d, result = stage.params.descriptors[0], stage.buffers[-1]
    width, height, channels, items = result.dims
    most_bytes = audit.executable.slices // 2 * SLICE_BYTES + SLICE_BYTES // 2
    too_large = items * channels * result.strides[2] > most_bytes
    if too_large:
        audit.avoid(True, "unproven-tile", f"its output spans more than {most_bytes:,} bytes, about half of CMX")
    if d.op == EngineOp.POOL:
        is_strided = d.pool_type == PoolType.AVERAGE and d.stride > _MOST_AVERAGE_STRIDE and width * height > 1
        audit.avoid(is_strided, "unproven-average", "it averages at a stride above 2, into more than one output")
    elif d.scales >= 0 and (scales := audit.values(stage.buffers[d.scales])) is not None:
        audit.avoid(len(set(scales[:channels].tolist())) > 1, "unproven-scales", "its scales differ by channel")


def _has_gaps(buffer: Buffer) -> bool:
    """Rows that are only rounded up to 16 bytes have none."""
    rows = buffer.elements // buffer.dims[0]
    return buffer.end - buffer.offset > rows * align(buffer.dims[0] * buffer.dtype.itemsize, ENGINE_ALIGNMENT)
