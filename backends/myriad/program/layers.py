"""What the scheduler knows of a layer, and what it tells one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from enum import IntEnum

from ncc.backends.myriad.cost.formula import YARDSTICK, SoftwareWork
from ncc.backends.myriad.format import Area, Code
from ncc.backends.myriad.program.steps import Step, least_shaves, takes_all_shaves
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View
from ncc.backends.myriad.targets import Target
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


class Slack(NamedTuple):
    """What a band of a layer leaves unpaired, and another band of its run might pair."""

    idle_hosts: float = 0
    idle_seconds: float = 0  # of all those hosts
    lone_guests: float = 0
    lone_seconds: float = 0  # that hosts would save them


class Cost(NamedTuple):
    """An estimate for one band of a layer whose inputs are in CMX."""

    seconds: float
    fetch_seconds: float  # more, if its first input is in DDR
    tile_bytes: int = 0  # the CMX to set aside for its own tiles
    slack: Slack = Slack()

    def towards(self, other: Cost, share: float) -> Cost:
        seconds, fetch_seconds, tile_bytes, *slack = [
            mine + share * (theirs - mine) for mine, theirs in zip((*self[:3], *self.slack), (*other[:3], *other.slack))
        ]
        return Cost(seconds, fetch_seconds, int(tile_bytes), Slack(*slack))

    def with_copies(self, count: int, seconds: float) -> Cost:
        hosts, host_seconds, guests, lone_seconds = self.slack
        return self._replace(
            seconds=self.seconds + seconds, slack=Slack(hosts, host_seconds, guests + count, lone_seconds + seconds)
        )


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
    tail_share: float = 0  # its SHAVE work that another band could hide, over its work on the engine

    @property
    def views(self) -> tuple[View, ...]:
        return (self.output, *self.side_outputs, *self.inputs)

    def input_rows(self, span: Span) -> Sequence[Span | None]:
        """Return the rows of each input that the span needs, or None for an input that is not read by rows."""
        return [None] * len(self.inputs)

    def written_rows(self, span: Span) -> Span:
        """Return the rows that the layer would like room for, which may add junk to the span."""
        return span

    def least_seconds(self) -> tuple[float, float]:
        """Return what the layer is sure to cost in any run: once, and again for each band."""
        return 0, 0

    def cost(self, rows: int, pace: Pace, output_in_cmx: bool) -> Cost:
        raise NotImplementedError

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        raise NotImplementedError


class SoftwareLayer(Layer):
    """A layer that is one software stage in each band."""

    def __init__(self, code: Code, output: View, inputs: Sequence[View], target: Target) -> None:
        self.output, self.inputs = output, tuple(inputs)
        self.shaves = least_shaves(code, target)
        self._code = code
        if takes_all_shaves(code):  # no blob that is known to run has such a stage write CMX
            output.storage.stays_in_bss = True

    def cost(self, rows: int, pace: Pace, output_in_cmx: bool) -> Cost:
        share = rows / self.rows
        written_bytes = 0 if output_in_cmx else share * self.output.data_bytes
        is_copy = self._code is Code.COPY
        size = share * (self.output.data_bytes if is_copy else max(self.output.size, self.inputs[0].size))
        on_chip, fetching = (
            YARDSTICK.alone(SoftwareWork(self._code, size, written_bytes + read_bytes), self.shaves)
            for read_bytes in (0, share * self.inputs[0].data_bytes)
        )
        may_ride = is_copy or (pace is Pace.PAIRS and not takes_all_shaves(self._code))
        return Cost(on_chip, fetching - on_chip, slack=Slack(0, 0, may_ride, may_ride * on_chip))


class WholeLayer(SoftwareLayer):
    """One software stage on whole tensors."""

    def __init__(self, step: Step, target: Target) -> None:
        super().__init__(step.code, step.outputs[0], step.inputs, target)
        self.step, self.side_outputs = step, step.outputs[1:]
        for view in self.side_outputs:
            view.storage.stays_in_bss |= takes_all_shaves(step.code)

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        return [self.step]
