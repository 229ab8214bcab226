"""Choosing the whole tensors that stay in CMX, from the room that the bands leave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ncc.backends.myriad.program.layers import Layer, Room
from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.schedule.bands import BandWork
from ncc.backends.myriad.schedule.ledger import Ledger
from ncc.backends.myriad.schedule.runs import Run

_LEAST_SPARE_BYTES = 32 * 1024  # below this, tiles get so small that their number explodes


def assign_rooms(
    layers: Sequence[Layer],
    runs: Sequence[tuple[Run, Sequence[BandWork]]],
    lifetimes: Mapping[Storage, tuple[int, int]],
    budget: Sequence[int],
) -> tuple[list[Room], set[Storage]]:
    """Return each layer's room, and the storages that move from BSS into CMX."""
    shaves = [layer.shaves for layer in layers]
    ledger = Ledger(budget, shaves, sorted({0, *shaves}))
    rows = [0] * len(layers)
    run_at = [run for run, _ in runs for _ in range(run.first, run.stop)]
    banded: dict[Storage, int] = {}
    for _, bands in runs:
        for band, spans in bands:
            for storage, (buffer, _) in band.buffers.items():
                banded[storage] = max(banded.get(storage, 0), buffer.size_bytes)
            for position, (first, stop) in spans.items():
                rows[position] = max(rows[position], stop - first)
    for storage, size in banded.items():
        ledger.take(range(lifetimes[storage][0], lifetimes[storage][1] + 1), size)

    def span_of(storage: Storage) -> range:
        """A whole tensor that a band touches is alive from the run's first band to its last."""
        first, last = lifetimes[storage]
        head, tail = run_at[first], run_at[last]
        return range(head.first if head.bands > 1 else first, tail.stop if tail.bands > 1 else last + 1)

    def tile_bytes(position: int, output_in_cmx: bool) -> int:
        layer = layers[position]
        in_cmx = layer.output.storage in banded or (output_in_cmx and run_at[position].bands == 1)
        return layer.tile_bytes(rows[position], in_cmx) if rows[position] else 0

    tiles = [tile_bytes(position, False) for position in range(len(layers))]

    def set_tiles(position: int, size: int) -> None:
        ledger.take(range(position, position + 1), size - tiles[position])
        tiles[position] = size

    for position, size in enumerate(tiles):
        ledger.take(range(position, position + 1), size)

    saved_bytes = dict.fromkeys(lifetimes, 0)
    for layer in layers:
        for view in (layer.output, *layer.inputs):
            if view.storage in saved_bytes:
                saved_bytes[view.storage] += view.data_bytes

    def merit(storage: Storage) -> tuple[bool, float]:
        first, last = lifetimes[storage]
        return run_at[first] is run_at[last], saved_bytes[storage] / storage.size_bytes / len(span_of(storage))

    on_chip: set[Storage] = set()
    for storage in sorted((storage for storage in lifetimes if storage not in banded), key=merit, reverse=True):
        span = span_of(storage)
        if storage.size_bytes > budget[span.start]:
            continue
        # A layer that can write straight into the tensor needs no tiles.
        before = {position: tiles[position] for position in span if layers[position].output.storage is storage}
        for position in before:
            set_tiles(position, tile_bytes(position, True))
        if storage.size_bytes <= ledger.spare(span):
            on_chip.add(storage)
            ledger.take(span, storage.size_bytes)
        else:
            for position, size in before.items():
                set_tiles(position, size)
    in_cmx = on_chip | banded.keys()
    spare = (ledger.spare(range(position, position + 1)) + size for position, size in enumerate(tiles))
    return [Room(count, max(size, _LEAST_SPARE_BYTES), in_cmx) for count, size in zip(rows, spare)], on_chip
