"""Write small graphs with the results that TensorFlow 2.15 computes for them, to test the importers against.

    python -m tools.make_tensorflow_references [--random COUNT] [--output FILE.npz]

The file holds `CASE/graph` (a GraphDef's bytes), `CASE/in:NAME` and `CASE/out:NAME`.
"""

import argparse
from pathlib import Path

import numpy as np

from tools.tensorflow_references import graphs, images, moving_parts, operations
from tools.tensorflow_references.recording import ARRAYS

OUTPUT = Path(__file__).resolve().parents[1] / "tests/compiler/frontends/tensorflow/references.npz"


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.make_tensorflow_references", description=__doc__)
    parser.add_argument("--random", type=int, default=6, help="random cases of each kind")
    parser.add_argument("--output", type=Path, default=OUTPUT)
    arguments = parser.parse_args()
    operations.record_all(arguments.random)
    images.record_all(arguments.random)
    graphs.record_all()
    moving_parts.record_all()
    np.savez_compressed(arguments.output, **ARRAYS)


if __name__ == "__main__":
    main()
