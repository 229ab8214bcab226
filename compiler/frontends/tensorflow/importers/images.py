"""The ops of tf.image that stay in front of a network, and grey-scale morphology."""

from __future__ import annotations

import numpy as np

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.importers.layout import Layout, to_channels_first, to_channels_last
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import importer, known_integers, require_rank
from ncc.compiler.graph import Array, DType, Value
from ncc.compiler.ops import ReduceFn

_F = np.float32


@importer("AdjustContrastv2")
def adjust_contrast(b: Builder, node: Node, x: Value, factor: Value) -> Value:
    mean = b.reduce(ReduceFn.MEAN, x, [-3, -2])
    return b.add(b.mul(b.sub(x, mean), factor), mean)


@importer("CropAndResize")
def crop_and_resize(b: Builder, node: Node, x: Value, boxes: Value, box_images: Value, size: Value) -> Value:
    """With constant boxes, each crop is a separable resize."""
    require_rank(x, "input", 4)
    nearest, outside = node.choice("method", "bilinear", "nearest") == "nearest", node.number("extrapolation_value", 0)
    corners, sizes = b.known(boxes, "list of boxes").reshape(-1, 2, 2), known_integers(b, size, "size", 2)
    images = known_integers(b, box_images, "list of images", len(corners))
    if not all(1 <= dim <= limits.MAX_RESIZED_SIZE for dim in sizes):
        raise NodeError(f"its size is {sizes}; sizes must lie between 1 and {limits.MAX_RESIZED_SIZE:,}")
    if not 0 <= min(images) <= max(images) < x.shape[0] or not np.isfinite(corners).all():
        raise NodeError("each of its boxes must be finite, and lie in an image of the batch")
    planes, crops = to_channels_first(b, b.cast(x, DType.FLOAT)), []
    for image, box in zip(images, corners):
        rows, columns = (_crop_taps(axis + 2, x.shape[axis + 1], sizes[axis], box[:, axis], nearest) for axis in (0, 1))
        crop = b.emit(ops.Interpolate((rows, columns)), b.slice(planes, 0, image, image + 1))
        beyond = np.outer(rows.weights.any(1), columns.weights.any(1)) == 0
        crops.append(b.add(crop, outside * beyond) if outside and beyond.any() else crop)
    return to_channels_last(b, b.concat(crops, 0))


def _crop_taps(axis: int, old: int, new: int, ends: Array, nearest: bool) -> ops.Taps:
    """Positions are computed in float32, as TensorFlow's kernel does. One outside the image has no weight."""
    (low, high), last = ends, _F(old - 1)
    if new > 1:
        positions = low * last + np.arange(new, dtype=_F)[:, None] * ((high - low) * last / _F(new - 1))
    else:
        positions = np.full((1, 1), _F(0.5) * (low + high) * last)
    inside, left = (positions >= 0) & (positions <= last), np.floor(positions)
    if nearest:
        indices, weights = left + (positions - left >= 0.5), np.ones((new, 1))
    else:
        indices, weights = left + np.arange(2), np.hstack([1 - (positions - left), positions - left])
    return ops.Taps(axis, np.clip(indices, 0, last).astype(np.int64), (weights * inside).astype(_F))


@importer("Dilation2D")
def dilation(b: Builder, node: Node, x: Value, element: Value) -> Value:
    """A flat structuring element, the usual kind, makes it a max pool and an offset. Erosion is built from it."""
    layout = Layout(b, node)
    data, heights = layout.enter(x), b.known(element, "filter")
    require_rank(element, "filter", 3)
    if (heights != heights[0, 0]).any():
        raise NodeError("its filter is not flat", fix="use a filter with one value for each channel")
    kernel, strides, rates = element.shape[:2], layout.strides(), layout.spatial(node.integers("rates"), "rates")
    pads = layout.pads(data.shape[2:], kernel, strides, rates)
    return b.add(layout.leave(b.emit(ops.Pool(ops.PoolFn.MAX, kernel, strides, pads, rates), data)), heights[0, 0])
