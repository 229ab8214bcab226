"""The experimental ops of the first opsets, which converters from Core ML, Keras and Caffe2 wrote."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.frontends.importing.operands import known_integers, require_rank
from ncc.compiler.frontends.onnx.elements import Element, element_of
from ncc.compiler.frontends.onnx.importers.elementwise import named_activation
from ncc.compiler.frontends.onnx.importers.movement import strided_slice
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.frontends.recipes.normalization import scale_and_shift
from ncc.compiler.frontends.recipes.shapes import flattened, per_channel, swapped
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import UnaryFn


@importer("ImageScaler")
def image_scaler(b: Builder, node: Node, x: Value) -> Value:
    bias = node.reals("bias", ())
    shift = per_channel(b, b.constant(bias), x, role="bias") if len(bias) > 1 else b.constant(float(sum(bias)))
    return scale_and_shift(b, x, b.constant(float(node.real("scale", 1.0))), shift)


@importer("Scale")
def scale(b: Builder, node: Node, x: Value) -> Value:
    return b.mul(x, node.real("scale", 1.0))


@importer("Affine", "ScaledTanh")
def scaled_function(b: Builder, node: Node, x: Value) -> Value:
    function, (alpha, beta) = named_activation(node.op_type)
    return function(b, x, node.real("alpha", alpha), node.real("beta", beta))


@importer("ParametricSoftplus")
def parametric_softplus(b: Builder, node: Node, x: Value) -> Value:
    return b.mul(b.unary(UnaryFn.SOFTPLUS, b.mul(x, node.real("beta", 1.0))), node.real("alpha", 1.0))


@importer("Crop", narrow=Narrow.KEPT)
def crop(b: Builder, node: Node, x: Value) -> Value:
    require_rank(x, "input", 4)
    left, top, right, bottom = node.integers("border")
    height, width = node.integers("scale", (x.shape[2] - top - bottom, x.shape[3] - left - right))
    return b.slice_ranges(x, (*map(range, x.shape[:2]), range(top, top + height), range(left, left + width)))


@importer("DynamicSlice", narrow=Narrow.KEPT)
def dynamic_slice(b: Builder, node: Node, x: Value, starts: Value, ends: Value, axes: Value | None = None) -> Value:
    node.opset = max(node.opset, 10)  # in which Slice took its place
    return strided_slice(b, node, x, starts, ends, axes)


@importer("FC")
def fully_connected(b: Builder, node: Node, x: Value, weights: Value, bias: Value) -> Value:
    axis = normalize_axis(node.integer("axis", 1), x.rank)
    weight_axis = normalize_axis(node.integer("axis_w", 1), weights.rank)
    product = b.matmul(flattened(b, x, axis), swapped(b, flattened(b, weights, weight_axis)))
    return b.reshape(b.add(product, bias), (*x.shape[:axis], -1))


@importer("ConstantFill", narrow=Narrow.KEPT)
def constant_fill(b: Builder, node: Node, like: Value | None = None) -> Typed:
    element = element_of(node.integer("dtype", Element.FLOAT.code))
    return Typed(
        b.broadcast(b.constant(node.real("value", 0.0), element.carrier), _filled_shape(b, node, like)), element
    )


@importer("GivenTensorFill", narrow=Narrow.KEPT)
def given_tensor_fill(b: Builder, node: Node, like: Value | None = None) -> Typed:
    return Typed(b.reshape(b.constant(node.reals("values"), DType.FLOAT), _filled_shape(b, node, like)), Element.FLOAT)


def _filled_shape(b: Builder, node: Node, like: Value | None) -> Sequence[int]:
    is_shape, extra, stated = node.flag("input_as_shape"), node.integers("extra_shape", ()), node.integers("shape", ())
    if like is None:
        return stated
    return (*(known_integers(b, like, "shape") if is_shape else like.shape), *extra)
