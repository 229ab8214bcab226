"""Classify what an OAK camera sees. Needs a camera and DepthAI 3, and has not been run on one.

python examples/depthai_pipeline.py
"""

import tempfile
from pathlib import Path

import depthai as dai

import ncc

MODEL = Path(__file__).with_name("classifier.pb")
CLASSES = ("circle", "square", "triangle")


def main() -> None:
    # For a camera the image port is planar bytes. The camera is asked for BGR below, and the model wants RGB.
    blob = ncc.compile(MODEL, target="oak", swap_rb=True)
    _, _, height, width = blob.inputs[0].shape

    with tempfile.TemporaryDirectory() as folder, dai.Pipeline() as pipeline:
        blob.save(Path(folder) / "classifier.blob")
        network = pipeline.create(dai.node.NeuralNetwork)
        network.setBlobPath(Path(folder) / "classifier.blob")
        camera = pipeline.create(dai.node.Camera).build()
        camera.requestOutput((width, height), dai.ImgFrame.Type.BGR888p).link(network.input)
        results = network.out.createOutputQueue()

        pipeline.start()
        while pipeline.isRunning():
            scores = results.get().getTensor("scores").ravel()
            print(f"{CLASSES[scores.argmax()]}: {scores.max():.0%}")


if __name__ == "__main__":
    main()
