"""The keyword options of `compile`, `estimate` and `check`. Each mirrors the flag of the same name."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Keywords(TypedDict, total=False):
    """None stands for an option's default."""

    inputs: str | Sequence[str] | None
    outputs: str | Sequence[str] | None
    input_shapes: Mapping[str, Sequence[int]] | None
    input_size: tuple[int, int] | None
    set: Mapping[str, ArrayLike] | None
    target: Literal["ncs2", "oak", "ncs"] | None
    shaves: int | None
    slices: int | None
    streams: int | None
    memory: int | str | None
    input_type: Literal["fp16", "u8", "fp32"] | None
    input_layout: Literal["planar", "interleaved"] | None
    mean: float | Sequence[float] | None
    scale: float | Sequence[float] | None
    swap_rb: bool | None
    lower: Mapping[str, str] | None
    dump_passes: str | os.PathLike[str] | None


_FLAGS = {"inputs": "-in", "outputs": "-on", "input_shapes": "--input-shape", "input_size": "-is"}


def flag_of(keyword: str) -> str:
    return _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")


def option_name(keyword: str) -> str:
    """Name an option so that users of both the command and the API know it."""
    flag = flag_of(keyword)
    return flag if flag == f"--{keyword}" else f"{flag} ({keyword})"
