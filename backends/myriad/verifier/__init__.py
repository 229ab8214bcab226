"""Holds a blob to the envelope: the set of blobs that Intel's compiler writes, which firmware is known to accept.

A blob outside the envelope can pass any simulator and still give garbage or hang a stick. The verifier sees only the
blob's bytes, and shares no rule with the planner. docs/blob-format.md lists the rules by name.
"""

from __future__ import annotations

from ncc.backends.myriad.format import SPECS, Chip, Code, Stage, decode, read_outline
from ncc.backends.myriad.verifier import (
    arithmetic,
    container,
    detection,
    engine,
    first_stick,
    indexing,
    layers,
    movement,
    operands,
    proven,
    resources,
)
from ncc.backends.myriad.verifier.dataflow import Dataflow
from ncc.backends.myriad.verifier.findings import Audit, BreachError, Finding
from ncc.compiler.errors import BlobError

__all__ = ["Finding", "verify"]

_RULES = {
    Code.ENGINE: engine.check,
    **movement.RULES,
    **arithmetic.RULES,
    **layers.RULES,
    **detection.RULES,
    **indexing.RULES,
}


def verify(blob: bytes, chip: Chip, *, strict: bool = True) -> list[Finding]:
    """Return what is wrong with a blob. It is sound if no finding is a breach.

    Without `strict`, the doubtful things that Intel's compiler itself writes are warnings and not breaches.
    """
    try:
        executable, constants = decode(blob)
    except BlobError as error:
        return [Finding(None, "container", error.message, "breach")]
    audit = Audit(executable, constants, chip, strict)
    try:
        container.check(audit, blob, read_outline(blob).header)
    except BreachError:
        return audit.findings

    dataflow: Dataflow | None = Dataflow(audit)
    for audit.index, stage in enumerate(executable.stages):
        try:
            audit.stage = stage
            if stage.has_run_time_dims:
                operands.check_dims_tables(audit, stage)
                stage = detection.with_bounded_result(audit, stage)
                if dataflow:
                    dataflow.read_dims(stage)
            if not _check_stage(audit, stage):
                dataflow = None
            if dataflow:
                dataflow.run(stage)
        except BreachError:
            dataflow = None  # what the stage wrote is unknown, and every later read would be blamed for it
    if dataflow:
        audit.index = audit.stage = None
        dataflow.finish()
    return audit.findings


def _check_stage(audit: Audit, stage: Stage) -> bool:
    """Return whether the blob shows which bytes the stage reads and writes."""
    is_plain = True
    for part in stage.parts:
        audit.stage = part
        if part.code in SPECS and not audit.executable.format.has(part.code):
            audit.require(False, "format", f"format {audit.executable.format} has no such stage")
        is_described, varies = part.is_described, part.has_run_time_dims
        audit.avoid(not is_described, "undescribed", "ncc knows no envelope for this stage")
        audit.avoid(varies, "run-time-dims", "its shapes are not known, and so not checked")
        is_plain &= is_described and not varies
        if is_described:
            operands.check(audit, part)
            _RULES[part.code](audit, part)
            resources.check_aliasing(audit, part)
            proven.check(audit, part)
            first_stick.check(audit, part)
    audit.stage = stage
    resources.check_shaves(audit, stage)
    resources.check_guest(audit, stage)
    return is_plain
