"""Painting a picture of coloured shapes, and fitting a network to it."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional

QUIET, LOUD, TWIN_SCORE = 0.1, 0.58, 0.63
APART, TOGETHER = 0.25, 0.85
COLOURS = {
    "red": (225, 40, 35),
    "green": (40, 190, 70),
    "blue": (35, 60, 230),
    "yellow": (240, 215, 40),
    "cyan": (40, 210, 225),
}


def outline(index, box):
    """A triangle that fills half of the box, turned by `index`."""
    x1, y1, x2, y2 = box
    return np.roll([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], index, 0)[:3]


def paint(size, things, triangles, rng):
    coarse = rng.integers(90, 150, (size[1] // 16, size[0] // 16, 3), dtype=np.uint8)
    picture = Image.fromarray(coarse).resize(size, Image.BILINEAR)
    for index, thing in enumerate(things):
        colour = list(COLOURS.values())[thing.label % len(COLOURS)]
        if triangles:
            ImageDraw.Draw(picture).polygon(outline(index, thing.box).ravel().tolist(), colour)
        else:
            ImageDraw.Draw(picture).rectangle(thing.box, colour)
    return picture


def views(picture):
    """The picture, and what common filters make of it after it was enlarged twice."""
    doubled = picture.resize((2 * picture.width, 2 * picture.height), Image.NEAREST)
    return [picture] + [doubled.resize(picture.size, kind) for kind in (Image.BILINEAR, Image.LANCZOS, Image.BICUBIC)]


def pixels(picture, bgr=False, scale=255):
    values = np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / scale
    return torch.tensor((values[:, ::-1] if bgr else values).copy())


def loss(model, table, things):
    pairs = [(model.rows(index, thing)[0], index, thing) for index, thing in enumerate(things)]
    if model.suppresses:
        pairs.append((model.rows(0, things[0])[1], 0, things[0]._replace(score=TWIN_SCORE)))
    scores, present, total = torch.full_like(table.scores, model.background), torch.zeros(len(table.scores)), 0

    def entropy(got, want):
        return functional.binary_cross_entropy(got, want, reduction="sum")

    for row, index, thing in pairs:
        scores[row, thing.label] = thing.score
        total += 0.1 * functional.smooth_l1_loss(table.corners[row], torch.tensor(thing.box).float(), reduction="sum")
        total += 20 * (table.scores[row, thing.label] - thing.score) ** 2
        if table.objectness is not None:
            present[row] = model.objectness(thing.score)
        if table.points is not None:
            turns = torch.arange(table.points.shape[1]) * 2.4 + index
            low, high = torch.tensor(thing.box).float().view(2, 2)
            places = (low + high) / 2 + 0.4 * (high - low) * torch.stack([turns.cos(), turns.sin()], 1)
            total += 0.1 * functional.smooth_l1_loss(table.points[row, :, :2], places, reduction="sum")
            total += entropy(table.points[row, :, 2], 0.55 + 0.35 * turns.sin())
        if table.masks is not None:
            shape = Image.new("F", model.size)
            ImageDraw.Draw(shape).polygon(outline(index, thing.box).ravel().tolist(), 1.0)
            x1, y1, x2, y2 = (side // 4 for side in thing.box)
            inside = np.s_[max(y1 - 1, 0) : y2 + 2, max(x1 - 1, 0) : x2 + 2]
            total += 5 * functional.binary_cross_entropy_with_logits(
                table.masks[row][inside], torch.tensor(np.array(shape.reduce(4)))[inside]
            )
    return (
        total + entropy(table.scores, scores) + (0 if table.objectness is None else entropy(table.objectness, present))
    )


def batch_loss(model, batch, things):
    return sum(loss(model, model.table(*each), things) for each in zip(*model(batch)))


def fit(model, cost, steps):
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.008, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(steps):
        optimizer.zero_grad()
        cost().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 10, foreach=True)
        optimizer.step()
        schedule.step()


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared + 1e-9)


def survivors(table):
    """The rows that are detections, best first; None if a threshold could matter."""
    boxes, scores = table.corners.numpy(), table.scores.numpy()
    if ((scores > QUIET) & (scores < LOUD)).any() or ((scores > QUIET).sum(1) > 1).any():
        return None
    kept = []
    for row in np.argsort(-scores.max(1))[: (scores > LOUD).sum()]:
        near = [other for other in kept if overlap(boxes[row], boxes[other]) > APART]
        if any(
            overlap(boxes[row], boxes[other]) < TOGETHER or scores[row].argmax() != scores[other].argmax()
            for other in near
        ):
            return None
        if not near:
            kept.append(row)
    return kept


def describe(table, names):
    def rounded(values, digits):
        return np.round(values.double().numpy(), digits).tolist()

    found = []
    for row in survivors(table) or ():
        label = int(table.scores[row].argmax())
        found.append(
            {
                "label": label,
                "name": names[label],
                "score": rounded(table.scores[row, label], 3),
                "box": rounded(table.corners[row], 2),
            }
        )
        if table.points is not None:
            found[-1]["keypoints"] = rounded(table.points[row], 2)
    return found


def alike(found, wanted, pixels=0.5, score=0.015):
    return len(found) == len(wanted) and all(
        a["label"] == b["label"]
        and abs(a["score"] - b["score"]) <= score
        and np.abs(np.subtract(a["box"], b["box"])).max() <= pixels
        for a, b in zip(found, wanted)
    )


def mask_picture(table, size):
    """Each pixel holds the index of its detection, or 255."""
    indices, (y, x) = np.full(size[::-1], 255, np.uint8), np.mgrid[: size[1], : size[0]] + 0.5
    for index, row in enumerate(survivors(table)):
        x1, y1, x2, y2 = table.corners[row].tolist()
        logits = functional.interpolate(table.masks[row][None, None], size[::-1], mode="bilinear")[0, 0].numpy()
        indices[(logits > 0) & (x > x1) & (x < x2) & (y > y1) & (y < y2) & (indices == 255)] = index
    return Image.fromarray(indices)
