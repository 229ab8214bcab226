"""What the scheduler knows of a layer, and what it tells one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from enum import IntEnum

from ncc.backends.myriad.cost.biases import SECONDS_PER_CLASHING_BYTE
from ncc.backends.myriad.cost.formula import EMPTY_STAGE_SECONDS, YARDSTICK, SoftwareWork
from ncc.backends.myriad.format import SPECS, Area, Code, ShaveClass
from ncc.backends.myriad.program.steps import Step, least_shaves, takes_all_shaves
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View
from ncc.backends.myriad.targets import SLICE_BYTES, Target
from ncc.compiler.records import NamedTuple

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


class Pace(IntEnum):
    """How a run goes through its layers."""

    WHOLE = 0
    BANDS = 1  # one band after another
    PAIRS = 2  # two bands take turns at each layer

    @property
    def bands_alive(self) -> int:
        return 2 if self is Pace.PAIRS else 1


class Cost(NamedTuple):
    """An estimate for a layer that runs whole."""

    seconds: float
    tile_bytes: int = 0  # the CMX that its own tiles take


class Floor(NamedTuple):
    """What each unit is sure to spend on a layer in any run: once, and again for each band."""

    engine: float = 0
    engine_each: float = 0
    software: float = 0
    software_each: float = 0


class Load(NamedTuple):
    """A layer's needs for one band, between buffers in CMX. What is named by rows grows with the band's height."""

    guests: float
    guest_row_seconds: float
    row_bytes: float  # of the result
    operand_byte_seconds: float  # more, for each byte that its guests read or write in DDR
    copies_to_ddr: bool = False  # whether a band of a whole result there takes a copy
    copies_to_cmx: bool = False
    hosts: float = 0
    row_hosts: float = 0  # where tiles can only be so high
    host_seconds: float = 0  # of each, however small
    host_row_seconds: float = 0
    junk_rows: int = 0
    most_rows: float = math.inf  # junk included, above which it needs slower tiles
    tile_row_bytes: float = 0
    lead_seconds: float = 0  # this and the rest are for a first input in DDR
    fetch_row_seconds: float = 0
    clash: float = 0  # the share of the fetching that guests will get in the way of
    staging_row_seconds: float = 0  # to copy it to CMX first, if that can be done
    sharers: int = 1  # the hosts that share one such copy


class Room(NamedTuple):
    """Where a layer runs, which is the same for all its bands."""

    rows: int  # the most output rows in a band
    spare_bytes: int  # of CMX, for the layer's own tiles
    on_chip: Set[Storage]
    pace: Pace = Pace.WHOLE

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
    floor: Floor = Floor()
    ample_bytes: int = 0  # for its tiles, if its result is in CMX
    reads_slices: bool = False  # each of its stages reads a few of the channels

    @property
    def views(self) -> tuple[View, ...]:
        return (self.output, *self.side_outputs, *self.inputs)

    def precede(self, following: Layer) -> None:
        """Learn what runs next."""

    def input_rows(self, span: Span) -> Sequence[Span | None]:
        """Return the rows of each input that the span needs, or None for an input that is not read by rows."""
        return [None] * len(self.inputs)

    def written_rows(self, span: Span) -> Span:
        """Return the rows that the layer would like room for, which may add junk to the span."""
        return span

    def reaches(self) -> Sequence[tuple[float, float]]:
        """Return for each input the rows that a band reads for each of its own, and those that it reads besides."""
        middle = self.rows // 2
        reaches = []
        for view, rows in zip(self.inputs, self.input_rows((middle, middle + 1))):
            step = view.shape[ROW_AXIS] / self.rows if rows else 0
            reaches.append((step, max(rows[1] - rows[0] - step, 0) if rows else 0))
        return reaches

    def cost(self, in_cmx: tuple[bool, ...], spare_bytes: int) -> Cost:
        """`in_cmx` is for the output, and then for each input."""
        raise NotImplementedError

    def load(self) -> Load:
        raise NotImplementedError

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        raise NotImplementedError


class SoftwareLayer(Layer):
    """A layer that is one software stage in each band, or a few equal ones."""

    stages = 1

    def __init__(self, code: Code, output: View, inputs: Sequence[View], target: Target, runs: int = 1) -> None:
        """`runs` are the contiguous pieces of all its copies."""
        self.output, self.inputs = output, tuple(inputs)
        self.shaves = least_shaves(code, target)
        self._code, self._runs = code, runs
        self._most_shaves = target.shaves if SPECS[code].shaves is ShaveClass.FLEXIBLE else self.shaves
        self._size = output.data_bytes if code is Code.COPY else max(output.size, inputs[0].size)
        self.floor = Floor(0, 0, self._seconds(0), EMPTY_STAGE_SECONDS)
        if takes_all_shaves(code):  # no blob that is known to run has such a stage write CMX
            output.storage.stays_in_bss = True

    def _seconds(self, ddr_bytes: float, shaves: int = 0) -> float:
        """Time the work, without the start of any stage."""
        work = SoftwareWork(self._code, self._size, ddr_bytes, self._runs)
        return YARDSTICK.software(work, shaves or self.shaves).seconds - YARDSTICK.software_start_seconds

    def cost(self, in_cmx: tuple[bool, ...], spare_bytes: int) -> Cost:
        """A stage may get more SHAVEs. Nothing shows what they do on CMX, so they count only as they would on DDR."""
        sizes = [view.data_bytes for view in (self.output, *self.inputs)]
        seconds = self._seconds(sum([size for size, is_in in zip(sizes, in_cmx) if not is_in]))
        shaves = min(self._most_shaves, self.shaves + spare_bytes // SLICE_BYTES)
        if shaves > self.shaves:
            seconds = min(seconds, self._seconds(sum(sizes), shaves))
        return Cost(self.stages * self.floor.software_each + seconds)

    def load(self) -> Load:
        seconds, size_bytes = self._seconds(0), self.output.data_bytes
        byte_seconds = (self._seconds(2 * size_bytes) - seconds) / (2 * size_bytes) + SECONDS_PER_CLASHING_BYTE
        return Load(self.stages, seconds / self.rows, size_bytes / self.rows, byte_seconds)


class WholeLayer(SoftwareLayer):
    """One software stage on whole tensors."""

    def __init__(self, step: Step, target: Target) -> None:
        super().__init__(step.code, step.outputs[0], step.inputs, target)
        self.step, self.side_outputs = step, step.outputs[1:]
        for view in self.side_outputs:
            view.storage.stays_in_bss |= takes_all_shaves(step.code)

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        return [self.step]
