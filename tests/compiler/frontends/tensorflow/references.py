"""Small graphs with TensorFlow's results. tools/make_tensorflow_references.py writes them."""

from collections import defaultdict
from pathlib import Path

import numpy as np


def read_cases(path):
    cases = defaultdict(dict)
    with np.load(path) as arrays:
        for key in arrays:
            name, part = key.split("/", 1)
            cases[name][part] = arrays[key]
    return cases


CASES = read_cases(Path(__file__).with_name("references.npz"))


def tensors(case, prefix):
    return {key.removeprefix(prefix): array for key, array in case.items() if key.startswith(prefix)}
