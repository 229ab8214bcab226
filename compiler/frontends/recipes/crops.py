"""Slices of a fixed size, at places that are known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from types import EllipsisType

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder, Proxy
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.recipes.gather import from_start, take
from ncc.compiler.frontends.recipes.masked_rows import masking
from ncc.compiler.frontends.recipes.shapes import masked_subscript, subscript
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.records import NamedTuple

_MOST_STEPS = 24  # between a bound and what it is computed from
_TO_WHOLE = (ops.Cast(DType.INT), ops.Unary(UnaryFn.FLOOR), ops.Unary(UnaryFn.CEIL))


class _Sum(NamedTuple):
    """Multiples of unknowns, plus a constant."""

    unknowns: frozenset[tuple[Hashable, float]]
    constant: float = 0

    def plus(self, other: _Sum, factor: float) -> _Sum:
        multiples = dict(self.unknowns)
        for unknown, multiple in other.unknowns:
            multiples[unknown] = multiples.get(unknown, 0) + factor * multiple
        return _Sum(frozenset(item for item in multiples.items() if item[1]), self.constant + factor * other.constant)


def cropped(
    b: Builder, x: Value, starts: Value, ends: Value, axes: Sequence[int], steps: Sequence[int]
) -> Value | None:
    """Slice along `axes`, by Python's rules. Return None unless some starts are computed, and every size is fixed."""
    if not _is_computed(x, starts, ends):
        return None
    items: list[int | slice | EllipsisType | None] = [slice(None)] * x.rank
    for entry, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        if not (found := _along(b, x, axis, starts, ends, entry, step)):
            return None
        x, items[axis] = found
    return subscript(b, x, items)


def cropped_by_size(b: Builder, x: Value, starts: Value, sizes: Value) -> Value | None:
    """A size of -1 takes all the rest."""
    if not _is_computed(x, starts, sizes) or not starts.size == sizes.size == x.rank:
        return None
    counts = [_element(sizes, axis) for axis in range(x.rank)]
    if any(
        count.unknowns or (count.constant < 0 and _element(starts, axis).unknowns) for axis, count in enumerate(counts)
    ):
        return None
    reaches = [dim if count.constant < 0 else count.constant for count, dim in zip(counts, x.shape)]
    return cropped(b, x, starts, b.add(starts, reaches), range(x.rank), [1] * x.rank)


def cropped_by_masks(
    b: Builder, x: Value, starts: Value, ends: Value, steps: Sequence[int], masks: Sequence[int]
) -> Value | None:
    """The same for a strided slice, whose masks `masked_subscript` describes."""
    if not _is_computed(x, starts, ends):
        return None
    items, axis = masked_subscript([0] * starts.size, [0] * ends.size, steps, masks), 0
    skipped = x.rank - sum(isinstance(item, int | slice) for item in items)
    for entry, item in enumerate(items):
        if item is None or item is ...:
            axis += skipped if item is ... else 0
            continue
        if isinstance(item, int):
            x = _window(b, x, axis, _start(b, starts, entry), range(1))
        elif None in (item.start, item.stop):
            bounds = [
                None if own is None else _element(y, entry) for own, y in ((item.start, starts), (item.stop, ends))
            ]
            if any(bound and bound.unknowns for bound in bounds):
                return None
            first, last = (int(bound.constant) if bound else None for bound in bounds)
            items[entry] = slice(first, last, item.step)
        elif found := _along(b, x, axis, starts, ends, entry, item.step):
            x, items[entry] = found
        else:
            return None
        axis += 1
    return subscript(b, x, items)


def _is_computed(x: Value, starts: Value, other: Value) -> bool:
    """A number of rows is followed in another way, which gives slices of any size."""
    is_plain = not masking(x) and not any(isinstance(y.op, Proxy) for y in (starts, other))
    return is_plain and starts.data is None and starts.dtype is DType.INT and starts.size <= limits.MAX_TENSOR_RANK


def _along(
    b: Builder, x: Value, axis: int, starts: Value, ends: Value, entry: int, step: int
) -> tuple[Value, slice] | None:
    """Return the tensor, and the slice that is left to apply to it."""
    first, last = _element(starts, entry), _element(ends, entry)
    if first.unknowns != last.unknowns:
        return None
    if not first.unknowns:
        return x, slice(int(first.constant), int(last.constant), step)
    offsets = range(0, round(last.constant - first.constant), step)
    return _window(b, x, axis, _start(b, starts, entry), offsets), slice(None)


def _start(b: Builder, starts: Value, entry: int) -> Value:
    return b.reshape(b.slice(b.reshape(starts, [-1]), 0, entry, entry + 1), ())


def _window(b: Builder, x: Value, axis: int, start: Value, offsets: range) -> Value:
    """A window that would leave the axis, and so change its size in the framework, is moved back inside."""
    size = x.shape[axis]
    low, high = sorted((offsets[0], offsets[-1])) if offsets else (0, 0)
    if high - low >= size:
        raise NodeError(f"a window of {high - low + 1:,} elements does not fit an axis of {size:,}")
    start = b.binary(BinaryFn.MIN, b.binary(BinaryFn.MAX, from_start(b, start, size), -low), size - 1 - high)
    return take(b, x, b.add(start, np.array(offsets)), axis)


def _element(x: Value, index: int) -> _Sum:
    @cache
    def follow(y: Value, at: int, depth: int) -> _Sum:
        if y.data is not None:
            return _Sum(frozenset(), y.data.flat[at].item())
        itself = _Sum(frozenset({((y, at), 1)}))
        if not depth or y.op is None or max(operand.size for operand in y.inputs) > limits.MAX_TENSOR_RANK * 2:
            return itself
        return _derived(y, at, lambda operand, place: follow(operand, place, depth - 1)) or itself

    return follow(x, index, _MOST_STEPS)


def _derived(y: Value, at: int, follow: Callable[[Value, int], _Sum]) -> _Sum | None:
    """Return one element of a node in terms of its operands' elements, if it is a sum of them."""
    assert y.op is not None
    places = [np.arange(operand.size).reshape(operand.shape) for operand in y.inputs]
    match y.op:
        case ops.Reshape() | ops.Transpose() | ops.Slice() | ops.Tile() | ops.Gather() if all(
            other.data is not None for other in y.inputs[1:]
        ):
            indices = (other.data for other in y.inputs[1:] if other.data is not None)
            return follow(y.inputs[0], int(y.op.evaluate(places[0], *indices).flat[at]))
        case ops.Concat():
            part = int(y.op.evaluate(*(np.full_like(own, number) for number, own in enumerate(places))).flat[at])
            return follow(y.inputs[part], int(y.op.evaluate(*places).flat[at]))
        case ops.Binary(BinaryFn.ADD | BinaryFn.SUB | BinaryFn.MUL as fn):
            left, right = (
                follow(operand, int(np.broadcast_to(own, y.shape).flat[at])) for operand, own in zip(y.inputs, places)
            )
            if fn is not BinaryFn.MUL:
                return left.plus(right, 1 if fn is BinaryFn.ADD else -1)
            factor, other = (right, left) if left.unknowns else (left, right)
            return None if factor.unknowns else _Sum(frozenset()).plus(other, factor.constant)
        case ops.Unary(UnaryFn.NEG):
            return _Sum(frozenset()).plus(follow(y.inputs[0], at), -1)
        case ops.Cast(DType.FLOAT):
            return follow(y.inputs[0], at)
        case op if op in _TO_WHOLE:  # whole numbers pass a rounding, since the bounds of a window have one sign
            unknowns, constant = follow(y.inputs[0], at)
            if unknowns:
                return _Sum(frozenset({((op, unknowns, constant % 1), 1)}), constant // 1)
            return _Sum(unknowns, int(op.evaluate(np.array(constant))))
    return None
