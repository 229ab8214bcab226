"""MediaPipe's custom ops. Their options are a C struct of 32-bit integers, with widths before heights."""

from __future__ import annotations

import struct

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    require_rank,
    require_shape,
)
from ncc.compiler.frontends.recipes import (
    convolution,
    pooling,
)
from ncc.compiler.frontends.recipes.shapes import to_channels_first, to_channels_last
from ncc.compiler.frontends.recipes.windows import Window
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.registry import importer
from ncc.compiler.graph import DType, Shape, Value
from ncc.compiler.ops import UnaryFn

_SAME, _VALID = 1, 2
_INDEX_MARGIN = 0.1  # indices are floats, with this added so that cutting off their fraction is safe


def _options(node: Node, count: int) -> tuple[int, ...]:
    data = node.custom_options or b""
    if len(data) < 4 * count or (values := struct.unpack_from(f"<{count}i", data))[0] not in (_SAME, _VALID):
        raise NodeError("its options are not those of MediaPipe's op")
    return values


@importer("Convolution2DTransposeBias")
def convolve_transposed(b: Builder, node: Node, x: Value, filters: Value, bias: Value) -> Value:
    padding, across, down = _options(node, 3)
    require_rank(x, "input", 4)
    weights, data = b.transpose(filters, (3, 0, 1, 2)), to_channels_first(b, x)
    window = Window.of(weights.shape[2:], (down, across))
    if padding == _SAME:  # MediaPipe pads as for a convolution of the input, not of the output
        window = window.same(data.shape[2:])
    return to_channels_last(b, convolution.convolve_transposed(b, data, weights, bias, window))


def _pool_window(node: Node, size: Shape) -> Window:
    padding, across, down, width, height, activation = _options(node, 6)
    if activation:
        raise NodeError("it has an activation, which ncc does not apply to this op")
    window = Window.of((height, width), (down, across))
    return window.same(size) if padding == _SAME else window


@importer("MaxPoolingWithArgmax2D")
def pool_with_places(b: Builder, node: Node, x: Value) -> list[Value]:
    require_rank(x, "input", 4)
    data = to_channels_first(b, x)
    window = _pool_window(node, data.shape[2:])
    places = b.add(b.cast(pooling.find_winners(b, data, window).places, DType.FLOAT), _INDEX_MARGIN)
    return [to_channels_last(b, result) for result in (pooling.max_pool(b, data, window), places)]


@importer("MaxUnpooling2D")
def unpool(b: Builder, node: Node, x: Value, places: Value) -> Value:
    require_rank(x, "input", 4)
    require_shape(places, "tensor of places", x.shape)
    data, window = to_channels_first(b, x), _pool_window(node, x.shape[1:3])
    shape = (*data.shape[:2], *(size * span for size, span in zip(data.shape[2:], window.kernel)))
    whole = b.unary(UnaryFn.FLOOR, to_channels_first(b, places))
    return to_channels_last(b, pooling.unpool(b, data, pooling.Winners(whole, window.same(shape[2:]), shape), shape))
