"""Layers that fill the border of a padded picture by copies. Its inside is there already, and no SHAVE is needed.

A frame must follow whatever writes the inside, since that may overwrite the end of each row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ncc.backends.myriad.cost.biases import HOSTED_COPIES, HOSTED_SLICES
from ncc.backends.myriad.cost.formula import EMPTY_STAGE_SECONDS, YARDSTICK, SoftwareWork
from ncc.backends.myriad.format import Area, Code, DataType
from ncc.backends.myriad.program.layers import Band, Cost, Layer, Load, Room, Span
from ncc.backends.myriad.program.pointwise import copy_step
from ncc.backends.myriad.program.steps import Step
from ncc.backends.myriad.program.views import Storage, View, constant
from ncc.compiler.graph import Origin
from ncc.compiler.ops import Pad, PadMode

_LEAST_RUNS_FROM_CMX = 1500  # a column of so many is quicker from CMX, though its filling must first be copied there


def frame_copies(pad: Pad) -> int:
    """A constant takes one copy for each side, and any other mode one for each row and column."""
    widths = (*pad.widths[2], *pad.widths[3])
    return sum(map(bool, widths)) if pad.mode is PadMode.CONSTANT else sum(widths)


def _sides(pad: Pad) -> Pad:
    return Pad((*pad.widths[:2], (0, 0), pad.widths[3]), pad.mode)


def frame_seconds(pad: Pad, channels: int, rows: int) -> float:
    """Time what of a frame's copies finds no host. A column pays for each of its rows."""
    line, column = (YARDSTICK.alone(SoftwareWork(Code.COPY, 0, 1, runs)) for runs in (channels, channels * rows))
    return (1 - HOSTED_COPIES) * (frame_copies(pad) * line + frame_copies(_sides(pad)) * (column - line))


class _Frame(Layer):
    shaves = 0

    def __init__(self, padded: View, inside: View, pad: Pad, origin: Origin) -> None:
        self.output, self.inputs, self.pad, self.origin = padded, (inside,), pad, origin
        self.rows = padded.shape[2]
        self._exposure = 1.0  # the share of its columns' time that no host will hide
        self.top, self.bottom = pad.widths[2][0], self.rows - pad.widths[2][1]

    def inside_rows(self, span: Span) -> Span:
        """Return the rows of the inside that a span needs, counted in the padded picture."""
        return max(span[0], self.top), min(span[1], self.bottom)

    def input_rows(self, span: Span) -> Sequence[Span | None]:
        first, stop = self.inside_rows(span)
        return [(first - self.top, stop - self.top)]

    def precede(self, following: Layer) -> None:
        self._exposure = 1 - HOSTED_SLICES * following.reads_slices

    def cost(self, in_cmx: tuple[bool, ...], spare_bytes: int) -> Cost:
        columns = self.load().guest_row_seconds * self.rows * (1 if in_cmx[0] else YARDSTICK.slow)
        return Cost(frame_copies(self.pad) * EMPTY_STAGE_SECONDS + columns)

    def load(self) -> Load:
        across = frame_copies(_sides(self.pad))
        row_seconds = self._exposure * across * self.output.shape[1] * YARDSTICK.copy_run_seconds
        return Load(across + (frame_copies(self.pad) > across) / 2, row_seconds, 0, 0)


class ConstantFrame(_Frame):
    def __init__(self, padded: View, inside: View, pad: Pad, origin: Origin) -> None:
        super().__init__(padded, inside, pad, origin)
        width, (left, right) = padded.shape[3], pad.widths[3]
        strips = [
            ((0, self.top), (0, width)),
            ((self.bottom, self.rows), (0, width)),
            ((self.top, self.bottom), (0, left)),
            ((self.top, self.bottom), (width - right, width)),
        ]
        self._strips = [(rows, columns) for rows, columns in strips if rows[0] < rows[1] and columns[0] < columns[1]]
        size = max(padded.window(2, *rows).window(3, *columns).size for rows, columns in self._strips)
        self._fill = constant((size,), DataType.FP16, origin, partial(np.full, size, pad.value, np.float16))

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        steps: list[Step] = []
        for (first, stop), columns in self._strips:
            rows = max(first, span[0]), min(stop, span[1])
            if rows[0] < rows[1]:
                strip = band.rows(self.output, rows).window(3, *columns)
                fill = self._fill.without_gaps(strip.shape)
                if room.in_cmx(strip) and math.prod(strip.shape[:3]) >= _LEAST_RUNS_FROM_CMX:
                    near = Storage.of(strip.shape, DataType.FP16, self.origin, Area.CMX).view()
                    steps.insert(0, copy_step(near, fill, self.origin))
                    fill = near
                steps.append(copy_step(strip, fill, self.origin))
        return steps


class MirrorFrame(_Frame):
    """Repeats or mirrors the picture's own edge: first the columns, then whole rows, which brings the corners."""

    def _border(self, axis: int, span: Span) -> list[tuple[int, int]]:
        """Return each border position in the span, with the position that it copies."""
        (before, after), size = self.pad.widths[axis], self.inputs[0].shape[axis]

        def depth(distance: int) -> int:
            """How far inside the edge lies the pixel that is copied this far outside it."""
            return {PadMode.REFLECT: distance + 1, PadMode.SYMMETRIC: distance}.get(self.pad.mode, 0)

        last = before + size - 1
        pairs = [(before - 1 - distance, before + depth(distance)) for distance in range(before)]
        pairs += [(last + 1 + distance, last - depth(distance)) for distance in range(after)]
        return [pair for pair in pairs if span[0] <= pair[0] < span[1]]

    def inside_rows(self, span: Span) -> Span:
        first, stop = super().inside_rows(span)
        rows = [source for _, source in self._border(2, span)]
        if first < stop:
            rows += [first, stop - 1]
        return min(rows), max(rows) + 1

    def written_rows(self, span: Span) -> Span:
        first, stop = self.inside_rows(span)
        return min(first, span[0]), max(stop, span[1])

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        inside = band.rows(self.output, self.inside_rows(span))
        copies = [[inside.window(3, at, at + 1) for at in pair] for pair in self._border(3, (0, inside.shape[3]))]
        copies += [[band.rows(self.output, (at, at + 1)) for at in pair] for pair in self._border(2, span)]
        return [copy_step(border, source, self.origin) for border, source in copies]
