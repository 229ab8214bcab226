"""Choosing the whole tensors that stay in CMX, from the room that the bands leave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ncc.backends.myriad.program.layers import Layer, Room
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
    on_chip: set[Storage] = set()
    for storage in cmx.candidates():
        if cmx.admit(storage):
            on_chip.add(storage)
    return cmx.rooms(on_chip)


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
        shaves = [layer.shaves for layer in layers]
        self._ledger = Ledger(budget, shaves, sorted({0, *shaves}))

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
            self._ledger.take(lifetimes[storage].span, size)

        self._tile_bytes = [0] * len(layers)
        for position in range(len(layers)):
            self._set_tiles(position, self._tiles_needed(position, output_on_chip=False))

    def candidates(self) -> list[Storage]:
        """Return the whole tensors: those inside a run first, then by traffic saved for each byte and layer held."""
        saved_bytes = {storage: 0 for storage in self._lifetimes if storage not in self._band_bytes}
        for layer in self._layers:
            for view in layer.views:
                if view.storage in saved_bytes:
                    saved_bytes[view.storage] += view.data_bytes

        def merit(storage: Storage) -> tuple[bool, float]:
            first, last = self._lifetimes[storage]
            is_inside_run = self._run_at[first] is self._run_at[last]
            return is_inside_run, saved_bytes[storage] / storage.size_bytes / len(self._span_of(storage))

        return sorted(saved_bytes, key=merit, reverse=True)

    def admit(self, storage: Storage) -> bool:
        """Keep the tensor in CMX if it fits, and return whether it does."""
        span = self._span_of(storage)
        if storage.size_bytes > self._budget[span.start]:
            return False
        # A layer that can write straight into the tensor needs no tiles.
        writers = [position for position in span if self._layers[position].output.storage is storage]
        before = [self._tile_bytes[position] for position in writers]
        for position in writers:
            self._set_tiles(position, self._tiles_needed(position, output_on_chip=True))
        if storage.size_bytes <= self._ledger.spare(span):
            self._ledger.take(span, storage.size_bytes)
            return True
        for position, size in zip(writers, before):
            self._set_tiles(position, size)
        return False

    def rooms(self, on_chip: set[Storage]) -> list[Room]:
        """A layer's tiles may have what was set aside for them, and all that nothing else took."""
        in_cmx = on_chip | self._band_bytes.keys()
        rooms = []
        for position, (rows, tile_bytes) in enumerate(zip(self._rows, self._tile_bytes)):
            spare_bytes = tile_bytes + self._ledger.spare(range(position, position + 1))
            rooms.append(Room(rows, max(spare_bytes, _LEAST_SPARE_BYTES), in_cmx))
        return rooms

    def _span_of(self, storage: Storage) -> range:
        """A whole tensor that a band touches is alive from the run's first band to its last."""
        first, last = self._lifetimes[storage]
        head, tail = self._run_at[first], self._run_at[last]
        return range(head.first if head.bands > 1 else first, tail.stop if tail.bands > 1 else last + 1)

    def _tiles_needed(self, position: int, output_on_chip: bool) -> int:
        """A band's junk rows have no room in a whole tensor, so a layer in bands keeps its tiles for one."""
        layer, rows = self._layers[position], self._rows[position]
        is_direct = layer.output.storage in self._band_bytes or (output_on_chip and self._run_at[position].bands == 1)
        return layer.tile_bytes(rows, is_direct) if rows else 0

    def _set_tiles(self, position: int, size: int) -> None:
        self._ledger.take(range(position, position + 1), size - self._tile_bytes[position])
        self._tile_bytes[position] = size
