"""Which convolutions and pools the engine can run as they stand, and the geometry of those."""

from __future__ import annotations

from ncc.backends.myriad.cost.biases import LEAST_SHAVE_GAIN
from ncc.backends.myriad.cost.prices import banded_convolution, depthwise_on_shaves
from ncc.backends.myriad.engine.axes import Axis, Padding
from ncc.backends.myriad.engine.geometry import HANGING_POOL_SIZE, ConvGeometry, PoolGeometry
from ncc.backends.myriad.engine.limits import MAX_KERNEL, MAX_STRIDE
from ncc.backends.myriad.engine.tiling import can_tile
from ncc.backends.myriad.format import align
from ncc.backends.myriad.program.frames import frame_seconds
from ncc.compiler import ops
from ncc.compiler.graph import Shape

_UNSUPPORTED_AVERAGE = ((3, 3), 2)  # kernel and stride
_MOST_AVERAGE_STRIDE = 2  # nothing shows that a larger one runs, with more than one output
FUSED_POOL = ops.Pool(ops.PoolFn.MAX, (2, 2), (2, 2))
_TESTED_DEPTHWISE = ((3, 3), (5, 5), (7, 7))  # kernels that have device tests on the SHAVEs
_MOST_SHAVE_PIXELS = 100
_LEAST_PADDED_POOL_ROWS = 3  # with fewer in a tile, padding the input is cheaper


def reached_pads(op: ops.Conv | ops.Pool, x: Shape, kernel: Shape) -> ops.Pads:
    """Return the pads without what no window reaches."""
    counts = ops.window_counts(x, kernel, op.strides, op.pads, op.dilations)
    return tuple(
        (before, max(0, (count - 1) * stride + (k - 1) * dilation + 1 - before - size))
        for size, k, stride, (before, _), dilation, count in zip(
            x[2:], kernel, op.strides, op.pads, op.dilations, counts
        )
    )


def engine_stride(op: ops.Conv | ops.Pool, x: Shape, kernel: Shape) -> int | None:
    """Return the one stride for both axes, or None if the window is not one that the engine has."""
    counts = ops.window_counts(x, kernel, op.strides, op.pads, op.dilations)
    strides = {stride for stride, count in zip(op.strides, counts) if count > 1} or {1}
    is_dense = all(dilation == 1 or size == 1 for dilation, size in zip(op.dilations, kernel))
    fits = is_dense and len(strides) == 1 and max(strides) <= MAX_STRIDE and max(kernel) <= MAX_KERNEL
    return strides.pop() if fits else None


def _zero_padded_axes(op: ops.Conv | ops.Pool, x: Shape, kernel: Shape) -> list[Axis] | None:
    stride = engine_stride(op, x, kernel)
    if stride is None:
        return None
    counts = ops.window_counts(x, kernel, op.strides, op.pads, op.dilations)
    pads = reached_pads(op, x, kernel)
    if not any(map(any, pads)):
        return [Axis(size, count, k, stride) for size, count, k in zip(x[2:], counts, kernel)]
    if all(before == k // 2 and after <= (k - 1) // 2 for (before, after), k in zip(pads, kernel)):
        return [Axis(size, count, k, stride, Padding.ZEROS, k // 2) for size, count, k in zip(x[2:], counts, kernel)]
    return None


def prefers_shaves(op: ops.Conv, x: Shape, weights: Shape) -> bool:
    """On a very small map, the slices of a depthwise layer cost the engine more in stages and weights than in work."""
    if (
        not 1 < op.groups == x[1] == weights[0]
        or x[0] > 1
        or weights[2:] not in _TESTED_DEPTHWISE
        or max(op.strides) > 2
    ):
        return False
    result = (x[1], *ops.window_counts(x, weights[2:], op.strides, op.pads, op.dilations))
    if result[1] * result[2] > _MOST_SHAVE_PIXELS:
        return False
    on_engine = banded_convolution(x[1:], result, weights[2:], op.groups)
    if _zero_padded_axes(op, x, weights[2:]) is None:
        on_engine += frame_seconds(ops.Pad(((0, 0), (0, 0), *op.pads)), *x[1:3])
    return LEAST_SHAVE_GAIN * depthwise_on_shaves(x[1:], result, weights[2] * weights[3]) < on_engine


def conv_geometry(op: ops.Conv, x: Shape, weights: Shape) -> ConvGeometry | None:
    """Return the geometry if the engine has this window and padding. Its channels may still be too many."""
    axes = _zero_padded_axes(op, x, weights[2:])
    return ConvGeometry(axes[0], axes[1], x[1], weights[0], op.groups, align(x[1], 16)) if axes else None


def pool_geometry(op: ops.Pool, x: Shape) -> PoolGeometry | None:
    """Return the geometry if the engine can run this pool."""
    is_max = op.fn is ops.PoolFn.MAX
    is_padded = any(map(any, reached_pads(op, x, op.kernel)))
    axes = _edge_padded_axes(op, x) if is_max and is_padded else _zero_padded_axes(op, x, op.kernel)
    if axes is None or (is_padded and op.fn is ops.PoolFn.MEAN) or op.kernel == (1, 1):
        return None
    if not is_max and (axes[0].stride > _MOST_AVERAGE_STRIDE or (op.kernel, axes[0].stride) == _UNSUPPORTED_AVERAGE):
        return None
    # An even kernel goes wrong on an odd size: along its own axis in a max pool, and along either in an average.
    has_even_side = any(k % 2 == 0 for k in op.kernel)
    rows, columns = (
        axis._replace(least_inputs=axis.kernel, even_inputs=axis.kernel % 2 == 0 if is_max else has_even_side)
        for axis in axes
    )
    read_size = tuple(axis.cut(0, axis.outputs).inputs for axis in (rows, columns))
    if any(read < axis.kernel or (axis.even_inputs and read % 2) for read, axis in zip(read_size, (rows, columns))):
        return None
    if has_even_side and (is_padded or x[3] > 1000 or HANGING_POOL_SIZE in (x[2:], read_size)):
        return None
    geometry = PoolGeometry(rows, columns, x[1], is_max)
    if is_padded:
        whole = columns.cut(0, columns.outputs)
        ends = {*range(rows.outputs)[:MAX_KERNEL], *range(rows.outputs)[-MAX_KERNEL:]}
        cuts = [rows.typical_cut(min(rows.outputs, _LEAST_PADDED_POOL_ROWS)), *(rows.cut(row, row + 1) for row in ends)]
        if not all(geometry.allows(cut, whole) for cut in cuts):
            return None
    return geometry if can_tile(geometry) else None


def _edge_padded_axes(op: ops.Pool, x: Shape) -> list[Axis] | None:
    stride = engine_stride(op, x, op.kernel)
    pads = reached_pads(op, x, op.kernel)
    if stride is None or any(
        before not in (0, k // 2) or after not in (0, (k - 1) // 2) for (before, after), k in zip(pads, op.kernel)
    ):
        return None
    counts = ops.window_counts(x, op.kernel, op.strides, op.pads, op.dilations)
    return [
        Axis(size, count, k, stride, Padding.EDGE, before)
        for size, count, k, (before, _) in zip(x[2:], counts, op.kernel, pads)
    ]
