"""The exact rows that each layer of a run makes in each band, and the CMX buffers that hold them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ncc.backends.myriad.program.layers import Band, Layer, Span
from ncc.backends.myriad.program.views import ROW_AXIS, Storage, View
from ncc.backends.myriad.schedule.lifetimes import Lifetime
from ncc.backends.myriad.schedule.runs import Run, follows_rows, writes_rows
from ncc.compiler.records import NamedTuple


class BandWork(NamedTuple):
    band: Band
    spans: dict[int, Span]  # for each layer that has rows in this band, in order


def cut_bands(run: Run, layers: Sequence[Layer], lifetimes: Mapping[Storage, Lifetime]) -> list[BandWork]:
    """Bands go from the bottom up, so that junk above one lands on rows that are yet to be made."""
    if run.bands == 1:
        return [BandWork(Band({}), {position: (0, layers[position].rows) for position in run.positions})]
    # A storage that nothing outside the run touches is never whole: it exists only as each band's buffer.
    written = (layers[position].output.storage for position in run.positions)
    inner = {storage for storage in written if storage in lifetimes and run.contains(lifetimes[storage])}
    return [_band(index, run, layers, inner) for index in reversed(range(run.bands))]


def in_turn(run: Run, bands: Sequence[BandWork]) -> Iterator[tuple[int, Band, Span]]:
    """Yield each layer's position, band and rows in the order in which they run."""
    together = run.pace.bands_alive
    for first in range(0, len(bands), together):
        for position in run.positions:
            for band, spans in bands[first : first + together]:
                if position in spans:
                    yield position, band, spans[position]


def _band(index: int, run: Run, layers: Sequence[Layer], inner: set[Storage]) -> BandWork:
    """Work back from the band's share of the run's results. Rows are counted in storages, not in views."""
    needed: dict[Storage, Span] = {}  # the rows that later layers of this band read
    held: dict[Storage, Span] = {}  # the rows of each buffer, junk included
    spans: dict[int, Span] = {}

    def share(rows: int) -> Span:
        return rows * index // run.bands, rows * (index + 1) // run.bands

    for position in reversed(run.positions):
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
    """Return the row of its storage at which the view begins."""
    assert view.start is not None
    return view.start[ROW_AXIS]


def _include(hulls: dict[Storage, Span], storage: Storage, span: Span, top: int) -> None:
    """Widen the storage's hull to cover `span`, whose rows are counted from `top`."""
    first, stop = span[0] + top, span[1] + top
    if first < stop:
        known = hulls.get(storage, (first, stop))
        hulls[storage] = min(first, known[0]), max(stop, known[1])
