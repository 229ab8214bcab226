"""Nearest upsampling by a whole factor: built from pads and adds, and recognised where a user spelt it out."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Op, Value
from ncc.passes import views
from ncc.passes.driver import Rewriter, rule
from ncc.passes.kernels import parameters
from ncc.passes.views import View

NEAREST = (ops.ResizeMode.NEAREST_FLOOR, ops.ResizeMode.NEAREST_HALF_PIXEL)

_PICTURE_AXES = ((2, 3), (1, 2))  # of NCHW and of NHWC
_LONGEST_SIDE = 1 << 16  # for which a table of taps is made


def repeat_by_pad_add(b: Builder, x: Value, axis: int, factor: int) -> Value:
    """Repeat each element along an axis: give it a new axis, pad a copy into each place there, and add them up."""
    shape = list(x.shape)
    shape[axis] *= factor
    x = b.reshape(x, (1, math.prod(x.shape[: axis + 1]), 1, math.prod(x.shape[axis + 1 :])))
    while factor > 1:
        count = next(divisor for divisor in range(2, factor + 1) if not factor % divisor)
        block = x.shape[2]
        widths = (((0, 0), (0, 0), (place * block, (count - 1 - place) * block), (0, 0)) for place in range(count))
        x = reduce(b.add, [b.emit(ops.Pad(each), x) for each in widths])
        factor //= count
    return b.reshape(x, shape)


@rule(ops.Conv)
def upsample_inside_conv(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """After doubling, a 3×3 kernel meets only 2×2 different pixels: the two ops are one transposed convolution.

    Where the doubled picture is joined to a skip connection, that gets a convolution of its own, and the two are added.
    """
    if weights.shape[2:] != (3, 3) or op != ops.Conv(pads=((1, 1), (1, 1))):
        return None
    pieces = list(x.inputs if x.op == ops.Concat(1) else [x])
    doubled = next(filter(_is_doubled, pieces), None)
    if doubled is None or not b.used_once(x, doubled):
        return None
    (source,) = doubled.inputs
    batch, inputs, height, width = source.shape
    outputs = weights.shape[0]
    direct = b.prices.convolution(b.node.size // outputs, inputs, outputs, 9)
    by_phases = b.prices.convolution(batch * (height + 1) * (width + 1), inputs, 4 * outputs, 4)
    added = (
        b.prices.transpose(b.node.size)
        + (len(pieces) > 1) * b.prices.software(b.node.size)
        + b.prices.weights((16 - 9) * inputs * outputs)
    )
    if by_phases + added >= direct + b.prices.copy(doubled.size):
        return None

    first = sum(piece.shape[1] for piece in pieces[: pieces.index(doubled)])
    pieces.remove(doubled)
    flipped = parameters(b.node)[0][:, first : first + inputs, ::-1, ::-1].swapaxes(0, 1)
    kernel = np.zeros((inputs, outputs, 4, 4), np.float32)
    for top, left in np.ndindex(2, 2):
        kernel[:, :, top : top + 3, left : left + 3] += flipped
    result = b.emit(ops.ConvTranspose((2, 2), op.pads), source, b.constant(kernel), bias)
    if pieces:
        rest = b.concat([b.slice(weights, 1, 0, first), b.slice(weights, 1, first + inputs, None)], 1)
        skip = b.emit(op, b.concat(pieces, 1), rest, b.constant(np.zeros(outputs)))
        return b.add(result, skip)
    return result


def _is_doubled(x: Value) -> bool:
    if not isinstance(x.op, ops.Resize) or x.op.mode not in NEAREST:
        return False
    return x.op.size == tuple(2 * side for side in x.inputs[0].shape[2:])


@rule(ops.Reshape, ops.Transpose, ops.Tile, ops.Concat, ops.Binary)
def recognize_upsampling(b: Rewriter, op: Op, *operands: Value) -> Value | None:
    """Replace any chain of reshapes and repetitions that gives each pixel of a picture a block of its own."""
    result = b.node
    if result.rank != 4 or result.dtype is not DType.FLOAT or max(result.shape) > _LONGEST_SIDE:
        return None
    steps: list[Op] = []
    source = result
    while len(steps) < views.LONGEST_CHAIN and (step := _last_step(source)):
        steps.insert(0, step[0])
        source = step[1]
        if source.rank == 4 and source.size < result.size and (axes := _upsampled_axes(source, steps, result)):
            mode = ops.ResizeMode.NEAREST_FLOOR
            tables = tuple(mode.taps(axis, source.shape[axis], result.shape[axis]) for axis in axes)
            return b.emit(ops.Interpolate(tables), source)
    return None


def _upsampled_axes(source: Value, steps: list[Op], result: Value) -> tuple[int, ...]:
    grown = tuple(axis for axis in range(4) if source.shape[axis] != result.shape[axis])
    if grown not in _PICTURE_AXES or all(source.shape[axis] == 1 for axis in grown):
        return ()
    if any(new % old for old, new in zip(source.shape, result.shape)):
        return ()
    spread = ops.Reshape(tuple(dim for old in source.shape for dim in (old, 1)))
    repeat = ops.Tile(tuple(count for old, new in zip(source.shape, result.shape) for count in (1, new // old)))
    start = View.of(source.shape)
    return grown if start.then(*steps) == start.then(spread, repeat, ops.Reshape(result.shape)) else ()


def _last_step(value: Value) -> tuple[Op, Value] | None:
    """Return the view or Tile that makes `value`, however it is written, with its operand."""
    match value:
        case Value(ops.Reshape() | ops.Transpose() | ops.Tile() as op, [source]):
            return op, source
        case Value(ops.Concat(), [source, *others]) if all(other is source for other in others):
            pass
        case Value(ops.Binary(ops.BinaryFn.ADD, None)) if padded := _side_by_side(value):
            source = padded
        case _:
            return None
    return ops.Tile(tuple(new // old for old, new in zip(source.shape, value.shape))), source


def _side_by_side(total: Value) -> Value | None:
    """Return the tensor whose zero-padded copies, laid end to end along one axis, add up to `total`."""
    pending, widths, sources = [total], [], set()
    for _ in range(2 * views.LONGEST_CHAIN):
        match pending.pop():
            case Value(ops.Binary(ops.BinaryFn.ADD, None), terms):
                pending += terms
            case Value(ops.Pad(pads, ops.PadMode.CONSTANT, 0), [source]) as term if term.shape == total.shape:
                widths.append(pads)
                sources.add(source)
            case _:
                return None
        if not pending:
            break
    if pending or len(sources) != 1:
        return None
    (source,) = sources
    axes = [axis for axis in range(total.rank) if source.shape[axis] != total.shape[axis]]
    if len(axes) != 1 or total.size != source.size * len(widths):
        return None
    starts = sorted(pads[axes[0]][0] for pads in widths)
    return source if starts == list(range(0, total.shape[axes[0]], source.shape[axes[0]])) else None
