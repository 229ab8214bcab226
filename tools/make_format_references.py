"""Write the small models that the tests of TFLite, checkpoints, SavedModel and Keras read.

    python -m tools.make_format_references {tflite,checkpoint,saved_model,keras}

They need tensorflow-cpu 2.15. Run `keras` once more where Keras 3 is installed, with any backend.
"""

import importlib
import sys
from pathlib import Path

import numpy as np

from tools.format_references.recording import ARRAYS

FRONTEND_TESTS = Path(__file__).resolve().parents[1] / "tests" / "compiler" / "frontends"


def main(name):
    module = importlib.import_module(f"tools.format_references.{name}_models")
    module.record_all()
    (FRONTEND_TESTS / name).mkdir(exist_ok=True)
    np.savez_compressed(FRONTEND_TESTS / name / getattr(module, "ARCHIVE", "references.npz"), **ARRAYS)


if __name__ == "__main__":
    main(*sys.argv[1:])
