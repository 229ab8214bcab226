"""Cutting a copy by channels, where the stages that wait for it each read only a few of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ncc.backends.myriad.cost.formula import YARDSTICK
from ncc.backends.myriad.format import Code
from ncc.backends.myriad.program.pointwise import copy_step
from ncc.backends.myriad.schedule.jobs import Job

_MOST_BETWEEN = 3  # jobs between the copy and its first reader: the other sides of a frame
_MOST_READERS = 64


def with_sliced_copies(jobs: Sequence[Job]) -> list[Job]:
    """Each slice of a depthwise layer then hosts the copy for the next, which hides the zeroing of a border column."""
    result: list[Job] = []
    postponed: dict[int, list[Job]] = {}
    for index, job in enumerate(jobs):
        result += postponed.pop(index, ())
        is_long_copy = job.step.code is Code.COPY and job.busy.seconds > 4 * YARDSTICK.software_start_seconds
        readers = list(_slices_that_read(job, jobs, index)) if is_long_copy else []
        if len(readers) < 2:
            result.append(job)
            continue
        (written,), (read,) = job.step.outputs, job.step.inputs
        for (reader, first), (_, stop) in pairwise([*readers, (0, written.shape[1])]):
            piece = copy_step(written.window(1, first, stop), read.window(1, first, stop), job.step.origin)
            postponed.setdefault(reader, []).append(job.with_step(piece))
    return result


def _slices_that_read(copy: Job, jobs: Sequence[Job], index: int) -> Iterator[tuple[int, int]]:
    """Yield the position and first channel of hardware stages that follow, and take the copy's channels in turn."""
    (written,), (read,) = copy.step.outputs, copy.step.inputs
    if written.start is None or len(written.shape) != 4 or read.storage.make is None:
        return
    reached = 0
    for position in range(index + 1, min(index + _MOST_READERS, len(jobs))):
        step = jobs[position].step
        if not any(view.overlaps(written) for view in step.views):
            if not reached and position > index + _MOST_BETWEEN:
                return
            continue
        source = step.inputs[0]
        if step.code is not Code.ENGINE or source.start is None or source.start[1] - written.start[1] != reached:
            return
        yield position, reached
        reached += source.shape[1]
        if reached >= written.shape[1]:
            return
