"""Sliding windows over the last two axes, for the software stages and the engine alike."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ncc.runtime.simulator.budget import Array, Budget, require

_BAND_ELEMENTS = 2**21  # of unfolded input at a time


class Sweep(NamedTuple):
    """How a window moves along one axis."""

    kernel: int
    stride: int
    before: int  # padding; `steps` implies the padding after
    steps: int
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.steps - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def tap(self, index: int) -> slice:
        """The positions in the padded axis that this element of the window visits."""
        start = index * self.dilation
        return slice(start, start + (self.steps - 1) * self.stride + 1, self.stride)

    def inside(self, size: int) -> slice:
        """Where an axis of this size lies in the padded axis."""
        return slice(min(self.before, self.reach), min(self.before + size, self.reach))


class Windows:
    """The windows of `planes` images."""

    def __init__(self, budget: Budget, planes: int, rows: Sweep, columns: Sweep) -> None:
        for sweep in (rows, columns):
            require(min(sweep.kernel, sweep.stride, sweep.dilation) >= 1, "a kernel size, stride or dilation is 0")
        budget.hold(planes, rows.reach, columns.reach)
        self.rows, self.columns = rows, columns
        self.taps = rows.kernel * columns.kernel
        self._budget, self._planes = budget, planes

    def pad(self, x: Array, fill: float | None) -> Array:
        """Return all that the windows cover, as float32. A `fill` of None repeats the edge."""
        rows, columns = self.rows.inside(x.shape[-2]), self.columns.inside(x.shape[-1])
        shape = (*x.shape[:-2], self.rows.reach, self.columns.reach)
        padded = np.full(shape, fill or 0, np.float32)
        padded[..., rows, columns] = x[..., : rows.stop - rows.start, : columns.stop - columns.start]
        if fill is None and rows.start < rows.stop and columns.start < columns.stop:
            padded[..., : rows.start, :] = padded[..., rows.start, None, :]
            padded[..., rows.stop :, :] = padded[..., rows.stop - 1, None, :]
            padded[..., : columns.start] = padded[..., columns.start, None]
            padded[..., columns.stop :] = padded[..., columns.stop - 1, None]
        return padded

    def reducer(self, combine: np.ufunc) -> Callable[[Array], Array]:
        """Return a function that combines each window of a padded array into one value."""
        rows, columns = self.rows, self.columns
        work = self._planes * rows.steps * (rows.kernel * columns.reach + columns.kernel * columns.steps)
        self._budget.spend(work // 4, loops=rows.kernel + columns.kernel)

        def along_last(x: Array, sweep: Sweep) -> Array:
            if sweep.steps == 1:
                return combine.reduce(x, axis=-1, keepdims=True)
            result = x[..., sweep.tap(0)].copy(order="K")
            for index in range(1, sweep.kernel):
                combine(result, x[..., sweep.tap(index)], out=result)
            return result

        return lambda padded: along_last(along_last(padded.swapaxes(-1, -2), rows).swapaxes(-1, -2), columns)

    def correlator(self, filters: int) -> Callable[..., Array]:
        """Return a function of a padded [C, H, W] and weights [filters, C·ky·kx] that gives [filters, rows, columns].

        Its third argument may replace the matrix product.
        """
        rows, columns = self.rows, self.columns
        row_elements = self._planes * self.taps * columns.steps
        self._budget.hold(row_elements)
        self._budget.spend(row_elements * rows.steps // 2, macs=row_elements * rows.steps * filters)
        band = max(1, _BAND_ELEMENTS // row_elements)

        def correlate(padded: Array, weights: Array, product: Callable[[Array, Array], Array] = np.matmul) -> Array:
            plane, row, pixel = padded.strides
            patches = np.ndarray(
                (len(padded), rows.kernel, columns.kernel, rows.steps, columns.steps),
                padded.dtype,
                padded.data,
                strides=(
                    plane,
                    row * rows.dilation,
                    pixel * columns.dilation,
                    row * rows.stride,
                    pixel * columns.stride,
                ),
            )
            bands = [
                product(weights, patches[..., top : top + band, :].reshape(weights.shape[1], -1))
                for top in range(0, rows.steps, band)
            ]
            return (bands[0] if len(bands) == 1 else np.hstack(bands)).reshape(filters, rows.steps, columns.steps)

        return correlate
