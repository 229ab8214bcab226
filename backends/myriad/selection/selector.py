"""The phases of selection in order, and the function that selects each op."""

from __future__ import annotations

from collections.abc import Callable

from ncc.backends.myriad.format import Area, BlobPort
from ncc.backends.myriad.lowering import Lowered
from ncc.backends.myriad.lowering.channel_minor import LateBias
from ncc.backends.myriad.lowering.shuffles import Shuffle
from ncc.backends.myriad.lowering.suppression import StaticNms
from ncc.backends.myriad.program.layers import Layer
from ncc.backends.myriad.selection import channel_minor, detection, elementwise, movement, shuffles, software
from ncc.backends.myriad.selection.context import Context, convertible
from ncc.backends.myriad.selection.contract import check_contract
from ncc.backends.myriad.selection.destinations import lay_out
from ncc.backends.myriad.selection.hardware import select_engine_task
from ncc.backends.myriad.selection.kernels import device_type, kernel_for, origin_of
from ncc.backends.myriad.selection.ports import make_ports
from ncc.backends.myriad.selection.tasks import Task, make_tasks
from ncc.compiler import ops
from ncc.compiler.ops.channels_last import ChannelsLast
from ncc.compiler.records import NamedTuple

_SELECTORS: dict[type, Callable[..., None]] = {  # given the context, the node, its op, and any nodes joined to it
    ops.Cast: elementwise.select_cast,
    ops.Reshape: movement.select_reshape,
    ops.Concat: movement.select_concat,
    ops.Slice: movement.select_slice,
    ops.Transpose: movement.select_transpose,
    Shuffle: shuffles.select_shuffle,
    ops.Pad: movement.select_pad,
    ops.Tile: movement.select_tile,
    ops.Gather: movement.select_gather,
    ops.Conv: software.select_conv,
    ops.Pool: software.select_resampling,
    ops.Resize: software.select_resampling,
    ops.Lrn: software.select_lrn,
    ops.Mvn: software.select_mvn,
    ops.Normalize: software.select_normalize,
    ChannelsLast: channel_minor.select_channel_minor,
    LateBias: channel_minor.select_late_bias,
    ops.MatMul: software.select_matmul,
    ops.Softmax: software.select_softmax,
    ops.Reduce: software.select_reduce,
    ops.TopK: software.select_top_k,
    ops.DetectionOutput: detection.select_detection_output,
    StaticNms: detection.select_static_nms,
    ops.RegionYolo: detection.select_region_yolo,
    ops.RoiAlign: detection.select_roi_align,
    ops.CtcDecode: detection.select_ctc,
}


class Program(NamedTuple):
    layers: list[Layer]
    inputs: tuple[BlobPort, ...]
    outputs: tuple[BlobPort, ...]


def select(lowered: Lowered) -> Program:
    graph, target, use_engine, rounded = lowered
    inputs, input_views = make_ports(graph.inputs, Area.INPUT)
    outputs, output_views = make_ports(graph.outputs, Area.OUTPUT)
    check_contract(lowered)
    # With one slice, a stage that needs a SHAVE would destroy the tile that it is meant to read.
    tasks = make_tasks(graph, use_engine, with_tails=target.slices > 1)
    direct = {
        port.value: view for port, view in zip(graph.outputs, output_views) if view.dtype is device_type(port.value)
    }
    c = Context(lay_out(graph, tasks, direct, use_engine), target, rounded)

    used = {port.value for port in graph.outputs} | graph.readers.keys()
    for port, view in zip(graph.inputs, input_views):
        c.origin, c.views[port.value] = view.storage.origin, view
        if port.value in used and view.dtype is not device_type(port.value):
            c.convert(c.result(port.value, convertible), view)
    for task in tasks:
        _select_task(c, task)
    for port, view in zip(graph.outputs, output_views):
        c.origin = origin_of(port.value) if port.value.origins else view.storage.origin
        source = c.view(port.value)
        (c.copy if source.dtype is view.dtype else c.convert)(view, source)
    return Program(c.layers, inputs, outputs)


def _select_task(c: Context, task: Task) -> None:
    node = task.head
    c.origin = origin_of(node)
    if task.geometry:
        select_engine_task(c, task)
    elif selector := _SELECTORS.get(type(node.op)):
        selector(c, node, node.op, *task.joined)
    else:
        kernel = kernel_for(node)
        assert kernel is not None, "the contract allows no other node"
        elementwise.select_pointwise(c, node, kernel)
