"""The detectors that PyTorch exports."""

import sys

import numpy as np
import onnxruntime
import torch

from tools.make_detection_cases.drawing import (
    GRID,
    HEIGHT,
    HERE,
    WIDTH,
    Case,
    anchors,
    corners,
    overlaps,
    survivors,
    telling,
)


class OnnxNms(torch.autograd.Function):
    """ONNX's NonMaxSuppression. Tracing needs only a result of the right form; onnxruntime computes the reference."""

    @staticmethod
    def forward(context, boxes, scores, most, overlap, threshold, centred):
        return torch.tensor([[0, 0, 0], [0, 0, 0]])

    @staticmethod
    def symbolic(g, boxes, scores, most, overlap, threshold, centred):
        limits = [g.op("Constant", value_t=torch.tensor([x])) for x in (most, overlap, threshold) if x is not None]
        return g.op("NonMaxSuppression", boxes, scores, *limits, **({"center_point_box_i": 1} if centred else {}))


def torchvision_nms(boxes, scores, overlap):
    """The nodes that torchvision.ops.nms exports: no score threshold, and the largest int64 as the limit."""
    selected = OnnxNms.apply(boxes[None], scores[None, None], sys.maxsize, overlap, None, False)
    return selected.index_select(1, torch.tensor([2])).squeeze(1)


class Detector(torch.nn.Module):
    """`decode` turns the heads' maps into corner boxes, scores and whatever else `finish` takes."""

    def __init__(self, case, heads, decode, finish):
        super().__init__()
        self.decode, self.finish = decode, finish
        self.body = torch.nn.Sequential(*[layer for k in case.kernels for layer in (self.conv(k), torch.nn.ReLU())])
        self.heads = torch.nn.ModuleList(self.conv(*head) for head in heads)

    @staticmethod
    def conv(kernel, bias=None):
        layer = torch.nn.Conv2d(*kernel.shape[2:], len(kernel), len(kernel), bias=bias is not None)
        layer.weight.data = torch.tensor(kernel.transpose(3, 2, 0, 1).copy())
        if bias is not None:
            layer.bias.data = torch.tensor(bias)
        return layer.requires_grad_(False)

    def candidates(self, x):
        x = self.body(x)
        return self.decode(*[head(x) for head in self.heads])

    def forward(self, x):
        return self.finish(*self.candidates(x))

    def search(self, case, accept):
        def probe(picture):
            return [x[0].numpy() for x in self.candidates(torch.tensor(picture))[:2]]

        return case.search(
            lambda picture: accept(*probe(picture)), lambda picture: picture.transpose(0, 3, 1, 2).copy()
        )

    def export(self, case, opset, outputs, dynamic=()):
        path = HERE / f"{case.name}.onnx"
        torch.onnx.export(
            self,
            torch.zeros(1, 3, HEIGHT, WIDTH),
            path,
            input_names=["images"],
            output_names=outputs,
            opset_version=opset,
            dynamic_axes={name: {0: "detections"} for name in dynamic},
            dynamo=False,
        )
        return path


def onnx_run(path, picture):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, {"images": picture})))


def onnx_yolov8_nms():
    case = Case(
        "onnx_yolov8_nms",
        "A YOLOv8 head as Ultralytics exports it with nms=True: the best class, a mask through NonZero, "
        "boxes moved apart by class, torchvision's NMS, and zero padding to 20 rows.",
    )
    points, bins = (
        torch.tensor(anchors((0, 0))[:, 1::-1] * GRID[::-1], dtype=torch.float32).T,
        torch.arange(4.0).view(1, 4, 1, 1),
    )

    def decode(sides, logits):
        sides = torch.conv2d(sides.view(1, 4, 4, -1).transpose(2, 1).softmax(1), bins).view(1, 4, -1)
        before, after = sides.chunk(2, 1)
        both = torch.cat([torch.cat([points - before, points + after], 1) * 8, logits.view(1, 3, -1).sigmoid()], 1)
        return both.transpose(1, 2).split([4, 3], 2)

    def finish(boxes, scores):
        scores, labels = scores.max(-1)
        mask = scores[0] > 0.25
        boxes, scores, labels = boxes[0][mask], scores[0][mask], labels[0][mask]
        apart = boxes / WIDTH / 3 + labels.view(-1, 1).expand(-1, 4) * (1 / 3)
        kept = torchvision_nms(apart, scores, 0.45)[:20]
        rows = torch.cat([boxes[kept], scores[kept].view(-1, 1), labels[kept].view(-1, 1).float()], -1)
        result = torch.zeros(1, 20, 6)
        result[0] = torch.nn.functional.pad(rows, (0, 0, 0, 20 - rows.shape[0]))
        return result

    model = Detector(case, [case.head(16, np.tile([-1, 0, 1, 0], 4)), case.head(3, -3, 2)], decode, finish)
    picture = model.search(case, lambda boxes, scores: telling(boxes, scores, 0.25, 0.45, best_only=True))
    path = model.export(case, 17, ["output0"])
    outputs = onnx_run(path, picture)
    case.record(path.name, "", {"images": picture}, outputs, outputs, 1, (outputs["output0"][0, :, 4] > 0).sum())


def onnx_yolov7_end2end():
    case = Case(
        "onnx_yolov7_end2end",
        "A head as YOLOv7 exports it with --end2end: n rows of picture, box, label and score. Boxes "
        "are moved 4096 pixels for each class, which fp16 cannot hold.",
    )
    cells = torch.tensor(
        anchors((0.5, 0.4), (0.6, 0.45))[:, [1, 0, 3, 2]] * [WIDTH, HEIGHT, WIDTH, HEIGHT], dtype=torch.float32
    )
    to_corners = torch.tensor([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])

    def decode(raw):
        shift, size, objectness, classes = raw.permute(0, 2, 3, 1).reshape(1, -1, 8).sigmoid().split([2, 2, 1, 3], 2)
        boxes = torch.cat([shift * 16 + (cells[:, :2] - 8), size**2 * (4 * cells[:, 2:])], 2)
        return boxes @ to_corners, classes * objectness

    def finish(boxes, scores):
        scores, labels = scores.max(2, keepdim=True)
        selected = OnnxNms.apply(boxes + labels.float() * 4096, scores.transpose(1, 2), 30, 0.45, 0.35, False)
        n, i = selected[:, 0], selected[:, 2]
        return torch.cat([n.unsqueeze(1).float(), boxes[n, i, :], labels[n, i, :].float(), scores[n, i, :]], 1)

    def accept(boxes, scores):
        def select(boxes):
            return set(survivors(overlaps(boxes), scores, 0.35, 0.45, True, False))

        rounded = (boxes + 4096 * scores.argmax(1)[:, None]).astype(np.float16).astype(np.float32)
        return telling(boxes, scores, 0.35, 0.45, best_only=True) and select(rounded) != select(boxes)

    head = case.head(16, np.tile([0, 0, 0, 0, -1.5, -1, -1, -1], 2), np.tile([0.6, 0.6, 0.2, 0.2, 2, 2, 2, 2], 2))
    model = Detector(case, [head], decode, finish)
    picture = model.search(case, accept)
    path = model.export(case, 12, ["output"], ["output"])
    outputs = onnx_run(path, picture)
    case.record(path.name, "", {"images": picture}, outputs, outputs, 0, len(outputs["output"]), variable=True)

    case.name, case.about = (
        "onnx_yolov7_nothing_found",
        "The same model on a picture in which no score passes: no rows.",
    )

    def wallpaper(picture):
        return np.tile(picture[:, :8, :8].transpose(0, 3, 1, 2), GRID)

    picture = case.search(lambda picture: model.candidates(torch.tensor(picture))[1].max() < 0.3, wallpaper)
    case.record(path.name, "", {"images": picture}, onnx_run(path, picture), ["output"], variable=True)


def onnx_selected_indices():
    case = Case(
        "onnx_selected_indices",
        "NonMaxSuppression's own result as an output, beside all boxes and scores. Boxes are centre "
        "and size, up to 640 pixels, so that areas overflow fp16. A class has more survivors than its limit of 3.",
    )
    cells = torch.tensor(anchors((0.5, 0.4), (0.6, 0.45))[:, [1, 0, 3, 2]] * 640)

    def decode(offsets, logits):
        shift, size = offsets.permute(0, 2, 3, 1).reshape(1, -1, 4).split(2, 2)
        boxes = torch.cat([cells[:, :2] + shift * 0.1 * cells[:, 2:], (size * 0.2).exp() * cells[:, 2:]], 2)
        return boxes, logits.permute(0, 2, 3, 1).reshape(1, -1, 3).sigmoid()

    def finish(boxes, scores):
        scores = scores.transpose(1, 2)
        return boxes, scores, OnnxNms.apply(boxes, scores, 3, 0.5, 0.3, True)

    def accept(boxes, scores):
        if not telling(corners(boxes), scores, 0.3, 0.5):
            return False
        counts = np.bincount(
            [label for _, label in survivors(overlaps(corners(boxes)), scores, 0.3, 0.5, False, False)]
        )
        return counts.min() < 3 < counts.max()

    model = Detector(case, [case.head(8), case.head(6, -3.8, 2)], decode, finish)
    picture = model.search(case, accept)
    path = model.export(case, 11, ["boxes", "scores", "indices"], ["indices"])
    outputs = onnx_run(path, picture)
    case.record(path.name, "", {"images": picture}, outputs, ["indices"], 0, len(outputs["indices"]), variable=True)
