"""Choosing the whole tensors that stay in CMX, from the room that the bands leave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ncc.backends.myriad.cost.biases import SECONDS_PER_OPERAND_BYTE
from ncc.backends.myriad.program.layers import Cost, Layer, Pace, Room
from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.schedule.bands import BandWork
from ncc.backends.myriad.schedule.ledger import Ledger
from ncc.backends.myriad.schedule.lifetimes import Lifetime
from ncc.backends.myriad.schedule.runs import Run

_LEAST_SPARE_BYTES = 32 * 1024  # below this, tiles get so small that their number explodes


def assign_rooms(
    layers: Sequence[Layer],
    runs: Sequence[tuple[Run, Sequence[BandWork]]],
    lifetimes: Mapping[Storage, Lifetime],
    budget: Sequence[int],
) -> list[Room]:
    """Return each layer's room, which names the storages that move from BSS into CMX."""
    cmx = _Occupancy(layers, runs, lifetimes, budget)
    for storage in cmx.candidates():
        cmx.admit(storage)
    return cmx.rooms()


class _Occupancy:
    """What is in CMX during each layer: at first its bands and tiles, then also the whole tensors admitted."""

    def __init__(
        self,
        layers: Sequence[Layer],
        runs: Sequence[tuple[Run, Sequence[BandWork]]],
        lifetimes: Mapping[Storage, Lifetime],
        budget: Sequence[int],
    ) -> None:
        self._layers, self._lifetimes, self._budget = layers, lifetimes, budget
        self._run_at = [run for run, _ in runs for _ in run.positions]
        self._ledger = Ledger.of(budget, [layer.shaves for layer in layers])

        # Every band of a run gets the room of its largest.
        self._rows = [0] * len(layers)
        self._band_bytes: dict[Storage, int] = {}
        for _, bands in runs:
            for band, spans in bands:
                for storage, (buffer, _) in band.buffers.items():
                    self._band_bytes[storage] = max(self._band_bytes.get(storage, 0), buffer.size_bytes)
                for position, (first, stop) in spans.items():
                    self._rows[position] = max(self._rows[position], stop - first)
        for storage, size in self._band_bytes.items():
            self._ledger.take(lifetimes[storage].span, size * self._run_at[lifetimes[storage].first].pace.bands_alive)

        self._writers: dict[Storage, list[int]] = defaultdict(list)
        for position, layer in enumerate(layers):
            self._writers[layer.output.storage].append(position)
        self.on_chip: set[Storage] = set(self._band_bytes)
        self._tile_bytes = [0] * len(layers)
        for position in range(len(layers)):
            self._set_tiles(position, self._cost(position).tile_bytes)

    def candidates(self) -> list[Storage]:
        """Return the whole tensors: those inside a run first, then by time saved for each byte and layer held."""
        saved = {storage: 0.0 for storage in self._lifetimes if storage not in self._band_bytes}
        for position, layer in enumerate(self._layers):
            cost, bands = self._cost(position), self._run_at[position].bands
            if layer.output.storage in saved:
                saved[layer.output.storage] += bands * (
                    cost.seconds - self._cost(position, layer.output.storage).seconds
                )
            for index, view in enumerate(layer.inputs):
                if view.storage in saved:
                    saved[view.storage] += SECONDS_PER_OPERAND_BYTE * view.data_bytes + (
                        0 if index else bands * cost.fetch_seconds
                    )

        def merit(storage: Storage) -> tuple[bool, float]:
            first, last = self._lifetimes[storage]
            is_inside_run = self._run_at[first] is self._run_at[last]
            return is_inside_run, saved[storage] / storage.size_bytes / len(self._span_of(storage))

        return sorted(saved, key=merit, reverse=True)

    def admit(self, storage: Storage) -> None:
        """Keep the tensor in CMX if it fits."""
        span = self._span_of(storage)
        if storage.size_bytes > self._budget[span.start]:
            return
        # A layer that can write straight into the tensor needs no tiles.
        writers = self._writers[storage]
        before = [self._tile_bytes[position] for position in writers]
        for position in writers:
            self._set_tiles(position, self._cost(position, storage).tile_bytes)
        if storage.size_bytes <= self._ledger.spare(span):
            self._ledger.take(span, storage.size_bytes)
            self.on_chip.add(storage)
            return
        for position, size in zip(writers, before):
            self._set_tiles(position, size)

    def rooms(self) -> list[Room]:
        """A layer's tiles may have what was set aside for them, and all that nothing else took."""
        rooms = []
        for position, (rows, tile_bytes, run) in enumerate(zip(self._rows, self._tile_bytes, self._run_at)):
            spare_bytes = tile_bytes + self._ledger.spare(range(position, position + 1))
            rooms.append(Room(rows, max(spare_bytes, _LEAST_SPARE_BYTES), self.on_chip, run.pace))
        return rooms

    def _span_of(self, storage: Storage) -> range:
        """A whole tensor that a band touches is alive from the run's first band to its last."""
        first, last = self._lifetimes[storage]
        head, tail = self._run_at[first], self._run_at[last]
        return range(head.first if head.bands > 1 else first, tail.stop if tail.bands > 1 else last + 1)

    def _cost(self, position: int, admitted: Storage | None = None) -> Cost:
        """A band's junk rows have no room in a whole tensor, so a layer in bands keeps its tiles for one."""
        layer, rows, pace = self._layers[position], self._rows[position], self._run_at[position].pace
        storage = layer.output.storage
        is_direct = storage in self._band_bytes or (storage is admitted and pace is Pace.WHOLE)
        return layer.cost(rows, pace, is_direct) if rows else Cost(0, 0)

    def _set_tiles(self, position: int, size: int) -> None:
        self._ledger.take(range(position, position + 1), size - self._tile_bytes[position])
        self._tile_bytes[position] = size
