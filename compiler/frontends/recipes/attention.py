"""Masked attention, without the infinities and NaN that its definitions lean on."""

from __future__ import annotations

import math

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.frontends.recipes.shapes import padded
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, ReduceFn

_MASKED = -FP16_MAX / 2  # leaves room to add a score


def score_bias(b: Builder, mask: Value | None, visible: Value | None, keys: int) -> Value | None:
    """Return what is added to the scores. A hidden key has minus infinity, or at run time fp16's lowest number."""
    hidden = -math.inf if all(x is None or x.data is not None for x in (mask, visible)) else -FP16_MAX
    if mask:
        mask = b.select(mask, 0.0, hidden) if mask.dtype is DType.BOOL else b.cast(mask, DType.FLOAT)
        mask = padded(b, mask, [*[(0, 0)] * (mask.rank - 1), (0, max(keys - mask.shape[-1], 0))], value=hidden)
    return b.select(visible, mask or 0.0, hidden) if visible else mask


def masked_softmax(b: Builder, scores: Value, bias: Value) -> Value:
    """A query that sees no key gets zeros."""
    lowest = -FP16_MAX if bias.data is None else -math.inf
    sees_any = b.binary(BinaryFn.GREATER, b.reduce(ReduceFn.MAX, bias, [-1]), lowest)
    weights = b.emit(ops.Softmax(scores.rank - 1), b.add(scores, b.emit(ops.Clip(_MASKED, math.inf), bias)))
    if sees_any.data is not None and sees_any.data.all():
        return weights
    return b.mul(weights, b.cast(sees_any, DType.FLOAT))
