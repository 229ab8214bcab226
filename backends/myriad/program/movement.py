"""Layers that rearrange a picture, and can do so a band of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ncc.backends.myriad.cost.formula import YARDSTICK, SoftwareWork
from ncc.backends.myriad.format import Code
from ncc.backends.myriad.format.params import PermuteParams
from ncc.backends.myriad.program.layers import Band, Room, SoftwareLayer, Span
from ncc.backends.myriad.program.pointwise import copy_step
from ncc.backends.myriad.program.steps import Step
from ncc.backends.myriad.program.views import ROW_AXIS, View
from ncc.backends.myriad.targets import Target
from ncc.compiler.graph import Origin, Shape
from ncc.compiler.numerics import ceil_div


def permute_step(output: View, source: View, perm: Shape, origin: Origin) -> Step:
    # The blob counts axes from the innermost.
    params = PermuteParams.of([len(perm) - 1 - axis for axis in reversed(perm)])
    return Step(Code.PERMUTE, params, (source, output), (output,), (source,), origin)


class PermuteLayer(SoftwareLayer):
    """A rank 4 Permute. Bands follow the rows of whichever side is the planar picture."""

    def __init__(self, output: View, source: View, perm: Shape, origin: Origin, target: Target) -> None:
        super().__init__(Code.PERMUTE, output, (source,), target)
        self.origin = origin
        self.perm = perm
        self.output_axis = 1 if perm == (0, 2, 3, 1) else ROW_AXIS
        self.rows = output.shape[self.output_axis]

    def input_rows(self, span: Span) -> Sequence[Span | None]:
        return [span if self.perm[self.output_axis] == ROW_AXIS else None]

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        sides = (self.output, self.output_axis), (self.inputs[0], self.perm[self.output_axis])
        output, source = (
            band.rows(view, span) if axis == ROW_AXIS else view.window(axis, *span) for view, axis in sides
        )
        return [permute_step(output, source, self.perm, self.origin)]


def _phases(split: Shape, perm: Shape, axis: int) -> int:
    """Return the copies that can do a shuffle which folds or unfolds whole rows, or 0 if a Permute is quicker."""
    if perm != (0, 2, 1, 3) or axis not in (1, 2):
        return 0
    phases = split[3 - axis]
    copies = phases * YARDSTICK.alone(
        SoftwareWork(Code.COPY, 2 * split[0] * split[axis] * split[3], 0, split[0] * split[axis])
    )
    return phases if copies < YARDSTICK.alone(SoftwareWork(Code.PERMUTE, math.prod(split)), shaves=2) else 0


class ShuffleLayer(SoftwareLayer):
    """A Permute of a picture seen in the shape `split`, whose `axis` counts groups of rows on both sides."""

    def __init__(
        self, output: View, source: View, split: Shape, perm: Shape, axis: int, origin: Origin, target: Target
    ) -> None:
        self._phases = _phases(split, perm, axis) if split[-1] == source.shape[-1] == output.shape[-1] else 0
        super().__init__(
            Code.COPY if self._phases else Code.PERMUTE, output, (source,), target, output.size // output.shape[-1]
        )
        self.origin, self.stages = origin, self._phases or 1
        self._split, self._perm, self._axis = split, perm, axis
        self.rows = output.shape[ROW_AXIS]

    def _rows_of(self, view: View, span: Span) -> Span:
        """Return the view's rows in the whole groups that a span of the output touches."""
        groups = self._split[self._axis]
        made, each = self.rows // groups, view.shape[ROW_AXIS] // groups
        return span[0] // made * each, ceil_div(span[1], made) * each

    def input_rows(self, span: Span) -> Sequence[Span | None]:
        return [self._rows_of(self.inputs[0], span)]

    def written_rows(self, span: Span) -> Span:
        return self._rows_of(self.output, span)

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        output, source = (band.rows(view, self._rows_of(view, span)) for view in (self.output, *self.inputs))
        if self._phases:
            copies = (copy_step(*pair, self.origin) for pair in self._by_phases(output, source))
            return [step._replace(outputs=(output,), inputs=(source,), of_channels=None) for step in copies]
        split = list(self._split)
        split[self._axis] = split[self._axis] * output.shape[ROW_AXIS] // self.rows
        written, read = output.reshaped(tuple(split[axis] for axis in self._perm)), source.reshaped(tuple(split))
        assert written and read, "what holds for the whole picture holds for its rows"
        return [permute_step(written, read, self._perm, self.origin)._replace(outputs=(output,), inputs=(source,))]

    def _by_phases(self, output: View, source: View) -> Iterator[tuple[View, View]]:
        """Pair every n-th row of the plain picture with every n-th channel of the folded one."""
        folds, phases = self._axis == 1, self._phases
        folded, plain = (output, source) if folds else (source, output)
        for phase in range(phases):
            channels = folded.window(1, phase, folded.shape[1]).stepped(1, phases)
            rows = plain.window(ROW_AXIS, phase, plain.shape[ROW_AXIS]).stepped(ROW_AXIS, phases)
            assert channels and rows, "whole groups of rows and channels leave room for the steps"
            yield (channels, rows) if folds else (rows, channels)
