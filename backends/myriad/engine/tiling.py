"""Choosing an engine layer's tiles by cost."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ncc.backends.myriad.cost import DDR_CONTENTION, YARDSTICK
from ncc.backends.myriad.engine.axes import Cut, spans
from ncc.backends.myriad.engine.geometry import COLUMN_ALIGNMENT, Geometry, Part
from ncc.backends.myriad.program.views import aligned_pitch
from ncc.compiler.numerics import ceil_div

_NARROWINGS = (1, 2, 4, 16, 256)  # divisors of the widest tile, tried in turn
_WORTH_NARROWING = 1.3  # times the seconds that unlimited room would allow
_LAST_NARROWING_FOR_SPEED = 4  # those after it serve only to make a tile fit
_EXTRA_ROW_SPLITS = 3  # more tiles than are needed can pay, since the last tile's tail runs alone
_COPY = 0.0  # the SHAVEs' work for each element of a copy, which is done by DMA


class Surroundings(NamedTuple):
    """What happens to each tile, besides the engine's work on it."""

    spare_bytes: int
    source_in_ddr: bool = False
    in_place: bool = False  # a tile without junk can go straight into the result
    junk_has_room: bool = False
    tail_elements: tuple[float, ...] = ()  # for each stage after the engine: one SHAVE's work for each element
    tail_ddr_bytes: int = 0  # for each element
    tail_needs_planes: bool = False  # it takes one more copy, unless the tile covers whole planes of the result
    tail_needs_rows: bool = False  # it takes two more copies, unless the tile covers whole rows
    band_is_planes: bool = True  # the band is all the rows of the storage that it is written to


UNLIMITED = Surroundings(2**62, in_place=True, junk_has_room=True)


class Tiling(NamedTuple):
    """The size of a tile in output channels, rows and columns. Tilings compare by their time."""

    seconds: float
    channels: int
    rows: int
    columns: int
    tile_bytes: int  # of the tiles alive at one time


class _Block(NamedTuple):
    """A way to split the output channels."""

    channels: int
    stages: int
    total: Part  # the sums over all stages
    most_columns: int


@lru_cache(maxsize=1024)
def _blocks(geometry: Geometry) -> list[_Block]:
    blocks = []
    for channels in geometry.blocks():
        count = ceil_div(geometry.outputs, channels)
        full, last = geometry.part(0, channels), geometry.part((count - 1) * channels, geometry.outputs)
        # Near the end of the tensor there may be no room for a stage's spare lanes.
        near_end = geometry.part(max(count - 2, 0) * channels, max(count - 1, 1) * channels)
        if full and last and near_end and (columns := geometry.most_columns(max(full.inputs, last.inputs))):
            total = Part._make(each * (count - 1) + rest for each, rest in zip(full, last))
            blocks.append(_Block(channels, count, total, columns))
    return blocks


def can_tile(geometry: Geometry) -> bool:
    return bool(_blocks(geometry))


@lru_cache(maxsize=4096)
def choose_tiling(geometry: Geometry, rows: int, around: Surroundings) -> Tiling:
    """Return the fastest tiling of a band of `rows` that fits, or else the smallest."""
    tried: list[Tiling] = []
    for narrowing in _NARROWINGS:
        for block in _blocks(geometry):
            tried += _row_splits(geometry, rows, around, block, _columns(geometry, block, narrowing))
        best = min((tiling for tiling in tried if tiling.tile_bytes <= around.spare_bytes), default=None)
        # Narrower tiles are worth a look only where the lack of room costs much.
        if best and (narrowing >= _LAST_NARROWING_FOR_SPEED or best.seconds < _WORTH_NARROWING * min(tried).seconds):
            return best
    return min(tried, key=lambda tiling: (tiling.tile_bytes, tiling.seconds))


def _columns(geometry: Geometry, block: _Block, narrowing: int) -> int:
    most = block.most_columns
    if narrowing > 1 and geometry.may_cut_columns:
        most = min(most, max(most // narrowing // COLUMN_ALIGNMENT, 1) * COLUMN_ALIGNMENT)
    return spans(0, geometry.columns.outputs, most, COLUMN_ALIGNMENT)[0][1]


def _row_splits(geometry: Geometry, rows: int, around: Surroundings, block: _Block, columns: int) -> Iterator[Tiling]:
    """Yield tilings with ever fewer rows, up to a few past the first that fits."""
    # The second tile along a row stands for all, since it has junk on both sides.
    first_column = columns if columns < geometry.columns.outputs else 0
    last_column = min(first_column + columns, geometry.columns.outputs)
    column_cut = geometry.columns.cut(first_column, last_column, COLUMN_ALIGNMENT)
    if last_column - first_column < columns:  # the second tile is also the last, and narrower than the first
        column_cut = max(column_cut, geometry.columns.cut(0, columns), key=lambda cut: cut.made)
    parts, extra_splits = 1, _EXTRA_ROW_SPLITS
    while True:
        height = ceil_div(rows, parts)
        row_cut = geometry.rows.typical_cut(height)
        if height > 1 and not geometry.allows(row_cut, column_cut):
            parts += 1 + parts // 4
            continue
        tiling = _cost(geometry, rows, around, block, height, row_cut, columns, column_cut)
        yield tiling
        if height == 1:
            return
        if tiling.tile_bytes > around.spare_bytes:  # skip to about the count that fits
            parts = max(parts + 1, parts * tiling.tile_bytes // max(around.spare_bytes, 1))
        elif extra_splits and tiling.tile_bytes:
            parts += 1 + parts // 2
            extra_splits -= 1
        else:
            return


def _cost(
    geometry: Geometry,
    band_rows: int,
    around: Surroundings,
    block: _Block,
    height: int,
    row_cut: Cut,
    width: int,
    column_cut: Cut,
) -> Tiling:
    """Price tiles of `height` by `width` outputs. The cuts say what a typical one reads, and makes with its junk."""
    band_columns = geometry.columns.outputs
    row_tiles, column_tiles = ceil_div(band_rows, height), ceil_div(band_columns, width)
    tiles = row_tiles * column_tiles
    stages = tiles * block.stages
    # The last tile along an axis may be smaller than the others, so only the junk is counted for each tile.
    junk_rows, junk_columns = row_cut.made - height, column_cut.made - width
    pixels = (band_rows + junk_rows * row_tiles) * (band_columns + junk_columns * column_tiles)
    cycles = block.total.cycles * pixels
    engine_bytes = float(block.total.weight_bytes * tiles)  # every tile reads the weights again
    if around.source_in_ddr:
        engine_bytes += (
            2 * block.total.inputs * pixels * row_cut.inputs * column_cut.inputs / row_cut.made / column_cut.made
        )

    rows_fit = not junk_rows or (around.junk_has_room and row_tiles == 1)
    if around.in_place and rows_fit and not junk_columns:
        seconds = stages * YARDSTICK.seconds(cycles / stages, engine_bytes / stages)
        return Tiling(seconds + DDR_CONTENTION * engine_bytes, block.channels, height, width, 0)

    # The heaviest stage of a tile's tail rides with the next tile. The others, and the last tile's, run alone.
    elements = geometry.outputs * band_rows * band_columns / stages
    rider, *others = sorted(around.tail_elements, reverse=True) or [_COPY]
    if around.tail_needs_planes and not (around.band_is_planes and tiles == 1):
        others.append(_COPY)
    if around.tail_needs_rows and column_tiles > 1:
        others += [_COPY, _COPY]
    tail_bytes = around.tail_ddr_bytes * elements
    seconds = (
        YARDSTICK.seconds(cycles / stages, engine_bytes / stages)
        + (stages - 1) * YARDSTICK.seconds(cycles / stages, engine_bytes / stages + tail_bytes, rider * elements)
        + YARDSTICK.seconds(0, tail_bytes, rider * elements)
        + stages * sum(YARDSTICK.seconds(0, 0, other * elements) for other in others)
        + DDR_CONTENTION * (engine_bytes + stages * tail_bytes)
    )
    # The engine fills one tile while the tail reads the one before, and the tail's own stages alternate between two.
    alive = min(stages, 2) + min(len(others), 2)
    tile_bytes = alive * block.channels * row_cut.made * aligned_pitch(column_cut.made)
    return Tiling(seconds, block.channels, height, width, tile_bytes)
