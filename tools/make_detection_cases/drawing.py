"""Seeded detectors, and pictures on which their results are beyond doubt."""

import itertools
import zlib
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parents[2] / "tests" / "cases" / "detection"
HEIGHT, WIDTH, GRID = 32, 48, (4, 6)
SCORE_MARGIN, OVERLAP_MARGIN = 0.01, 0.02
ROWS = []


def overlaps(boxes):
    low, high = boxes[:, :2], boxes[:, 2:]
    shared = np.maximum(np.minimum(high[:, None], high) - np.maximum(low[:, None], low), 0).prod(2)
    areas = (high - low).prod(1)
    return shared / (areas[:, None] + areas - shared + 1e-12)


def survivors(iou, scores, threshold, overlap, best_only, agnostic):
    passing = (scores > threshold) & (scores == scores.max(1, keepdims=True) if best_only else True)
    kept = []
    for box, label in sorted(zip(*np.nonzero(passing)), key=lambda pair: -scores[pair]):
        if all(iou[box, other] <= overlap for other, its in kept if agnostic or its == label):
            kept.append((box, label))
    return kept


def telling(boxes, scores, threshold, overlap, best_only=False, agnostic=False):
    """Whether fp16 cannot change the selection, while every other kind of NMS would."""
    near = np.sort(np.append(scores[scores > threshold - SCORE_MARGIN], threshold))
    if len(near) < 8 or np.diff(near).min() < SCORE_MARGIN:
        return False
    iou, live = overlaps(boxes), scores.max(1) > threshold
    if np.abs(iou[live][:, live] - overlap).min() < OVERLAP_MARGIN:
        return False
    kept = survivors(iou, scores, threshold, overlap, best_only, agnostic)
    others = [survivors(iou, scores, threshold, 2, best_only, agnostic)]
    if scores.shape[1] > 1:
        others.append(survivors(iou, scores, threshold, overlap, best_only, not agnostic))
    if scores.shape[1] > 1 and not agnostic:
        others.append(survivors(iou, scores, threshold, overlap, not best_only, agnostic))
    return len(kept) >= 5 and kept not in others and len({label for _, label in kept}) == scores.shape[1]


def chained(boxes, scores, threshold, overlap):
    """Whether a box survives although a better one overlaps it, because that one is itself suppressed."""
    iou = overlaps(boxes)
    kept = survivors(iou, scores, threshold, overlap, False, False)
    return any(((scores[:, label] > scores[box, label]) & (iou[box] > overlap)).any() for box, label in kept)


class Case:
    """A two-layer backbone over a 32x48 picture, with 1x1 heads on its 4x6 grid, seeded by its name."""

    def __init__(self, name, about):
        self.name, self.about = name, about
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.kernels = [self.normal(4, 4, 3, 8) / 4, self.normal(2, 2, 8, 16) / 4]

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def picture(self, count=1):
        """NHWC, between -1 and 1, and exact in fp16."""
        return self.rng.uniform(-1, 1, (count, HEIGHT, WIDTH, 3)).astype(np.float16).astype(np.float32)

    def head(self, width, mean=0.0, spread=1.0):
        """A 1x1 kernel and a bias whose results have this mean and spread over random pictures."""
        x = self.picture(16)
        for kernel in self.kernels:
            k, (n, h, w, c) = len(kernel), x.shape
            x = np.maximum(np.einsum("nhiwjc,ijco->nhwo", x.reshape(n, h // k, k, w // k, k, c), kernel), 0)
        kernel = self.normal(1, 1, 16, width)
        kernel *= spread / (x @ kernel[0, 0]).std((0, 1, 2))
        return kernel, (mean - (x @ kernel[0, 0]).mean((0, 1, 2))).astype(np.float32)

    def search(self, accept, convert=lambda picture: picture):
        pictures = (convert(self.picture()) for _ in range(200_000))
        return next(picture for picture in pictures if accept(picture))

    def record(self, file, args="", feeds=None, outputs=None, rows=(), axis=0, found=0, variable=False, error=None):
        row = {
            "name": self.name,
            "file": file,
            "args": args.split(),
            "expect": "error" if error else "match",
            "mentions": error or [],
        }
        if not error:
            arrays = {f"in:{k}": v for k, v in feeds.items()} | {f"out:{k}": v for k, v in outputs.items()}
            np.savez_compressed(HERE / f"{self.name}.npz", **arrays)
            row |= {"rows": list(rows), "axis": axis, "found": int(found), "variable": list(rows) if variable else []}
        ROWS.append(row | {"about": self.about})


def anchors(*sizes):
    """Centre y, x, height and width of each anchor, as fractions of the picture."""
    places = itertools.product(range(GRID[0]), range(GRID[1]), sizes)
    return np.float32([((y + 0.5) / GRID[0], (x + 0.5) / GRID[1], *size) for y, x, size in places])


def corners(boxes, join=np.concatenate):
    return join([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def to_bytes(picture):
    return np.rint((picture + 1) * 127.5).astype(np.uint8)
