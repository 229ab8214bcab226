"""Write small Caffe models with the results that Caffe 1.0 computes for them, or OpenCV 4.5 for a fork's layers.

    python -m tools.make_caffe_references [--random COUNT] [--output FILE.npz]

It runs on the Python 3.6 of conda-forge's `caffe`. The file holds `CASE/prototxt`, `CASE/caffemodel`, `CASE/in:NAME`
and `CASE/out:NAME`.
"""

import argparse
from pathlib import Path

import numpy as np

from tools.caffe_references import forks, layers
from tools.caffe_references.recording import ARRAYS

OUTPUT = Path(__file__).resolve().parents[1] / "tests/compiler/frontends/caffe/references.npz"


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.make_caffe_references", description=__doc__)
    parser.add_argument("--random", type=int, default=6, help="random cases of each kind")
    parser.add_argument("--output", type=Path, default=OUTPUT)
    arguments = parser.parse_args()
    layers.record_all(arguments.random)
    forks.record_all()
    np.savez_compressed(str(arguments.output), **ARRAYS)


if __name__ == "__main__":
    main()
