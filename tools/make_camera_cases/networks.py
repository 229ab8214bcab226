"""Small detectors, each with a head spelt as one family's exporter spells it."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

WIDE, NARROW, BINS, PROTOTYPES = 16, 8, 16, 32


class Thing(NamedTuple):
    label: int
    box: tuple
    level: int
    score: float


class Table(NamedTuple):
    """A model's outputs with one row for each candidate, whatever the family."""

    corners: torch.Tensor
    scores: torch.Tensor
    objectness: torch.Tensor | None = None
    points: torch.Tensor | None = None
    masks: torch.Tensor | None = None


def unit(inputs, outputs, kernel=3, stride=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.SiLU())


def branches(levels, outputs, bias=0.0):
    found = nn.ModuleList(nn.Sequential(*unit(WIDE, NARROW), nn.Conv2d(NARROW, outputs, 1)) for _ in range(levels))
    for branch in found:
        branch[-1].bias.data += bias
    return found


def grid(size, stride):
    """The column and row of each cell, as [rows, columns, 2]."""
    return torch.tensor(
        [[(x, y) for x in range(size[0] // stride)] for y in range(size[1] // stride)], dtype=torch.float32
    )


def corners(centre, extent):
    return torch.cat([centre - extent / 2, centre + extent / 2], -1)


def flat(maps):
    return torch.cat([each.view(int(each.shape[0]), int(each.shape[1]), -1) for each in maps], -1)


class Body(nn.Module):
    """A feature pyramid on a picture of `size` (width, height)."""

    outputs, per_cell, suppresses, takes_bytes, background = ("output0",), 1, True, False, 0.0

    def __init__(self, size, strides):
        super().__init__()
        self.size, self.strides = size, strides
        widths = [3, 8, 12] + [WIDE] * (int(math.log2(strides[-1])) - 2)
        self.down = nn.ModuleList(unit(a, b, stride=2) for a, b in itertools.pairwise(widths))
        self.merge = nn.ModuleList(unit(2 * WIDE, WIDE, 1) for _ in strides[1:])

    def levels(self, x):
        maps = [x := step(x) for step in self.down]
        levels = [x]
        for merge, finer in zip(self.merge, maps[-2::-1]):
            levels.insert(0, merge(torch.cat([functional.interpolate(levels[0], scale_factor=2.0), finer], 1)))
        return levels

    def rows(self, index, thing):
        """The row that finds a thing, and the row of the nearest cell beside it."""
        counts = [self.size[0] * self.size[1] // stride**2 for stride in self.strides]
        stride = self.strides[thing.level]
        x, y = ((thing.box[axis] + thing.box[axis + 2]) / 2 / stride for axis in (0, 1))
        row = self.per_cell * sum(counts[: thing.level]) + (index + 1) % self.per_cell * counts[thing.level]
        row += int(y) * (self.size[0] // stride) + int(x)
        return row, row + (1 if x % 1 >= 0.5 else -1)


class AnchorFree(Body):
    """Distances as distributions (DFL).

    `joined` puts a level's boxes and classes together first; `folded` has no shape arithmetic.
    """

    def __init__(
        self, size, classes, strides=(8, 16, 32), *, joined=False, folded=False, masks=False, points=0, middle=0.5
    ):
        super().__init__(size, strides)
        self.classes, self.joined, self.folded, self.points = classes, joined, folded, points
        self.box = branches(len(strides), 4 * BINS, -0.5 * torch.arange(BINS).repeat(4))
        self.score = branches(len(strides), classes, -5.0)
        self.extra = branches(len(strides), 3 * points or PROTOTYPES) if masks or points else None
        self.prototypes = None
        if masks:
            self.prototypes = nn.Sequential(
                unit(WIDE, NARROW), nn.ConvTranspose2d(NARROW, NARROW, 2, 2), unit(NARROW, PROTOTYPES, 1)
            )
            self.outputs = ("output0", "output1")
        self.cells = torch.cat([grid(size, stride).view(-1, 2) for stride in strides]).T.contiguous()
        self.middles = self.cells[None] + middle
        self.steps = torch.cat(
            [torch.full((1, size[0] * size[1] // stride**2), float(stride)) for stride in strides], 1
        )
        self.bins = torch.arange(BINS, dtype=torch.float32).view(1, BINS, 1, 1)

    def ends(self, levels):
        """The top left and bottom right of each box in cells, and the class logits."""
        boxes, logits = ([branch(x) for branch, x in zip(kind, levels)] for kind in (self.box, self.score))
        if self.joined:
            boxes, logits = flat([torch.cat(pair, 1) for pair in zip(boxes, logits)]).split([4 * BINS, self.classes], 1)
        else:
            boxes, logits = flat(boxes), flat(logits)
        batch, count = int(boxes.shape[0]), int(boxes.shape[2])
        shares = boxes.view(batch, 4, BINS, count).transpose(1, 2).softmax(1)
        reach = functional.conv2d(shares, self.bins).view(batch, 4, count)
        before, after = (reach[:, :2], reach[:, 2:4]) if self.folded else reach.chunk(2, 1)
        return self.middles - before, self.middles + after, logits

    def forward(self, x):
        levels = self.levels(x)
        low, high, logits = self.ends(levels)
        parts = [torch.cat([(low + high) / 2, high - low], 1) * self.steps, logits.sigmoid()]
        if self.extra is not None:
            extra = flat([branch(x) for branch, x in zip(self.extra, levels)])
            if self.points:
                batch = int(x.shape[0])
                raw = extra.view(batch, self.points, 3, -1)
                extra = torch.cat([(raw[:, :, :2] * 2.0 + self.cells) * self.steps, raw[:, :, 2:3].sigmoid()], 2)
                extra = extra.view(batch, 3 * self.points, -1)
            parts.append(extra)
        return (torch.cat(parts, 1), *([] if self.prototypes is None else [self.prototypes(levels[0])]))

    def table(self, output, prototypes=None):
        rows = output.T
        extra = rows[:, 4 + self.classes :]
        return Table(
            corners(rows[:, :2], rows[:, 2:4]),
            rows[:, 4 : 4 + self.classes],
            points=extra.reshape(len(rows), -1, 3) if self.points else None,
            masks=None if prototypes is None else torch.einsum("rp,pyx->ryx", extra, prototypes),
        )


class TopK(AnchorFree):
    """No suppression: the best cells, then their best classes, as rows of corners, score and label."""

    suppresses, keep, background = False, 100, 0.01

    def candidates(self, x):
        low, high, logits = self.ends(self.levels(x))
        return torch.cat([torch.cat([low, high], 1) * self.steps, logits.sigmoid()], 1).permute(0, 2, 1)

    def select(self, rows):
        boxes, scores = rows.split([4, self.classes], -1)
        cells = scores.amax(-1).topk(self.keep)[1].unsqueeze(-1)
        best, place = scores.gather(1, cells.expand(-1, -1, self.classes)).flatten(1).topk(self.keep)
        chosen = cells.gather(1, (place // self.classes).unsqueeze(-1))
        return torch.cat(
            [
                boxes.gather(1, chosen.expand(-1, -1, 4)),
                best.unsqueeze(-1),
                (place % self.classes).unsqueeze(-1).float(),
            ],
            -1,
        )

    def forward(self, x):
        return (self.candidates(x) if self.training else self.select(self.candidates(x)),)

    def table(self, rows):
        if self.training:
            return Table(rows[:, :4], rows[:, 4:])
        return Table(rows[:, :4], functional.one_hot(rows[:, 5].long(), self.classes) * rows[:, 4:5])


class Anchored(Body):
    """`anchors` is [level][anchor][w, h] in pixels."""

    def __init__(self, size, classes, anchors, strides=(8, 16, 32)):
        super().__init__(size, strides)
        self.classes, self.per_cell = classes, len(anchors[0])
        self.score = branches(
            len(strides),
            self.per_cell * (5 + classes),
            torch.tensor([0, 0, 0, 0, -4.0] + [0] * classes).repeat(self.per_cell),
        )
        self.cells = [grid(size, stride)[None, None] for stride in strides]
        self.anchors = [torch.tensor(level, dtype=torch.float32).view(1, -1, 1, 1, 2) for level in anchors]
        whole = [(1, self.per_cell, *cells.shape[2:]) for cells in self.cells]
        self.shifts = [(cells - 0.5).expand(shape).contiguous() for cells, shape in zip(self.cells, whole)]
        self.sizes = [level.expand(shape).contiguous() for level, shape in zip(self.anchors, whole)]

    def place(self, level, centre, extent):
        return (centre * 2 + self.shifts[level]) * float(self.strides[level]), (extent * 2) ** 2 * self.sizes[level]

    def forward(self, x):
        batch, width, found = int(x.shape[0]), 5 + self.classes, []
        for level, (branch, features) in enumerate(zip(self.score, self.levels(x))):
            raw = branch(features).view(batch, self.per_cell, width, *map(int, features.shape[2:]))
            centre, extent, rest = raw.permute(0, 1, 3, 4, 2).contiguous().sigmoid().split([2, 2, width - 4], 4)
            found.append(torch.cat([*self.place(level, centre, extent), rest], 4).view(batch, -1, width))
        return (torch.cat(found, 1),)

    def table(self, rows):
        return Table(corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:5] * rows[:, 5:], rows[:, 4])

    def objectness(self, score):
        return score**0.5


class Undecoded(Body):
    """Raw boxes beside the sigmoids of objectness and classes. It takes BGR values from 0 to 255."""

    outputs, takes_bytes = ("output",), True

    def __init__(self, size, classes, strides=(8, 16, 32)):
        super().__init__(size, strides)
        self.box, self.score = (
            branches(len(strides), 4, torch.tensor([0.5, 0.5, 0.7, 0.7])),
            branches(len(strides), classes),
        )
        self.present = nn.ModuleList(nn.Conv2d(NARROW, 1, 1) for _ in strides)
        for conv in self.present:
            conv.bias.data -= 4
        self.cells = torch.cat([grid(size, stride).view(-1, 2) for stride in strides])
        self.steps = torch.cat([torch.full((size[0] * size[1] // stride**2, 1), float(stride)) for stride in strides])

    def forward(self, x):
        found = []
        for box, present, score, features in zip(self.box, self.present, self.score, self.levels(x)):
            shared = box[:-1](features)
            found.append(torch.cat([box[-1](shared), present(shared).sigmoid(), score(features).sigmoid()], 1))
        return (flat(found).permute(0, 2, 1),)

    def table(self, rows):
        boxes = corners((rows[:, :2] + self.cells) * self.steps, rows[:, 2:4].clamp(max=8).exp() * self.steps)
        return Table(boxes, rows[:, 4:5] * rows[:, 5:], rows[:, 4])

    def objectness(self, score):
        """So near 1 that the best class and its product with the objectness are the same score."""
        return 0.998


class Classifier(Body):
    outputs = ("probabilities",)

    def __init__(self, size, classes):
        super().__init__(size, (16,))
        self.last = nn.Linear(WIDE, classes)

    def forward(self, x):
        return self.last(functional.adaptive_avg_pool2d(self.levels(x)[0], 1).flatten(1)).softmax(1)
