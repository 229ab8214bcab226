"""Cutting a convolution's stage in two, so that it can host two guests. Both parts use the buffers of the whole."""

from __future__ import annotations

from collections.abc import Iterator

from ncc.backends.myriad.engine.descriptors import with_channels
from ncc.backends.myriad.format import EngineOp
from ncc.backends.myriad.program.steps import Step
from ncc.backends.myriad.program.views import ROW_AXIS

_CHANNEL_MULTIPLE = 32  # keeps a window of the biases as well aligned as any constant


def cuts(step: Step, share: float) -> Iterator[tuple[Step, Step]]:
    """Yield the ways to give the first part about this share of the work."""
    first = step.params.descriptors[0]
    if first.op is EngineOp.POOL:
        return
    _, channels, rows, _ = step.outputs[0].shape
    multiple = max(first.channel_count, _CHANNEL_MULTIPLE)
    if channels > multiple:
        middle = multiple * min(max(round(share * channels / multiple), 1), (channels - 1) // multiple)
        yield _of_channels(step, 0, middle), _of_channels(step, middle, channels)
    elif rows > 1 and first.op is EngineOp.CONV and first.pad is None:  # a padded part would write junk rows
        middle = min(max(round(share * rows), 1), rows - 1)
        yield _of_rows(step, 0, middle), _of_rows(step, middle, rows)


def _of_channels(step: Step, first: int, stop: int) -> Step:
    (source,), (whole,), work = step.inputs, step.outputs, step.work
    assert work is not None
    params, result = with_channels(step.params, stop - first), whole.window(1, first, stop)
    weights, *vectors = filter(None, step.buffers[1:-1])
    groups = first // 8, (stop + 7) // 8
    constants = [weights.window(0, *groups), *[vector.window(0, 8 * groups[0], 8 * groups[1]) for vector in vectors]]
    of_descriptors, of_channels = len(params.descriptors) / work.descriptors, (stop - first) / whole.shape[1]
    work = work._replace(
        descriptors=len(params.descriptors),
        cycles=work.cycles * of_descriptors,
        outputs=work.outputs * of_channels,
        weight_bytes=work.weight_bytes * of_channels,
        ddr_rows=work.ddr_rows * of_descriptors,
    )
    return Step(step.code, params, (source, *constants, result), (result,), (source,), step.origin, work)


def _of_rows(step: Step, first: int, stop: int) -> Step:
    (read,), (whole,), work, descriptor = step.inputs, step.outputs, step.work, step.params.descriptors[0]
    assert work is not None
    source = read.window(ROW_AXIS, first * descriptor.stride, (stop - 1) * descriptor.stride + descriptor.kernel_y)
    result = whole.window(ROW_AXIS, first, stop)
    made, fetched = (stop - first) / whole.shape[ROW_AXIS], source.shape[ROW_AXIS] / read.shape[ROW_AXIS]
    work = work._replace(
        cycles=work.cycles * made,
        pixels=work.pixels * made,
        outputs=work.outputs * made,
        ddr_rows=work.ddr_rows * fetched,
        kernel_share=work.kernel_share / fetched,
    )
    return Step(step.code, step.params, (source, *step.buffers[1:-1], result), (result,), (source,), step.origin, work)
