"""The scheduling phases in order, repeated with less CMX wherever the allocator finds no room."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ncc.backends.myriad.allocator import Block, allocate_within_limits
from ncc.backends.myriad.engine.layer import EngineLayer
from ncc.backends.myriad.format import Code
from ncc.backends.myriad.program.layers import Band, Layer, Room
from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.schedule.bands import cut_bands
from ncc.backends.myriad.schedule.injection import Job, Slot, inject
from ncc.backends.myriad.schedule.lifetimes import lifetimes_of
from ncc.backends.myriad.schedule.residency import assign_rooms
from ncc.backends.myriad.schedule.runs import RunSearch
from ncc.backends.myriad.targets import SLICE_BYTES, Target
from ncc.compiler.errors import InternalError

_SLACK_SHARE = 32  # of CMX, left for fragmentation
_ATTEMPTS = 12
_CHEAP_SPILL_BYTES = 16 * 1024  # a block this small goes to BSS, rather than cause another attempt


class Schedule(NamedTuple):
    slots: list[Slot]
    cmx_offsets: dict[Storage, int]  # every other scratch storage is in BSS


def schedule(layers: Sequence[Layer], target: Target) -> Schedule:
    if not any(isinstance(layer, EngineLayer) for layer in layers):
        return _without_cmx(layers, target)
    slack_bytes = target.cmx_bytes // _SLACK_SHARE
    budget = [target.cmx_bytes - slack_bytes] * len(layers)
    search = RunSearch(layers, target.cmx_bytes)
    for attempt in range(_ATTEMPTS):
        jobs = _jobs(layers, search, budget, target)
        if not any(job.step.code is Code.ENGINE for job in jobs):  # no band needed any engine layer's rows
            return _without_cmx(layers, target)
        slots = inject(jobs, target, budget)
        offsets, crowded = _place_in_cmx(slots, target)
        if not crowded:
            return Schedule(slots, offsets)
        # The cuts double, so the last attempts keep nothing in CMX but small tiles, and those always fit.
        for position in crowded if attempt < _ATTEMPTS - 2 else range(len(layers)):
            budget[position] -= slack_bytes << attempt
    raise InternalError(f"no tiles of '{layers[min(crowded)].output.storage.origin.name}' fit in CMX")


def _without_cmx(layers: Sequence[Layer], target: Target) -> Schedule:
    """A blob without hardware stages keeps no data in CMX."""
    rooms = [Room(layer.rows, 0, frozenset()) for layer in layers]
    jobs = [
        Job.of(step, position, room, target)
        for position, (layer, room) in enumerate(zip(layers, rooms))
        for step in layer.steps(Band({}), (0, layer.rows), room)
    ]
    return Schedule([Slot(job, None, 0) for job in jobs], {})


def _jobs(layers: Sequence[Layer], search: RunSearch, budget: Sequence[int], target: Target) -> list[Job]:
    runs = search.best_runs(budget)
    cut = [(run, cut_bands(run, layers, search.lifetimes)) for run in runs]
    rooms = assign_rooms(layers, cut, search.lifetimes, budget)
    return [
        Job.of(step, position, rooms[position], target)
        for _, bands in cut
        for band, spans in bands
        for position, span in spans.items()
        for step in layers[position].steps(band, span, rooms[position])
    ]


def _place_in_cmx(slots: Sequence[Slot], target: Target) -> tuple[dict[Storage, int], set[int]]:
    """Return the offsets, and the layers during which something found no room."""
    lifetimes = lifetimes_of(
        [view.storage for job in slot.jobs for view in job.step.views if view.storage in job.in_cmx] for slot in slots
    )
    shaves = [slot.shaves for slot in slots]
    # SHAVEs own the bottom of CMX, so blocks are placed by their depth below its top.
    blocks = [
        Block(storage.size_bytes, first, last, target.cmx_bytes - SLICE_BYTES * max(shaves[first : last + 1]))
        for storage, (first, last) in lifetimes.items()
    ]
    engine_outputs = {slot.host.step.outputs[0].storage for slot in slots if slot.host.step.code is Code.ENGINE}
    offsets: dict[Storage, int] = {}
    crowded: set[int] = set()
    for storage, block, depth in zip(lifetimes, blocks, allocate_within_limits(blocks)):
        if depth is not None:
            offsets[storage] = target.cmx_bytes - depth - block.size
        elif storage in engine_outputs or _CHEAP_SPILL_BYTES < block.size <= block.limit:
            # The engine cannot write to BSS. Any other block can go there, but a large one is worth another attempt.
            crowded.update(job.layer for slot in slots[block.first : block.last + 1] for job in slot.jobs)
    return offsets, crowded
