"""DepthAI's own decoder of detections, run on the host with no camera."""

from datetime import timedelta

import numpy as np
import pytest


def depthai():
    return pytest.importorskip("depthai")


def parse(archive, outputs):
    """Return the detections that the archive's head finds in a blob's outputs, in input pixels, and their mask."""
    dai = depthai()
    opened = dai.NNArchive(str(archive))
    size = opened.getInputSize()
    data = dai.NNData()
    for name, array in outputs.items():
        array = np.ascontiguousarray(array, np.float32)
        # DepthAI gives an axis of size 1 the stride 0, which its YOLO decoder then refuses.
        if array.ndim == 3:
            data.addTensor(name, np.concatenate([array, array]), dai.TensorInfo.StorageOrder.CHW)
        elif array.shape[1] == 1:
            data.addTensor(name, array, dai.TensorInfo.StorageOrder.NCHW)
        else:
            data.addTensor(name, array[0], dai.TensorInfo.StorageOrder.CHW)
    data.setTransformation(dai.ImgTransformation(*size))

    with dai.Pipeline(False) as pipeline:
        parser = pipeline.create(dai.node.DetectionParser)
        parser.setRunOnHost(True)
        parser.setNNArchive(opened)
        sent, received = parser.input.createInputQueue(), parser.out.createOutputQueue()
        pipeline.start()
        sent.send(data)
        found = received.get(timedelta(seconds=30))
    return [_detection(each, size) for each in found.detections], found.getCvSegmentationMask()


def _detection(found, size):
    box = np.array([found.xmin, found.ymin, found.xmax, found.ymax]) * np.tile(size, 2)
    fields = {"label": found.label, "name": found.labelName, "score": found.confidence, "box": box.tolist()}
    points = [(each.imageCoordinates, each.confidence) for each in found.getKeypoints()]
    return fields | ({"keypoints": [[p.x * size[0], p.y * size[1], seen] for p, seen in points]} if points else {})
