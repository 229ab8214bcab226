"""How a blob's inputs are fed and preprocessed, in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ncc.backends.myriad.format.description import Description, InputDescription
from ncc.blob import Blob
from ncc.compiler.errors import quoted
from ncc.compiler.graph import Array
from ncc.runtime.pictures import RESIZED

_WHITE = 255
_WHY_INTEGERS = {
    None: "the model only casts it to them",
    "floor": "the model rounds it down",
    "ceil": "the model rounds it up",
    "nearest": "the model rounds it to the nearest",
    "refuse": "the model computes large indices from it",
}


def feeding_lines(description: Description) -> list[str]:
    lines = []
    for name, said in description.inputs.items():
        if said.resize:
            colours = said.order.upper() if said.order else "grey"
            lines.append(f"  {quoted(name)} takes {colours} pictures, {RESIZED[said.resize]} to its size")
        if said.boolean:
            lines.append(f"  {quoted(name)} takes 0 for false and 1 for true")
        if said.byte_pairs:
            lines.append(f"  {quoted(name)} takes 16-bit numbers as two bytes each, the low one first")
        if said.whole_floats:
            lines.append(f"  {quoted(name)} takes integers, since {_WHY_INTEGERS[said.rounding]}")
        if said.signed_bytes:
            lines.append(f"  {quoted(name)} takes int8 codes, -128 to 127; with --input-type u8 it takes 0 to 255")
        if said.limit:
            lines.append(f"  {quoted(name)} takes values up to {said.limit:,g}; --calibrate makes room for more")
        if said.mean or said.scale or said.swap_rb:
            lines.append(f"  of {quoted(name)}, the model sees {_formula(said)}")
    return lines


def limit_warnings(description: Description, inputs: Mapping[str, Array]) -> list[str]:
    return [
        f"{quoted(name)} passes {limit:,g}, beyond which the runtime refuses it\n"
        "  fix: compile with --calibrate and such an input"
        for name, x in inputs.items()
        if (limit := description.input(name).limit) and np.abs(x, dtype=np.float32).max() > limit
    ]


def byte_warnings(blob: Blob) -> list[str]:
    """Warn of each port that takes bytes, and whose constants cannot be meant for them."""
    names = [port.name for port in blob.inputs if port.dtype == np.uint8]
    return constant_warnings(blob.description, [name for name in names if not blob.description.input(name).byte_pairs])


def constant_warnings(description: Description, names: Iterable[str]) -> list[str]:
    """`names` are inputs that get values from 0 to 255."""
    warnings = []
    for name in names:
        said = description.input(name)
        if mended := _for_bytes(said.mean, said.scale):
            cause, mean, scale = mended
            warnings.append(
                f"{quoted(name)} gets values from 0 to 255, but {_flags(said.mean, said.scale)} {cause}\n"
                f"  fix: compile with {_flags(mean, scale)}"
            )
    return warnings


def _for_bytes(mean: Sequence[float], scale: Sequence[float]) -> tuple[str, Sequence[float], Sequence[float]] | None:
    """Return what is amiss with constants for bytes, and those that were surely meant."""
    largest_mean, largest_scale = (max(map(abs, values), default=0) for values in (mean, scale))
    if 0 < largest_scale < 0.05:
        return "would enlarge them, since --scale divides", mean, [1 / value for value in scale]
    if largest_mean <= 1 and largest_scale <= 1 and (0 < largest_mean < 1 or 0 < largest_scale < 1):
        return "suits values from 0 to 1", [_WHITE * v for v in mean], [_WHITE * v for v in scale or (1,)]
    if 0 < largest_mean < 1 and largest_scale == _WHITE:  # as if the division came first
        return "subtracts before it divides", [_WHITE * value for value in mean], scale
    return None


def _flags(mean: Sequence[float], scale: Sequence[float]) -> str:
    pairs = (("--mean", mean), ("--scale", scale))
    return " ".join(f"{flag} {','.join(f'{value:.6g}' for value in values)}" for flag, values in pairs if values)


def _formula(said: InputDescription) -> str:
    formula = f"x - {_numbers(said.mean)}" if said.mean else "x"
    if said.scale:
        formula = f"{f'({formula})' if said.mean else formula} / {_numbers(said.scale)}"
    return formula + ", where x is the input with red and blue swapped" * said.swap_rb


def _numbers(values: Sequence[float]) -> str:
    text = ", ".join(f"{value:.7g}" for value in values)
    return f"[{text}]" if len(values) > 1 else text
