"""Heads that give a score for each class: classifiers, and semantic segmentation, which does so for each pixel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import DType, Graph, Port, Value
from ncc.heads.found import Found, input_size, is_planar, picture_input
from ncc.runtime.results.head import Head, Kind

_SIGMOID = ops.Unary(ops.UnaryFn.SIGMOID)
_PICTURE_CHANNELS = (1, 3)  # an enlarged map of so many channels may as well be a depth map or a picture
_MOST_MISFIT = 0.1  # between the proportions of a segmentation and of its picture


def find_classifier(graph: Graph, *, is_expected: bool) -> Found | None:
    """Unless one `is_expected`, any vector will not do: it must be probabilities, or come straight from weights."""
    batch = next((port.value.shape[0] for port in graph.inputs if port.value.rank == 4), 1)
    vectors = [port for port in graph.outputs if _is_vector(port.value, batch)]
    sure = [port for port in vectors if isinstance(_source(port.value).op, ops.Softmax)]
    if not sure and picture_input(graph) and len(graph.outputs) == 1:
        sure = [port for port in vectors if _is_logits(_source(port.value))]
    port = next(iter(sure or vectors * is_expected), None)
    if port is None or (len(graph.outputs) > 1 and not is_expected):
        return None
    source = _source(port.value).op
    head = Head(Kind.CLASSIFIER, (port.name,), is_softmax=isinstance(source, ops.Softmax) or source == _SIGMOID)
    return Found(graph, head, port.value.size // batch)


def find_segmentation(graph: Graph, *, is_expected: bool) -> Found | None:
    """Unless one `is_expected`, the map must end in a softmax, a sigmoid, a choice of class or an enlargement."""
    picture = picture_input(graph)
    if picture is None:
        return None
    found = list(_segmentations(graph, picture))
    return next((each for is_sure, each in found if is_sure), found[0][1] if found and is_expected else None)


def _segmentations(graph: Graph, picture: Port) -> Iterator[tuple[bool, Found]]:
    b = Builder()
    for port in graph.outputs:
        value, source = port.value, _source(port.value)
        b.origins = value.origins
        if isinstance(source.op, ops.TopK) and source.op.indices and source.op.k == 1:
            sizes = [size for size in value.shape if size > 1]
            if len(sizes) == 2 and _has_proportions(picture, *sizes):
                labels = b.reshape(b.cast(value, DType.FLOAT), (1, 1, *sizes))
                head = Head(Kind.SEGMENTATION, (port.name,), holds_labels=True, is_softmax=False)
                yield True, Found(_with_only(graph, port, labels), head, source.inputs[0].shape[source.op.axis])
        elif value.rank == 4 and value.shape[0] == 1 and value.dtype is DType.FLOAT:
            axes = (0, 1, 2, 3) if is_planar(port, picture) else (0, 3, 1, 2)
            _, count, height, width = (value.shape[axis] for axis in axes)
            if min(height, width) == 1 or not _has_proportions(picture, height, width):
                continue
            is_softmax = isinstance(source.op, ops.Softmax)
            is_mask = count == 1 and source.op == _SIGMOID
            is_enlarged = isinstance(source.op, ops.Resize | ops.Interpolate) and count not in _PICTURE_CHANNELS
            # DepthAI's parser finds a lone class where its channel is above 0.
            scores = b.transpose(b.sub(value, 0.5) if is_mask else value, axes)
            head = Head(Kind.SEGMENTATION, (port.name,), is_softmax=is_softmax)
            yield is_softmax or is_mask or is_enlarged, Found(_with_only(graph, port, scores), head, count)


def _with_only(graph: Graph, port: Port, value: Value) -> Graph:
    """The parser wants one map, as NCHW."""
    return Graph(graph.inputs, (replace(port, value=value, channels_last=False, wire_type=None),))


def _has_proportions(picture: Port, height: int, width: int) -> bool:
    input_width, input_height = input_size(picture)
    return abs(height * input_width / (width * input_height) - 1) <= _MOST_MISFIT


def _is_vector(value: Value, batch: int) -> bool:
    """Caffe's classifiers often ask for a batch of 10."""
    length, has_batch = value.size // batch, batch == 1 or value.shape[:1] == (batch,)
    return value.dtype is DType.FLOAT and has_batch and length > 1 and length in value.shape


def _source(value: Value) -> Value:
    """Look past what only moves a result, or holds it to the range of its 8-bit type."""
    while isinstance(value.op, ops.Reshape | ops.Transpose | ops.Cast | ops.Clip):
        value = value.inputs[0]
    return value


def _is_logits(value: Value) -> bool:
    """An embedding usually ends in a normalisation instead."""
    if value.op == ops.Binary(ops.BinaryFn.ADD):
        value = _source(next(operand for operand in value.inputs if operand.data is None))
    return isinstance(value.op, ops.Conv) or (isinstance(value.op, ops.MatMul) and value.inputs[1].data is not None)
