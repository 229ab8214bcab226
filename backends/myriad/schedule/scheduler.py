"""The scheduling phases in order, repeated with less CMX wherever the allocator finds no room."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ncc.backends.myriad.allocator import Block, allocate_within_limits
from ncc.backends.myriad.cost.biases import FRAGMENTED_SHARE
from ncc.backends.myriad.engine.layer import EngineLayer
from ncc.backends.myriad.format import Code
from ncc.backends.myriad.program.layers import Band, Layer, Room
from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.schedule.bands import cut_bands, in_turn
from ncc.backends.myriad.schedule.injection import Slot, inject
from ncc.backends.myriad.schedule.jobs import Job
from ncc.backends.myriad.schedule.lifetimes import Lifetime, lifetimes_of
from ncc.backends.myriad.schedule.order import order_of
from ncc.backends.myriad.schedule.rooms import assign_rooms
from ncc.backends.myriad.schedule.search import Search
from ncc.backends.myriad.targets import SLICE_BYTES, Target
from ncc.compiler.errors import InternalError
from ncc.compiler.records import NamedTuple

_ATTEMPTS = 12
_PAIRINGS = 3
_LEAST_KEPT = 0.85  # of a layer's budget in one step, however little of it the failed attempt used
_CHEAP_SPILL_SHARE = 100  # of all blocks' bytes may go to BSS, rather than cause another attempt


class Schedule(NamedTuple):
    slots: list[Slot]
    cmx_offsets: dict[Storage, int]  # every other scratch storage is in BSS


def schedule(layers: Sequence[Layer], target: Target) -> Schedule:
    if not any(isinstance(layer, EngineLayer) for layer in layers):
        return _without_cmx(layers, target)
    for layer, following in pairwise(layers):
        layer.precede(following)
    slack_bytes = int(target.cmx_bytes * FRAGMENTED_SHARE)
    budget = [target.cmx_bytes - slack_bytes] * len(layers)
    search = Search(layers)
    for attempt in range(_ATTEMPTS):
        jobs = _jobs(layers, search, budget, target)
        if not any(job.step.code is Code.ENGINE for job in jobs):  # no band needed any engine layer's rows
            return _without_cmx(layers, target)
        # Pairs keep more alive than the jobs' own order does, and are the first thing to give up.
        order, for_pairs = order_of([job.step for job in jobs]), list(budget)
        for _ in range(_PAIRINGS):
            slots = inject(jobs, order, target, for_pairs)
            offsets, crowded = _place_in_cmx(slots, target)
            if not crowded:
                return Schedule(slots, offsets)
            paired, unpaired = _peaks(slots, crowded), _peaks([Slot(job) for job in jobs], crowded)
            if max(paired.values()) <= max(unpaired.values()):
                break
            for position, peak in paired.items():
                for_pairs[position] = (
                    min(for_pairs[position], max(peak, int(_LEAST_KEPT * budget[position]))) - 2 * slack_bytes
                )
        # The cuts double, so the last attempts keep nothing in CMX but small tiles, and those always fit.
        for position in crowded if attempt < _ATTEMPTS - 2 else range(len(layers)):
            peak = max(unpaired.get(position, 0), int(_LEAST_KEPT * budget[position]))
            budget[position] = min(budget[position], peak) - (slack_bytes << attempt)
    raise InternalError(f"no tiles of '{layers[min(crowded)].output.storage.origin.name}' fit in CMX")


def _peaks(slots: Sequence[Slot], layers: set[int]) -> dict[int, int]:
    """Return the most CMX that data and SHAVEs take during each of these layers."""
    changes, peaks = [0] * (len(slots) + 1), dict.fromkeys(layers, 0)
    for storage, (first, last) in _lifetimes(slots).items():
        changes[first] += storage.size_bytes
        changes[last + 1] -= storage.size_bytes
    for slot, alive in zip(slots, accumulate(changes)):
        for job in slot.jobs:
            if job.layer in peaks:
                peaks[job.layer] = max(peaks[job.layer], alive + SLICE_BYTES * slot.shaves)
    return peaks


def _lifetimes(slots: Sequence[Slot]) -> dict[Storage, Lifetime]:
    return lifetimes_of([storage for job in slot.jobs for storage in job.in_cmx] for slot in slots)


def _without_cmx(layers: Sequence[Layer], target: Target) -> Schedule:
    """A blob without hardware stages keeps no data in CMX."""
    rooms = [Room(layer.rows, 0, frozenset()) for layer in layers]
    jobs = [
        Job.of(step, position, room, target)
        for position, (layer, room) in enumerate(zip(layers, rooms))
        for step in layer.steps(Band({}), (0, layer.rows), room)
    ]
    return Schedule([Slot(job) for job in jobs], {})


def _jobs(layers: Sequence[Layer], search: Search, budget: Sequence[int], target: Target) -> list[Job]:
    runs, resident = search.best(budget)
    cut = [(run, cut_bands(run, layers, search.lifetimes)) for run in runs]
    rooms = assign_rooms(layers, cut, resident, search.lifetimes, budget)
    return [
        Job.of(step, position, rooms[position], target)
        for run, bands in cut
        for position, band, span in in_turn(run, bands)
        for step in layers[position].steps(band, span, rooms[position])
    ]


def _place_in_cmx(slots: Sequence[Slot], target: Target) -> tuple[dict[Storage, int], set[int]]:
    """Return the offsets, and the layers during which something found no room."""
    lifetimes = _lifetimes(slots)
    shaves = np.array([slot.shaves for slot in slots])
    # SHAVEs own the bottom of CMX, so blocks are placed by their depth below its top.
    blocks = [
        Block(storage.size_bytes, first, last, target.cmx_bytes - SLICE_BYTES * int(shaves[first : last + 1].max()))
        for storage, (first, last) in lifetimes.items()
    ]
    engine_outputs = {slot.host.step.outputs[0].storage for slot in slots if slot.host.step.code is Code.ENGINE}
    offsets: dict[Storage, int] = {}
    is_crowded = np.zeros(len(slots), bool)
    depths = allocate_within_limits(blocks)
    spilt_bytes = sum(block.size for block, depth in zip(blocks, depths) if depth is None and block.size <= block.limit)
    spills_much = spilt_bytes * _CHEAP_SPILL_SHARE > sum(block.size for block in blocks)
    for storage, block, depth in zip(lifetimes, blocks, depths):
        if depth is not None:
            offsets[storage] = target.cmx_bytes - depth - block.size
        elif storage in engine_outputs or (spills_much and block.size <= block.limit):
            # The engine cannot write to BSS. Any other block can go there, but many are worth another attempt.
            is_crowded[block.first : block.last + 1] = True
    return offsets, {job.layer for index in np.flatnonzero(is_crowded).tolist() for job in slots[index].jobs}
