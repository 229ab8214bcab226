"""Convolutions, pools, matrix products, normalisations and resizes."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    known_integers,
    require_rank,
)
from ncc.compiler.frontends.recipes import (
    convolution,
    normalization,
    pooling,
    shapes,
    tensorflow_ops,
)
from ncc.compiler.frontends.recipes.image_resizing import resize_images
from ncc.compiler.frontends.recipes.safe_sums import log_softmax, norm
from ncc.compiler.frontends.recipes.shapes import to_channels_first, to_channels_last
from ncc.compiler.frontends.recipes.windows import Window
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.registry import importer
from ncc.compiler.graph import Shape, Value

_SAME, _VALID = 0, 1
_L2_EPSILON = 1e-12  # the interpreter divides by a length of at least 1e-6


def _window(node: Node, kernel: Sequence[int], size: Shape) -> Window:
    axes = "dhw"[-len(kernel) :]
    strides = [node.integer(f"stride_{axis}") for axis in axes]
    window = Window.of(kernel, strides, None, [node.integer(f"dilation_{axis}_factor", 1) for axis in axes])
    return window.same(size) if node.option("padding", (_SAME, _VALID)) == _SAME else window


def _weights(b: Builder, node: Node, stored: Value) -> Value:
    """Old converters marked the signed weights of a float layer as uint8."""
    tensor = node.operand(1)
    if tensor.dtype == "uint8" and node.operand(0).dtype == "float32" and tensor.content is not None:
        return b.constant(tensor._replace(dtype="int8").read())
    return stored


@importer("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", fused=True)
def convolve(b: Builder, node: Node, x: Value, filters: Value, bias: Value | None = None) -> Value:
    for operand, role in ((x, "input"), (filters, "filter")):
        require_rank(operand, role, 5 if node.op_type == "CONV_3D" else 4)
    node.accept("depth_multiplier")  # the shapes tell it, and the interpreter goes by them
    order = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "CONV_3D": (4, 3, 0, 1, 2)}[node.op_type]
    weights, data = b.transpose(_weights(b, node, filters), order), to_channels_first(b, x)
    window, groups = _window(node, weights.shape[2:], data.shape[2:]), max(data.shape[1] // weights.shape[1], 1)
    return to_channels_last(b, convolution.convolve(b, data, weights, bias, window, groups))


@importer("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", fused=True)
def convolve_transposed(
    b: Builder, node: Node, sizes: Value, filters: Value, x: Value, bias: Value | None = None
) -> Value:
    order = (3, 0, 1, 2) if node.op_type == "TRANSPOSE_CONV" else (4, 3, 0, 1, 2)
    require_rank(x, "input", len(order))
    weights, data = b.transpose(filters, order), to_channels_first(b, x)
    size = tuple(known_integers(b, sizes, "output shape", x.rank)[1:-1])
    window = _window(node, weights.shape[2:], size)
    if ops.window_counts((1, 1, *size), *window) != data.shape[2:]:
        raise NodeError(f"its output size {list(size)} does not suit an input of {list(x.shape)}")
    return to_channels_last(b, convolution.convolve_transposed(b, data, weights, bias, window, size=size))


@importer("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D", fused=True, selects=True)
def pool(b: Builder, node: Node, x: Value) -> Value:
    require_rank(x, "input", 4)
    data = to_channels_first(b, x)
    window = _window(node, [node.integer("filter_height"), node.integer("filter_width")], data.shape[2:])
    if node.op_type == "L2_POOL_2D":
        return to_channels_last(b, norm(b, data, 2, (2, 3), lambda squares: pooling.average_pool(b, squares, window)))
    recipe = pooling.max_pool if node.op_type == "MAX_POOL_2D" else pooling.average_pool
    return to_channels_last(b, recipe(b, data, window))


@importer("FULLY_CONNECTED", fused=True)
def fully_connected(b: Builder, node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    node.option("weights_format", (0,), 0)
    require_rank(weights, "matrix of weights", 2)
    rows = x if node.flag("keep_num_dims") else b.reshape(x, (-1, weights.shape[1]))
    product = b.matmul(rows, shapes.swapped(b, _weights(b, node, weights)))
    return b.add(product, b.reshape(bias, weights.shape[:1])) if bias else product


@importer("BATCH_MATMUL", may_wrap=True)
def batch_matmul(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.matmul(
        tensorflow_ops.matrices(b, x, node.flag("adj_x")), tensorflow_ops.matrices(b, y, node.flag("adj_y"))
    )


@importer("SOFTMAX")
def softmax(b: Builder, node: Node, x: Value) -> Value:
    beta = node.real("beta")
    return b.emit(ops.Softmax(normalize_axis(-1, x.rank)), x if beta == 1 else b.mul(x, beta))


@importer("LOG_SOFTMAX")
def log_softmax_op(b: Builder, node: Node, x: Value) -> Value:
    return log_softmax(b, x, normalize_axis(-1, x.rank))


@importer("L2_NORMALIZATION")
def l2_normalization(b: Builder, node: Node, x: Value) -> Value:
    node.option("fused_activation_function", (0,), 0)  # the interpreter takes no other
    return normalization.l2_normalized(b, x, [-1], _L2_EPSILON)


@importer("LOCAL_RESPONSE_NORMALIZATION")
def lrn(b: Builder, node: Node, x: Value) -> Value:
    return normalization.summed_lrn(b, x, node.integer("radius"), *map(node.real, ("alpha", "beta", "bias")))


@importer("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", selects=True)
def resize(b: Builder, node: Node, x: Value, size: Value) -> Value:
    method = "bilinear" if node.op_type == "RESIZE_BILINEAR" else "nearest"
    if method == "bilinear":
        ops.require_float(x)
    corners, half_pixel = node.flag("align_corners"), node.flag("half_pixel_centers")
    return resize_images(b, x, known_integers(b, size, "size", 2), method, corners, half_pixel)
