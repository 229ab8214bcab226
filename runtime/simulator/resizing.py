"""Nearest and bilinear resizing. Positions are exact fractions, so no pixel is chosen by a rounding error."""

import numpy as np

from ncc.backends.myriad.format import Code
from ncc.backends.myriad.format.params import Coordinates, Rounding
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.operands import Operands, Preparer, widen


def _positions(coordinates: int, size: int, new_size: int) -> tuple[Array, int]:
    """Return where each output lies in the input, as numerators and one denominator."""
    i = np.arange(new_size, dtype=np.int64)
    match coordinates:
        case Coordinates.ASYMMETRIC:
            return i * size, new_size
        case Coordinates.TF_HALF_PIXEL:
            return (2 * i + 1) * size, 2 * new_size
        case Coordinates.ALIGN_CORNERS:
            return i * (size - 1), max(new_size - 1, 1)
        case Coordinates.PYTORCH_HALF_PIXEL if new_size == 1:
            return i, 1
    return (2 * i + 1) * size - new_size, 2 * new_size


def _nearest(coordinates: int, rounding: int, size: int, new_size: int) -> Array:
    numerators, denominator = _positions(coordinates, size, new_size)
    if rounding == Rounding.SIMPLE:
        rounding = Rounding.CEIL if new_size < size else Rounding.FLOOR
    nudges: dict[int, int] = {
        Rounding.TIES_DOWN: (denominator - 1) // 2,
        Rounding.TIES_UP: denominator // 2,
        Rounding.FLOOR: 0,
        Rounding.CEIL: denominator - 1,
    }
    return np.clip((numerators + nudges[rounding]) // denominator, 0, size - 1)


def _images(op: Operands) -> tuple[Array, Array]:
    x, out = op.images()
    require(op.params.coordinates <= max(Coordinates), f"its coordinate mode {op.params.coordinates} is unknown")
    op.budget.hold(len(x), out.shape[1], x.shape[2])
    return x, out


def _resample(op: Operands) -> None:
    x, out = _images(op)
    p = op.params
    require((p.antialias, p.kind) == (0, 0), "only plain nearest resizing is described")
    agrees = p.factor == -1 or all(abs(p.factor * old - new) < 1 for old, new in zip(x.shape[1:], out.shape[1:]))
    require(agrees, f"its factor {p.factor:g} is not the ratio of its sizes")
    require(p.rounding <= max(Rounding), f"its rounding mode {p.rounding} is unknown")

    def along(image: Array, axis: int) -> Array:
        rule = (p.coordinates, p.rounding, x.shape[axis], out.shape[axis])
        return image.take(op.budget.cached(("nearest", rule), lambda: _nearest(*rule)), axis)

    op.write(out, (len(x), *out.shape[1:]), lambda: along(along(x, 1), 2))


def _interp(op: Operands) -> None:
    x, out = _images(op)
    p = op.params
    require(p.mode in (1, 3), f"its mode {p.mode} is not bilinear")
    require(p.align_corners == (p.coordinates == Coordinates.ALIGN_CORNERS), "its corner flag contradicts its mode")
    op.budget.spend(2 * out.size)

    def along(image: Array, axis: int) -> Array:
        last = x.shape[axis] - 1
        numerators, denominator = _positions(p.coordinates, last + 1, out.shape[axis])
        low, remainder = np.divmod(np.clip(numerators, 0, last * denominator), denominator)
        share = (remainder / denominator).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        return image.take(low, axis) * (1 - share) + image.take(np.minimum(low + 1, last), axis) * share

    op.write(out, (len(x), *out.shape[1:]), lambda: along(along(widen(x), 1), 2))


PREPARERS: dict[int, Preparer] = {Code.RESAMPLE: _resample, Code.INTERP: _interp}
