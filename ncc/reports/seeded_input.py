"""The input that `ncc check` uses when it is given none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ncc.compiler.graph import Array, Graph
from ncc.compiler.ranges import excess_over_training
from ncc.options import Options
from ncc.reports.wording import quoted
from ncc.runtime.ports import Port

_DETAIL_PIXELS = (64, 16, 4)
_MOST_NORMALIZED_SPREAD = 10


def seeded_inputs(ports: Sequence[Port], model: Graph, options: Options) -> tuple[dict[str, Array], str]:
    """Return the inputs, and words for them. Integers are 0 or 1, and bytes take all their values."""
    random = np.random.default_rng(0)
    units = {
        port: _picture(random, port) if port.layout in ("NCHW", "NHWC") else random.random(port.shape) for port in ports
    }

    def between(low: float, high: float) -> dict[str, Array]:
        return {port.name: _stretched(unit, port, low, high) for port, unit in units.items()}

    if all(port.dtype.kind != "f" for port in ports):
        return between(0, 1), "a seeded input"
    stated = [*options.preprocessing.mean, *options.preprocessing.scale]
    low, high, reason = 0.0, 255 if max(map(abs, stated), default=0) > 2 else 1.0, ""
    excess = None if stated else excess_over_training(model, between(0, 1))
    # A model that expects values this small has had them normalised, which centres them too.
    if excess and _MOST_NORMALIZED_SPREAD < excess.factor < np.inf:
        high = float(f"{0.5 / excess.factor:.1g}")
        low, reason = -high, f" (the statistics of {quoted(excess.node)} suggest that range)"
    return between(low, high), f"a seeded input from {low:g} to {high:g}{reason}"


def _stretched(unit: Array, port: Port, low: float, high: float) -> Array:
    if port.dtype.kind == "f":
        return (low + (high - low) * unit).astype(port.dtype)
    return (unit * (255 if port.dtype == np.uint8 else 1)).round().astype(port.dtype)


def _picture(random: np.random.Generator, port: Port) -> Array:
    """Networks answer white noise far from their usual range, so mix it with smooth patches of several sizes."""
    picture = 0.1 * random.random(port.shape)
    axes = (port.layout.index("H"), port.layout.index("W"))
    for pixels, weight in zip(_DETAIL_PIXELS, (0.5, 0.25, 0.15)):
        patches = random.random([dim // pixels + 2 if axis in axes else dim for axis, dim in enumerate(port.shape)])
        for axis in axes:
            cell, offset = np.divmod(np.arange(port.shape[axis]), pixels)
            blend = (offset / pixels).reshape(-1, *[1] * (3 - axis))
            patches = patches.take(cell, axis) * (1 - blend) + patches.take(cell + 1, axis) * blend
        picture += weight * patches
    return picture
