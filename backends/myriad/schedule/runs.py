"""Cutting the layers into runs. A run makes its result in bands of rows, and what lies inside it never leaves CMX.

Bands overlap by the rows that kernels need, and those are computed twice. In return no band depends on another, and
the junk rows that the engine writes at a cut always have room.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ncc.backends.myriad.cost import YARDSTICK
from ncc.backends.myriad.program.layers import Layer
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View
from ncc.backends.myriad.schedule.ledger import Ledger
from ncc.backends.myriad.schedule.lifetimes import Lifetime, lifetimes_of
from ncc.compiler.numerics import ceil_div

_LONGEST_RUN = 12  # keeps the search linear; whole tensors can still stay in CMX between runs
_BAND_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32, 44, 64, 96, 128, 192, 256, 384, 512)
_MOST_FOREIGN_ROWS = 16  # of a storage outside a view of it, such as a padded picture's border
# Most DDR traffic hides behind the engine's work, and a small tensor between two runs will probably get CMX.
_SECONDS_PER_DDR_BYTE = 0.7 / YARDSTICK.ddr_bytes_per_second
_SMALL_SHARE, _SMALL_DISCOUNT = 4, 0.3


class Run(NamedTuple):
    first: int
    stop: int
    bands: int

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
    seconds: float  # for one band, if the storage is in DDR; for all bands if `rows` is 0


class _Sample(NamedTuple):
    """A layer's needs for one band in the middle of its picture."""

    seconds: float
    tile_bytes: int
    written_rows: int
    write_seconds: float
    reads: tuple[_Read, ...]


class RunSearch:
    """Finds the cheapest cut by dynamic programming. Samples are kept, since a tighter search may follow."""

    def __init__(self, layers: Sequence[Layer], cmx_bytes: int) -> None:
        self._layers = layers
        self._small_bytes = cmx_bytes // _SMALL_SHARE
        self._writes_rows = [writes_rows(layer) for layer in layers]
        self._shaves = [layer.shaves for layer in layers]
        self._levels = sorted({0, *self._shaves})
        self._samples: dict[tuple[int, int, bool], _Sample] = {}
        self.lifetimes = lifetimes_of(
            [view.storage for view in layer.views if view.storage.may_enter_cmx] for layer in layers
        )

    def best_runs(self, budget: Sequence[int]) -> list[Run]:
        """`budget` is the CMX that data and SHAVEs may take together during each layer."""
        # For the layers before each `stop`: their least seconds, and the first layer and the bands of their last run.
        best: list[tuple[float, int, int]] = [(0, 0, 0)]
        for stop in range(1, len(self._layers) + 1):
            choices = []
            for bands in _BAND_COUNTS:
                costs, ran_out_of_cmx = self._costs(stop, bands, budget)
                # A run of one layer needs no bands: its own tiles do the same.
                useful = costs[1:] if bands > 1 else costs
                choices += [(best[first][0] + cost, first, bands) for first, cost in useful]
                if not ran_out_of_cmx:  # more bands would only compute more rows twice
                    break
            best.append(min(choices))
        runs, stop = [], len(self._layers)
        while stop:
            _, first, bands = best[stop]
            runs.append(Run(first, stop, bands))
            stop = first
        return runs[::-1]

    def _costs(self, stop: int, bands: int, budget: Sequence[int]) -> tuple[list[tuple[int, float]], bool]:
        """Grow a run backwards from `stop`. Return the cost from each first layer, and whether CMX ended it."""
        costs: list[tuple[int, float]] = []
        total = 0.0
        ledger = Ledger(budget, self._shaves, self._levels)
        needed_rows: dict[Storage, int] = {}  # the most that a layer of the run reads for one band
        held_rows: dict[Storage, int] = {}  # the height of a band's buffer
        traffic: dict[Storage, float] = {}  # seconds in `total` that are saved if the storage stays in CMX
        unbanded: set[Storage] = set()  # not written or not read by rows, so bands cannot pass through them
        for position in range(stop - 1, max(stop - _LONGEST_RUN, 0) - 1, -1):
            layer = self._layers[position]
            storage = layer.output.storage
            if bands > 1:
                if not self._writes_rows[position]:
                    unbanded.add(storage)
                if layer.rows < bands or (storage in unbanded and storage in traffic):
                    break
            first, last = self.lifetimes.get(storage, (0, stop))  # a port outlives every run
            dies_in_run = last < stop
            rows = min(layer.rows, max(needed_rows.get(storage, 0), ceil_div(layer.rows, bands)))
            sample = self._sample(position, rows, dies_in_run)

            total += bands * (sample.seconds + sample.write_seconds)
            traffic[storage] = traffic.get(storage, 0) + bands * sample.write_seconds
            held_rows[storage] = max(held_rows.get(storage, 0), sample.written_rows, needed_rows.get(storage, 0))
            for read in sample.reads:
                seconds = read.seconds * (bands if read.rows else 1)
                total += seconds
                traffic[read.storage] = traffic.get(read.storage, 0) + seconds
                needed_rows[read.storage] = max(needed_rows.get(read.storage, 0), read.rows)
                if not read.rows:
                    unbanded.add(read.storage)

            if sample.tile_bytes:
                ledger.take(range(position, position + 1), sample.tile_bytes)
            if first == position and dies_in_run:
                # The run now holds the storage's whole life, so it moves into CMX, and its traffic is refunded.
                size = storage.size_bytes
                if bands > 1:
                    size = size * held_rows[storage] // storage.shape[ROW_AXIS]
                if costs and size > ledger.spare(range(first, last + 1)):
                    return costs, True
                ledger.take(range(first, last + 1), size)
                total -= traffic[storage]
            costs.append((position, total))
        return costs, False

    def _sample(self, position: int, rows: int, output_in_cmx: bool) -> _Sample:
        key = position, rows, output_in_cmx
        if key not in self._samples:
            layer = self._layers[position]
            span = (layer.rows - rows) // 2, (layer.rows + rows) // 2
            reads = []
            for view, read in zip(layer.inputs, layer.input_rows(span)):
                if read and follows_rows(view):
                    count = max(read[1] - read[0], 1)
                    reads.append(_Read(view.storage, count, self._ddr_seconds(view) * count / view.shape[ROW_AXIS]))
                else:
                    reads.append(_Read(view.storage, 0, self._ddr_seconds(view)))
            written = layer.written_rows(span)
            self._samples[key] = _Sample(
                layer.seconds(rows, output_in_cmx),
                layer.tile_bytes(rows, output_in_cmx),
                written[1] - written[0],
                self._ddr_seconds(layer.output) * rows / layer.rows,
                tuple(reads),
            )
        return self._samples[key]

    def _ddr_seconds(self, view: View) -> float:
        is_small = view.storage.is_scratch and view.storage.size_bytes <= self._small_bytes
        return view.data_bytes * _SECONDS_PER_DDR_BYTE * (_SMALL_DISCOUNT if is_small else 1)
