"""An engine layer with its tail: the pointwise stages that take each tile on while the engine makes the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ncc.backends.myriad.cost.biases import BAND_BYTES
from ncc.backends.myriad.cost.formula import EMPTY_STAGE_SECONDS
from ncc.backends.myriad.engine.axes import Cut, spans
from ncc.backends.myriad.engine.descriptors import Convolution, Pooling
from ncc.backends.myriad.engine.geometry import COLUMN_ALIGNMENT, most_output_bytes
from ncc.backends.myriad.engine.loads import load_of
from ncc.backends.myriad.engine.tile_prices import Surroundings, Tail
from ncc.backends.myriad.engine.tiling import Tiling, tiler
from ncc.backends.myriad.format import Area, Code, DataType
from ncc.backends.myriad.program.layers import Band, Cost, Floor, Layer, Load, Pace, Room, Span
from ncc.backends.myriad.program.pointwise import Pointwise, copy_step
from ncc.backends.myriad.program.steps import Step, least_shaves
from ncc.backends.myriad.program.views import ROW_ALIGNMENT, ROW_AXIS, Storage, View, aligned_pitch
from ncc.backends.myriad.targets import SLICE_BYTES, Target
from ncc.compiler.graph import Origin
from ncc.compiler.records import NamedTuple

_ROOM_BITS = 3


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
        has_vectors = any(kernel.vectors for kernel in kernels)
        self._tail = Tail(
            tuple(kernel.code for kernel in kernels),
            self.shaves,
            ends_in_activation=any(kernel.is_activation for kernel in kernels[-1:]),
            needs_rows=has_vectors,
            meets_ddr=has_vectors,
        )
        self._has_host_after = False
        self._tiler = tiler(self.geometry)
        block, width = self._tiler.blocks[0], output.shape[3]
        self.reads_slices = block.stages > 1 and not self._tiler.can_stage
        self.floor = Floor(
            block.pixel_seconds * self.rows * width,
            min([block.tile_seconds for block in self._tiler.blocks]),
            self._tail.element_seconds * output.size,
            len(tail) * EMPTY_STAGE_SECONDS,
        )
        self._most_output_bytes = most_output_bytes(target.slices)
        self._data_bytes = target.cmx_bytes - SLICE_BYTES * self.shaves
        # Spare lanes could reach into the result where both lie in one concatenation.
        lanes = source.window(1, 0, self.geometry.readable_inputs)
        self._in_place = not tail and _engine_can_write(output) and not lanes.overlaps(output)
        self.ample_bytes = 0 if self._in_place else output.data_bytes * (1 + len(tail)) // 2
        self._around_of: dict[tuple[bool, ...], Surroundings] = {}

    def precede(self, following: Layer) -> None:
        """An engine layer that does not wait for this one can host the last tile's tail."""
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

    def reaches(self) -> Sequence[tuple[float, float]]:
        axis, middle = self.geometry.rows, self.rows // 2
        operands = [(view.shape[ROW_AXIS] > 1, 0) for view in self._operands]
        return [(axis.step, max(axis.cut(middle, middle + 1).inputs - axis.step, 0)), *operands]

    def load(self) -> Load:
        rows = min(max(BAND_BYTES * self.rows // (2 * self.output.data_bytes), 4), (self.rows + 1) // 2)
        return load_of(self._tiler, rows, self._tail, self._in_place, self._most_output_bytes, self.output.strides)

    def cost(self, in_cmx: tuple[bool, ...], spare_bytes: int) -> Cost:
        if in_cmx not in self._around_of:
            self._around_of[in_cmx] = self._around(in_cmx, Pace.WHOLE, True, self.output.strides[1], False)
        tiling = self._fitting(self.rows, self._around_of[in_cmx], spare_bytes)
        return Cost(tiling.seconds, tiling.split.tile_bytes)

    def _fitting(self, rows: int, around: Surroundings, spare_bytes: int) -> Tiling:
        """Most searches end as they would with all of CMX. For the others the room is rounded, so that they repeat."""
        tiling = self._tiler.choose(rows, around)
        if tiling.split.tile_bytes <= spare_bytes:
            return tiling
        grain = max(spare_bytes.bit_length() - _ROOM_BITS, 0)
        return self._tiler.choose(rows, around._replace(spare_bytes=max(spare_bytes, 0) >> grain << grain))

    def _around(
        self, in_cmx: Sequence[bool], pace: Pace, is_planes: bool, plane_bytes: int, junk_has_room: bool
    ) -> Surroundings:
        tail = self._tail
        if not all(in_cmx[2:]):
            spilt = [view for view, is_in in zip(self._operands, in_cmx[2:]) if not is_in]
            large = [view for view in spilt if view.size == self.output.size]
            counts = tuple([sum([view in large for view in stage.operands]) for stage in self.tail])
            tail = tail._replace(meets_ddr=True, ddr_operands=counts)
        in_place = self._in_place and in_cmx[0]
        return Surroundings(
            self._data_bytes,
            self._most_output_bytes,
            tail,
            not in_cmx[1],
            not in_cmx[0],
            min(self._most_output_bytes // plane_bytes, self.geometry.outputs) * in_place,
            junk_has_room,
            is_planes,
            pace is not Pace.WHOLE,
            pace is Pace.PAIRS or self._has_host_after,
        )

    def steps(self, band: Band, span: Span, room: Room) -> list[Step]:
        is_banded, geometry = self.output.storage in band.buffers, self.geometry
        own = band.rows(self.output, span)
        in_cmx = [room.in_cmx(view) for view in (self.output, *self.inputs)]
        is_planes = own.strides[1] == own.strides[ROW_AXIS] * own.shape[ROW_AXIS] or not self._tail.ends_in_activation
        around = self._around(in_cmx, room.pace, is_planes, own.strides[1], is_banded)
        tiling = self._fitting(room.rows, around, room.spare_bytes)
        block, piece_blocks, _, columns, is_staged, _, _ = tiling.split
        writable_rows = self.written_rows(span) if is_banded else span
        tiles = [(across, geometry.columns.cut(*across, COLUMN_ALIGNMENT)) for across in columns.spans]
        whole = (0, geometry.columns.outputs)
        pieces = [(whole, columns.whole, tiles)] if columns.whole else [(*tile, [tile]) for tile in tiles]
        may_write = block.channels <= around.in_place_channels and not columns.junk

        steps: list[Step] = []
        for rows, row_cut in self._row_tiles(span, tiling):
            # The engine writes straight into the result only if its junk would land on nothing that is kept.
            has_room = geometry.writes_upwards or row_cut.outputs == (writable_rows if rows == span else rows)
            is_direct = may_write and has_room
            read = band.rows(self.source, (row_cut.start, row_cut.stop))
            written = band.rows(self.output, row_cut.outputs if is_direct else rows)
            for across, cut, parts in pieces:
                source, result = read.window(3, cut.start, cut.stop), written.window(3, *across)
                if is_staged:
                    steps.append(copy_step(self._staging(source), source, self.origin))
                    (source,) = steps[-1].outputs
                for channels in _chunks(0, geometry.outputs, block.channels * piece_blocks):
                    destination = result.window(1, *channels)
                    piece = destination if is_direct else self._piece(destination, row_cut.made, cut.made)
                    for first, stop in _chunks(*channels, block.channels):
                        tile = piece.window(1, first - channels[0], stop - channels[0])
                        for _, part in parts:
                            views = (
                                source.window(3, part.start - cut.start, part.stop - cut.start),
                                tile.window(3, part.first - cut.first, part.first - cut.first + part.made),
                            )
                            steps.append(self._engine_step(*views, (first, stop), row_cut, part))
                    if not is_direct:
                        place = _Place(channels, rows, across, row_cut.first, cut.first)
                        steps += self._tail_steps(piece, destination, band, place, room)
        return steps

    def _staging(self, source: View) -> View:
        """Make room in CMX for a tile's input, with addresses for the channels that fill the last lanes."""
        storage = Storage.of(source.shape, DataType.FP16, self.origin, Area.CMX, aligned_pitch(source.shape[3]))
        storage.spare_bytes = (self.geometry.readable_inputs - source.shape[1]) * storage.strides[1]
        return storage.view()

    def _row_tiles(self, span: Span, tiling: Tiling) -> Iterator[tuple[Span, Cut]]:
        """Yield the rows of each tile, from the bottom up."""
        geometry, height = self.geometry, tiling.split.height
        if tiling.taper > 0:
            pending = [(max(stop - height, span[0]), stop) for stop in range(span[1], span[0], -height)][::-1]
        else:
            pending = _chunks(*span, height) if tiling.taper else spans(*span, height)
        while pending:
            first, stop = pending.pop()
            cut = geometry.rows.cut(first, stop)
            if stop - first > 1 and not geometry.allows(cut, tiling.split.columns.cut):
                # The search checked a typical tile. One at an edge may still be outside the envelope, and is halved.
                middle = (first + stop + 1) // 2
                pending += [(first, middle), (middle, stop)]
            else:
                yield (first, stop), cut

    def _piece(self, destination: View, rows: int, columns: int) -> View:
        """Make a piece in CMX. With its destination's pitch, the tail can treat its rows as one."""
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
            result = destination if stage is self.tail[-1] else self._piece(destination, *destination.shape[2:])
            operands = [place.piece_of(view, band) if view else flowing for view in stage.operands]
            steps += stage.kernel.steps(result, operands, room, place.channels[0])
            flowing = result
        return steps


def _chunks(first: int, stop: int, size: int) -> list[Span]:
    return [(start, min(start + size, stop)) for start in range(first, stop, size)]


def _engine_can_write(view: View) -> bool:
    """The engine may overwrite the bytes from a row's end to the next 16-byte boundary."""
    return view.suits_engine and (view.shape[-1] % COLUMN_ALIGNMENT == 0 or view.owns_row_padding)
