"""Copies, activations and eltwise stages. Each can run on any window, described so that it meets its envelope."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ncc.backends.myriad.cost.formula import contiguous_runs
from ncc.backends.myriad.format import ELTWISE_CODES, Area, Code, DataType
from ncc.backends.myriad.format.params import NO_POST_OP, NoParams
from ncc.backends.myriad.program.layers import Band, Load, Room, SoftwareLayer, Span
from ncc.backends.myriad.program.steps import Step, takes_all_shaves
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View, aligned_pitch, constant, merge_axes
from ncc.backends.myriad.targets import Target
from ncc.compiler.graph import Array, Origin

LONGEST_ROW_BEFORE_GAP = 512  # in what an activation writes: nothing shows that a longer one runs


@dataclass(eq=False)
class Pointwise:
    """A stage without its buffers. `vectors` have one value for each channel of an NCHW picture."""

    code: Code
    params: Any
    origin: Origin
    vectors: tuple[Array, ...] = ()
    _constants: dict[Span, tuple[View, ...]] = field(default_factory=dict)

    @property
    def has_post_op(self) -> bool:
        return self.code in ELTWISE_CODES and self.params.post_op != NO_POST_OP

    @property
    def is_activation(self) -> bool:
        return self.code is not Code.COPY and self.code not in ELTWISE_CODES

    def steps(self, output: View, inputs: Sequence[View], room: Room, first_channel: int = 0) -> list[Step]:
        """Return the stage, with copies before or after it if no description of these views suits it."""
        step = self._step(output, inputs, first_channel)
        return [step] if step else self._through_copies(output, inputs, room, first_channel)

    def _step(self, output: View, inputs: Sequence[View], first_channel: int) -> Step | None:
        if self.code is Code.COPY and inputs[0].shape == output.shape:
            return copy_step(output, inputs[0], self.origin)
        views = self._described([output, *inputs])
        if views is None:
            return None
        result, first, *rest = views
        if self.vectors:
            rest += self._vectors_for(first_channel, first_channel + output.shape[1])
        # An eltwise stage always lists three inputs.
        absent = [None] * (2 - len(rest)) if self.code in ELTWISE_CODES else []
        cut = partial(self._of_channels, output, inputs, first_channel) if len(output.shape) == 4 else None
        buffers = first, result, *rest, *absent
        return Step(self.code, self.params, buffers, (output,), tuple(inputs), self.origin, of_channels=cut)

    def _of_channels(self, output: View, inputs: Sequence[View], offset: int, first: int, stop: int) -> Step | None:
        parts = [view.window(1, first, stop) if view.shape[1] > 1 else view for view in inputs]
        return self._step(output.window(1, first, stop), parts, offset + first)

    def _described(self, views: list[View]) -> list[View] | None:
        """Describe the output and the inputs inside the stage's envelope, if that can be done."""
        if self.is_activation:
            described = _with_channel_planes(views) if self.vectors else _with_tight_planes(views)
            return described if described and _activation_can_write(described[0]) else None
        return _of_low_rank(_with_compact_output(views) if self.has_post_op else views)

    def _through_copies(self, output: View, inputs: Sequence[View], room: Room, first_channel: int) -> list[Step]:
        """Write a storage of its own, with the output's pitch if that lets the copy join the rows."""
        area = Area.CMX if output.data_bytes <= room.spare_bytes and not takes_all_shaves(self.code) else Area.BSS
        for pitch in (aligned_pitch(output.shape[-1]) if output.suits_engine else 0, 0):
            result = Storage.of(output.shape, output.dtype, self.origin, area, pitch).view()
            if self._described([result, *inputs]):
                return [*self.steps(result, inputs, room, first_channel), copy_step(output, result, self.origin)]
        (source,) = inputs  # only a per-channel stage is so particular about what it reads
        return [copy_step(result, source, self.origin), *self.steps(output, [result], room, first_channel)]

    def _vectors_for(self, first: int, stop: int) -> tuple[View, ...]:
        """Return the constants for a range of channels, which all the tiles of that range share."""
        if (first, stop) not in self._constants:
            self._constants[first, stop] = tuple(
                constant((stop - first,), DataType.FP16, self.origin, partial(vector[first:stop].astype, np.float16))
                for vector in self.vectors
            )
        return self._constants[first, stop]


def copy_step(output: View, source: View, origin: Origin) -> Step:
    """DMA pays for each unbroken run, so rows of one pitch are copied with their padding."""
    views = [output, source]
    has_padding = len(output.shape) == 4 and output.shape[-1] * output.strides[-1] < output.strides[-2]
    if has_padding and output.strides[-2] == source.strides[-2] == aligned_pitch(output.shape[-1]):
        views = _widened(views) or views
    written, read = _of_low_rank(views)
    cut = partial(_copy_of_channels, output, source, origin) if len(output.shape) == 4 else None
    return Step(Code.COPY, NoParams(), (read, written), (output,), (source,), origin, of_channels=cut)


def _copy_of_channels(output: View, source: View, origin: Origin, first: int, stop: int) -> Step:
    return copy_step(output.window(1, first, stop), source.window(1, first, stop), origin)


def copy_runs(copy: Step) -> int:
    return max([contiguous_runs(view.shape[::-1], view.strides[::-1]) for view in copy.buffers if view])


def _of_low_rank(views: list[View]) -> list[View]:
    return views if len(views[0].shape) <= 4 else merge_axes(views)


def _has_tight_planes(view: View) -> bool:
    return len(view.shape) < 3 or view.strides[-3] == view.strides[-2] * view.shape[-2]


def _activation_can_write(view: View) -> bool:
    """Rows may be padded to 16 bytes, and short ones may have any gap after them. No other gap is known to work."""
    if len(view.shape) == 1 or view.size == view.shape[-1]:
        return True
    if any(
        view.shape[axis] > 1 and view.strides[axis] != view.strides[axis + 1] * view.shape[axis + 1]
        for axis in range(len(view.shape) - 2)
    ):
        return False
    return view.shape[-1] <= LONGEST_ROW_BEFORE_GAP or view.strides[-2] <= aligned_pitch(view.shape[-1])


def _widened(views: list[View]) -> list[View] | None:
    """Take the output's row padding as more columns, so that rows join up. What is computed there is never used."""
    output = views[0]
    if len(output.shape) < 2 or not output.owns_row_padding:
        return None
    pitch = output.strides[-2]
    width = pitch // output.strides[-1]
    widened = []
    for view in views:
        if view.shape[-1] < output.shape[-1]:
            widened.append(view)  # it broadcasts
        elif view.start is not None and view.start[-1] == 0 and view.strides[-2] >= pitch:
            widened.append(view.described((*view.shape[:-1], width), view.strides))
        else:
            return None
    return widened


def _with_compact_output(views: list[View]) -> list[View]:
    """A post-op writes a window in a few of the vendor's blobs, and a compact output in all the others."""
    candidates = views if views[0].is_compact else _widened(views)
    if candidates is None or not candidates[0].is_compact:
        return views
    output, *inputs = candidates
    return [output.without_gaps(), *inputs]


def _with_tight_planes(views: list[View]) -> list[View]:
    """Activations allow a gap after each row, but none after each plane. So a band of rows becomes one long row."""
    if len(views[0].shape) <= 4 and all(map(_has_tight_planes, views)):
        return views
    merged = merge_axes(views)
    if not all(map(_has_tight_planes, merged)) and (widened := _widened(views)):
        merged = min(merged, merge_axes(widened), key=lambda candidate: len(candidate[0].shape))
    if all(map(_has_tight_planes, merged)):
        return merged
    # The gap moves out to the batch axis, where the envelope allows any stride.
    return [
        view.described(
            (*view.shape[:-2], 1, *view.shape[-2:]),
            (*view.strides[:-2], view.strides[-2] * view.shape[-2], *view.strides[-2:]),
        )
        for view in merged
    ]


def _with_channel_planes(views: list[View]) -> list[View] | None:
    """Likewise for per-channel stages, whose channels must stay on their own axis."""
    if all(map(_has_tight_planes, views)):
        return views
    for candidates in (views, _widened(views) or views):
        batch, channels, rows, width = candidates[0].shape
        if rows == 1 or all(view.strides[ROW_AXIS] == width * view.strides[-1] for view in candidates):
            shape = batch, channels, 1, rows * width
            return [view.described(shape, (*view.strides[:2], view.strides[1], view.strides[3])) for view in candidates]
    return None


class PointwiseLayer(SoftwareLayer):
    """A pointwise stage on its own. Inputs have the output's rank, and may broadcast."""

    def __init__(self, kernel: Pointwise, output: View, inputs: Sequence[View], target: Target) -> None:
        runs = copy_runs(copy_step(output, inputs[0], kernel.origin)) if kernel.code is Code.COPY else 1
        super().__init__(kernel.code, output, inputs, target, runs)
        self.kernel = kernel
        self.rows = output.shape[ROW_AXIS] if len(output.shape) == 4 else 1

    def input_rows(self, span: Span) -> Sequence[Span | None]:
        return [span if self.rows > 1 and view.shape[ROW_AXIS] > 1 else None for view in self.inputs]

    def load(self) -> Load:
        return super().load()._replace(copies_to_ddr=self.kernel.is_activation, copies_to_cmx=self.kernel.is_activation)

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        if self.rows == 1:
            return self.kernel.steps(self.output, self.inputs, room)
        inputs = [band.rows(view, rows) if rows else view for view, rows in zip(self.inputs, self.input_rows(span))]
        return self.kernel.steps(band.rows(self.output, span), inputs, room)
