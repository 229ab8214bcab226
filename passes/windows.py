"""The pieces from which convolutions and pools are rebuilt: padding, slicing and unfolding along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Value, with_item
from ncc.compiler.records import NamedTuple


class Window(NamedTuple):
    """How a kernel slides along one axis of `size` elements."""

    axis: int
    size: int
    kernel: int
    stride: int
    pads: tuple[int, int]
    dilation: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + sum(self.pads) - self.extent) // self.stride + 1

    def reach(self, tap: int) -> tuple[range, range]:
        """Return the outputs for which one position of the kernel meets a real element, and those elements."""
        offset = tap * self.dilation - self.pads[0]
        first, stop = max(-(offset // self.stride), 0), min(-((offset - self.size) // self.stride), self.outputs)
        return range(first, stop), range(first * self.stride + offset, stop * self.stride + offset, self.stride)

    def taps(self, b: Builder, x: Value, pad_value: float = 0) -> list[Value]:
        """Return the elements that each position of the kernel meets."""
        padded = pad_axes(b, x, {self.axis: self.pads}, pad_value)
        span = (self.outputs - 1) * self.stride + 1
        starts = range(0, self.extent, self.dilation)
        return [b.slice(padded, self.axis, start, start + span, self.stride) for start in starts]


def windows(op: ops.Conv | ops.Pool, x: Value, kernel: Sequence[int]) -> list[Window]:
    return [Window(*fields) for fields in zip(range(2, x.rank), x.shape[2:], kernel, op.strides, op.pads, op.dilations)]


def check_table(size: int) -> None:
    if size > limits.MAX_FOLDED_ELEMENTS:
        raise NodeError(f"it needs a table of {size:,} positions; the limit is {limits.MAX_FOLDED_ELEMENTS:,}")


def positions(b: Builder, size: int) -> Value:
    """Return the indices of an axis as a constant."""
    check_table(size)
    return b.constant(np.arange(size))


def with_window(
    op: ops.Conv, axis: int, stride: int = 1, pads: tuple[int, int] = (0, 0), dilation: int = 1
) -> ops.Conv:
    return replace(
        op,
        strides=with_item(op.strides, axis - 2, stride),
        pads=with_item(op.pads, axis - 2, pads),
        dilations=with_item(op.dilations, axis - 2, dilation),
    )


def pad_axes(b: Builder, x: Value, widths: dict[int, tuple[int, int]], value: float = 0) -> Value:
    """Pad the given axes with a constant. A negative width cuts."""
    grown = tuple((max(start, 0), max(end, 0)) for start, end in (widths.get(axis, (0, 0)) for axis in range(x.rank)))
    if any(map(any, grown)):
        x = b.emit(ops.Pad(grown, value=value), x)
    for axis, (start, end) in widths.items():
        x = b.slice(x, axis, max(-start, 0), x.shape[axis] + min(end, 0))
    return x


def spread(b: Builder, weights: Value, axis: int, dilation: int) -> Value:
    """Put zeros between the taps of a kernel, so that it needs no dilation."""
    shape = weights.shape
    if dilation == 1 or shape[axis] == 1:
        return weights
    apart = b.reshape(weights, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    spaced = b.reshape(pad_axes(b, apart, {axis + 1: (0, dilation - 1)}), with_item(shape, axis, -1))
    return b.slice(spaced, axis, 0, 1 - dilation)


def axis_to_channels(b: Builder, x: Value, axis: int, factor: int) -> Value:
    """Move the position within each block of `factor` elements along an axis into the channels, as their minor part."""
    split = b.reshape(x, (*x.shape[:axis], -1, factor, *x.shape[axis + 1 :]))
    moved = b.transpose(split, (0, 1, axis + 1, *range(2, axis + 1), *range(axis + 2, split.rank)))
    return b.reshape(moved, (x.shape[0], -1, *moved.shape[3:]))


def unfold(
    b: Builder, op: ops.Conv, x: Value, weights: Value, window: Window, length: int = 1
) -> tuple[ops.Conv, Value, Value]:
    """Cut the kernel into pieces of `length` taps along one axis, and copy what each meets into channels of its own."""
    axis = window.axis
    if length == 1:
        pieces, op = window.taps(b, x), with_window(op, axis)
    else:
        spare = -window.kernel % length
        weights = pad_axes(b, weights, {axis: (0, spare)})
        padded = pad_axes(b, x, {axis: (window.pads[0], window.pads[1] + spare * window.dilation)})
        span = (window.outputs - 1) * window.stride + (length - 1) * window.dilation + 1
        pieces = [b.slice(padded, axis, at, at + span) for at in range(0, window.extent, length * window.dilation)]
        op = with_window(op, axis, window.stride, dilation=window.dilation)
    shape = pieces[0].shape
    if op.groups > 1:
        pieces = [b.reshape(piece, (shape[0], op.groups, -1, *shape[2:])) for piece in pieces]
    stacked = b.reshape(b.concat(pieces, 1 + (op.groups > 1)), with_item(shape, 1, -1))
    split = b.reshape(weights, (*weights.shape[:axis], -1, length, *weights.shape[axis + 1 :]))
    moved = b.transpose(split, (0, axis, *range(1, axis), *range(axis + 1, split.rank)))
    return op, stacked, b.reshape(moved, (weights.shape[0], -1, *moved.shape[3:]))
