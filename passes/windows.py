"""The pieces from which convolutions and pools are rebuilt: padding, slicing and unfolding along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import Value

T = TypeVar("T")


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

    def taps(self, b: Builder, x: Value, pad_value: float = 0) -> list[Value]:
        """Return the elements that each position of the kernel meets."""
        padded = pad_axes(b, x, {self.axis: self.pads}, pad_value)
        span = (self.outputs - 1) * self.stride + 1
        starts = range(0, self.extent, self.dilation)
        return [b.slice(padded, self.axis, start, start + span, self.stride) for start in starts]


def windows(op: ops.Conv | ops.Pool, x: Value, kernel: Sequence[int]) -> list[Window]:
    return [Window(*fields) for fields in zip(range(2, x.rank), x.shape[2:], kernel, op.strides, op.pads, op.dilations)]


def positions(b: Builder, size: int) -> Value:
    """Return the indices of an axis as a constant."""
    if size > limits.MAX_FOLDED_ELEMENTS:
        raise NodeError(f"it needs a table of {size:,} positions; the limit is {limits.MAX_FOLDED_ELEMENTS:,}")
    return b.constant(np.arange(size))


def with_item(items: Sequence[T], index: int, item: T) -> tuple[T, ...]:
    return (*items[:index], item, *items[index + 1 :])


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


def unfold(b: Builder, op: ops.Conv, x: Value, weights: Value, window: Window) -> tuple[ops.Conv, Value, Value]:
    """Copy what each tap along one axis meets into channels of its own, which leaves a kernel of 1 on that axis."""
    taps = window.taps(b, x)
    shape = taps[0].shape
    if op.groups > 1:
        taps = [b.reshape(tap, (shape[0], op.groups, -1, *shape[2:])) for tap in taps]
    stacked = b.reshape(b.concat(taps, 1 + (op.groups > 1)), with_item(shape, 1, -1))
    others = [axis for axis in range(1, weights.rank) if axis != window.axis]
    kernel_shape = with_item(with_item(weights.shape, window.axis, 1), 1, -1)
    return (
        with_window(op, window.axis),
        stacked,
        b.reshape(b.transpose(weights, (0, window.axis, *others)), kernel_shape),
    )
