"""The exact rows that each layer of a run makes in each band, and the CMX buffers that hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ncc.backends.myriad.program.layers import Band, Layer, Span
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View
from ncc.backends.myriad.schedule.runs import Run, follows_rows, writes_rows


class BandWork(NamedTuple):
    band: Band
    spans: dict[int, Span]  # for each layer that has rows in this band, in order


def cut_bands(run: Run, layers: Sequence[Layer], lifetimes: Mapping[Storage, tuple[int, int]]) -> list[BandWork]:
    positions = range(run.first, run.stop)
    if run.bands == 1:
        return [BandWork(Band({}), {position: (0, layers[position].rows) for position in positions})]
    written = (layers[position].output.storage for position in positions)
    inner = {s for s in written if s in lifetimes and run.first <= lifetimes[s][0] and lifetimes[s][1] < run.stop}
    return [_band(index, run, layers, inner) for index in range(run.bands)]


def _band(index: int, run: Run, layers: Sequence[Layer], inner: set[Storage]) -> BandWork:
    """Work back from the band's share of the run's results. Rows are counted in storages, not in views."""
    needed: dict[Storage, Span] = {}
    held: dict[Storage, Span] = {}
    spans: dict[int, Span] = {}

    def share(rows: int) -> Span:
        return rows * index // run.bands, rows * (index + 1) // run.bands

    for position in reversed(range(run.first, run.stop)):
        layer = layers[position]
        storage = layer.output.storage
        if writes_rows(layer):
            if storage not in inner:
                _include(needed, storage, share(storage.shape[ROW_AXIS]), 0)
            first, stop = needed.get(storage, (0, 0))
            top = _top(layer.output)
            span = max(first - top, 0), min(stop - top, layer.rows)
        else:
            span = share(layer.rows)
        if span[0] >= span[1]:
            continue
        spans[position] = span
        if storage in inner:
            _include(held, storage, layer.written_rows(span), _top(layer.output))
        for view, rows in zip(layer.inputs, layer.input_rows(span)):
            if rows and follows_rows(view):
                _include(needed, view.storage, rows, _top(view))

    buffers = {storage: (storage.with_rows(stop - first), first) for storage, (first, stop) in held.items()}
    return BandWork(Band(buffers), dict(reversed(spans.items())))


def _top(view: View) -> int:
    assert view.start is not None
    return view.start[ROW_AXIS]


def _include(hulls: dict[Storage, Span], storage: Storage, span: Span, top: int) -> None:
    first, stop = span[0] + top, span[1] + top
    if first < stop:
        known = hulls.get(storage, (first, stop))
        hulls[storage] = min(first, known[0]), max(stop, known[1])
