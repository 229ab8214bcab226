"""The stages that end a detector. What they leave undefined is poisoned."""

from typing import Any

import numpy as np

from ncc.backends.myriad.format import Code
from ncc.backends.myriad.format.detection_params import CENTRE_CODE, CORNER_CODE, ONLY_STEP, REPACKING_STEP
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.memory import poison
from ncc.runtime.simulator.operands import ANY_TYPE, S32, Operands, Preparer, widen

_LARGEST_HALF = float(np.finfo(np.float16).max)


def _survivors(boxes: Array, order: Array, overlap: float, limit: int) -> list[int]:
    """Go through the boxes in `order`, and keep each that no kept one overlaps. Areas are held in 16 bits."""
    x0, y0, x1, y1 = boxes[order].T
    areas = np.maximum(x1 - x0, 0) * np.maximum(y1 - y0, 0)
    areas[areas > _LARGEST_HALF] = np.inf
    is_free = np.ones(len(order), bool)
    kept: list[int] = []
    while len(kept) < limit and is_free.any():
        i = int(is_free.argmax())
        kept.append(int(order[i]))
        width, height = np.minimum(x1, x1[i]) - np.maximum(x0, x0[i]), np.minimum(y1, y1[i]) - np.maximum(y0, y0[i])
        shared = np.maximum(width, 0) * np.maximum(height, 0)
        is_free &= ~(shared / (areas + areas[i] - shared) > overlap)
        is_free[i] = False
    return kept


def _best_first(scores: Array, passing: Array, most: int = -1) -> Array:
    candidates = np.flatnonzero(passing)
    return candidates[np.argsort(-scores[candidates], kind="stable")][: most if most >= 0 else None]


def _then_undefined(rows: Array, target: Array) -> Array:
    """Return an array like `target` that starts with the elements of `rows`."""
    result = np.empty(target.shape, target.dtype)
    poison(result)
    result.reshape(-1)[: rows.size] = rows.ravel()[: result.size]
    return result


def _static_shape_nms(op: Operands) -> None:
    boxes, scores = op.plain("boxes"), op.plain("scores")
    limit, overlap, threshold = op.view("limit", S32), op.view("overlap"), op.view("threshold")
    require(scores.ndim == 3 and boxes.shape == (len(scores), scores.shape[2], 4), "its boxes do not suit its scores")
    require(limit.size == overlap.size == threshold.size == 1, "its limit and thresholds are not one number each")
    pictures, classes, count = scores.shape
    (most,) = (min(max(each, 0), count) for each in op.integers("limit"))
    out = op.bounded_view("output", (pictures * classes * most, 3), S32)
    op.budget.spend(len(out) * count // 4, loops=len(out) + pictures * classes)

    def select() -> Array:
        first, second = np.split(widen(boxes), 2, 2)
        if op.params.centred:
            first, second = first - second / 2, first + second / 2
        corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], 2)
        rows = []
        for picture, label in np.ndindex(pictures, classes):
            column = widen(scores[picture, label])
            order = _best_first(column, column > threshold.item())
            rows += [(picture, label, box) for box in _survivors(corners[picture], order, overlap.item(), most)]
        return np.array(rows, np.int32).reshape(-1, 3)

    op.write_together(
        [out, op.view("output_shape", S32)],
        [out.shape, (2,)],
        lambda: [_then_undefined(rows := select(), out), np.array(rows.shape)],
    )
    if op.has("temporary"):
        op.destroyed.append(op.view("temporary", ANY_TYPE).view(np.uint8))


def _decoded(p: Any, offsets: Array, priors: Array, variances: Array) -> Array:
    moves = offsets * variances
    if p.code == CORNER_CODE:
        boxes = priors + moves
    else:
        sizes = priors[..., 2:] - priors[..., :2]
        centres = (priors[..., :2] + priors[..., 2:]) / 2 + moves[..., :2] * sizes
        halves = np.exp(moves[..., 2:]) * sizes / 2
        boxes = np.concatenate([centres - halves, centres + halves], -1)
    return boxes.clip(0, 1) if p.clip_before else boxes


def _detections(p: Any, boxes: Array, scores: Array) -> list[tuple[float, ...]]:
    """Return label, score and corners for one picture, by label and then by score. Boxes are [P, C, 4]."""
    labels = [label for label in range(bool(p.best_class_only), p.classes) if label != p.background]
    if p.best_class_only and labels:
        best, top = np.array(labels)[scores[:, labels].argmax(1)], scores[:, labels].max(1)
        entered = _best_first(top, top >= p.threshold, p.top_k)
        orders = [entered[best[entered] == label] for label in labels]
    else:
        orders = [_best_first(scores[:, label], scores[:, label] > p.threshold, p.top_k) for label in labels]
    most = p.rows if p.rows >= 0 else scores.size
    rows = [
        (label - bool(p.best_class_only), scores[box, label], *(corners.clip(0, 1) if p.clip_after else corners))
        for label, order in zip(labels, orders)
        for box in _survivors(boxes[:, label], order, p.overlap, most)
        for corners in [boxes[box, label]]
    ]
    return sorted(sorted(rows, key=lambda row: -row[1])[:most], key=lambda row: row[0])


def _detection_output(op: Operands) -> None:
    p = op.params
    require(min(p.classes, p.priors, p.pictures) >= 1 and p.code in (CORNER_CODE, CENTRE_CODE), "it has no such form")
    lead, width = (p.pictures, p.priors), 4 if p.normalized else 5
    offset_count, prior_count = 4 if p.share_location else 4 * p.classes, 1 if p.variance_in_offsets else 2
    counts = {"offsets": offset_count, "scores": p.classes, "objectness": 2, "prior_offsets": offset_count}
    tensors = {role: op.plain(role) for role in counts if role in op.stage.roles}
    priors, out = op.plain("priors"), op.plain("output")
    fits = all(tensor.size == p.pictures * p.priors * counts[role] for role, tensor in tensors.items())
    each = prior_count * p.priors * width
    require(fits and priors.size in (each, p.pictures * each) and out.shape[-1] == 7, "a buffer has the wrong size")
    turns = p.pictures * p.classes * min(count for count in (p.top_k, p.rows, p.priors) if count >= 0)
    op.budget.spend(turns * (p.top_k if 0 <= p.top_k < p.priors else p.priors), loops=turns + p.pictures * p.classes)

    def read(role: str) -> Array:
        return widen(tensors[role]).reshape(*lead, -1, *[4] * role.endswith("offsets"))

    def compute() -> Array:
        table = widen(priors).reshape(-1, prior_count, p.priors * width)
        corners = table[:, 0].reshape(-1, p.priors, 1, width)[..., -4:] / (
            1 if p.normalized else (p.width, p.height) * 2
        )
        variances = np.ones(1) if p.variance_in_offsets else table[:, 1, : 4 * p.priors].reshape(corners.shape)
        scores = read("scores")
        if p.refined:
            corners = _decoded(p, read("prior_offsets"), corners, variances)
            scores[read("objectness")[..., 1] < p.objectness] = 0
        boxes = np.broadcast_to(_decoded(p, read("offsets"), corners, variances), (*scores.shape, 4))
        rows = [(index, *row) for index, each in enumerate(zip(boxes, scores)) for row in _detections(p, *each)]
        return _then_undefined(np.append(rows, -1), out)

    op.write(out, out.shape, compute)
    op.destroyed.append(op.view("temporary", ANY_TYPE).view(np.uint8))


def _region_yolo(op: Operands) -> None:
    x, out, p = op.plain("input"), op.plain("output"), op.params
    anchors, each = p.anchors if p.softmax else p.masked_anchors, p.coords + 1 + p.classes
    is_image = x.ndim in (3, 4) and x.shape[:-2] in ((anchors * each,), (1, anchors * each))
    require(is_image and min(p.coords - 2, p.classes - 1) >= 0, "its channels do not suit its anchors and classes")
    require(out.size == x.size, "its output is not of its input's size")

    def compute() -> Array:
        values = widen(x).reshape(anchors, each, -1)
        squashed = [0, 1, *range(p.coords, p.coords + 1 if p.softmax else each)]
        values[:, squashed] = 1 / (1 + np.exp(-values[:, squashed]))
        if p.softmax:
            classes = values[:, p.coords + 1 :]
            powers = np.exp(classes - classes.max(1, keepdims=True))
            classes[...] = powers / powers.sum(1, keepdims=True)
        return values.reshape(out.shape)

    op.write(out, out.shape, compute)


def _sampler(start: float, stop: float, bins: int, samples: int, size: int) -> Array:
    """Return the matrix that takes a line of `size` pixels to [bins, samples] points of a region."""
    extent = max(stop - start, 1)
    require(extent <= _LARGEST_HALF, "a region is not finite")
    count = samples or min(int(np.ceil(extent / bins)), size)
    points = start + (np.arange(bins * count) + 0.5) * extent / (bins * count)
    weights = np.maximum(1 - np.abs(points.clip(0, size - 1)[:, None] - np.arange(size)), 0)
    return (weights * ((points >= -1) & (points <= size))[:, None]).reshape(bins, count, size).astype(np.float32)


def _roi_align(op: Operands) -> None:
    x, out, p = op.plain("input"), op.plain("output"), op.params
    require(x.ndim == 4 and REPACKING_STEP <= p.step <= ONLY_STEP and p.mode in (0, 1), "it has no such form")
    if p.step == REPACKING_STEP:  # only the next step reads the result, so any order will do
        op.write(out, x.shape, lambda: x)
        return
    boxes, pictures = op.plain("boxes"), op.view("pictures", S32)
    require(boxes.shape == (pictures.size, 4) and min(p.width, p.height) >= 1, "its boxes do not suit its pictures")
    across, down = (bins * (p.samples or side) for bins, side in ((p.width, x.shape[3]), (p.height, x.shape[2])))
    op.budget.hold(x.shape[1], max(down, x.shape[2]), max(across, x.shape[3]))
    op.budget.spend(macs=len(boxes) * x.shape[1] * down * x.shape[3] * (x.shape[2] + across), loops=8 * len(boxes))

    def compute() -> Array:
        require(((pictures >= 0) & (pictures < len(x))).all(), f"a picture's number is outside [0, {len(x)})")
        maps, results = widen(x), []
        for (x0, y0, x1, y1), picture in zip(widen(boxes) * p.scale, pictures.flat):
            rows = _sampler(y0, y1, p.height, p.samples, x.shape[2])
            columns = _sampler(x0, x1, p.width, p.samples, x.shape[3])
            points = rows.reshape(-1, x.shape[2]) @ maps[picture] @ columns.reshape(-1, x.shape[3]).T
            points = points.reshape(-1, *rows.shape[:2], *columns.shape[:2])
            results.append(points.max((2, 4)) if p.mode else points.mean((2, 4)))
        return np.stack(results)

    op.write(out, (len(boxes), x.shape[1], p.height, p.width), compute)


def _grn(op: Operands) -> None:
    x, out = op.images()
    op.write(out, x.shape, lambda: widen(x) / np.sqrt(np.square(widen(x)).sum(0) + op.params.bias))


PREPARERS: dict[int, Preparer] = {
    Code.DETECTION_OUTPUT: _detection_output,
    Code.STATIC_SHAPE_NMS: _static_shape_nms,
    Code.REGION_YOLO: _region_yolo,
    Code.ROI_ALIGN: _roi_align,
    Code.GRN: _grn,
}
