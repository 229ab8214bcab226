"""Write small IRs with the results that OpenVINO 2026's CPU plugin computes for them, to test the importers against.

    python -m tools.make_openvino_references [--random COUNT] [--output FILE.npz]

The file holds `CASE/xml`, `CASE/bin`, `CASE/in:NAME` and `CASE/out:NAME`.
"""

import argparse
from pathlib import Path

import numpy as np

from tools.openvino_references import graphs, layers, operations
from tools.openvino_references.recording import ARRAYS

OUTPUT = Path(__file__).resolve().parents[1] / "tests/compiler/frontends/openvino/references.npz"


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.make_openvino_references", description=__doc__)
    parser.add_argument("--random", type=int, default=6, help="random cases of each kind")
    parser.add_argument("--output", type=Path, default=OUTPUT)
    arguments = parser.parse_args()
    operations.record_all()
    layers.record_all(arguments.random)
    graphs.record_all()
    np.savez_compressed(arguments.output, **ARRAYS)


if __name__ == "__main__":
    main()
