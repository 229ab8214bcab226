"""Time and memory, charged to the user's own layers. A blob names no layers, so there each stage stands for one."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ncc.backends.myriad.cost.throughput import Prediction
from ncc.backends.myriad.cost.work import count
from ncc.backends.myriad.format import Area, Code, EngineOp, EngineParams, Executable, Stage, align
from ncc.backends.myriad.format.params import ConvParams, DeconvParams, PoolParams
from ncc.backends.myriad.plan import Plan, PlannedTensor
from ncc.compiler import ops
from ncc.compiler.graph import Graph, Origin, Shape, Value

_Form = tuple[Shape, ...]  # a result's shape, and then a kernel and its strides if there is one


@dataclass(frozen=True)
class Layer:
    """Where two layers share a stage, one on the engine and one on the SHAVEs, the slower is charged with it."""

    name: str
    op_type: str
    latency_ms: float
    bound: str
    stages: int
    weight_bytes: int
    scratch_bytes: int  # its largest tensor in DDR
    shape: Shape = ()  # of its result, with channels first
    kernel: Shape = ()
    strides: Shape = ()


@dataclass(frozen=True)
class Tensor:
    layer: str
    op_type: str
    shape: tuple[int, ...]
    size_bytes: int


@dataclass(frozen=True)
class ScratchPeak:
    """The stage at which the most scratch is alive. No allocator can make do with less than `live_bytes`."""

    stage: int
    layer: str
    live_bytes: int
    tensors: tuple[Tensor, ...]


def planned_layers(plan: Plan, graph: Graph, prediction: Prediction) -> tuple[Layer, ...]:
    weights: Counter[Origin] = Counter()
    for constant in plan.constants:
        weights[constant.origin] += constant.size_bytes
    scratch: Counter[Origin] = Counter()
    for tensor in plan.bss:
        scratch[tensor.origin] = max(scratch[tensor.origin], tensor.size_bytes)
    led: dict[Origin, list[int]] = {}
    for index, origin in enumerate(plan.origins):
        for part in filter(None, origin):
            led.setdefault(part, [])
        led[origin.guest if origin.guest and prediction.stages[index].bound == "SHAVE" else origin.host].append(index)
    led = {origin: led.get(origin, []) for origin in (*led, *weights)}
    return _layers(led, prediction, weights, scratch, _forms(graph))


def stage_layers(executable: Executable, prediction: Prediction) -> tuple[Layer, ...]:
    weights: Counter[Origin] = Counter()
    scratch: Counter[Origin] = Counter()
    led, forms = {}, {}
    seen = set()
    for index, stage in enumerate(executable.stages):
        origin = Origin(f"stage {index}", " + ".join(part.name for part in stage.parts))
        led[origin], forms[origin] = [index], _stage_form(stage)
        for buffer in (buffer for part in stage.parts for buffer in part.buffers):
            size_bytes = buffer.elements * buffer.dtype.itemsize
            if buffer.area == Area.BSS:
                scratch[origin] = max(scratch[origin], size_bytes)
            elif buffer.area == Area.CONSTANT and buffer.offset not in seen:
                seen.add(buffer.offset)
                weights[origin] += size_bytes
    return _layers(led, prediction, weights, scratch, forms)


def _forms(graph: Graph) -> dict[Origin, _Form]:
    """A layer of several ops has the form of its last window, or else of its last result."""
    ports = (*graph.inputs, *graph.outputs)
    forms: dict[Origin, _Form] = {Origin(p.name, kind): (p.value.shape,) for p in ports for kind in ("Input", "Output")}
    for node in sorted(graph.nodes, key=lambda node: bool(_window(node))):
        forms |= dict.fromkeys(node.origins[:1], (node.shape, *_window(node)))
    return {origin: (node.shape,) for node in graph.nodes for origin in node.origins} | forms


def _window(node: Value) -> tuple[Shape, ...]:
    match node:
        case Value(ops.Conv(strides=strides) | ops.ConvTranspose(strides=strides), (_, weights, _)):
            return weights.shape[2:], strides
        case Value(ops.Pool(kernel=kernel, strides=strides)):
            return kernel, strides
    return ()


def _stage_form(stage: Stage) -> _Form:
    shape = stage.writes[0].shape if stage.writes else ()
    match stage.params:
        case EngineParams((window, *_)) if window.op != EngineOp.FC:
            return shape, (window.kernel_y, window.kernel_x), (window.stride,) * 2
        case ConvParams() | DeconvParams() | PoolParams() as params:
            return shape, (params.kernel_y, params.kernel_x), (params.stride_y, params.stride_x)
    return (shape,)


def _layers(
    led: Mapping[Origin, Sequence[int]],
    prediction: Prediction,
    weights: Counter[Origin],
    scratch: Counter[Origin],
    forms: Mapping[Origin, _Form],
) -> tuple[Layer, ...]:
    layers = []
    for origin, indices in led.items():
        times: dict[str, float] = defaultdict(float)
        for index in indices:
            times[prediction.stages[index].bound] += prediction.stages[index].ms
        bound = max(times, key=times.__getitem__, default="")
        sizes = weights[origin], scratch[origin]
        layers.append(Layer(*origin, sum(times.values()), bound, len(indices), *sizes, *forms.get(origin, ())))
    return tuple(layers)


def touched_memory(executable: Executable, area: Area) -> tuple[PlannedTensor, ...]:
    """Return the stretch of an area that each stage's buffers span, since a blob records no lifetimes."""
    return tuple(
        PlannedTensor(Origin(f"stage {index}", part.name), b.shape, b.offset, align(b.end - b.offset), index, index)
        for index, stage in enumerate(executable.stages)
        for part in stage.parts
        for b in part.buffers
        if b.area == area
    )


def covered_bytes(tensors: Sequence[PlannedTensor]) -> int:
    """Return how many bytes of an area hold a tensor at some time."""
    total = reached = 0
    for tensor in sorted(tensors, key=lambda tensor: tensor.offset):
        end = max(reached, tensor.offset + tensor.size_bytes)
        total += end - max(reached, tensor.offset)
        reached = end
    return total


def scratch_peak(plan: Plan) -> ScratchPeak | None:
    if not plan.bss:
        return None
    changes = [0] * (len(plan.origins) + 1)
    for tensor in plan.bss:
        changes[tensor.first] += tensor.size_bytes
        changes[tensor.last + 1] -= tensor.size_bytes
    live = list(accumulate(changes))
    stage = live.index(max(live))
    alive = sorted((t for t in plan.bss if t.first <= stage <= t.last), key=lambda tensor: -tensor.size_bytes)
    tensors = tuple(Tensor(*tensor.origin, tensor.shape, tensor.size_bytes) for tensor in alive)
    return ScratchPeak(stage, plan.origins[stage].host.name, plan.bss_bound_bytes, tensors)


def planned_engine_share(plan: Plan, graph: Graph) -> float | None:
    """Return the share of the graph's MACs on nonzero weights that the engine runs, with no weight packed."""
    stages = list(zip(plan.executable.stages, count(plan.executable).stages, plan.origins))
    on_engine = {origin.host for stage, _, origin in stages if stage.code == Code.ENGINE}
    on_engine -= {origin.host for stage, work, origin in stages if stage.code != Code.ENGINE and work.has_software_macs}
    macs: Counter[bool] = Counter()
    for node in graph.nodes:
        macs[not on_engine.isdisjoint(node.origins)] += macs_of(node)
    return macs[True] / macs.total() if macs.total() else None


def macs_of(node: Value, *, with_zeros: bool = False) -> int:
    match node:
        case Value(ops.Conv(), (_, weights, _)):
            uses = node.size // node.shape[1]
        case Value(ops.ConvTranspose(), (x, weights, _)):
            uses = x.size // x.shape[1]
        case Value(ops.MatMul(), (x, weights)):
            uses = math.ceil(node.size * x.shape[-1] / weights.size)
        case _:
            return 0
    return uses * (weights.size if with_zeros or weights.data is None else int(np.count_nonzero(weights.data != 0)))
