"""What recognising a head gives, and the facts about a model's picture that every recogniser needs."""

from __future__ import annotations

from typing import NamedTuple

from ncc.compiler.graph import Graph, Port
from ncc.presets import Preset
from ncc.runtime.results.head import Head

_PICTURE_CHANNELS = (1, 3, 4)


class Found(NamedTuple):
    """`graph` has the outputs that `head` names. The head has no labels yet. An unknown `class_count` is 0."""

    graph: Graph
    head: Head
    class_count: int
    habits: Preset | None = None  # how the family is usually fed
    has_background: bool = False  # whether class 0 stands for none, so that lists of names may leave it out


def picture_input(graph: Graph, *, any_batch: bool = False) -> Port | None:
    """Return the model's input, if it is one picture."""
    match graph.inputs:
        case [port] if port.value.rank == 4 and (any_batch or port.value.shape[0] == 1):
            return port if port.value.shape[3 if port.channels_last else 1] in _PICTURE_CHANNELS else None
    return None


def input_size(picture: Port) -> tuple[int, int]:
    """Return the width and the height."""
    height, width = picture.value.shape[1:3] if picture.channels_last else picture.value.shape[2:]
    return width, height


def is_planar(output: Port, picture: Port) -> bool:
    """Tell whether a map of rank 4 is NCHW: two of its axes have the picture's proportions."""
    width, height = input_size(picture)

    def misfit(rows: int, columns: int) -> float:
        return abs(rows * width / (columns * height) - 1)

    shape = output.value.shape
    planar, interleaved = misfit(*shape[2:]), misfit(*shape[1:3])
    return planar < interleaved if planar != interleaved else not picture.channels_last
