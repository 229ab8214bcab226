"""Runs of layers, and what they will cost. A run makes its result in bands of rows, and keeps its insides in CMX.

Bands overlap by the rows that kernels need, and those are computed twice. In return no band depends on another, and
the junk rows that the engine writes at a cut always have room. Two bands can also take turns, layer by layer, so that
the SHAVEs work on one while the engine works on the other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from ncc.backends.myriad.cost.biases import (
    EXIT_TILES,
    HOSTED_IN_RUN,
    IDLE_HOSTS_NEEDED,
    SHARED_IN_PAIRS,
    STAGING_DOUBT,
)
from ncc.backends.myriad.cost.formula import EMPTY_STAGE_SECONDS, YARDSTICK
from ncc.backends.myriad.program.layers import Layer, Load, Pace
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View
from ncc.backends.myriad.schedule.lifetimes import Lifetime
from ncc.backends.myriad.targets import SLICE_BYTES
from ncc.compiler.records import NamedTuple

_MOST_OVERLAP = 1.75  # times its share of the rows, that a layer may compute for a band
_MOST_FOREIGN_ROWS = 16  # of a storage outside a view of it, such as a padded picture's border
_STAGE = YARDSTICK.stage_seconds
_COPY_RATE = YARDSTICK.copy_bytes_per_second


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


class Traffic(NamedTuple):
    """What a band pays for a whole tensor."""

    storage: Storage
    direct: float  # if it is in DDR, and stages read or write it there
    clashes: float = 0  # the guests that then meet DDR
    ddr_copy: float = 0  # the seconds of copies that write it there, if they run alone
    cmx_copy: float = 0
    staging: float = 0  # those of copies that would do instead of `direct`


class Estimate(NamedTuple):
    """A run's cost, but for the whole tensors that it touches."""

    first: int
    seconds: float
    hidden: float  # what pairs of stages have taken off those, if CMX has room for all
    cmx_bytes: float  # for bands, tiles and SHAVEs
    traffic: list[Traffic]
    exposure: float  # the share of a copy that will find no host
    clash: float  # the seconds in which a host reads its weights, and a guest that meets DDR waits

    def price(self, traffic: Traffic, in_cmx: bool) -> float:
        _, seconds, clashes, ddr_copy, cmx_copy, staging = traffic
        if in_cmx:
            return self.exposure * cmx_copy
        if staging:
            return min(seconds, self._copying(staging) + STAGING_DOUBT * staging)
        return seconds + clashes * self.clash + (ddr_copy and self._copying(ddr_copy))

    def _copying(self, seconds: float) -> float:
        return self.exposure * seconds + (1 - self.exposure) * min(seconds, self.clash)


class _Member(NamedTuple):
    """What an estimate needs to know of a layer."""

    load: Load
    storage: Storage
    lifetime: Lifetime | None  # of that storage, if it may enter CMX
    writes_rows: bool
    reads: tuple[tuple[Storage, float, float, float], ...]  # rows and bytes for each row made, and rows more


class Estimator:
    """Prices runs from their layers' loads, with no search for tiles."""

    def __init__(self, layers: Sequence[Layer], lifetimes: Mapping[Storage, Lifetime]) -> None:
        self._layers, self._lifetimes = layers, lifetimes
        self._members: list[_Member | None] = [None] * len(layers)

    def _member(self, position: int) -> _Member:
        layer = self._layers[position]
        reads = tuple(
            (view.storage, step * follows_rows(view), view.data_bytes / layer.rows, more)
            for view, (step, more) in zip(layer.inputs, layer.reaches())
        )
        storage = layer.output.storage
        member = _Member(layer.load(), storage, self._lifetimes.get(storage), writes_rows(layer), reads)
        self._members[position] = member
        return member

    def grown(self, reach: range, bands: int, pace: Pace) -> Iterator[Estimate]:
        """Grow a run backwards from the end of `reach`, and price it from each first layer."""
        stop, is_paired = reach.stop, pace is Pace.PAIRS
        edges = 0.5 if bands == 2 else 1  # of a band, that are cuts
        mean = (bands - 1) / bands / edges  # the average band's overlap, over the largest's
        needed: dict[Storage, float] = {}  # the most rows that a layer of the run reads for one band
        held: dict[Storage, float] = {}  # the height of a band's buffer
        unbanded: set[Storage] = set()  # not written or not read by rows, so bands cannot pass through them
        traffic: list[Traffic] = []
        peaks: list[float] = []  # the bytes in CMX during each layer, from the last
        overlap = _Overlap(is_paired)
        seconds = all_hosts = weights = 0.0
        shaves = 0
        for position in reversed(reach):
            layer = self._layers[position]
            if layer.rows < bands:
                return
            load, storage, lifetime, is_by_rows, reads = self._members[position] or self._member(position)
            if not is_by_rows:
                unbanded.add(storage)
            share, wanted = layer.rows / bands, needed.get(storage, 0)
            if (storage in needed and storage in unbanded) or wanted > _MOST_OVERLAP * share + 2:
                return
            tallest = min(layer.rows, max(wanted, share))
            rows = share + (tallest - share) * mean
            junk = load.junk_rows * (bands - 1) / bands

            hosts = max(load.hosts, load.row_hosts * rows)
            host_seconds = hosts * load.host_seconds + (rows + junk) * load.host_row_seconds
            guest_seconds = load.guests * YARDSTICK.software_start_seconds + rows * load.guest_row_seconds
            seconds += host_seconds + guest_seconds + _STAGE * (hosts + load.guests)
            all_hosts, weights = (
                all_hosts + hosts,
                weights + hosts * (load.host_seconds - YARDSTICK.engine_start_seconds),
            )
            overlap.precede(hosts, host_seconds, load.guests, guest_seconds)

            for index, (source, step, row_bytes, more) in enumerate(reads):
                needed[source] = max(needed.get(source, 0), step * tallest + more * edges)
                if not step:
                    unbanded.add(source)
                if index == 0 and hosts:
                    waiting = max(load.lead_seconds, rows * (load.fetch_row_seconds - load.host_row_seconds))
                    waiting += load.clash * rows * load.fetch_row_seconds
                    staging = hosts / load.sharers * EMPTY_STAGE_SECONDS + rows * load.staging_row_seconds
                    traffic.append(Traffic(source, waiting, 0, 0, 0, staging if load.staging_row_seconds else 0))
                else:
                    traffic.append(
                        Traffic(source, rows * row_bytes * load.operand_byte_seconds, is_paired or hosts > 1)
                    )

            made_rows = math.ceil(tallest) + load.junk_rows * edges
            tile_bytes = load.tile_row_bytes * made_rows
            size_bytes = rows * load.row_bytes
            starts, moving = EMPTY_STAGE_SECONDS * (hosts if hosts and load.guests else 1), size_bytes / _COPY_RATE
            to_cmx = (starts + moving) * load.copies_to_cmx
            if load.copies_to_ddr:
                traffic.append(Traffic(storage, 0, 0, starts + YARDSTICK.slow * moving, to_cmx))
            else:
                traffic.append(Traffic(storage, size_bytes * load.operand_byte_seconds, 1, 0, to_cmx))
            held[storage] = max(held.get(storage, 0), math.ceil(tallest) if tile_bytes else made_rows)
            is_inside = lifetime is not None and lifetime.last < stop
            if not is_inside and load.copies_to_ddr:
                tile_bytes += (EXIT_TILES if hosts else 1) * load.row_bytes * made_rows
            peaks.append(tile_bytes if made_rows <= load.most_rows else math.inf)
            if lifetime and is_inside and lifetime.first == position:
                # The run now holds the storage's whole life, so only its bands exist.
                traffic = [each for each in traffic if each.storage is not storage]
                size = storage.size_bytes * held[storage] / storage.shape[ROW_AXIS]
                for index in range(stop - 1 - lifetime.last, len(peaks)):
                    peaks[index] += size * pace.bands_alive
                if is_paired:
                    peaks[stop - 1 - lifetime.last] -= size * SHARED_IN_PAIRS
                    peaks[-1] -= size * SHARED_IN_PAIRS
            shaves = max(shaves, layer.shaves)
            if position < stop - 1:
                hidden, exposure = overlap.hidden(bands)
                cmx_bytes, clash = max(peaks) + SLICE_BYTES * shaves, YARDSTICK.clash * weights / (all_hosts or 1)
                yield Estimate(position, bands * seconds - hidden, hidden, cmx_bytes, traffic, exposure, clash)


class _Overlap:
    """How much of one band's software the run's hosts will hide. Layers are added from the last to the first."""

    __slots__ = ("_first", "_idle", "_is_paired", "_last", "_saved", "_waiting", "_wrapped")

    def __init__(self, is_paired: bool) -> None:
        self._is_paired, self._saved, self._idle = is_paired, 0.0, 0.0
        self._waiting = self._wrapped = (0.0, 0.0)  # guests and their seconds: before the first hosts, after the last
        self._first = self._last = (0.0, 0.0)  # the hosts that the first and the last engine layer have to spare

    def precede(self, hosts: float, host_seconds: float, guests: float, guest_seconds: float) -> None:
        count, seconds = self._waiting
        if not hosts:
            self._waiting = count + guests, seconds + guest_seconds
            return
        spare = hosts, host_seconds
        if guests:  # all but the last tile's ride on the layer's own hosts
            own = 1 - 1 / hosts
            if own > 0:
                self._saved += own * _saving(guests, guest_seconds, hosts, host_seconds)
                used = own * min(guests, hosts)
                spare = hosts - used, host_seconds * (1 - used / hosts)
            count, seconds = count + guests / hosts, seconds + guest_seconds / hosts
        self._idle += spare[0]
        if not self._last[0]:
            self._wrapped, self._last = (count, seconds), spare
        elif count and self._is_paired:
            self._saved += (_saving(count, seconds, *spare) + _saving(count, seconds, *self._first)) / 2
            self._idle -= count
        self._first, self._waiting = spare, (0.0, 0.0)

    def hidden(self, bands: int) -> tuple[float, float]:
        """Return the seconds that all bands save, and the share of a further copy that would run alone."""
        count, seconds = self._waiting[0] + self._wrapped[0], self._waiting[1] + self._wrapped[1]
        between = _saving(count, seconds, *self._first)
        if self._is_paired:
            between = (between + _saving(count, seconds, *self._last)) / 2
        elif self._waiting[0]:
            between = _saving(*self._wrapped, *self._first) + _saving(*self._waiting, *self._last)
        hosted = min(max(self._idle - count, 0) / IDLE_HOSTS_NEEDED, 1) * HOSTED_IN_RUN * (bands - 1) / bands
        return bands * self._saved + (bands - 1) * between, 1 - hosted


def _saving(guests: float, guest_seconds: float, hosts: float, host_seconds: float) -> float:
    if not (guests and hosts):
        return 0
    return min(guests, hosts) * (_STAGE + min(guest_seconds / guests, host_seconds / hosts))
