"""The input that `ncc check` uses when it is given none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ncc.backends.myriad.format.description import Description, InputDescription
from ncc.blob import Blob
from ncc.compiler.errors import quoted
from ncc.compiler.graph import Array, Graph
from ncc.compiler.ranges import Excess, excess_over_training
from ncc.describing import host_port
from ncc.runtime.ports import Port
from ncc.runtime.samples import Sample

_SIGNED_BYTES = (-128, 127)
_DETAIL_PIXELS = (64, 16, 4)
_MOST_NORMALIZED_SPREAD = 10
_GLYPH_CELLS, _CELL_PIXELS = (5, 3), 3


def first_layer_excess(model: Graph) -> Excess | None:
    """Say how much further than in training an input from 0 to 1 moves the model's first batch norm."""
    ports = [host_port(port) for port in model.inputs]
    return excess_over_training(model, {port.name: _stretched(unit, port, 0, 1) for port, unit in _units(ports)})


def seeded_samples(blob: Blob, excess: Excess | None) -> list[Sample]:
    """Integers are 0 or 1, and bytes take all their values."""
    ranges = {port.name: _range(blob.description.input(port.name), excess) for port in blob.inputs}
    inputs = {port.name: _stretched(unit, port, *ranges[port.name]) for port, unit in _units(blob.inputs)}
    used = sorted({ranges[port.name] for port in blob.inputs if port.dtype.kind == "f"})
    name = "a seeded input" + " or".join(f" from {low:g} to {high:g}" for low, high in used)
    if excess and any(low < 0 for low, _ in used):
        name += f" (the statistics of {quoted(excess.node)} suggest that range)"
    return [Sample(name, inputs)]


def left_out_by_seeds(inputs: Sequence[Port], description: Description) -> list[str]:
    ports = [port for port in inputs if not description.input(port.name).signed_bytes]
    notes = ["a seeded input tries neither real data nor values outside its range: give --input to cover them"]
    if integers := [quoted(port.name) for port in ports if port.dtype.kind == "i"]:
        notes.append(f"{', '.join(integers)} got only 0 or 1, so large integers, which wrap at 32 bits, went untried")
    return notes


def _units(ports: Sequence[Port]) -> list[tuple[Port, Array]]:
    random = np.random.default_rng(0)
    return [
        (port, _picture(random, port) if port.layout in ("NCHW", "NHWC") else random.random(port.shape))
        for port in ports
    ]


def _range(said: InputDescription, excess: Excess | None) -> tuple[float, float]:
    if said.signed_bytes:
        return _SIGNED_BYTES
    if stated := (*said.mean, *said.scale):
        return 0, 255 if max(map(abs, stated)) > 2 else 1
    # A model that expects values this small has had them normalised, which centres them too.
    if excess and _MOST_NORMALIZED_SPREAD < excess.factor < np.inf:
        high = float(f"{0.5 / excess.factor:.1g}")
        return -high, high
    return 0, 1


def _stretched(unit: Array, port: Port, low: float, high: float) -> Array:
    if port.dtype.kind == "f":
        return (low + (high - low) * unit).astype(port.dtype)
    if (low, high) != _SIGNED_BYTES:
        low, high = 0, 255 if port.dtype == np.uint8 else 1
    return (low + (high - low) * unit).round().astype(port.dtype)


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
    _draw_marks(random, np.moveaxis(picture, axes, (-2, -1)))
    return picture


def _draw_marks(random: np.random.Generator, picture: Array) -> None:
    """Draw a line of dark marks on white, like print, since detectors see nothing in a picture without edges."""
    height, width = picture.shape[-2:]
    glyphs = random.random((_GLYPH_CELLS[0], width // 2 // _CELL_PIXELS)) < 0.55
    glyphs[:, :: _GLYPH_CELLS[1] + 1] = False
    line = np.pad(glyphs, _GLYPH_CELLS[1]).repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)
    if 2 * len(line) <= height and line.shape[1] <= 3 * width // 4:
        top, left = height // 4, width // 4
        picture[..., top : top + len(line), left : left + line.shape[1]] = ~line
