"""What a way to tile an engine layer costs: its hardware stages, with the stages that fill and drain tiles beside them.

A *tile* is what one hardware stage makes. A *piece* is what the tail takes at a time: one tile, or a few neighbours.
"""

from __future__ import annotations

from ncc.backends.myriad.cost.biases import HOSTED_COPIES, SECONDS_PER_TILE_BYTE
from ncc.backends.myriad.cost.formula import YARDSTICK, Busy, EngineWork, SoftwareWork
from ncc.backends.myriad.engine.axes import Cut
from ncc.backends.myriad.engine.geometry import Geometry, Part, PoolGeometry
from ncc.backends.myriad.format import Code
from ncc.compiler.records import NamedTuple


class Tail(NamedTuple):
    """The stages that take each piece on from the engine."""

    codes: tuple[Code, ...] = ()
    shaves: int = 0
    ends_in_activation: bool = False  # which needs whole planes, or short ones
    needs_rows: bool = False  # it takes two more copies, unless the piece covers whole rows or whole columns
    meets_ddr: bool = False  # it has an operand there, and so gets in the way of the engine's own reading
    ddr_operands: tuple[int, ...] = ()  # for each stage, those there that are as large as the result

    @property
    def element_seconds(self) -> float:
        return sum(map(YARDSTICK.element_seconds, self.codes)) / (self.shaves or 1)


class Surroundings(NamedTuple):
    """Where a layer's tiles lie, and what happens to them besides the engine's work."""

    spare_bytes: int
    most_output_bytes: int  # of one stage
    tail: Tail = Tail()
    source_in_ddr: bool = False
    result_in_ddr: bool = False
    in_place_channels: int = 0  # a tile of up to this many, and without junk, can go straight into the result
    junk_has_room: bool = False
    band_is_planes: bool = True  # the band is all the rows of the storage that it is written to
    is_banded: bool = False  # other layers' stages come between this band and the next
    has_host_after: bool = False  # for the last piece's tail


class Block(NamedTuple):
    """A way to split the output channels."""

    pixel_seconds: float  # of the engine's work for all channels
    tile_seconds: float  # that the stages at each place cost, however small
    channels: int
    stages: int
    total: Part  # the sums over all stages
    fetched: int  # input channels, counted for each descriptor that reads them
    widest_part: int  # in input channels


class Columns(NamedTuple):
    """A way to split the columns. A low tile needs fewer lines in the engine's buffer, and so can be wider."""

    spans: tuple[tuple[int, int], ...]
    cut: Cut  # of the widest tile
    junk: int
    most_rows: int
    whole: Cut | None = None  # of the full width, if the tiles side by side make one piece

    @property
    def pieces(self) -> int:
        return 1 if self.whole else len(self.spans)


class Split(NamedTuple):
    """A tiling that has a size in CMX, but no price yet. That is enough to tell whether it fits."""

    block: Block
    piece_blocks: int
    height: int
    columns: Columns
    is_staged: bool  # each piece's input is first copied to CMX, so that only one reading of it meets DDR
    copies: int | None  # that follow each piece; None if the engine writes straight into the result
    tile_bytes: int  # of all that is alive at one time


class Price(NamedTuple):
    merit: float  # the seconds, with the worth of the CMX that the tiles take
    seconds: float
    exposed: float  # what one unit waits for the other, at the start or the end
    balance: float  # the longest guest's time over a host's


def price_of(geometry: Geometry, rows: int, cut: Cut, split: Split, around: Surroundings) -> Price:
    """Price a band of `rows`, whose typical tile has this cut."""
    block, piece_blocks, height, columns, is_staged, copies, tile_bytes = split
    total, width, is_pool = block.total, geometry.columns.outputs, isinstance(geometry, PoolGeometry)
    row_tiles, across = -(-rows // height), len(columns.spans)
    tiles, places = row_tiles * across, row_tiles * columns.pieces
    # The last tile along an axis may be smaller than the others, so only the junk is counted for each tile.
    pixels = (rows + (cut.made - height) * row_tiles) * (width + columns.junk * across) / tiles
    read_rows = cut.inputs * rows / (height * row_tiles)
    work = EngineWork(
        total.descriptors / block.stages,
        total.cycles * pixels / block.stages,
        pixels,
        geometry.outputs * pixels / block.stages,
        total.weight_bytes / block.stages,
        block.fetched * read_rows / block.stages,
        2 * (width / across + columns.junk) * geometry.columns.step,
        0 if is_pool else geometry.rows.kernel / cut.inputs,
        is_pool,
    )
    host, hosts = YARDSTICK.engine(work, around.source_in_ddr and not is_staged), tiles * block.stages
    guests: list[tuple[Busy, int, bool]] = []
    if copies is not None:
        pieces = places * -(-block.stages // piece_blocks)
        runs = block.channels * piece_blocks * (1 if columns.pieces == 1 else height)
        guests = _tail(around, geometry.outputs * rows * width / pieces, copies, runs, pieces)
    if is_staged:
        size_bytes = 2 * block.widest_part * read_rows * (columns.whole or columns.cut).inputs
        runs = block.widest_part * (1 if columns.pieces == 1 else cut.inputs)
        guests.append((YARDSTICK.software(SoftwareWork(Code.COPY, size_bytes, 1, runs)), places, True))
    worth = SECONDS_PER_TILE_BYTE * tile_bytes
    if not guests:
        seconds = hosts * (YARDSTICK.stage_seconds + host.seconds)
        return Price(seconds + worth, seconds, 0, 0)

    guests.sort(reverse=True)
    longest = guests[0][0].seconds
    seconds, exposed, lone_copy = _pipelined(host, hosts, guests, around.has_host_after)
    # A last block that is smaller than the others hides less.
    seconds += tiles * (block.stages - geometry.outputs / block.channels) * min(host.seconds, longest)
    hoped = HOSTED_COPIES * lone_copy * around.is_banded
    return Price(seconds + worth - hoped, seconds, exposed, longest / host.seconds)


def _tail(
    around: Surroundings, elements: float, copies: int, copy_runs: int, count: int
) -> list[tuple[Busy, int, bool]]:
    """Return the stages that follow each piece: the time of one, their count, and whether they are copies."""
    tail, ddr_bytes = around.tail, 2 * elements * around.result_in_ddr
    guests = []
    for position, code in enumerate(tail.codes, 1):
        is_last = position == len(tail.codes) and not copies
        operand_bytes = 2 * elements * tail.ddr_operands[position - 1] if tail.ddr_operands else 0
        work = SoftwareWork(code, elements, ddr_bytes * is_last + operand_bytes + tail.meets_ddr)
        guests.append((YARDSTICK.software(work, tail.shaves), count, False))
    if copies:
        copy = SoftwareWork(Code.COPY, 2 * elements, ddr_bytes, copy_runs)
        guests += [(YARDSTICK.software(copy), count, True)] * copies
    return guests


def _pipelined(
    host: Busy, hosts: int, guests: list[tuple[Busy, int, bool]], has_host_after: bool
) -> tuple[float, float, float]:
    """Time the hosts with the longest guests beside them. Return also the loss at the ends, and a lone copy's time."""
    each = YARDSTICK.stage_seconds + host.seconds
    seconds, exposed, free = hosts * each, 0.0, hosts
    lone_guests = lone_seconds = 0.0
    for guest, count, is_copy in guests:
        alone = YARDSTICK.stage_seconds + guest.seconds
        saved = max(alone + each - YARDSTICK.stage(host, guest), 0)
        riders = min(count if has_host_after else count - 1, free)
        seconds += count * alone - riders * saved
        if not has_host_after and riders == count - 1:
            exposed += saved
        if is_copy or has_host_after:
            lone_guests, lone_seconds = lone_guests + count - riders, lone_seconds + (count - riders) * alone
        free -= riders
    return seconds, exposed, lone_seconds / max(lone_guests, 1)
