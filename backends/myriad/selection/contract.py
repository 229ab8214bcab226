"""What lowering promises selection: each node is in a form that one kind of stage can run."""

from __future__ import annotations

from ncc.backends.myriad.engine.descriptors import engine_activation
from ncc.backends.myriad.engine.forms import conv_geometry, prefers_shaves
from ncc.backends.myriad.engine.tiling import can_tile
from ncc.backends.myriad.format import MAX_RANK
from ncc.backends.myriad.lowering import Lowered
from ncc.backends.myriad.lowering.channel_minor import LateBias
from ncc.backends.myriad.lowering.ranks import MOST_TESTED_RANK
from ncc.backends.myriad.lowering.shuffles import Shuffle
from ncc.backends.myriad.lowering.suppression import StaticNms
from ncc.backends.myriad.selection.kernels import kernel_for
from ncc.compiler import ops
from ncc.compiler.errors import InternalError
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops.channels_last import ChannelsLast, as_planar

_SPARE_FOR_REFLECTION = {ops.PadMode.REFLECT: 1, ops.PadMode.SYMMETRIC: 0}


def check_contract(lowered: Lowered) -> None:
    for node in lowered.graph.nodes:
        if not _has_stage(node, lowered.on_engine):
            raise InternalError(f"lowering left {node}, which has no stage")


def _has_stage(node: Value, on_engine: bool) -> bool:
    x, *others = node.inputs
    on_floats = x.dtype is DType.FLOAT
    has_constants = all(other.data is not None for other in others)
    match node.op:
        case ops.Reshape() | ops.Gather() | ops.Cast() | Shuffle() | LateBias():
            return True
        case ops.DetectionOutput() | StaticNms() | ops.RegionYolo() | ops.RoiAlign() | ops.CtcDecode():
            return True
        case ChannelsLast():
            return _has_stage(as_planar(node), on_engine)
        case ops.Concat() | ops.Slice() | ops.Transpose():
            return node.rank <= MOST_TESTED_RANK
        case ops.Tile(repeats):
            return x.dtype is not DType.INT and x.rank <= MOST_TESTED_RANK and sum(count > 1 for count in repeats) == 1
        case ops.Pad() as pad:
            return _pad_has_stage(pad, x)
        case ops.Conv() as conv:
            return x.rank == 4 and has_constants and _conv_has_stage(conv, x, others[0], on_engine)
        case ops.Pool(_, kernel, _, pads, dilations):
            return dilations == (1, 1) and all(max(pair) < size for pair, size in zip(pads, kernel))
        case ops.Mvn() | ops.Normalize():
            return has_constants
        case ops.Lrn(size, bias=bias):
            return x.rank == 4 and size in (3, 5) and bias == int(bias)
        case ops.Reduce(fn):
            return fn is not ops.ReduceFn.PROD and x.dtype is not DType.UINT8 and x.rank <= MOST_TESTED_RANK
        case ops.Resize():
            return on_floats and x.shape[0] == 1
        case ops.Softmax():
            return on_floats and x.rank <= MOST_TESTED_RANK
        case ops.MatMul():
            return on_floats and node.rank <= 4
        case ops.TopK():
            return on_floats and x.rank in (2, 4)
        case ops.PRelu() | ops.ScaleShift() if not has_constants:
            return False
        case ops.Binary() | ops.Select() if node.rank > MAX_RANK:
            return False
        case ops.Binary(_, activation) if x.dtype is DType.UINT8 or not _is_post_op(activation):
            return False
        case ops.Activation() if x.dtype not in (DType.FLOAT, DType.BOOL):
            return False
    return kernel_for(node) is not None


def _is_post_op(activation: ops.Activation | None) -> bool:
    return activation in (None, ops.RELU) or isinstance(activation, ops.LeakyRelu | ops.Clip)


def _pad_has_stage(op: ops.Pad, x: Value) -> bool:
    if x.dtype is DType.INT or op.mode is ops.PadMode.WRAP or x.rank != 4 or x.shape[0] != 1 or any(op.widths[0]):
        return False
    spare = _SPARE_FOR_REFLECTION.get(op.mode)
    return spare is None or all(max(pair) <= dim - spare for pair, dim in zip(op.widths, x.shape))


def _conv_has_stage(op: ops.Conv, x: Value, weights: Value, on_engine: bool) -> bool:
    """On a chip with an engine, a layer that is left to the SHAVEs for no gain is a fault too."""
    if on_engine and not prefers_shaves(op, x.shape, weights.shape):
        geometry = conv_geometry(op, x.shape, weights.shape)
        return geometry is not None and engine_activation(op.activation) is not None and can_tile(geometry)
    is_dense_or_depthwise = op.groups == 1 or op.groups == x.shape[1] == weights.shape[0]
    return is_dense_or_depthwise and _is_post_op(op.activation) and not isinstance(op.activation, ops.Clip)
