"""Stream frames through classifier.pb on every free stick, with several inferences in flight.

    python examples/stream_frames.py [--device sim] [--frames N]

The frames are drawn here. For a real camera, make `camera` yield its frames as RGB arrays. Needs Pillow.
"""

import argparse
import itertools
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import ncc
from ncc.runtime import Pool

CORNERS = (64, 4, 3)  # of the classifier's circle, square and triangle


def camera(size):
    """Yield each of the three shapes in turn, slowly rotating, for ever."""
    for number in itertools.count():
        picture = Image.new("RGB", (size, size), (220, 220, 200))
        outline = (size / 2, size / 2, size / 3)
        ImageDraw.Draw(picture).regular_polygon(outline, CORNERS[number % 3], rotation=number, fill=(30, 40, 90))
        yield np.asarray(picture)


def main():
    parser = argparse.ArgumentParser(description="Classify a stream of frames.")
    parser.add_argument("--device", action="append", help="a stick or sim; repeatable (default: every free stick)")
    parser.add_argument("--frames", type=int, default=30)
    arguments = parser.parse_args()

    blob = ncc.compile(Path(__file__).with_name("classifier.pb"), input_type="u8")
    frames = itertools.islice(camera(blob.inputs[0].shape[1]), arguments.frames)

    with Pool.open(arguments.device) as pool:
        network = pool.load(blob)
        start = time.perf_counter()
        right = 0
        for number, outputs in enumerate(network.stream(frames)):  # results come in the order of the frames
            right += outputs["scores"].argmax() == number % 3
        fps = arguments.frames / (time.perf_counter() - start)

    print(f"{right} of {arguments.frames} frames classified rightly, at {fps:.0f} fps on {', '.join(pool.names)}")


if __name__ == "__main__":
    try:
        main()
    except ncc.NccError as error:
        sys.exit(f"error: {error}")
