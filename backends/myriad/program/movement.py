"""Layers that rearrange a picture, and can do so a band of rows at a time."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.backends.myriad.format import Code
from ncc.backends.myriad.format.params import PermuteParams
from ncc.backends.myriad.program.layers import Band, Room, SoftwareLayer, Span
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


class ShuffleLayer(SoftwareLayer):
    """A Permute of a picture seen in the shape `split`, whose `axis` counts groups of rows on both sides."""

    def __init__(
        self, output: View, source: View, split: Shape, perm: Shape, axis: int, origin: Origin, target: Target
    ) -> None:
        super().__init__(Code.PERMUTE, output, (source,), target)
        self.origin = origin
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
        split = list(self._split)
        split[self._axis] = split[self._axis] * output.shape[ROW_AXIS] // self.rows
        written, read = output.reshaped(tuple(split[axis] for axis in self._perm)), source.reshaped(tuple(split))
        assert written and read, "what holds for the whole picture holds for its rows"
        return [permute_step(written, read, self._perm, self.origin)._replace(outputs=(output,), inputs=(source,))]
