"""What an engine layer needs for each band of a run, worked out with no search for tiles."""

from __future__ import annotations

from functools import lru_cache

from ncc.backends.myriad.cost.biases import CLASH_OF_FETCH, SECONDS_PER_TAIL_BYTE
from ncc.backends.myriad.cost.formula import YARDSTICK, EngineWork, SoftwareWork
from ncc.backends.myriad.engine.geometry import PoolGeometry
from ncc.backends.myriad.engine.tile_prices import Block, Columns, Tail
from ncc.backends.myriad.engine.tiling import Tiler
from ncc.backends.myriad.format import Code
from ncc.backends.myriad.program.layers import Load
from ncc.backends.myriad.program.views import ROW_AXIS, aligned_pitch
from ncc.compiler.graph import Shape

_QUICK_ENOUGH = 1.05  # times the quickest block's seconds
_MOST_TILES_ALIVE = 4


@lru_cache(maxsize=1024)
def load_of(tiler: Tiler, rows: int, tail: Tail, in_place: bool, most_bytes: int, strides: Shape) -> Load:
    """Describe bands of about this height, each in the fewest and quickest tiles. `strides` are the result's."""
    geometry, width = tiler.geometry, tiler.geometry.columns.outputs
    junk_rows = tiler.row_cut(min(rows, 2)).made - min(rows, 2)
    block, columns = _quickest(tiler, rows, junk_rows)
    height = min(rows, columns.most_rows)
    while height > 1 and not geometry.allows(tiler.row_cut(height), columns.cut):
        height = height * 3 // 4
    across, pieces, piece = len(columns.spans), columns.pieces, columns.whole or columns.cut
    hosts, is_direct = block.stages * across, in_place and not columns.junk
    copies = not (is_direct or tail.codes)
    stages, elements, step = len(tail.codes) + copies, geometry.outputs * width, geometry.rows.step
    runs = pieces * (pieces > 1)  # for each row of each channel
    fetch = YARDSTICK.engine(EngineWork(0, 0, 0, 0, 0, block.fetched * across, 2 * columns.cut.inputs)).on_ddr
    staging = _copy_seconds(2 * block.widest_part * pieces * piece.inputs, 1, block.widest_part * runs)
    has_no_room = (junk_rows > 0 and not geometry.writes_upwards) or block.channels * strides[1] > most_bytes
    lead_rows = 0 if isinstance(geometry, PoolGeometry) else min(YARDSTICK.lead_kernels * geometry.rows.kernel, rows)
    quick = _QUICK_ENOUGH * block.pixel_seconds
    fewest_channels = min([other.channels for other in tiler.blocks if other.pixel_seconds <= quick])
    return Load(
        guests=block.stages * pieces * stages,
        guest_row_seconds=tail.element_seconds * elements
        + copies * _copy_seconds(2 * elements, 0, geometry.outputs * runs),
        row_bytes=2 * elements,
        operand_byte_seconds=SECONDS_PER_TAIL_BYTE,
        copies_to_ddr=is_direct or tail.ends_in_activation,
        copies_to_cmx=(is_direct and has_no_room) or tail.ends_in_activation,
        hosts=hosts,
        row_hosts=hosts / height if height < rows else 0,
        host_seconds=block.tile_seconds / block.stages - YARDSTICK.stage_seconds,
        host_row_seconds=block.pixel_seconds * (width + columns.junk * across),
        junk_rows=junk_rows,
        most_rows=most_bytes // (fewest_channels * strides[ROW_AXIS]),
        tile_row_bytes=min(stages + 1, _MOST_TILES_ALIVE) * block.channels * aligned_pitch(piece.made) * (stages > 0),
        lead_seconds=fetch * lead_rows,
        fetch_row_seconds=fetch * step,
        clash=CLASH_OF_FETCH[tail.meets_ddr],
        staging_row_seconds=staging * step * tiler.can_stage,
        sharers=hosts // pieces,
    )


def _quickest(tiler: Tiler, rows: int, junk_rows: int) -> tuple[Block, Columns]:
    width = tiler.geometry.columns.outputs
    best: tuple[float, Block, Columns] | None = None
    for block in tiler.blocks:
        if best and block.pixel_seconds * (rows + junk_rows) * width + block.tile_seconds >= best[0]:
            continue
        for columns in tiler.column_splits(block):
            across = len(columns.spans)
            seconds = block.pixel_seconds * (rows + junk_rows) * (width + columns.junk * across)
            seconds += block.tile_seconds * across * max(rows / columns.most_rows, 1)
            if best is None or seconds < best[0]:
                best = seconds, block, columns
    assert best is not None
    return best[1:]


def _copy_seconds(size_bytes: int, ddr_bytes: int, runs: int) -> float:
    work = SoftwareWork(Code.COPY, size_bytes, ddr_bytes, runs)
    return YARDSTICK.software(work).seconds - YARDSTICK.software_start_seconds
