"""What the user asks of a frontend."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

from ncc.compiler.graph import Array, Shape
from ncc.compiler.ops import NmsReach
from ncc.compiler.records import frozen


@frozen
class ImportRequest:
    """Where to cut the graph, and what the file leaves open. Names are as the user typed them."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)  # the name "" stands for the only input
    image_size: tuple[int, int] | None = None  # width and height of every rank 4 input
    fixed: Mapping[str, Array] = field(default_factory=dict)  # placeholders that become constants
    nms_reach: NmsReach = NmsReach()
