"""What format 5.0 lacks beyond its types and parameters, and the forms that no owner of a Myriad 2 has run."""

from __future__ import annotations

from ncc.backends.myriad.format import ELTWISE_CODES, FORMAT_5, REDUCE_CODES, Code, Stage
from ncc.backends.myriad.format.chips import ProvenSizes
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.operands import is_channel_minor, is_plain

_CONVOLUTIONS = (Code.CONV, Code.DEPTH_CONV, Code.IM2COL_CONV)
_WINDOWS = (*_CONVOLUTIONS, Code.MAX_POOL, Code.AVG_POOL)
_BY_VALUE, _BY_INDEX = 1, 2


def check(audit: Audit, stage: Stage) -> None:
    if audit.executable.format is FORMAT_5:
        _check_format(audit, stage)
        if audit.chip.proven:
            _check_forms(audit, stage, audit.chip.proven)


def _check_format(audit: Audit, stage: Stage) -> None:
    p = stage.params
    if stage.code in REDUCE_CODES:
        audit.require(all(map(is_plain, stage.buffers)), "orders", "in format 5.0 its data must be plain")
    if stage.code == Code.PAD:
        audit.avoid(len(stage.buffers[0].dims) != 4, "orders", "OpenVINO 2020.3 pads only at rank 4")
    if stage.code in (Code.TOP_K, Code.ARG_MAX):
        is_arg_max = (p.mode, p.sort, p.has_values, p.has_indices) in ((0, _BY_VALUE, 1, 0), (0, _BY_INDEX, 0, 1))
        name = "ARG_MAX" if is_arg_max else "TOP_K"
        audit.require(stage.name == name, "kernel-choice", f"with these parameters it must be {name}")


def _check_forms(audit: Audit, stage: Stage, sizes: ProvenSizes) -> None:
    if not stage.writes:
        return
    source, result = stage.buffers[0], stage.writes[0]
    if stage.code in _CONVOLUTIONS:
        audit.avoid(not is_channel_minor(source), "myriad2-layout", "its data is planar")
    if stage.code in _WINDOWS:
        length = max(buffer.size(letter) for buffer in (source, result) for letter in "WH")
        audit.avoid(length > sizes.length, "myriad2-size", f"a side is longer than {sizes.length:,}")
    if stage.code in (Code.CONV, Code.IM2COL_CONV, Code.FC):
        audit.avoid(result.size("C") > sizes.product_side, "myriad2-size", "it has too many outputs")
    if stage.code == Code.GEMM:
        is_large = max(result.dims[:2]) > sizes.product_side or result.elements > sizes.product_elements
        audit.avoid(is_large, "myriad2-size", "its result is too large")
    if stage.code in ELTWISE_CODES:
        broadcasts = any(buffer.dims != result.dims for buffer in stage.reads)
        audit.avoid(broadcasts and len(result.dims) != 4, "myriad2-rank", "it broadcasts at another rank than 4")
    if stage.code == Code.PERMUTE:
        audit.avoid(1 in (source.dims[0], result.dims[0]), "myriad2-rank", "an innermost dim is 1")
