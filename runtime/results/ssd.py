"""The table of an SSD. A row is the picture's index, label, score, and corners from 0 to 1."""

from __future__ import annotations

import numpy as np

from ncc.runtime.results.yolo import Array

COLUMNS = 7


def ssd_rows(table: Array) -> Array:
    """Return the rows before the first whose index is -1."""
    rows = table.reshape(-1, COLUMNS)
    return rows[np.logical_and.accumulate(rows[:, 0] != -1)]


def defined_part(output: Array) -> Array:
    """Intel's blobs leave whatever was in memory after the end of a table, which is no fault."""
    return ssd_rows(output) if output.shape[:2] + output.shape[3:] == (1, 1, COLUMNS) else output
