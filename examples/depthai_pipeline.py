"""Print what a YOLO or an SSD finds on an OAK camera. Needs a camera and DepthAI 3, and has not been run on one.

ncc compile yolo11n.onnx --target oak -o yolo11n.tar.xz
python examples/depthai_pipeline.py yolo11n.tar.xz
"""

import sys

import depthai as dai

SHAVES = 6  # half of what a colour camera leaves, since DepthAI runs two inferences side by side


def main(path: str) -> None:
    archive = dai.NNArchive(path)
    with dai.Pipeline() as pipeline:
        camera = pipeline.create(dai.node.Camera).build()
        network = pipeline.create(dai.node.DetectionNetwork)
        network.build(camera, archive, resizeMode=dai.ImgResizeMode.LETTERBOX)
        network.setNNArchive(archive, SHAVES)
        results = network.out.createOutputQueue()

        pipeline.start()
        while pipeline.isRunning():
            for found in results.get().detections:
                print(f"{found.labelName} {found.confidence:.0%} at ({found.xmin:.2f}, {found.ymin:.2f})")


if __name__ == "__main__":
    main(sys.argv[1])
