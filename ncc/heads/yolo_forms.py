"""Each family of YOLO that a tail's maps could belong to, with the outputs that DepthAI wants from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Value
from ncc.heads.tail import Tail
from ncc.runtime.results.head import Head, Kind
from ncc.runtime.results.yolo import BOX_CHANNELS, cell_corners

_MOST_MAPS_OF_A_LEVEL = 3
_MOST_ANCHORS = 9
_JOINED_BOX_WIDTHS = (64, 68, 4)  # where one convolution gives a level's boxes and then its classes
_ALWAYS_VISIBLE = 16.0  # a logit whose sigmoid is 1 in fp16
# A keypoint lies at `(raw * gain + cell + shift) * stride`: in YOLOv8 to 12, and in YOLO26.
_KEYPOINT_PLACES = ((2.0, 0.0), (1.0, 0.5))

Maps = Sequence[Sequence[Value]]  # NCHW, for each level in the order of their roles


class Proposal(NamedTuple):
    """A head that may be the model's. Its anchors are all 1 by 1, until the model's own boxes tell their sizes."""

    head: Head
    outputs: dict[str, Value]
    class_count: int


def proposals(b: Builder, tail: Tail, others: Sequence[Value]) -> Iterator[Proposal]:
    """`others` are the model's outputs that could be mask prototypes, as NCHW."""
    levels = [[each.planar(b) for each in level.maps] for level in tail.levels]
    widths = [each.shape[1] for each in levels[0]]
    if len(widths) == 1:
        yield from _anchored(b, tail, [maps[0] for maps in levels])
        for width in (width for width in _JOINED_BOX_WIDTHS if width < widths[0]):
            yield from _anchor_free(b, tail, [[b.slice(x, 1, 0, width), b.slice(x, 1, width, None)] for (x,) in levels])
    elif len(widths) <= _MOST_MAPS_OF_A_LEVEL:
        for order in permutations(range(len(widths))):
            maps = [[level[index] for index in order] for level in levels]
            yield from _anchor_free(b, tail, maps, others)
            yield from _with_objectness(b, tail, maps)


def _proposal(tail: Tail, subtype: str, ending: str, levels: Sequence[Value], class_count: int) -> Proposal:
    outputs = {f"output{number}_{ending}": level for number, level in enumerate(levels, 1)}
    strides = tuple(level.stride for level in tail.levels)
    return Proposal(Head(Kind.YOLO, tuple(outputs), subtype=subtype, strides=strides), outputs, class_count)


def _sigmoid(b: Builder, x: Value) -> Value:
    return _named(b, x).unary(ops.UnaryFn.SIGMOID, x)


def _named(b: Builder, x: Value) -> Builder:
    """Credit what is built next to the user's node that made `x`."""
    b.origins = x.origins
    return b


def _anchored(b: Builder, tail: Tail, maps: Sequence[Value]) -> Iterator[Proposal]:
    channels = maps[0].shape[1]
    forms: dict[str, Callable[[Value], Value]] = {"yolov5": lambda x: _sigmoid(b, x), "yolov3": lambda x: x}
    for count in range(1, _MOST_ANCHORS + 1):
        class_count, rest = channels // count - BOX_CHANNELS, channels % count
        for subtype, finish in forms.items() if class_count > 0 and not rest else ():
            found = _proposal(tail, subtype, subtype, [finish(x) for x in maps], class_count)
            yield found._replace(head=replace(found.head, anchors=(((1.0, 1.0),) * count,) * len(maps)))


def _with_objectness(b: Builder, tail: Tail, maps: Maps) -> Iterator[Proposal]:
    """YOLOX, and the first release of YOLOv6."""
    if [each.shape[1] for each in maps[0][:-1]] == [4, 1]:
        levels = [b.concat([box, _sigmoid(b, present), _sigmoid(b, classes)], 1) for box, present, classes in maps]
        yield _proposal(tail, "yolov6", "yolov6", levels, maps[0][2].shape[1])


def _anchor_free(b: Builder, tail: Tail, maps: Maps, others: Sequence[Value] = ()) -> Iterator[Proposal]:
    box_width, class_count, *extra = (each.shape[1] for each in maps[0])
    if box_width % 4:
        return
    levels = [_distances_and_scores(b, level[0], level[1]) for level in maps]
    is_end_to_end = tail.selects and not tail.suppresses
    found: Iterator[Proposal]
    if extra:
        boxes, extras = _proposal(tail, "yolov8", "yolov8", levels, class_count), [level[2] for level in maps]
        found = _with_extras(b, boxes, extras, others)
    elif not is_end_to_end:
        found = iter([_proposal(tail, "yolov8", "yolov6r2", levels, class_count)])
    elif box_width > 4:
        found = iter([_proposal(tail, "yolov10", "yolov10", levels, class_count)])
    else:
        found = iter([_joined(b, _proposal(tail, "yolo26", "yolo26", levels, class_count))])
    for each in found:
        yield each._replace(head=replace(each.head, max_overlap=1.0)) if is_end_to_end else each


def _distances_and_scores(b: Builder, box: Value, logits: Value) -> Value:
    distances = box if box.shape[1] == 4 else _mean_bins(_named(b, box), box)
    scores = _sigmoid(b, logits)
    return b.concat([distances, b.reduce(ops.ReduceFn.MAX, scores, [1]), scores], 1)


def _mean_bins(b: Builder, box: Value) -> Value:
    """Turn each side's distribution over bins into its mean. The sum is a convolution, which the engine runs."""
    _, channels, height, width = box.shape
    bins = channels // 4
    shares = b.emit(ops.Softmax(1), b.reshape(box, (4, bins, height, width)))
    weights = np.kron(np.eye(4), np.arange(bins)).reshape(4, channels, 1, 1)
    return b.emit(ops.Conv(), b.reshape(shares, box.shape), b.constant(weights), b.zeros([4]))


def _joined(b: Builder, found: Proposal) -> Proposal:
    """YOLO26 has one output, with a row for each cell and its box in pixels."""
    parts = []
    for level, stride in zip(found.outputs.values(), found.head.strides):
        _, channels, height, width = level.shape
        middles = (cell_corners(height, width).T + 0.5).reshape(1, 2, height, width) * stride
        distances = b.mul(b.slice(level, 1, 0, 4), np.reshape([-stride, -stride, stride, stride], (1, 4, 1, 1)))
        boxes = b.add(distances, np.tile(middles, (1, 2, 1, 1)))
        parts.append(b.reshape(b.concat([boxes, b.slice(level, 1, 4, None)], 1), (1, channels, -1)))
    outputs = {"output_yolo26": b.transpose(b.concat(parts, 2), (0, 2, 1))}
    return Proposal(replace(found.head, outputs=tuple(outputs), strides=()), outputs, found.class_count)


def _with_extras(b: Builder, found: Proposal, maps: Sequence[Value], others: Sequence[Value]) -> Iterator[Proposal]:
    """A third map holds mask coefficients if another output has as many prototypes, and else keypoints."""
    width = maps[0].shape[1]
    for prototypes in (other for other in others if other.shape[1] == width):
        masks = {f"output{number}_masks": level for number, level in enumerate(maps, 1)}
        head = replace(found.head, mask_outputs=tuple(masks), prototypes_output="protos_output", prototype_count=width)
        yield Proposal(head, found.outputs | masks | {head.prototypes_output: prototypes}, found.class_count)
    for numbers in (numbers for numbers in (3, 2) if width % numbers == 0):
        for gain, shift in _KEYPOINT_PLACES:
            points = {
                f"kpt_output{number}": _keypoints(_named(b, level), level, numbers, gain * stride, shift, stride)
                for number, (level, stride) in enumerate(zip(maps, found.head.strides), 1)
            }
            head = replace(found.head, keypoint_outputs=tuple(points), keypoint_count=width // numbers)
            yield Proposal(head, found.outputs | points, found.class_count)


def _keypoints(b: Builder, raw: Value, numbers: int, gain: float, shift: float, stride: int) -> Value:
    """Return x and y in pixels and the visibility's logit, of points that have `numbers` channels each."""
    _, channels, height, width = raw.shape
    count, cells = channels // numbers, height * width
    gains = np.tile([gain, gain, 1.0][:numbers], count).reshape(1, channels, 1, 1)
    places = np.pad((cell_corners(height, width).T + shift) * stride, ((0, numbers - 2), (0, 0)))
    points = b.add(b.reshape(b.mul(raw, gains), (1, count, numbers, cells)), places)
    if numbers == 2:
        points = b.concat([points, b.constant(np.full((1, count, 1, cells), _ALWAYS_VISIBLE))], 2)
    return b.reshape(points, (1, 3 * count, cells))
