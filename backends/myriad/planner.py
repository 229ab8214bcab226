"""From a lowered graph to a plan: select layers, schedule them, then give every buffer an address."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ncc.backends.myriad.allocator import Block, allocate_lowest, live_bound
from ncc.backends.myriad.format import (
    ABSENT,
    NHWC,
    SPECS,
    Area,
    Buffer,
    Code,
    Executable,
    ShaveClass,
    Stage,
    plain_order,
)
from ncc.backends.myriad.lowering import Lowered
from ncc.backends.myriad.plan import Plan, PlannedConstant, PlannedTensor, StageOrigin
from ncc.backends.myriad.program.steps import Step
from ncc.backends.myriad.program.views import Storage, View
from ncc.backends.myriad.schedule.injection import Slot
from ncc.backends.myriad.schedule.lifetimes import lifetimes_of
from ncc.backends.myriad.schedule.scheduler import schedule
from ncc.backends.myriad.selection import select
from ncc.backends.myriad.selection.detection import in_shipped_form
from ncc.backends.myriad.targets import SLICE_BYTES, Target

_Addresses = Mapping[Storage, tuple[Area, int]]


def plan(lowered: Lowered) -> Plan:
    target = lowered.target
    program = select(lowered)
    slots, cmx_offsets = schedule(program.layers, target)

    lifetimes = lifetimes_of([view.storage for job in slot.jobs for view in job.step.buffers if view] for slot in slots)

    addresses: dict[Storage, tuple[Area, int]] = {}
    constants, constants_bytes = [], 0
    for storage in lifetimes:
        if storage.make:
            addresses[storage] = Area.CONSTANT, constants_bytes
            constants.append(PlannedConstant(storage.origin, constants_bytes, storage.size_bytes, storage.make))
            constants_bytes += storage.size_bytes
        elif not storage.is_scratch:
            addresses[storage] = storage.area, 0

    in_bss = [storage for storage in lifetimes if storage.is_scratch and storage not in cmx_offsets]
    blocks = [Block(storage.size_bytes, *lifetimes[storage]) for storage in in_bss]
    bss_offsets = dict(zip(in_bss, allocate_lowest(blocks)))
    scratch: dict[Area, list[PlannedTensor]] = {Area.BSS: [], Area.CMX: []}
    for area, offsets in ((Area.BSS, bss_offsets), (Area.CMX, cmx_offsets)):
        for storage, offset in offsets.items():
            addresses[storage] = area, offset
            tensor = PlannedTensor(storage.origin, storage.shape, offset, storage.size_bytes, *lifetimes[storage])
            scratch[area].append(tensor)

    stages = tuple(
        _stage(slot, free, addresses, target)
        for slot, free in zip(slots, _free_slices(scratch[Area.CMX], slots, target))
    )
    bss_bytes = max((tensor.offset + tensor.size_bytes for tensor in scratch[Area.BSS]), default=0)
    sizes = constants_bytes, bss_bytes, target.shaves, target.slices
    return Plan(
        target,
        Executable(program.inputs, program.outputs, stages, *sizes, format=target.chip.format),
        tuple(StageOrigin(slot.host.step.origin, slot.guest.step.origin if slot.guest else None) for slot in slots),
        tuple(constants),
        tuple(scratch[Area.BSS]),
        tuple(scratch[Area.CMX]),
        live_bound(blocks),
    )


def _free_slices(cmx: Sequence[PlannedTensor], slots: Sequence[Slot], target: Target) -> list[int]:
    """Return, for each stage, how many slices at the bottom of CMX hold no live data."""
    changes = np.zeros((target.slices + 1, len(slots) + 1), int)  # in the live tensors that start in each slice
    changes[target.slices, 0] = 1
    for tensor in cmx:
        changes[tensor.offset // SLICE_BYTES, tensor.first] += 1
        changes[tensor.offset // SLICE_BYTES, tensor.last + 1] -= 1
    return (changes.cumsum(axis=1)[:, :-1] > 0).argmax(axis=0).tolist()


def _stage(slot: Slot, free_slices: int, addresses: _Addresses, target: Target) -> Stage:
    host, shaves = slot.host.step, slot.shaves
    if SPECS[host.code].shaves is ShaveClass.FLEXIBLE:
        shaves = min(target.shaves, free_slices)
    guest = slot.guest and Stage(
        slot.guest.step.code, slot.guest.step.params, _buffers(slot.guest.step, addresses), shaves
    )
    stage = target.chip.format.spelt(Stage(host.code, host.params, _buffers(host, addresses), shaves, guest))
    return in_shipped_form(stage) if host.code is Code.STATIC_SHAPE_NMS else stage


def _buffers(step: Step, addresses: _Addresses) -> tuple[Buffer, ...]:
    return tuple([_buffer(view, step, addresses) if view else ABSENT for view in step.buffers])


def _buffer(view: View, step: Step, addresses: _Addresses) -> Buffer:
    dims, strides = view.shape[::-1], list(view.strides[::-1])
    # A window keeps its parent's strides. Outer ones that are never stepped along are written tight.
    for position in range(3 if step.code is Code.ENGINE else 2, len(dims)):
        if dims[position] == 1:
            strides[position] = strides[position - 1] * dims[position - 1]
    area, base = addresses[view.storage]
    order = NHWC if step.channels_last and len(dims) == 4 else plain_order(len(dims))
    return Buffer(view.dtype, order, dims, tuple(strides), area, base + view.offset, view.storage.port)
