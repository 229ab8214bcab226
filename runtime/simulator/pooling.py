"""Pooling on the SHAVEs."""

import numpy as np

from ncc.backends.myriad.format import Code
from ncc.runtime.simulator.budget import Array
from ncc.runtime.simulator.operands import Operands, Preparer, widen
from ncc.runtime.simulator.windows import Sweep, Windows


def _pool(op: Operands) -> None:
    x, out = op.batched_images()
    p = op.params
    rows = Sweep(p.kernel_y, p.stride_y, p.pad_top, out.shape[2])
    columns = Sweep(p.kernel_x, p.stride_x, p.pad_left, out.shape[3])
    windows = Windows(op.budget, x.shape[0] * x.shape[1], rows, columns)
    shape = (*x.shape[:2], *out.shape[2:])
    if op.stage.code == Code.MAX_POOL:
        largest = windows.reducer(np.maximum)
        op.write(out, shape, lambda: largest(windows.pad(x, -np.inf)))
        return
    total = windows.reducer(np.add)
    counts_padding = not p.exclude_pad and (p.pad_left or p.pad_top)

    def average() -> Array:
        divisor = windows.taps if counts_padding else total(windows.pad(np.ones(x.shape[2:], np.float32), 0))
        return total(windows.pad(x, 0)) / divisor

    op.write(out, shape, average)


def _global_pool(op: Operands) -> None:
    x, out = op.batched_images()
    reduce = np.max if op.stage.code == Code.GLOBAL_MAX_POOL else np.mean
    op.write(out, (*x.shape[:2], 1, 1), lambda: reduce(widen(x), axis=(2, 3), keepdims=True))


PREPARERS: dict[int, Preparer] = {
    Code.MAX_POOL: _pool,
    Code.AVG_POOL: _pool,
    Code.GLOBAL_MAX_POOL: _global_pool,
    Code.GLOBAL_AVG_POOL: _global_pool,
}
