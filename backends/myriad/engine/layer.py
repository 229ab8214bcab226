"""An engine layer with its tail: the pointwise stages that take each tile on while the engine makes the next."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ncc.backends.myriad.cost.biases import BAND_BYTES, MOST_TILE_SHARE, SECONDS_PER_TILE_BYTE
from ncc.backends.myriad.cost.formula import YARDSTICK, SoftwareWork
from ncc.backends.myriad.engine.axes import Cut, column_spans, spans
from ncc.backends.myriad.engine.descriptors import Convolution, Pooling
from ncc.backends.myriad.engine.geometry import COLUMN_ALIGNMENT, most_output_bytes
from ncc.backends.myriad.engine.tiling import EMPTY_STAGE_SECONDS, Surroundings, Tail, Tiling, tiler
from ncc.backends.myriad.format import Area, Code, DataType
from ncc.backends.myriad.program.layers import Band, Cost, Layer, Pace, Room, Span
from ncc.backends.myriad.program.pointwise import Pointwise, copy_step
from ncc.backends.myriad.program.steps import Step, least_shaves
from ncc.backends.myriad.program.views import ROW_ALIGNMENT, ROW_AXIS, Storage, View, aligned_pitch
from ncc.backends.myriad.targets import SLICE_BYTES, Target
from ncc.compiler.graph import Origin
from ncc.compiler.records import NamedTuple

_LEAST_PAIRED_ELEMENTS = 32 * 1024
_SPARE_GRAIN_BYTES = 4096  # rounding the room lets equal layers share a search


class TailStage(NamedTuple):
    kernel: Pointwise
    operands: tuple[View | None, ...]  # None stands for the result of the stage before


class _Place(NamedTuple):
    """The part of the result that a tile is made for, and the row and column where the tile itself begins."""

    channels: Span
    rows: Span
    columns: Span
    first_row: int
    first_column: int

    def without_junk(self, tile: View) -> View:
        rows = tile.window(2, self.rows[0] - self.first_row, self.rows[1] - self.first_row)
        return rows.window(3, self.columns[0] - self.first_column, self.columns[1] - self.first_column)

    def piece_of(self, operand: View, band: Band) -> View:
        """Return the matching part of a tail's other operand, which may broadcast."""
        piece = band.rows(operand, self.rows) if operand.shape[2] > 1 else operand
        piece = piece.window(1, *self.channels) if operand.shape[1] > 1 else piece
        return piece.window(3, *self.columns) if operand.shape[3] > 1 else piece


class EngineLayer(Layer):
    """A convolution or pool of one batch item. The engine writes only to CMX, and only whole aligned rows."""

    def __init__(
        self,
        job: Convolution | Pooling,
        source: View,
        tail: Sequence[TailStage],
        output: View,
        origin: Origin,
        target: Target,
    ) -> None:
        self.job, self.source, self.tail, self.origin = job, source, tail, origin
        self.geometry = job.geometry
        self.output, self.rows = output, output.shape[ROW_AXIS]
        self._operands = [view for stage in tail for view in stage.operands if view]
        self.inputs = (source, *self._operands)
        self.shaves = max((least_shaves(stage.kernel.code, target) for stage in tail), default=0)
        kernels = [stage.kernel for stage in tail]
        self._tail = Tail(
            tuple(kernel.code for kernel in kernels),
            self.shaves,
            any(kernel.is_activation for kernel in kernels[-1:]),
            any(kernel.vectors for kernel in kernels),
            any(kernel.vectors for kernel in kernels)
            or any(2 * view.data_bytes > BAND_BYTES for view in self._operands),
        )
        self._has_host_after = False
        self._costs: dict[tuple[int, Pace, bool], Cost] = {}
        self._tiler = tiler(self.geometry)
        self._engine_seconds = self._tiler.blocks[0].pixel_seconds * self.rows * output.shape[3]
        self._tail_seconds = self._tail.element_seconds * output.size
        self.tail_share = self._tail_seconds / self._engine_seconds * (output.size >= _LEAST_PAIRED_ELEMENTS)
        self._most_output_bytes = most_output_bytes(target.slices)
        self._data_bytes = target.cmx_bytes - SLICE_BYTES * self.shaves
        # Spare lanes could reach into the result where both lie in one concatenation.
        lanes = source.window(1, 0, self.geometry.readable_inputs)
        self._in_place = not tail and _engine_can_write(output) and not lanes.overlaps(output)

    def precede(self, following: Layer) -> None:
        """Learn what runs next. An engine layer that does not wait for this one can host the last tile's tail."""
        self._has_host_after = isinstance(following, EngineLayer) and not following.source.interleaves(self.output)

    def input_rows(self, span: Span) -> Sequence[Span | None]:
        # Smaller tiles inside the span may have to grow past the span's own cut.
        axis = self.geometry.rows
        cuts = [axis.cut(*span)]
        if axis.least_inputs > 1 or axis.even_inputs:
            cuts += [axis.cut(span[0], span[0] + 1), axis.cut(span[1] - 1, span[1])]
            if axis.even_inputs and axis.stride % 2:
                cuts.append(axis.cut(max(span[0] - 1, 0), min(span[1] + 1, self.rows)))
        rows = min(cut.start for cut in cuts), max(cut.stop for cut in cuts)
        return [rows, *(span if view.shape[ROW_AXIS] > 1 else None for view in self._operands)]

    def written_rows(self, span: Span) -> Span:
        first, stop = self.geometry.rows.cut(*span).outputs
        return (first, stop) if self._in_place and stop <= self.rows else span

    def least_seconds(self) -> tuple[float, float]:
        block, columns = self._tiler.blocks[0], self.output.shape[3]
        junk_rows = self.geometry.rows.typical_cut(1).made - 1
        each = min(block.tile_seconds for block in self._tiler.blocks) + block.pixel_seconds * columns * junk_rows
        if self._engine_seconds > self._tail_seconds:
            return self._engine_seconds, each
        return self._tail_seconds, EMPTY_STAGE_SECONDS

    def cost(self, rows: int, pace: Pace, output_in_cmx: bool) -> Cost:
        """Bands of many heights are asked about. Tiles are searched for at powers of two, and the rest interpolated."""
        lower = 1 << (rows.bit_length() - 1)
        if rows in (lower, self.rows):
            return self._searched_cost(rows, pace, output_in_cmx)
        upper = min(2 * lower, self.rows)
        below, above = self._searched_cost(lower, pace, output_in_cmx), self._searched_cost(upper, pace, output_in_cmx)
        if bool(below.tile_bytes) != bool(above.tile_bytes) or above.seconds * lower > below.seconds * upper:
            return self._searched_cost(rows, pace, output_in_cmx)  # something stops fitting between the two
        return below.towards(above, (rows - lower) / (upper - lower))

    def _searched_cost(self, rows: int, pace: Pace, output_in_cmx: bool) -> Cost:
        key = rows, pace, output_in_cmx
        if key not in self._costs:
            self._costs[key] = self._search(*key)
        return self._costs[key]

    def _search(self, rows: int, pace: Pace, output_in_cmx: bool) -> Cost:
        is_planes = output_in_cmx or pace is Pace.WHOLE
        plane_bytes = self.output.strides[1] if pace is Pace.WHOLE else self.output.strides[2] * (rows + 2)
        room_bytes = int(self._data_bytes * MOST_TILE_SHARE)
        around = self._around(room_bytes, pace, output_in_cmx, is_planes, plane_bytes, SECONDS_PER_TILE_BYTE)
        tiling = self._tiler.choose(rows, around)
        if pace is Pace.WHOLE:
            spare_bytes = max(self._data_bytes - self.output.data_bytes * output_in_cmx, around.spare_bytes)
            fetching = self._tiler.choose(rows, around._replace(source_in_ddr=True, spare_bytes=spare_bytes))
            return Cost(tiling.seconds, fetching.seconds - tiling.seconds, tiling.tile_bytes)
        # A band is searched for often. Its tiles stay as they are, and either wait for DDR or have their input copied.
        waiting = YARDSTICK.engine(tiling.work).seconds - YARDSTICK.engine(tiling.work, reads_ddr=False).seconds
        read_bytes = self.source.data_bytes * rows // self.rows
        copying = YARDSTICK.alone(SoftwareWork(Code.COPY, read_bytes, read_bytes))
        fetch_seconds = min(waiting * tiling.stages, copying if self._tiler.can_stage else math.inf)
        return Cost(tiling.seconds, fetch_seconds, tiling.tile_bytes, tiling.slack)

    def _around(
        self, spare_bytes: int, pace: Pace, in_cmx: bool, is_planes: bool, plane_bytes: int, seconds_per_byte: float = 0
    ) -> Surroundings:
        in_place = self._in_place and in_cmx
        return Surroundings(
            spare_bytes // _SPARE_GRAIN_BYTES * _SPARE_GRAIN_BYTES,
            self._most_output_bytes,
            self._tail,
            result_in_ddr=not in_cmx,
            in_place_channels=min(self._most_output_bytes // plane_bytes, self.geometry.outputs) * in_place,
            junk_has_room=in_place and is_planes,
            band_is_planes=is_planes,
            is_banded=pace is not Pace.WHOLE,
            is_paired=pace is Pace.PAIRS or self._has_host_after,
            seconds_per_byte=seconds_per_byte,
        )

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        is_banded = self.output.storage in band.buffers
        plane_bytes = band.rows(self.output, span).strides[1]
        is_planes = is_banded or room.rows == self.rows
        around = self._around(room.spare_bytes, room.pace, room.in_cmx(self.output), is_planes, plane_bytes)
        around = around._replace(source_in_ddr=not room.in_cmx(self.source), junk_has_room=is_banded)
        tiling = self._tiler.choose(room.rows, around)
        writable_rows = self.written_rows(span) if is_banded else span

        steps: list[Step] = []
        for rows, row_cut, columns, column_cut in self._tiles(span, tiling):
            source = band.rows(self.source, (row_cut.start, row_cut.stop)).window(3, column_cut.start, column_cut.stop)
            if tiling.is_staged:
                steps.append(copy_step(self._staging(source), source, self.origin))
                (source,) = steps[-1].outputs
            # The engine writes straight into the result only if its junk would land on nothing that is kept.
            has_room = row_cut.outputs == (writable_rows if rows == span else rows) and column_cut.outputs == columns
            direct = has_room and tiling.channels <= around.in_place_channels
            result = band.rows(self.output, row_cut.outputs if direct else rows).window(3, *columns)
            for first in range(0, self.geometry.outputs, tiling.channels):
                channels = first, min(first + tiling.channels, self.geometry.outputs)
                destination = result.window(1, *channels)
                tile = destination if direct else self._tile(destination, row_cut.made, column_cut.made)
                steps.append(self._engine_step(source, tile, channels, row_cut, column_cut))
                if not direct:
                    place = _Place(channels, rows, columns, row_cut.first, column_cut.first)
                    steps += self._tail_steps(tile, destination, band, place, room)
        return steps

    def _staging(self, source: View) -> View:
        """Make room in CMX for a tile's input, with addresses for the channels that fill the last lanes."""
        storage = Storage.of(source.shape, DataType.FP16, self.origin, Area.CMX, aligned_pitch(source.shape[3]))
        storage.spare_bytes = (self.geometry.readable_inputs - source.shape[1]) * storage.strides[1]
        return storage.view()

    def _tiles(self, span: Span, tiling: Tiling) -> Iterator[tuple[Span, Cut, Span, Cut]]:
        geometry = self.geometry
        pieces = column_spans(geometry.columns.outputs, tiling.columns, COLUMN_ALIGNMENT)
        column_cuts = [geometry.columns.cut(*columns, COLUMN_ALIGNMENT) for columns in pieces]
        pending = spans(*span, tiling.rows)[::-1]
        while pending:
            first, stop = pending.pop()
            row_cut = geometry.rows.cut(first, stop)
            if stop - first > 1 and not geometry.allows(row_cut, column_cuts[0]):
                # The search checked a typical tile. One at an edge may still be outside the envelope, and is halved.
                middle = (first + stop + 1) // 2
                pending += [(middle, stop), (first, middle)]
                continue
            for columns, column_cut in zip(pieces, column_cuts):
                yield (first, stop), row_cut, columns, column_cut

    def _tile(self, destination: View, rows: int, columns: int) -> View:
        """Make a tile in CMX. With its destination's pitch, the tail can treat its rows as one."""
        pitch = aligned_pitch(columns)
        if self.tail and destination.suits_engine and destination.strides[ROW_AXIS] == pitch + ROW_ALIGNMENT:
            pitch += ROW_ALIGNMENT
        return Storage.of((*destination.shape[:2], rows, columns), DataType.FP16, self.origin, Area.CMX, pitch).view()

    def _engine_step(self, source: View, tile: View, channels: Span, rows: Cut, columns: Cut) -> Step:
        part = self.geometry.part(*channels)
        assert part is not None
        read = source.window(1, part.first_input, part.first_input + part.inputs)
        if source.storage.shape[0] > 1 and part.first_input + part.inputs > source.shape[1]:
            read = read.described(read.shape, read.strides)  # spare lanes reach into the next batch item
        params, constants = self.job.stage(channels, part, rows, columns)
        work = self.geometry.work(part, channels[1] - channels[0], rows, columns)
        return Step(Code.ENGINE, params, (read, *constants, tile), (tile,), (read,), self.origin, work)

    def _tail_steps(self, tile: View, destination: View, band: Band, place: _Place, room: Room) -> list[Step]:
        flowing = place.without_junk(tile)
        if not self.tail:
            return [copy_step(destination, flowing, self.origin)]
        steps: list[Step] = []
        for stage in self.tail:
            result = destination if stage is self.tail[-1] else self._tile(destination, *destination.shape[2:])
            operands = [place.piece_of(view, band) if view else flowing for view in stage.operands]
            steps += stage.kernel.steps(result, operands, room, place.channels[0])
            flowing = result
        return steps


def _engine_can_write(view: View) -> bool:
    """The engine may overwrite the bytes from a row's end to the next 16-byte boundary."""
    return view.suits_engine and (view.shape[-1] % COLUMN_ALIGNMENT == 0 or view.owns_row_padding)
