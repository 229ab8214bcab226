"""Rough counts of stages, taken before any is made, so that an absurd model gets its answer quickly."""

from __future__ import annotations

import math

from ncc.backends.myriad.engine.geometry import MAX_SIDE
from ncc.backends.myriad.format.container import SIZE_LIMIT_BYTES
from ncc.backends.myriad.targets import Target
from ncc.compiler import ops
from ncc.compiler.errors import NodeError, UnsupportedError
from ncc.compiler.graph import Graph
from ncc.compiler.limits import MAX_BATCH_STAGES, MAX_ENGINE_TILES
from ncc.passes.driver import refusal

_TILE_SHARE = 4  # of CMX
_HOPELESS_SHARE = 8  # of the limit on tiles, for a model with a port that no blob can hold


def check_batch(graph: Graph) -> Graph:
    stages = 0
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv | ops.Pool | ops.Lrn):
            stages += node.shape[0] - 1
            if stages > MAX_BATCH_STAGES:
                reason = f"each batch item takes a stage in each layer, and the limit is {MAX_BATCH_STAGES:,}"
                raise UnsupportedError([refusal(node, NodeError(reason, fix="compile for a smaller batch"))])
    return graph


def can_be_tiled(graph: Graph, target: Target) -> bool:
    """Pictures far beyond any device's memory are planned whole instead, on the SHAVEs."""
    tiles = 0
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv | ops.Pool):
            picture = max(node, node.inputs[0], key=lambda value: value.size)
            by_sides = math.prod(side // MAX_SIDE + 1 for side in picture.shape[2:]) - 1
            tiles += max(by_sides, 2 * picture.size * _TILE_SHARE // target.cmx_bytes)
    is_hopeless = any(2 * port.value.size >= SIZE_LIMIT_BYTES for port in (*graph.inputs, *graph.outputs))
    return tiles <= MAX_ENGINE_TILES // (_HOPELESS_SHARE if is_hopeless else 1)
