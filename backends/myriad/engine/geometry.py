"""The shapes of engine layers, and the envelope that each of their tiles must keep.

A geometry holds no weights and is hashable, so layers of equal shape share one search for tiles.
"""

from __future__ import annotations

import math
from functools import lru_cache

from ncc.backends.myriad.cost.formula import YARDSTICK, EngineWork, conv_cycles
from ncc.backends.myriad.engine.axes import Axis, Cut, Padding
from ncc.backends.myriad.engine.limits import COEFFICIENT_STORE, MAX_CHANNELS, POOL_LANES
from ncc.backends.myriad.format import SLICE_BYTES, align
from ncc.backends.myriad.program.views import aligned_pitch
from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple

MAX_SIDE = 2048  # the envelope ends at 4096, but the vendor's own tiles aim at this
COLUMN_ALIGNMENT = 8  # pixels in 16 bytes
HANGING_POOL_SIZE = (214, 382)  # rows and columns on which a 2x2 max pool hangs under load
_LINE_BUFFER_BYTES = 131072
_WIDEST_LOW_TILE = 504  # the hardware fails on tiles over 507 wide with 2 to 63 rows
_LEAST_POOLED_INPUTS = 6


class Part(NamedTuple):
    """What one stage needs in order to make a range of output channels."""

    first_input: int
    inputs: int  # a multiple of the mode's lanes
    mode: int
    descriptors: int
    cycles: int  # for each output pixel
    weight_bytes: int


class Mode(NamedTuple):
    """Mode m reads 2**m input channels at once, and makes 256 / 2**m output channels with each descriptor."""

    number: int
    descriptors: int
    cycles: int  # model cycles for each pixel


@lru_cache(maxsize=4096)
def best_mode(inputs: int, outputs: int, taps: int, most_inputs: int) -> Mode | None:
    """Return the fastest mode whose lanes need at most `most_inputs`."""
    modes = [
        Mode(mode, descriptors := ceil_div(outputs, 256 >> mode), conv_cycles(mode, inputs, taps, descriptors))
        for mode in range(5)
        if align(inputs, 1 << mode) <= min(most_inputs, MAX_CHANNELS)
        and ceil_div(inputs, 1 << mode) * taps <= COEFFICIENT_STORE
    ]
    return min(modes, key=lambda mode: mode.cycles + YARDSTICK.convolution_toll * mode.descriptors, default=None)


def most_inputs(taps: int) -> int:
    return min(COEFFICIENT_STORE // taps * 16, MAX_CHANNELS)


def most_output_bytes(slices: int) -> int:
    """No blob that is known to run has a hardware stage write more than about half of CMX."""
    return slices // 2 * SLICE_BYTES + SLICE_BYTES // 2


def widest_tile(kernel_rows: int, stride: int, inputs: int) -> int:
    """Return about the most input columns of a convolution's tile, for pricing a layer that has no geometry yet."""
    width = _LINE_BUFFER_BYTES // (2 * inputs * (kernel_rows + stride + 2))
    return width if inputs == 3 else min(width, _WIDEST_LOW_TILE)


def _widest_tile(rows: Axis, inputs: int) -> int:
    """Return the most input columns that the line buffer can take."""
    lines = min(rows.kernel + rows.stride + 2, rows.size)
    if inputs * 16 * min(lines + 1, rows.size) > _LINE_BUFFER_BYTES:
        return 0  # the last tile of a row may have under 9 columns, and then needs one line more
    return min(_LINE_BUFFER_BYTES // (inputs * lines * 16) * 8, MAX_SIDE)


def _columns_in(columns: Axis, width: int) -> int:
    """Return the most output columns whose tile is at most `width` wide wherever it lies, or 0 if none is."""
    if columns.cut(0, columns.outputs).inputs <= width:
        return columns.outputs
    if columns.padding not in (Padding.NONE, Padding.ZEROS):
        return 0
    lead = align(columns.before, math.lcm(columns.stride, COLUMN_ALIGNMENT))
    outputs = (width - lead - columns.kernel + columns.before) // columns.stride + 1
    return max(outputs, 0) // COLUMN_ALIGNMENT * COLUMN_ALIGNMENT


class ConvGeometry(NamedTuple):
    rows: Axis
    columns: Axis
    inputs: int
    outputs: int
    groups: int
    readable_inputs: int  # channels that have an address, which may be more than `inputs`

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def pixels_per_output(self) -> int:
        return 4 if self.rows.padding is Padding.ZEROS_THEN_POOL else 1

    @property
    def may_cut_columns(self) -> bool:
        return self.columns.padding is not Padding.ZEROS_THEN_POOL

    @property
    def writes_upwards(self) -> bool:
        """Whether a tile's junk is all above it. Tiles that go from the bottom up can then write the result itself."""
        rows = self.rows
        return rows.padding is Padding.ZEROS and rows.kernel - rows.before <= rows.stride

    def blocks(self) -> list[int]:
        """Return the numbers of output channels that a stage might make."""
        if self.groups == 1:
            sizes = {min(self.outputs, MAX_CHANNELS)}
            for multiple in (16, 32, 64, 128):
                sizes |= {align(ceil_div(self.outputs, parts), multiple) for parts in (2, 3, 4, 8, 16)}
            return sorted((size for size in sizes | {8, 16} if size <= min(self.outputs, MAX_CHANNELS)), reverse=True)
        per_group = self.outputs // self.groups
        widest = max(per_group, self.inputs // self.groups)
        counts = {min(max(width // widest, 1), self.groups) for width in (1, 8, 16, 24, 32, 48, 64)}
        return [count * per_group for count in sorted(counts, reverse=True)]

    def part(self, first: int, stop: int) -> Part | None:
        """Several groups share a stage as one dense convolution that is zero off the diagonal."""
        first_input, inputs = 0, self.inputs
        if self.groups > 1:
            first_input, inputs = first * self.inputs // self.outputs, (stop - first) * self.inputs // self.outputs
        choice = best_mode(inputs, stop - first, self.taps, min(self.readable_inputs - first_input, inputs + 15))
        if choice is None:
            return None
        mode, descriptors, cycles = choice
        inputs = align(inputs, 1 << mode)
        weight_bytes = 2 * align(stop - first, 8) * inputs * self.taps
        return Part(first_input, inputs, mode, descriptors, cycles * self.pixels_per_output, weight_bytes)

    def work(self, part: Part, channels: int, rows: Cut, columns: Cut) -> EngineWork:
        pixels = rows.made * columns.made
        fetched = part.descriptors * part.inputs * rows.inputs, 2 * columns.inputs, self.rows.kernel / rows.inputs
        return EngineWork(
            part.descriptors, part.cycles * pixels, pixels, channels * pixels, part.weight_bytes, *fetched
        )

    def most_columns(self, inputs: int) -> int:
        width = _widest_tile(self.rows, inputs)
        if self.rows.size > 1 and (self.inputs, self.groups) != (3, 1):
            width = min(width, _WIDEST_LOW_TILE)
        return _columns_in(self.columns, width)

    def most_rows_uncut(self, inputs: int) -> int:
        """Return the output rows of a tile so low that the line buffer holds all its input, at the full width."""
        width = self.columns.cut(0, self.columns.outputs).inputs
        lines = _LINE_BUFFER_BYTES // (inputs * aligned_pitch(width))
        if self.rows.padding is not Padding.NONE or width > MAX_SIDE:
            return 0
        return max(
            ((lines if width <= _WIDEST_LOW_TILE else min(lines, 1)) - self.rows.kernel) // self.rows.stride + 1, 0
        )

    def allows(self, rows: Cut, columns: Cut) -> bool:
        return rows.inputs <= MAX_SIDE

    def with_pool(self) -> ConvGeometry | None:
        """Return the geometry with a 2x2 max pool fused in, if every tile of it is inside the envelope."""
        axes = self.rows, self.columns
        if self.groups > 1 or self.rows.size % 2 or self.columns.size % 4:
            return None
        for axis in axes:
            keeps_size = axis.outputs == axis.size and (axis.kernel, axis.stride, axis.padding) == (3, 1, Padding.ZEROS)
            if not keeps_size or axis.size < _LEAST_POOLED_INPUTS:
                return None
        if self.inputs > 128 or _LINE_BUFFER_BYTES // (align(self.inputs, 16) * aligned_pitch(self.columns.size)) < 7:
            return None
        rows, columns = (
            axis._replace(outputs=axis.size // 2, padding=Padding.ZEROS_THEN_POOL, least_inputs=_LEAST_POOLED_INPUTS)
            for axis in axes
        )
        pooled = self._replace(rows=rows, columns=columns)
        return pooled if pooled.most_columns(align(self.inputs, 16)) else None


class PoolGeometry(NamedTuple):
    rows: Axis
    columns: Axis
    outputs: int
    is_max: bool

    @property
    def readable_inputs(self) -> int:
        return self.outputs

    @property
    def may_cut_columns(self) -> bool:
        columns = self.columns
        return columns.padding is Padding.NONE and not (columns.even_inputs and columns.stride % 2)

    @property
    def writes_upwards(self) -> bool:
        return False

    def blocks(self) -> list[int]:
        sizes = {align(ceil_div(self.outputs, parts), POOL_LANES) for parts in (1, 2, 3, 4, 8, 16)} | {POOL_LANES}
        return sorted({min(size, self.outputs, MAX_CHANNELS) for size in sizes}, reverse=True)

    def part(self, first: int, stop: int) -> Part | None:
        descriptors = ceil_div(stop - first, POOL_LANES)
        return Part(first, stop - first, 4, descriptors, descriptors * self.rows.kernel * self.columns.kernel, 0)

    def work(self, part: Part, channels: int, rows: Cut, columns: Cut) -> EngineWork:
        pixels = rows.made * columns.made
        fetched = channels * rows.inputs, 2 * columns.inputs
        return EngineWork(part.descriptors, part.cycles * pixels, pixels, channels * pixels, 0, *fetched, is_pool=True)

    def most_columns(self, inputs: int) -> int:
        columns = _columns_in(self.columns, _widest_tile(self.rows, POOL_LANES))
        return columns if self.may_cut_columns or columns == self.columns.outputs else 0

    def most_rows_uncut(self, inputs: int) -> int:
        return 0

    def allows(self, rows: Cut, columns: Cut) -> bool:
        if (rows.inputs, columns.inputs) == HANGING_POOL_SIZE:
            return False
        if self.rows.reaches_end_padding(rows):
            limit_bytes = 2048
        elif (columns.pads_before and self.columns.before) or self.columns.reaches_end_padding(columns):
            limit_bytes = 4096
        else:
            return rows.inputs <= (700 if self.rows.even_inputs or self.columns.even_inputs else MAX_SIDE)
        return aligned_pitch(columns.inputs) * (rows.inputs + self.rows.kernel - 2) <= limit_bytes


Geometry = ConvGeometry | PoolGeometry
