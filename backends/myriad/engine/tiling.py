"""Choosing an engine layer's tiles by cost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from ncc.backends.myriad.cost.biases import SECONDS_PER_TILE_BYTE
from ncc.backends.myriad.cost.formula import EMPTY_STAGE_SECONDS, YARDSTICK, EngineWork
from ncc.backends.myriad.engine.axes import Cut
from ncc.backends.myriad.engine.geometry import COLUMN_ALIGNMENT, ConvGeometry, Geometry, Part
from ncc.backends.myriad.engine.tile_prices import Block, Columns, Price, Split, Surroundings, price_of
from ncc.backends.myriad.program.pointwise import LONGEST_ROW_BEFORE_GAP
from ncc.backends.myriad.program.views import aligned_pitch
from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple

_NARROWINGS = (1, 2, 4, 16, 256)  # divisors of the widest tile, tried in turn
_WORTH_NARROWING = 1.3  # times the seconds that unlimited room would allow
_LAST_NARROWING_FOR_SPEED = 4  # those after it serve only to make a tile fit
_WORTH_A_LOOK = 1.02  # a split whose best case gains less than this is passed over
_SHORTEST_END = 0.25  # of the other tiles
_STAGE_SECONDS = YARDSTICK.stage_seconds + YARDSTICK.engine_start_seconds

UNLIMITED = Surroundings(2**62, 2**62, in_place_channels=2**62, junk_has_room=True)
TYPICAL = UNLIMITED._replace(spare_bytes=384 * 1024, most_output_bytes=512 * 1024)


class Tiling(NamedTuple):
    price: Price
    split: Split
    taper: float = 0  # the last row of tiles has this share of the others' height, or the first if it is negative

    @property
    def seconds(self) -> float:
        return self.price.seconds


@lru_cache(maxsize=1024)
def tiler(geometry: Geometry) -> Tiler:
    return Tiler(geometry)


def can_tile(geometry: Geometry) -> bool:
    return bool(tiler(geometry).blocks)


class Tiler:
    """The search for one geometry. Layers of equal shape share it, and all that it has found."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self._is_pool = not isinstance(geometry, ConvGeometry)
        self.can_stage = isinstance(geometry, ConvGeometry) and geometry.groups == 1
        self.blocks = sorted(filter(None, map(self._block, geometry.blocks())))
        self._columns: dict[tuple[int, int], list[Columns]] = {}
        self._row_cuts: dict[int, Cut] = {}
        self._chosen: dict[tuple[int, Surroundings], Tiling] = {}

    def choose(self, rows: int, around: Surroundings) -> Tiling:
        """Return the best tiling of a band of `rows` that fits, or else the smallest."""
        key = rows, around
        tiling = self._chosen.get(key)
        if tiling is None:
            tiling = self._chosen[key] = self._search(rows, around)
        return tiling

    def _block(self, channels: int) -> Block | None:
        geometry = self.geometry
        count = ceil_div(geometry.outputs, channels)
        full = geometry.part(0, channels)
        last = full if count == 1 else geometry.part((count - 1) * channels, geometry.outputs)
        if not (full and last and geometry.most_columns(widest := max(full.inputs, last.inputs))):
            return None
        # Near the end of the tensor there may be no room for a stage's spare lanes.
        if count > 2 and last.first_input and not geometry.part((count - 2) * channels, (count - 1) * channels):
            return None
        total = Part(*[each * (count - 1) + rest for each, rest in zip(full, last)])
        fetched = (count - 1) * full.inputs * full.descriptors + last.inputs * last.descriptors
        pixel = EngineWork(total.descriptors, total.cycles, 1, geometry.outputs, is_pool=self._is_pool)
        tile_seconds = count * _STAGE_SECONDS + YARDSTICK.weights(total.weight_bytes)
        fetched = total.inputs if self._is_pool else fetched
        return Block(YARDSTICK.compute(pixel), tile_seconds, channels, count, total, fetched, widest)

    def _search(self, rows: int, around: Surroundings) -> Tiling:
        pixels, tail = rows * self.geometry.columns.outputs, around.tail
        tail_seconds = tail.element_seconds * pixels * self.geometry.outputs
        best: Tiling | None = None
        misfits: list[Split] = []
        for narrowing in _NARROWINGS:
            for block in self.blocks:
                engine_seconds = block.pixel_seconds * pixels + block.tile_seconds
                least = max(engine_seconds, tail_seconds + block.stages * EMPTY_STAGE_SECONDS * bool(tail.codes))
                if best and least * _WORTH_A_LOOK >= best.price.merit:
                    continue
                splits = self.column_splits(block, narrowing)
                if narrowing == 1 and tail.ends_in_activation:
                    splits = [*splits, *self._strips(rows, around, block, min(engine_seconds, tail_seconds))]
                for columns in splits:
                    for tiling in self._row_splits(rows, around, block, columns):
                        if isinstance(tiling, Split):
                            misfits.append(tiling)
                        elif best is None or tiling.price.merit < best.price.merit:
                            best = tiling
            # Narrower tiles are worth a look only where the lack of room costs much.
            if best and (narrowing >= _LAST_NARROWING_FOR_SPEED or not self._is_cramped(rows, best)):
                return self._tapered(rows, around, best)
        least_bytes = min(split.tile_bytes for split in misfits)
        smallest = (self._priced(rows, around, split) for split in misfits if split.tile_bytes == least_bytes)
        return min(smallest, key=lambda each: (each.split.block.channels * each.split.columns.cut.made, each.price))

    def _is_cramped(self, rows: int, tiling: Tiling) -> bool:
        pixels = rows * self.geometry.columns.outputs
        return tiling.split.height <= 2 < rows and tiling.price.merit > _WORTH_NARROWING * min(
            block.pixel_seconds * pixels + block.tile_seconds for block in self.blocks
        )

    def column_splits(self, block: Block, narrowing: int = 1) -> list[Columns]:
        key = block.widest_part, narrowing
        if key not in self._columns:
            geometry, axis = self.geometry, self.geometry.columns
            most = geometry.most_columns(block.widest_part)
            splits = []
            if narrowing > 1 and geometry.may_cut_columns:
                most = min(most, max(most // narrowing // COLUMN_ALIGNMENT, 1) * COLUMN_ALIGNMENT)
            elif most < axis.outputs and (low := geometry.most_rows_uncut(block.widest_part)):
                splits.append(self._split_columns(axis.outputs, low))
            apart = self._split_columns(most, geometry.rows.outputs)
            if narrowing == 1 and len(apart.spans) > 1 and not apart.junk:
                splits.append(apart._replace(whole=axis.cut(0, axis.outputs)))
            self._columns[key] = [*splits, apart]
        return self._columns[key]

    def _strips(self, rows: int, around: Surroundings, block: Block, hideable: float) -> Iterator[Columns]:
        """An activation can write a strip of the full height with no copy. Yield enough to fit, and to hide it."""
        geometry, width = self.geometry, self.geometry.columns.outputs
        if not (around.band_is_planes and geometry.may_cut_columns):
            return
        room = min(around.spare_bytes // 2, around.most_output_bytes) // (2 * block.channels * (rows + 2))
        most = min(room - COLUMN_ALIGNMENT * (geometry.columns.kernel > 1), geometry.most_columns(block.widest_part))
        if not around.has_host_after:
            count = round(math.sqrt(hideable / block.stages / block.tile_seconds))
            most = min(most, max(ceil_div(width, max(count, 1)) + COLUMN_ALIGNMENT - 1, 2 * COLUMN_ALIGNMENT))
        most = most // COLUMN_ALIGNMENT * COLUMN_ALIGNMENT
        if 2 * COLUMN_ALIGNMENT <= most <= width - COLUMN_ALIGNMENT:
            yield self._split_columns(most, rows)

    def _split_columns(self, most: int, most_rows: int) -> Columns:
        return self._columns_of(self.geometry.columns.aligned_spans(most, COLUMN_ALIGNMENT), most_rows)

    def _columns_of(self, spans: list[tuple[int, int]], most_rows: int) -> Columns:
        # The second tile along a row has junk on both sides, and the last may be the widest.
        axis = self.geometry.columns
        cuts = [(axis.cut(*span, COLUMN_ALIGNMENT), span) for span in {*spans[:2], spans[-1]}]
        junk = max([cut.made - (stop - first) for cut, (first, stop) in cuts])
        return Columns(tuple(spans), max([cut for cut, _ in cuts], key=lambda cut: cut.made), junk, most_rows)

    def row_cut(self, height: int) -> Cut:
        if height not in self._row_cuts:
            self._row_cuts[height] = self.geometry.rows.typical_cut(height)
        return self._row_cuts[height]

    def _row_splits(self, rows: int, around: Surroundings, block: Block, columns: Columns) -> Iterator[Tiling | Split]:
        """Yield the tallest tiling that fits, and lower ones where a tail would run alone. Misfits come unpriced."""
        forms = [(1, False)]
        if around.source_in_ddr and self.can_stage:
            forms.append((1, True))
        # A piece of several blocks has as many hosts as the next one's tail has stages.
        guests = len(around.tail.codes) + (around.tail.ends_in_activation and not around.band_is_planes)
        if 1 < guests < block.stages and not self.can_stage:
            forms.append((guests, False))
        for piece_blocks, is_staged in forms:
            parts, is_last = ceil_div(rows, columns.most_rows), False
            while True:
                height = ceil_div(rows, parts)
                cut = self.row_cut(height)
                if height > 1 and not self.geometry.allows(cut, columns.cut):
                    parts += 1 + parts // 4
                    continue
                split = self._split(rows, around, block, piece_blocks, height, columns, is_staged)
                if (excess := self._excess(around, split)) > 1:
                    yield split
                    if height == 1:
                        break
                    parts = max(ceil_div(rows, height - 1), int(parts * excess))  # skip to about the count that fits
                    continue
                tiling = self._priced(rows, around, split)
                yield tiling
                if height == 1 or is_last:
                    break
                # More tiles cost in proportion, and shrink in proportion what is not hidden.
                overhead = block.tile_seconds + block.pixel_seconds * (cut.made - height) * columns.cut.made
                shrinking = tiling.price.exposed + SECONDS_PER_TILE_BYTE * split.tile_bytes
                ideal = round(math.sqrt(parts * shrinking / (overhead * len(columns.spans))))
                if ideal <= parts:
                    break
                parts, is_last = ideal, True

    def _split(
        self,
        rows: int,
        around: Surroundings,
        block: Block,
        piece_blocks: int,
        height: int,
        columns: Columns,
        is_staged: bool,
    ) -> Split:
        cut, row_tiles, across = self.row_cut(height), ceil_div(rows, height), columns.whole or columns.cut
        places, tail = row_tiles * columns.pieces, around.tail
        copies, tile_bytes = None, 0
        rows_fit = cut.made == height or self.geometry.writes_upwards or (around.junk_has_room and row_tiles == 1)
        if not (block.channels <= around.in_place_channels and rows_fit and not columns.junk):
            if not around.band_is_planes or row_tiles > 1:  # the activation takes each plane's part as one row
                can_write = columns.pieces == 1 and height * across.made <= LONGEST_ROW_BEFORE_GAP
            else:
                can_write = columns.pieces == 1 or across.made <= LONGEST_ROW_BEFORE_GAP
            copies = int(not tail.codes or (tail.ends_in_activation and not can_write))
            if tail.needs_rows and columns.pieces > 1 and height < self.geometry.rows.outputs:
                copies = 2
            # The engine fills one piece while the tail reads the one before, whose own stages alternate between two.
            is_alone = places * block.stages == 1 and not around.has_host_after
            alive = 2 - is_alone + min(len(tail.codes) + copies - 1, 2)
            tile_bytes = alive * block.channels * piece_blocks * cut.made * aligned_pitch(across.made)
        if is_staged:
            tile_bytes += min(places, 2) * block.widest_part * cut.inputs * aligned_pitch(across.inputs)
        return Split(block, piece_blocks, height, columns, is_staged, copies, tile_bytes)

    def _excess(self, around: Surroundings, split: Split) -> float:
        """Return how many times too large the tiles are."""
        width = (split.columns.whole or split.columns.cut).made
        output_bytes = split.block.channels * self.row_cut(split.height).made * aligned_pitch(width)
        return max(split.tile_bytes / max(around.spare_bytes, 1), output_bytes / around.most_output_bytes)

    def _priced(self, rows: int, around: Surroundings, split: Split) -> Tiling:
        return Tiling(price_of(self.geometry, rows, self.row_cut(split.height), split, around), split)

    def _tapered(self, rows: int, around: Surroundings, tiling: Tiling) -> Tiling:
        """Nothing hides the first host and the last guest. Make the tile short whose quicker unit then waits."""
        (merit, seconds, exposed, balance), split, _ = tiling
        block, piece_blocks, height, columns, is_staged, copies, _ = split
        row_tiles = ceil_div(rows, height)
        count = row_tiles * columns.pieces
        if not exposed or count == 1 or count not in (row_tiles, len(columns.spans)):
            return tiling
        share = max(min(balance, 1 / balance), _SHORTEST_END)
        taper = share if balance < 1 else -share
        if row_tiles > 1:
            height = math.ceil(rows / (count - 1 + share))
            if height > columns.most_rows or not self.geometry.allows(self.row_cut(height), columns.cut):
                return tiling
        else:
            most = self.geometry.most_columns(block.widest_part)
            spans = self.geometry.columns.tapered_spans(count, taper, COLUMN_ALIGNMENT)
            if not spans or max([stop - first for first, stop in spans]) > most:
                return tiling
            columns = self._columns_of(spans, columns.most_rows)
        taller = self._split(rows, around, block, piece_blocks, height, columns, is_staged)
        if taller.copies != copies or self._excess(around, taller) > 1 or ceil_div(rows, height) != row_tiles:
            return tiling
        gain = max(exposed - EMPTY_STAGE_SECONDS, 0) * (1 - share * count / (count - 1 + share))
        return Tiling(Price(merit - gain, seconds - gain, exposed, balance), taller, taper * (row_tiles > 1))
