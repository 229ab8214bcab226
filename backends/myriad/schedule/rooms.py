"""The CMX that whole tensors and bands leave to each layer's tiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from itertools import accumulate

from ncc.backends.myriad.cost.biases import SHARED_IN_PAIRS
from ncc.backends.myriad.program.layers import Layer, Pace, Room
from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.schedule.bands import BandWork
from ncc.backends.myriad.schedule.lifetimes import Lifetime
from ncc.backends.myriad.schedule.runs import Run
from ncc.backends.myriad.targets import SLICE_BYTES

_LEAST_SPARE_BYTES = 32 * 1024  # below this, tiles get so small that their number explodes


def assign_rooms(
    layers: Sequence[Layer],
    runs: Sequence[tuple[Run, Sequence[BandWork]]],
    resident: Set[Storage],
    lifetimes: Mapping[Storage, Lifetime],
    budget: Sequence[int],
) -> list[Room]:
    """Every band of a run gets the room of its largest."""
    run_at = [run for run, _ in runs for _ in run.positions]
    rows = [0] * len(layers)
    band_bytes: dict[Storage, int] = {}
    for _, bands in runs:
        for band, spans in bands:
            for storage, (buffer, _) in band.buffers.items():
                band_bytes[storage] = max(band_bytes.get(storage, 0), buffer.size_bytes)
            for position, (first, stop) in spans.items():
                rows[position] = max(rows[position], stop - first)

    changes = [0] * (len(layers) + 1)  # in the bytes that are alive

    def hold(first: int, stop: int, size: int) -> None:
        changes[first] += size
        changes[stop] -= size

    for storage in resident:  # one that a band touches is alive from the run's first band to its last
        first, last = lifetimes[storage]
        hold(run_at[first].first, run_at[last].stop, storage.size_bytes)
    for storage, size in band_bytes.items():
        first, last = lifetimes[storage]
        hold(first, last + 1, size * run_at[first].pace.bands_alive)
        if run_at[first].pace is Pace.PAIRS:
            hold(first, first + 1, -int(size * SHARED_IN_PAIRS))
            hold(last, last + 1, -int(size * SHARED_IN_PAIRS))
    on_chip = {*resident, *band_bytes}
    return [
        Room(height, max(limit - SLICE_BYTES * layer.shaves - alive, _LEAST_SPARE_BYTES), on_chip, run.pace)
        for layer, height, run, limit, alive in zip(layers, rows, run_at, budget, accumulate(changes))
    ]
