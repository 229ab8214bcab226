"""How large a float input may get before a sum overflows that is scaled for the engine. The runtime refuses more."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from ncc.compiler.bounds import Bounds
from ncc.compiler.graph import Graph, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ranges import Peaks, estimated_peaks

_MOST_PROBES = 4  # more inputs than this are tried together, and share their limit
_LEAST_MARGIN = 2  # over the range that the scales were chosen for
_FEW_LAYERS = 16
_DOUBT_IF_FEW, _DOUBT = 1.25, 2  # how far a real input may pass the estimate, which drifts with each layer


def input_limits(
    graph: Graph, shifts: Mapping[Value, int], peaks: Peaks, usual: Mapping[Value, Bounds]
) -> dict[Value, float]:
    """`peaks` are those on float inputs in their `usual` ranges, and `shifts` those of the layers."""
    most = FP16_MAX / (_DOUBT_IF_FEW if len(shifts) <= _FEW_LAYERS else _DOUBT)
    ceilings = {layer: math.ldexp(most, -shift) for layer, shift in shifts.items() if shift}
    open_ended = [x for x, bounds in usual.items() if _LEAST_MARGIN * bounds.peak < FP16_MAX and ceilings]
    limits: dict[Value, float] = {}
    for group in [[x] for x in open_ended] if len(open_ended) <= _MOST_PROBES else [open_ended]:
        at_top = estimated_peaks(graph, {**usual, **dict.fromkeys(group, Bounds(0, FP16_MAX))})
        level = max(usual[x].peak for x in group)
        crossings = [
            _crossing(level, peaks[layer], at_top[layer], ceiling)
            for layer, ceiling in ceilings.items()
            if at_top[layer] > ceiling
        ]
        limit = max(min(crossings, default=FP16_MAX), _LEAST_MARGIN * level)
        if limit < FP16_MAX:
            limits |= dict.fromkeys(group, float(f"{limit:.2g}"))
    return limits


def _crossing(level: float, peak: float, top_peak: float, ceiling: float) -> float:
    """Return the input at which a layer reaches `ceiling`, from its peaks at `level` and at the top of fp16.

    A bias sets the first of the two in many layers. One that grows faster than its input follows a power of it.
    """
    in_proportion = FP16_MAX * ceiling / top_peak
    if not level or not peak:
        return in_proportion
    power = math.log(top_peak / peak) / math.log(FP16_MAX / level) if top_peak < math.inf else 1
    return level * (ceiling / peak) ** (1 / power) if power >= 1 else in_proportion


def with_limits(graph: Graph, limits: Mapping[Value, float]) -> Graph:
    return Graph(tuple(replace(port, limit=limits.get(port.value)) for port in graph.inputs), graph.outputs)
