"""Compile classifier.pb, and ask it whether a picture shows a circle, a square or a triangle.

    python examples/classify_picture.py [PICTURE] [--device sim]

Needs Pillow.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import ncc
from ncc.runtime import Device, prepare_picture

HERE = Path(__file__).parent
CLASSES = ("circle", "square", "triangle")


def main():
    parser = argparse.ArgumentParser(description="Classify a picture of a shape.")
    parser.add_argument("picture", nargs="?", default=HERE / "circle.png")
    parser.add_argument("--device", help="a stick from `ncc devices`, or sim (default: the first free stick)")
    arguments = parser.parse_args()

    # With u8 the pixels travel as they are, and the stick converts them.
    blob = ncc.compile(HERE / "classifier.pb", input_type="u8")

    with Device.open(arguments.device) as device:
        network = device.load(blob)
        scores = network.infer(prepare_picture(network, arguments.picture))["scores"][0]

    for index in np.argsort(-scores):
        print(f"{CLASSES[index]:<10}{scores[index]:6.1%}")


if __name__ == "__main__":
    try:
        main()
    except ncc.NccError as error:
        sys.exit(f"error: {error}")
