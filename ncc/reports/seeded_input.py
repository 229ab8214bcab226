"""The input that `ncc check` uses when it is given none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ncc.compiler.graph import Array
from ncc.options import Options
from ncc.runtime.ports import Port

_DETAIL_PIXELS = (64, 16, 4)


def seeded_inputs(ports: Sequence[Port], options: Options) -> dict[str, Array]:
    """Floats run from 0 to 1, or to 255 where the mean or the scale is in pixel values. Integers are 0 or 1."""
    random = np.random.default_rng(0)
    in_pixels = any(np.abs(options.given.get(keyword, 0)).max() > 2 for keyword in ("mean", "scale"))
    inputs = {}
    for port in ports:
        values = _picture(random, port) if port.layout in ("NCHW", "NHWC") else random.random(port.shape)
        if port.dtype == np.uint8 or (in_pixels and port.dtype.kind == "f"):
            values = values * 255
        inputs[port.name] = (values if port.dtype.kind == "f" else values.round()).astype(port.dtype)
    return inputs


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
