"""Constants, shapes and casts."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, known_number, require_rank
from ncc.compiler.frontends.onnx.elements import Element, element_of
from ncc.compiler.frontends.onnx.model import Kind
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.frontends.onnx.tensors import exotic_dtype
from ncc.compiler.frontends.onnx.translation import wrap
from ncc.compiler.frontends.recipes.counts import known_sizes
from ncc.compiler.frontends.recipes.variable_shapes import broadcast_to, counted_range, nonzero, shape_of, size_of
from ncc.compiler.graph import Array, DType, Value


@importer("Constant")
def constant(b: Builder, node: Node) -> Value | Typed:
    if node.has("value_float") or node.has("value_floats"):
        real = node.real("value_float") if node.has("value_float") else node.reals("value_floats")
        return b.constant(real, DType.FLOAT)
    if node.has("value_int") or node.has("value_ints"):
        whole = node.integer("value_int") if node.has("value_int") else node.integers("value_ints")
        return b.constant(whole, DType.INT)
    if node.has("value_string") or node.has("value_strings"):
        raise NodeError("the device cannot hold string tensors")
    return node.tensor("sparse_value", Kind.SPARSE_TENSOR) if node.has("sparse_value") else node.tensor("value")


@importer("ConstantOfShape")
def constant_of_shape(b: Builder, node: Node, shape: Value) -> Typed:
    fill, element = node.tensor("value") if node.has("value") else Typed(b.constant(0.0), Element.FLOAT)
    assert isinstance(fill, Value)
    return Typed(broadcast_to(b, b.reshape(fill, ()), known_sizes(b, shape, "shape")), element)


@importer("Shape", narrow=Narrow.KEPT)
def shape_op(b: Builder, node: Node, x: Value) -> Typed:
    return Typed(shape_of(b, x, slice(node.integer("start", 0), node.integer("end", x.rank))), Element.INT64)


@importer("Size", narrow=Narrow.KEPT)
def size_op(b: Builder, node: Node, x: Value) -> Typed:
    return Typed(size_of(b, x), Element.INT64)


@importer("Range")
def arange(b: Builder, node: Node, start: Value, limit: Value, delta: Value) -> Value:
    node.accept("stash_type")
    if limit.data is None and limit.dtype is DType.INT:
        return counted_range(b, start, limit, delta)
    first, last, step = (
        known_number(b, start, "start"),
        known_number(b, limit, "limit"),
        known_number(b, delta, "delta"),
    )
    count = max(math.ceil((last - first) / step), 0)
    check_table(count)
    return b.constant(first + np.arange(count) * step, start.dtype)


@importer("EyeLike", narrow=Narrow.KEPT)
def eye_like(b: Builder, node: Node, x: Value) -> Typed:
    require_rank(x, "input", 2)
    check_table(x.size)
    element = element_of(node.integer("dtype", node.element(0).code))
    return Typed(b.constant(np.eye(x.shape[0], x.shape[1], node.integer("k", 0), bool), element.carrier), element)


@importer("NonZero", narrow=Narrow.KEPT)
def non_zero(b: Builder, node: Node, x: Value) -> Typed:
    return Typed(b.transpose(nonzero(b, x), (1, 0)), Element.INT64)


@importer("Cast", narrow=Narrow.KEPT)
def cast(b: Builder, node: Node, x: Value) -> Typed:
    return _cast(b, node, x, element_of(node.integer("to")))


@importer("CastLike", narrow=Narrow.KEPT)
def cast_like(b: Builder, node: Node, x: Value, like: Value) -> Typed:
    return _cast(b, node, x, node.element(1))


def _cast(b: Builder, node: Node, x: Value, target: Element) -> Typed:
    source, saturate = node.element(0), node.flag("saturate", True)
    node.accept("round_mode")  # applies only to float8e8m0, which round_to refuses
    if source is target:
        return Typed(x, target)
    if target.is_integer:
        return Typed(_to_integer(b, x, source, target), target)
    x = b.cast(x, target.carrier)
    if target in (Element.BOOL, Element.FLOAT, Element.DOUBLE) or (x.data is None and target is Element.FLOAT16):
        return Typed(x, target)
    if x.data is None and target is Element.BFLOAT16:
        return Typed(x, target)  # a model's working precision, for which fp16 stands in as it does for float32
    return Typed(b.constant(round_to(b.known(x, f"{target.label} result"), target, saturate)), target)


def _to_integer(b: Builder, x: Value, source: Element, target: Element) -> Value:
    (low, high), (least, most) = target.bounds, (0, 1) if source is Element.BOOL else source.bounds
    if (source.is_integer or source is Element.BOOL) and low <= least and most <= high:
        return b.cast(x, target.carrier)
    whole = b.cast(x, DType.INT)
    clipped = isinstance(x.op, ops.Clip) and low <= x.op.low and x.op.high <= high
    if x.data is not None or (target.bits <= 8 and not clipped):
        return wrap(b, whole, target)
    if source.is_integer and target.can_wrap and not clipped:  # a float out of range has no defined result
        raise NodeError(f"the device would not wrap {source.label} round as a cast to {target.label} does")
    return b.cast(whole, target.carrier)


def round_to(data: Array, target: Element, saturate: bool) -> Array:
    """Round to a float type of fewer bits."""
    if target is Element.FLOAT16:
        return data.astype(np.float16)
    if target is Element.FLOAT8E8M0:
        raise NodeError(f"ncc cannot round to {target.label}")
    import ml_dtypes

    dtype = exotic_dtype(target)
    largest = float(ml_dtypes.finfo(dtype).max) if saturate and target.bits <= 8 else math.inf
    return np.clip(data, -largest, largest).astype(dtype).astype(np.float32)
