"""Print what a YOLO without anchors finds on an OAK camera. Needs a camera and DepthAI 2, and has not been run on one.

python examples/depthai2_pipeline.py yolo11n.onnx
"""

import sys
import tempfile
from pathlib import Path

import depthai as dai

import ncc


def main(model: str) -> None:
    blob = ncc.compile(model, target="oak", head="yolo")
    names = blob.description.labels
    _, _, height, width = blob.inputs[0].shape

    pipeline = dai.Pipeline()
    camera = pipeline.create(dai.node.ColorCamera)
    camera.setPreviewSize(width, height)
    camera.setInterleaved(False)
    camera.setColorOrder(dai.ColorCameraProperties.ColorOrder.BGR)

    # `ncc compile MODEL --target oak --head yolo` prints these calls, and more for a model with anchors.
    network = pipeline.create(dai.node.YoloDetectionNetwork)
    network.setNumClasses(len(names))
    network.setCoordinateSize(4)
    network.setIouThreshold(0.5)
    network.setConfidenceThreshold(0.5)
    with tempfile.TemporaryDirectory() as folder:
        blob.save(Path(folder) / "model.blob")
        network.setBlobPath(Path(folder) / "model.blob")

    link = pipeline.create(dai.node.XLinkOut)
    link.setStreamName("found")
    camera.preview.link(network.input)
    network.out.link(link.input)

    with dai.Device(pipeline) as device:
        results = device.getOutputQueue("found")
        while True:
            for found in results.get().detections:
                print(f"{names[found.label]} {found.confidence:.0%} at ({found.xmin:.2f}, {found.ymin:.2f})")


if __name__ == "__main__":
    main(sys.argv[1])
