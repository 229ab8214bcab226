"""What the scheduler knows of a layer, and what it tells one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from ncc.backends.myriad.cost import YARDSTICK, element_weight
from ncc.backends.myriad.format import Area, Code
from ncc.backends.myriad.program.steps import Step, least_shaves
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View
from ncc.backends.myriad.targets import Target

Span = tuple[int, int]  # first and stop


class Band(NamedTuple):
    """One pass through a run of layers. Some storages are replaced by a few of their rows, in CMX."""

    buffers: Mapping[Storage, tuple[Storage, int]]  # the replacement, and the first row that it holds

    def rows(self, view: View, span: Span) -> View:
        window = view.window(ROW_AXIS, *span)
        if view.storage not in self.buffers:
            return window
        storage, first_row = self.buffers[view.storage]
        assert window.start is not None
        batch, channel, row, column = window.start
        start = (batch, channel, row - first_row, column)
        assert 0 <= start[ROW_AXIS] <= storage.shape[ROW_AXIS] - window.shape[ROW_AXIS]
        offset = sum([index * stride for index, stride in zip(start, storage.strides)])
        return View(storage, window.shape, storage.strides, offset, start)


class Room(NamedTuple):
    """Where a layer runs, which is the same for all its bands."""

    rows: int  # the most output rows in a band
    spare_bytes: int  # of CMX, for the layer's own tiles
    on_chip: Set[Storage]

    def in_cmx(self, view: View) -> bool:
        return view.storage in self.on_chip or view.storage.area is Area.CMX


class Layer:
    """Work that writes `output`. One with several `rows` can make any span of them, along `output_axis`."""

    output: View
    side_outputs: tuple[View, ...] = ()  # further results and temporaries, which only a layer of one row has
    inputs: tuple[View, ...]
    shaves: int  # CMX slices that it destroys
    rows: int = 1
    output_axis: int = ROW_AXIS

    @property
    def views(self) -> tuple[View, ...]:
        return (self.output, *self.side_outputs, *self.inputs)

    def input_rows(self, span: Span) -> Sequence[Span | None]:
        """Return the rows of each input that the span needs, or None for an input that is not read by rows."""
        return [None] * len(self.inputs)

    def written_rows(self, span: Span) -> Span:
        """Return the rows that the layer would like room for, which may add junk to the span."""
        return span

    def tile_bytes(self, rows: int, output_in_cmx: bool) -> int:
        """Return the CMX to set aside for the layer's own tiles."""
        return 0

    def seconds(self, rows: int, output_in_cmx: bool) -> float:
        """Estimate the time for one band, but for moving the inputs and the output through DDR."""
        raise NotImplementedError

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        raise NotImplementedError


class SoftwareLayer(Layer):
    """A layer that is one software stage in each band."""

    def __init__(self, code: Code, output: View, inputs: Sequence[View], target: Target) -> None:
        self.output, self.inputs = output, tuple(inputs)
        self.shaves = least_shaves(code, target)
        self._weight = element_weight(code)

    def seconds(self, rows: int, output_in_cmx: bool) -> float:
        return YARDSTICK.seconds(0, 0, self.output.size * rows / self.rows * self._weight / max(self.shaves, 1))


class WholeLayer(SoftwareLayer):
    """One software stage on whole tensors."""

    def __init__(self, step: Step, target: Target) -> None:
        super().__init__(step.code, step.outputs[0], step.inputs, target)
        self.step, self.side_outputs = step, step.outputs[1:]

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        return [self.step]
