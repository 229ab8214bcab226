"""How far a stick's outputs lie from the simulator's."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ncc.compiler.graph import Array
from ncc.runtime.ports import Outputs
from ncc.selftest.report import Difference

# Of an output's largest value. The firmware sums in fp16 and approximates functions, and the simulator does neither.
TOLERANCE = 0.02


def worst_difference(expected: Outputs, runs: Iterable[Outputs]) -> Difference:
    differences = (_compare(name, expected[name], found[name]) for found in runs for name in expected)
    return max(differences, key=lambda difference: (difference.elements_off > 0, difference.error))


def _compare(name: str, expected: Array, found: Array) -> Difference:
    """Integers must be equal. The largest error decides, since an average would hide one wrong border."""
    tolerance = TOLERANCE if expected.dtype.kind == "f" else 0
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    errors = np.nan_to_num(np.abs(found - expected), nan=np.inf, posinf=np.inf) / (np.abs(expected).max() or 1)
    index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    elements_off = int((errors > tolerance).sum())
    return Difference(
        name, index, expected.item(index), found.item(index), errors.item(index), elements_off, errors.size
    )
