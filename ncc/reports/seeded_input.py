"""The input that `ncc check` uses when it is given none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import Array, Graph, Value, ancestors
from ncc.compiler.graph import Port as GraphPort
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
    if not stated and (norm := _first_batch_norm(model)):
        spread = _response(model, norm, between(0, 1), between(0, 0))
        # A model that expects values this small has had them normalised, which centres them too.
        if _MOST_NORMALIZED_SPREAD < spread < np.inf:
            high = float(f"{0.5 / spread:.1g}")
            low, reason = -high, f" (the statistics of {quoted(norm.name)} suggest that range)"
    return between(low, high), f"a seeded input from {low:g} to {high:g}{reason}"


def _stretched(unit: Array, port: Port, low: float, high: float) -> Array:
    if port.dtype.kind == "f":
        return (low + (high - low) * unit).astype(port.dtype)
    return (unit * (255 if port.dtype == np.uint8 else 1)).round().astype(port.dtype)


def _first_batch_norm(model: Graph) -> Value | None:
    """Find the batch normalisation of the first layer, whose statistics show the range that the model expects."""
    parts = [node for node in model.nodes if node.origins and "BatchNorm" in node.origins[0].op_type]
    if not parts:
        return None
    norm = [node for node in parts if node.name == parts[0].name][-1]
    layers = sum(isinstance(value.op, ops.Conv | ops.MatMul) for value in ancestors([norm]))
    return norm if layers <= 1 else None


def _response(model: Graph, value: Value, *inputs: dict[str, Array]) -> float:
    """Return the RMS difference that two inputs make to a value."""
    start = Graph(model.inputs, (GraphPort("", value),))
    first, second = (
        evaluate(start, {port.name: arrays[port.name].reshape(port.value.shape) for port in model.inputs})[""]
        for arrays in inputs
    )
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.mean(np.square(first - second, dtype=np.float64))))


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
