"""Cutting the layers into runs. A run makes its result in bands of rows, and what lies inside it never leaves CMX.

Bands overlap by the rows that kernels need, and those are computed twice. In return no band depends on another, and
the junk rows that the engine writes at a cut always have room. Two bands can also take turns, layer by layer, so that
the SHAVEs work on one while the engine works on the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from operator import add

from ncc.backends.myriad.cost.biases import (
    HOSTED_IN_RUN,
    SECONDS_PER_DDR_BYTE,
    SECONDS_PER_OPERAND_BYTE,
    SMALL_SHARE,
    SMALL_SPILLS,
)
from ncc.backends.myriad.program.layers import Layer, Pace, Slack
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View
from ncc.backends.myriad.schedule.ledger import Ledger
from ncc.backends.myriad.schedule.lifetimes import Lifetime, lifetimes_of
from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple

_LONGEST_RUN = 12  # keeps the search linear; whole tensors can still stay in CMX between runs
_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32, 44, 64, 96, 128, 192, 256, 384, 512)
_BAND_COUNTS = {Pace.BANDS: _COUNTS, Pace.PAIRS: tuple(count for count in _COUNTS if count % 2 == 0)}
_COUNTS_TRIED = 4  # of those at which a run of two layers fits
_HEAVY_TAIL_SHARE = 0.7  # beside such tails, bands that do not take turns never pay
_MOST_OVERLAP = 1.75  # times its share of the rows, that a layer may compute for a band
_MOST_FOREIGN_ROWS = 16  # of a storage outside a view of it, such as a padded picture's border


class Run(NamedTuple):
    first: int
    stop: int
    bands: int
    pace: Pace

    @property
    def positions(self) -> range:
        return range(self.first, self.stop)

    def contains(self, lifetime: Lifetime) -> bool:
        return self.first <= lifetime.first and lifetime.last < self.stop


def follows_rows(view: View) -> bool:
    """Whether a band of the view is a band of its storage: it is a window of nearly all the rows of a picture."""
    return (
        view.start is not None
        and len(view.shape) == 4
        and view.storage.shape[ROW_AXIS] - view.shape[ROW_AXIS] <= _MOST_FOREIGN_ROWS
    )


def writes_rows(layer: Layer) -> bool:
    return layer.output_axis == ROW_AXIS and follows_rows(layer.output)


class _Read(NamedTuple):
    storage: Storage
    rows: int  # for one band; 0 if it is not read by rows
    seconds: float  # more for one band, if the storage is in DDR


class _Sample(NamedTuple):
    """A layer's needs for one band in the middle of its picture."""

    seconds: float
    tile_bytes: int
    written_rows: int
    write_seconds: float  # more, if the result is in DDR
    reads: tuple[_Read, ...]
    slack: Slack


class RunSearch:
    """Finds the cheapest cut by dynamic programming. Samples are kept, since a tighter search may follow."""

    def __init__(self, layers: Sequence[Layer], cmx_bytes: int) -> None:
        self._layers = layers
        self._small_bytes = cmx_bytes * SMALL_SHARE
        self._writes_rows = [writes_rows(layer) for layer in layers]
        self._shaves = [layer.shaves for layer in layers]
        floors = [layer.least_seconds() for layer in layers]
        self._least_once, self._least_each = ([0, *accumulate(column)] for column in zip(*floors))
        self._samples: dict[tuple[int, int, bool, Pace], _Sample] = {}
        self.lifetimes = lifetimes_of(
            [view.storage for view in layer.views if view.storage.may_enter_cmx] for layer in layers
        )

    def best_runs(self, budget: Sequence[int]) -> list[Run]:
        """`budget` is the CMX that data and SHAVEs may take together during each layer."""
        empty = Ledger.of(budget, self._shaves)
        # For the layers before each `stop`: their least seconds, and their last run.
        seconds, last_runs = [0.0], [Run(0, 0, 1, Pace.WHOLE)]
        for stop in range(1, len(self._layers) + 1):
            least, run = self._best_ending(stop, seconds, empty)
            seconds.append(least)
            last_runs.append(run)
        runs, stop = [], len(self._layers)
        while stop:
            runs.append(last_runs[stop])
            stop = runs[-1].first
        return runs[::-1]

    def _best_ending(self, stop: int, before: Sequence[float], empty: Ledger) -> tuple[float, Run]:
        reach = range(max(stop - _LONGEST_RUN, 0), stop)
        costs, is_crowded = self._costs(reach, 1, Pace.WHOLE, empty)
        best = min([(before[first] + cost, Run(first, stop, 1, Pace.WHOLE)) for first, cost in costs])
        shares = [layer.tail_share for layer in self._layers[max(stop - 3, 0) : stop]]
        paces = [Pace.PAIRS] * (max(shares) > 0) + [Pace.BANDS] * (is_crowded and max(shares[-2:]) < _HEAVY_TAIL_SHARE)
        for pace in paces:
            covered = stop - 1  # a run of one layer needs no bands: its own tiles do the same
            tries = _COUNTS_TRIED
            for bands in _BAND_COUNTS[pace]:
                hopeful = self._hopeful(range(reach.start, covered), stop, bands, before, best[0])
                if hopeful is None:
                    break
                costs, is_crowded = self._costs(range(hopeful, stop), bands, pace, empty)
                best = min(
                    [best, *[(before[first] + cost, Run(first, stop, bands, pace)) for first, cost in costs[1:]]]
                )
                covered = min(covered, stop - len(costs))  # more bands would only compute more of their rows twice
                tries -= len(costs) > 1
                if not (is_crowded and tries):
                    break
        return best

    def _hopeful(self, firsts: range, stop: int, bands: int, before: Sequence[float], to_beat: float) -> int | None:
        """Return the earliest layer from which a run could be quicker, if nothing in it had to wait."""
        once, each = self._least_once, self._least_each
        for first in firsts:
            if before[first] + once[stop] - once[first] + bands * (each[stop] - each[first]) < to_beat:
                return first
        return None

    def _costs(self, reach: range, bands: int, pace: Pace, empty: Ledger) -> tuple[list[tuple[int, float]], bool]:
        """Grow a run backwards from its end. Return the cost from each first layer, and whether CMX ended it."""
        costs: list[tuple[int, float]] = []
        total = hosts = host_seconds = guests = guest_seconds = 0.0
        stop, ledger = reach.stop, empty.copy_of(reach)
        needed_rows: dict[Storage, int] = {}  # the most that a layer of the run reads for one band
        held_rows: dict[Storage, int] = {}  # the height of a band's buffer
        traffic: dict[Storage, float] = {}  # seconds in `total` that are saved if the storage stays in CMX
        unbanded: set[Storage] = set()  # not written or not read by rows, so bands cannot pass through them
        for position in reversed(reach):
            layer = self._layers[position]
            storage = layer.output.storage
            if bands > 1:
                if not self._writes_rows[position]:
                    unbanded.add(storage)
                if layer.rows < bands or (storage in unbanded and storage in needed_rows):
                    break
            first, last = self.lifetimes.get(storage, (0, stop))  # a port outlives every run
            dies_in_run = last < stop
            rows = min(layer.rows, max(needed_rows.get(storage, 0), ceil_div(layer.rows, bands)))
            if rows * bands > _MOST_OVERLAP * layer.rows + 2 * bands:
                break
            sample = self._sample(position, rows, dies_in_run, pace)

            total += bands * (sample.seconds + sample.write_seconds)
            traffic[storage] = traffic.get(storage, 0) + bands * sample.write_seconds
            held_rows[storage] = max(held_rows.get(storage, 0), sample.written_rows, needed_rows.get(storage, 0))
            for read in sample.reads:
                total += bands * read.seconds
                traffic[read.storage] = traffic.get(read.storage, 0) + bands * read.seconds
                needed_rows[read.storage] = max(needed_rows.get(read.storage, 0), read.rows)
                if not read.rows:
                    unbanded.add(read.storage)

            if sample.tile_bytes:
                if costs and sample.tile_bytes > ledger.spare(range(position, position + 1)):
                    return costs, True
                ledger.take(range(position, position + 1), sample.tile_bytes)
            if first == position and dies_in_run:
                # The run now holds the storage's whole life, so it moves into CMX, and its traffic is refunded.
                size = storage.size_bytes
                if bands > 1:
                    size = size * held_rows[storage] * pace.bands_alive // storage.shape[ROW_AXIS]
                if costs and size > ledger.spare(range(first, last + 1)):
                    return costs, True
                ledger.take(range(first, last + 1), size)
                total -= traffic[storage]
            hosts, host_seconds, guests, guest_seconds = map(
                add, (hosts, host_seconds, guests, guest_seconds), sample.slack
            )
            hidden = min(guest_seconds * min(hosts / guests, 1), host_seconds) if guests else 0
            costs.append((position, total - HOSTED_IN_RUN * (bands - 1) * hidden))
        return costs, False

    def _sample(self, position: int, rows: int, dies_in_run: bool, pace: Pace) -> _Sample:
        key = position, rows, dies_in_run, pace
        if key not in self._samples:
            self._samples[key] = self._new_sample(position, rows, dies_in_run, pace)
        return self._samples[key]

    def _new_sample(self, position: int, rows: int, dies_in_run: bool, pace: Pace) -> _Sample:
        layer = self._layers[position]
        storage = layer.output.storage
        cost = layer.cost(rows, pace, output_in_cmx=dies_in_run)
        seconds, write_seconds = cost.seconds, 0.0
        spills = self._spill_chance(storage)
        if dies_in_run and self.lifetimes[storage].first < position:  # an earlier writer may lie outside the run
            write_seconds = spills * (layer.cost(rows, pace, output_in_cmx=False).seconds - seconds)
        elif not dies_in_run and spills < 1 and pace is Pace.WHOLE:
            seconds += (1 - spills) * (layer.cost(rows, pace, output_in_cmx=True).seconds - seconds)

        write_seconds += spills * SECONDS_PER_DDR_BYTE * layer.output.data_bytes * rows / layer.rows

        span = (layer.rows - rows) // 2, (layer.rows + rows) // 2
        reads = []
        for index, (view, read) in enumerate(zip(layer.inputs, layer.input_rows(span))):
            count = max(read[1] - read[0], 1) if read and follows_rows(view) else 0
            size_bytes = view.data_bytes * rows / layer.rows
            more = SECONDS_PER_DDR_BYTE * size_bytes + (
                SECONDS_PER_OPERAND_BYTE * size_bytes if index else cost.fetch_seconds
            )
            reads.append(_Read(view.storage, count, more * self._spill_chance(view.storage)))
        written = layer.written_rows(span)
        return _Sample(seconds, cost.tile_bytes, written[1] - written[0], write_seconds, tuple(reads), cost.slack)

    def _spill_chance(self, storage: Storage) -> float:
        return SMALL_SPILLS if storage.may_enter_cmx and storage.size_bytes <= self._small_bytes else 1
