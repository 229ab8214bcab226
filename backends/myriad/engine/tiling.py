"""Choosing an engine layer's tiles by cost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from ncc.backends.myriad.cost.biases import HOSTED_COPIES
from ncc.backends.myriad.cost.formula import YARDSTICK, Busy, EngineWork, SoftwareWork
from ncc.backends.myriad.engine.axes import Cut, column_spans
from ncc.backends.myriad.engine.geometry import COLUMN_ALIGNMENT, ConvGeometry, Geometry, Part
from ncc.backends.myriad.format import Code
from ncc.backends.myriad.program.layers import Slack
from ncc.backends.myriad.program.pointwise import LONGEST_ROW_BEFORE_GAP
from ncc.backends.myriad.program.views import aligned_pitch
from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple

_NARROWINGS = (1, 2, 4, 16, 256)  # divisors of the widest tile, tried in turn
_WORTH_NARROWING = 1.3  # times the seconds that unlimited room would allow
_LAST_NARROWING_FOR_SPEED = 4  # those after it serve only to make a tile fit
_WORTH_A_LOOK = 1.02  # a split whose best case gains less than this is passed over
_STAGE_SECONDS = YARDSTICK.stage_seconds + YARDSTICK.engine_start_seconds
EMPTY_STAGE_SECONDS = YARDSTICK.alone(SoftwareWork(Code.COPY, 0))


class Tail(NamedTuple):
    """The stages that take each tile on from the engine."""

    codes: tuple[Code, ...] = ()
    shaves: int = 0
    ends_in_activation: bool = False  # which needs whole planes, or short ones
    needs_rows: bool = False  # it takes two more copies, unless the tile covers whole rows
    meets_ddr: bool = False  # it has an operand there, and so gets in the way of the engine's own reading

    @property
    def element_seconds(self) -> float:
        return sum(map(YARDSTICK.element_seconds, self.codes)) / max(self.shaves, 1)

    def copies(self, is_planes: bool, is_rows: bool, is_short: bool) -> int:
        """Count the copies that a tile of this form needs."""
        if self.needs_rows and not (is_rows or is_planes):
            return 2
        return int(not self.codes or (self.ends_in_activation and not (is_planes or is_short)))


class Surroundings(NamedTuple):
    """What happens to each tile, besides the engine's work on it."""

    spare_bytes: int
    most_output_bytes: int  # of one stage
    tail: Tail = Tail()
    source_in_ddr: bool = False
    result_in_ddr: bool = False
    in_place_channels: int = 0  # a tile of up to this many, and without junk, can go straight into the result
    junk_has_room: bool = False
    band_is_planes: bool = True  # the band is all the rows of the storage that it is written to
    is_banded: bool = False  # other layers' stages come between this band and the next
    is_paired: bool = False  # a second band takes turns with this one, and has a host for its last tail
    seconds_per_byte: float = 0  # what CMX is worth to others

    @property
    def without_room(self) -> tuple[object, ...]:
        """All that the price of a tile depends on, once its form is settled."""
        return self.tail, self.source_in_ddr, self.result_in_ddr, self.is_banded, self.is_paired, self.seconds_per_byte


UNLIMITED = Surroundings(2**62, 2**62, in_place_channels=2**62, junk_has_room=True)
TYPICAL = UNLIMITED._replace(spare_bytes=384 * 1024, most_output_bytes=512 * 1024)


class Tiling(NamedTuple):
    """The size of a tile in output channels, rows and columns. Tilings compare by their merit."""

    merit: float  # the seconds, with the worth of the CMX that the tiles take
    seconds: float
    channels: int
    rows: int
    columns: int
    tile_bytes: int  # of the tiles alive at one time
    is_staged: bool  # each tile's input is first copied to CMX, so that only one reading of it meets DDR
    stages: int
    work: EngineWork  # of an average stage, if it read DDR
    slack: Slack


class _Block(NamedTuple):
    """A way to split the output channels."""

    pixel_seconds: float  # of the engine's work for all channels
    tile_seconds: float  # that each tile costs, however small
    channels: int
    stages: int
    total: Part  # the sums over all stages
    fetched: int  # input channels, counted for each descriptor that reads them
    widest_part: int  # in input channels


class _Columns(NamedTuple):
    """A way to split the columns. A low tile needs fewer lines in the engine's buffer, and so can be wider."""

    width: int
    tiles: int
    cut: Cut  # of the widest tile
    junk: int
    most_rows: int


class _Split(NamedTuple):
    """A tiling that has a size in CMX, but no price yet. That is enough to tell whether it fits."""

    block: _Block
    height: int
    columns: _Columns
    is_staged: bool
    copies: int | None  # that follow each tile; None if the engine writes straight into the result
    tile_bytes: int


@lru_cache(maxsize=1024)
def tiler(geometry: Geometry) -> Tiler:
    return Tiler(geometry)


def can_tile(geometry: Geometry) -> bool:
    return bool(tiler(geometry).blocks)


class Tiler:
    """The search for one geometry. Layers of equal shape share it, and all that it has found."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._is_pool = not isinstance(geometry, ConvGeometry)
        self.can_stage = isinstance(geometry, ConvGeometry) and geometry.groups == 1
        self.blocks = sorted(filter(None, map(self._block, geometry.blocks())))
        self._columns: dict[tuple[int, int], list[_Columns]] = {}
        self._row_cuts: dict[int, Cut] = {}
        self._chosen: dict[tuple[int, Surroundings], Tiling] = {}
        self._prices: dict[tuple[object, ...], tuple[Tiling, float]] = {}

    def choose(self, rows: int, around: Surroundings) -> Tiling:
        """Return the best tiling of a band of `rows` that fits, or else the smallest."""
        key = rows, around
        tiling = self._chosen.get(key)
        if tiling is None:
            tiling = self._chosen[key] = self._search(rows, around)
        return tiling

    def _block(self, channels: int) -> _Block | None:
        geometry = self._geometry
        count = ceil_div(geometry.outputs, channels)
        full, last = geometry.part(0, channels), geometry.part((count - 1) * channels, geometry.outputs)
        # Near the end of the tensor there may be no room for a stage's spare lanes.
        near_end = geometry.part(max(count - 2, 0) * channels, max(count - 1, 1) * channels)
        if not (full and last and near_end and geometry.most_columns(max(full.inputs, last.inputs))):
            return None
        total = Part._make([each * (count - 1) + rest for each, rest in zip(full, last)])
        fetched = (count - 1) * full.inputs * full.descriptors + last.inputs * last.descriptors
        pixel = EngineWork(total.descriptors, total.cycles, 1, geometry.outputs, is_pool=self._is_pool)
        tile_seconds = count * _STAGE_SECONDS + YARDSTICK.weights(total.weight_bytes)
        fetched = total.inputs if self._is_pool else fetched
        return _Block(
            YARDSTICK.compute(pixel), tile_seconds, channels, count, total, fetched, max(full.inputs, last.inputs)
        )

    def _search(self, rows: int, around: Surroundings) -> Tiling:
        pixels = rows * self._geometry.columns.outputs
        tail_seconds = around.tail.element_seconds * pixels * self._geometry.outputs
        tail_start = len(around.tail.codes) * EMPTY_STAGE_SECONDS
        best: Tiling | None = None
        misfits: list[_Split] = []
        for narrowing in _NARROWINGS:
            for block in self.blocks:
                least = max(block.pixel_seconds * pixels + block.tile_seconds, tail_seconds + block.stages * tail_start)
                if best and least * _WORTH_A_LOOK >= best.merit:
                    continue
                splits = self._column_splits(block, narrowing)
                if narrowing == 1 and (strips := self._strips(rows, around, block)):
                    splits = [*splits, strips]
                for columns in splits:
                    for tiling in self._row_splits(rows, around, block, columns):
                        if isinstance(tiling, _Split):
                            misfits.append(tiling)
                        elif best is None or tiling.merit < best.merit:
                            best = tiling
            # Narrower tiles are worth a look only where the lack of room costs much.
            is_cramped = best is None or (best.rows <= 2 < rows and best.merit > _WORTH_NARROWING * self._least(pixels))
            if best and (narrowing >= _LAST_NARROWING_FOR_SPEED or not is_cramped):
                return best
        least_bytes = min(split.tile_bytes for split in misfits)
        smallest = (self._price(rows, around, split)[0] for split in misfits if split.tile_bytes == least_bytes)
        return min(smallest, key=lambda tiling: (tiling.channels * tiling.columns, tiling.merit))

    def _least(self, pixels: int) -> float:
        return min(block.pixel_seconds * pixels + block.tile_seconds for block in self.blocks)

    def _column_splits(self, block: _Block, narrowing: int) -> list[_Columns]:
        key = block.widest_part, narrowing
        if key not in self._columns:
            geometry = self._geometry
            whole, most = geometry.columns.outputs, geometry.most_columns(block.widest_part)
            splits = []
            if narrowing > 1 and geometry.may_cut_columns:
                most = min(most, max(most // narrowing // COLUMN_ALIGNMENT, 1) * COLUMN_ALIGNMENT)
            elif most < whole and (low := geometry.most_rows_uncut(block.widest_part)):
                splits.append(self._split_columns(whole, low))
            self._columns[key] = [*splits, self._split_columns(most, geometry.rows.outputs)]
        return self._columns[key]

    def _strips(self, rows: int, around: Surroundings, block: _Block) -> _Columns | None:
        """Return strips so narrow that two of the full height fit, if the picture is too large for one tile."""
        geometry = self._geometry
        if around.is_banded or not (around.tail.ends_in_activation and geometry.may_cut_columns):
            return None
        room = min(around.spare_bytes // 2, around.most_output_bytes) // (2 * block.channels * rows)
        most = min(
            room - (COLUMN_ALIGNMENT + 1) * (geometry.columns.kernel > 1), geometry.most_columns(block.widest_part)
        )
        if not 2 * COLUMN_ALIGNMENT <= most < geometry.columns.outputs:
            return None
        return self._split_columns(most // COLUMN_ALIGNMENT * COLUMN_ALIGNMENT, rows)

    def _split_columns(self, most: int, most_rows: int) -> _Columns:
        axis = self._geometry.columns
        pieces = column_spans(axis.outputs, most, COLUMN_ALIGNMENT)
        # The second tile along a row has junk on both sides, and the last may be the widest.
        cuts = [(axis.cut(*span, COLUMN_ALIGNMENT), span) for span in {*pieces[:2], pieces[-1]}]
        junk = max(cut.made - (stop - first) for cut, (first, stop) in cuts)
        return _Columns(most, len(pieces), max((cut for cut, _ in cuts), key=lambda cut: cut.made), junk, most_rows)

    def _row_cut(self, height: int) -> Cut:
        if height not in self._row_cuts:
            self._row_cuts[height] = self._geometry.rows.typical_cut(height)
        return self._row_cuts[height]

    def _row_splits(
        self, rows: int, around: Surroundings, block: _Block, columns: _Columns
    ) -> Iterator[Tiling | _Split]:
        """Yield the tallest tiling that fits, and lower ones where a tail would run alone. Misfits come unpriced."""
        may_stage = around.source_in_ddr and self.can_stage
        row_bytes = block.channels * aligned_pitch(columns.cut.made)
        for is_staged in (False, True) if may_stage else (False,):
            parts, is_last = ceil_div(rows, columns.most_rows), False
            while True:
                height = ceil_div(rows, parts)
                cut = self._row_cut(height)
                if height > 1 and not self._geometry.allows(cut, columns.cut):
                    parts += 1 + parts // 4
                    continue
                split = self._split(rows, around, block, height, columns, is_staged)
                output_bytes = row_bytes * cut.made
                excess = max(split.tile_bytes / max(around.spare_bytes, 1), output_bytes / around.most_output_bytes)
                if excess > 1:
                    yield split
                    if height == 1:
                        break
                    parts = max(ceil_div(rows, height - 1), int(parts * excess))  # skip to about the count that fits
                    continue
                tiling, exposed = self._price(rows, around, split)
                yield tiling
                if height == 1 or is_last:
                    break
                # More tiles cost in proportion, and shrink in proportion what is not hidden.
                overhead = block.tile_seconds + block.pixel_seconds * (cut.made - height) * columns.cut.made
                ideal = round(math.sqrt(parts * exposed / (overhead * columns.tiles)))
                if ideal <= parts:
                    break
                parts, is_last = ideal, True

    def _split(
        self, rows: int, around: Surroundings, block: _Block, height: int, columns: _Columns, is_staged: bool
    ) -> _Split:
        cut, row_tiles = self._row_cuts[height], ceil_div(rows, height)
        tiles = row_tiles * columns.tiles
        copies, tile_bytes = None, 0
        rows_fit = cut.made == height or (around.junk_has_room and row_tiles == 1)
        if not (block.channels <= around.in_place_channels and rows_fit and not columns.junk):
            stages = tiles * block.stages
            elements = self._geometry.outputs * rows * self._geometry.columns.outputs / stages
            is_rows = columns.tiles == 1
            is_planes = around.band_is_planes and row_tiles == 1 and (is_rows or _takes_strips(around, columns.width))
            is_short = is_rows and elements <= block.channels * LONGEST_ROW_BEFORE_GAP
            copies = around.tail.copies(is_planes, is_rows, is_short)
            # The engine fills one tile while the tail reads the one before, whose own stages alternate between two.
            alive = (2 if around.is_paired else min(stages, 2)) + min(len(around.tail.codes) + copies - 1, 2)
            tile_bytes = alive * block.channels * cut.made * aligned_pitch(columns.cut.made)
        if is_staged:
            tile_bytes += min(tiles, 2) * block.widest_part * cut.inputs * aligned_pitch(columns.cut.inputs)
        return _Split(block, height, columns, is_staged, copies, tile_bytes)

    def _price(self, rows: int, around: Surroundings, split: _Split) -> tuple[Tiling, float]:
        """A price does not depend on the room, so searches with more or less CMX share it."""
        key = rows, split.block.channels, split.height, split.columns.width, split[3:], around.without_room
        price = self._prices.get(key)
        if price is None:
            price = self._prices[key] = self._cost(rows, around, split)
        return price

    def _cost(self, rows: int, around: Surroundings, split: _Split) -> tuple[Tiling, float]:
        """Return the tiling, and the part of its merit that grows with the size of a tile."""
        block, height, columns, is_staged, copies, tile_bytes = split
        geometry, total, cut = self._geometry, block.total, self._row_cuts[height]
        row_tiles, width = ceil_div(rows, height), geometry.columns.outputs
        tiles = row_tiles * columns.tiles
        stages = tiles * block.stages
        # The last tile along an axis may be smaller than the others, so only the junk is counted for each tile.
        junk_rows = cut.made - height
        pixels = (rows + junk_rows * row_tiles) * (width + columns.junk * columns.tiles) / tiles
        read_rows = cut.inputs * rows / (height * row_tiles)
        read_bytes = 2 * columns.cut.inputs
        work = EngineWork(
            total.descriptors / block.stages,
            total.cycles * pixels / block.stages,
            pixels,
            geometry.outputs * pixels / block.stages,
            total.weight_bytes / block.stages,
            block.fetched * read_rows / block.stages,
            read_bytes,
            0 if self._is_pool else geometry.rows.kernel / cut.inputs,
            self._is_pool,
        )
        host = YARDSTICK.engine(work, reads_ddr=around.source_in_ddr and not is_staged)

        guests: list[tuple[Busy, int, bool]] = []
        if copies is not None:
            elements = geometry.outputs * rows * width / stages
            copy_runs = block.channels * (1 if columns.tiles == 1 else height)
            guests += _tail(around.tail, around.result_in_ddr, elements, copies, copy_runs, stages)
        if is_staged:
            runs = block.widest_part * (1 if columns.tiles == 1 else read_rows)
            copy = SoftwareWork(Code.COPY, block.widest_part * read_rows * read_bytes, 1, runs)
            guests.append((YARDSTICK.software(copy), tiles, True))

        seconds, exposed, slack = _pipelined(host, stages, guests, around.is_paired)
        if guests:  # a last block that is smaller than the others hides less
            unevenness = block.stages - geometry.outputs / block.channels
            seconds += tiles * unevenness * min(host.seconds, max(guests)[0].seconds)
        worth = around.seconds_per_byte * tile_bytes
        hoped = HOSTED_COPIES * slack.lone_seconds / max(slack.lone_guests, 1) * around.is_banded
        fields = block.channels, height, columns.width, tile_bytes, is_staged, stages, work, slack
        return Tiling(seconds + worth - hoped, seconds, *fields), exposed + worth


def _takes_strips(around: Surroundings, width: int) -> bool:
    """An activation can write a strip of columns of the full height, since its planes have no gap between them."""
    return around.tail.ends_in_activation and width <= LONGEST_ROW_BEFORE_GAP


@lru_cache(maxsize=4096)
def _tail(
    tail: Tail, result_in_ddr: bool, elements: float, copies: int, copy_runs: int, stages: int
) -> tuple[tuple[Busy, int, bool], ...]:
    """Return the stages that follow each tile: the time of one, their count, and whether they are copies."""
    ddr_bytes = 2 * elements if result_in_ddr else 0
    ends_in_copy = copies and tail.ends_in_activation
    guests = []
    for position, code in enumerate(tail.codes, 1):
        is_last = position == len(tail.codes) and not ends_in_copy
        work = SoftwareWork(code, elements, ddr_bytes * is_last + tail.meets_ddr)
        guests.append((YARDSTICK.software(work, tail.shaves), stages, False))
    if copies:
        copy = SoftwareWork(Code.COPY, 2 * elements, ddr_bytes, copy_runs)
        guests += [(YARDSTICK.software(copy), stages, True)] * copies
    return tuple(guests)


def _pipelined(
    host: Busy, hosts: int, guests: list[tuple[Busy, int, bool]], is_paired: bool
) -> tuple[float, float, Slack]:
    """Time the hosts with the longest guests beside them. Return also what is lost at the ends of the pipeline."""
    each = YARDSTICK.stage(host)
    seconds, exposed, free = hosts * each, 0.0, hosts
    lone_guests = lone_seconds = 0.0
    for guest, count, is_copy in sorted(guests, reverse=True):
        alone = YARDSTICK.stage_seconds + guest.seconds
        saved = max(alone + each - YARDSTICK.stage(host, guest), 0)
        riders = min(count if is_paired else count - 1, free)
        seconds += count * alone - riders * saved
        if not is_paired and riders == count - 1:
            exposed += saved
        if is_copy or is_paired:
            lone_guests, lone_seconds = lone_guests + count - riders, lone_seconds + (count - riders) * alone
        free -= riders
    return seconds, exposed, Slack(free, free * host.seconds, lone_guests, lone_seconds)
