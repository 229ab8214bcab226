"""Layers for the tasks that run on the engine."""

from __future__ import annotations

from ncc.backends.myriad.cost.formula import YARDSTICK
from ncc.backends.myriad.cost.prices import prices_for
from ncc.backends.myriad.engine.descriptors import Convolution, Pooling, engine_activation
from ncc.backends.myriad.engine.geometry import ConvGeometry
from ncc.backends.myriad.engine.layer import EngineLayer, TailStage
from ncc.backends.myriad.engine.limits import MOST_LANES
from ncc.backends.myriad.engine.tiling import UNLIMITED, can_tile, tiler
from ncc.backends.myriad.engine.weights import EngineWeights, rounded_weights
from ncc.backends.myriad.format import Area
from ncc.backends.myriad.program.steps import least_shaves
from ncc.backends.myriad.program.views import View
from ncc.backends.myriad.selection.context import Context, array_key, batch_items
from ncc.backends.myriad.selection.kernels import kernel_for, kernel_operands
from ncc.backends.myriad.selection.tasks import Task
from ncc.compiler import ops
from ncc.compiler.graph import Value


def select_engine_task(c: Context, task: Task) -> None:
    assert task.geometry is not None
    source = c.view(task.head.inputs[0])
    if not source.suits_engine or source.storage.area in (Area.OUTPUT, Area.CONSTANT):
        source = c.copy_of(source, aligned=True)
    tail = []
    for previous, node in zip([task.pool or task.head, *task.tail], task.tail):
        kernel = kernel_for(node)
        assert kernel is not None
        tail.append((kernel, [None if x is previous else c.view(x) for x in kernel_operands(node, kernel)]))

    job: Convolution | Pooling
    if isinstance(task.geometry, ConvGeometry):
        each = sum([YARDSTICK.element_seconds(kernel.code) / least_shaves(kernel.code, c.target) for kernel, _ in tail])
        source, geometry = _with_spare_lanes(c, source, task.geometry, each * task.result.size)
        job = _convolution(c, task.head, geometry)
    else:
        job = Pooling(task.geometry)

    for item, (read, written) in enumerate(zip(batch_items(source), batch_items(c.result(task.result)))):
        stages = [
            TailStage(kernel, tuple(x.window(0, item, item + 1) if x and x.shape[0] > 1 else x for x in operands))
            for kernel, operands in tail
        ]
        c.layers.append(EngineLayer(job, read, stages, written, c.origin, c.target))


def _convolution(c: Context, node: Value, geometry: ConvGeometry) -> Convolution:
    assert isinstance(node.op, ops.Conv)
    activation = engine_activation(node.op.activation)
    weights, bias = node.inputs[1].data, node.inputs[2].data
    assert activation is not None and weights is not None and bias is not None
    key = array_key(weights), bias.tobytes(), geometry.groups, activation.slope, node.op.shift
    if key not in c.engine_weights:
        if c.rounded is not None and key not in c.rounded:
            c.rounded[key] = rounded_weights(weights, node.op.shift)
        rounded = c.rounded[key] if c.rounded else None
        c.engine_weights[key] = EngineWeights(
            weights, bias, geometry.groups, activation.slope, node.op.shift, c.origin, rounded
        )
    return Convolution(geometry, c.engine_weights[key], activation)


def _with_spare_lanes(
    c: Context, source: View, geometry: ConvGeometry, tail_seconds: float
) -> tuple[View, ConvGeometry]:
    """Give addresses to the channels that fill the best mode's last lanes. A port has none, but a copy of it can."""
    if geometry.inputs % MOST_LANES == 0 and geometry.groups == 1:
        return source, geometry
    rows = geometry.rows.outputs
    best = tiler(geometry).choose(rows, UNLIMITED)
    channels = best.split.block.channels
    starts = range(0, geometry.outputs, channels)[-2:]
    parts = [geometry.part(first, min(first + channels, geometry.outputs)) for first in starts]
    readable = max(part.first_input + part.inputs for part in parts if part)
    if readable > geometry.inputs and not source.storage.is_scratch:
        exact = geometry._replace(readable_inputs=geometry.inputs)
        with_copy = max(best.seconds, tail_seconds) + prices_for(c.target).copy(source.size)
        if can_tile(exact) and tiler(exact).choose(rows, UNLIMITED).seconds < with_copy:
            return source, exact
        source = c.copy_of(source, aligned=True)
    if readable > geometry.inputs:
        storage = source.storage
        end = source.offset + (source.shape[0] - 1) * source.strides[0] + readable * source.strides[1]
        storage.spare_bytes = max(storage.spare_bytes, end - storage.shape[0] * storage.strides[0])
    return source, geometry._replace(readable_inputs=readable)
