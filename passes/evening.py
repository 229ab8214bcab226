"""Evening out a convolution's channels, so that one scale suits them all, and a gain that the next layer undoes.

A power of two moves from a channel's filter to the weights that read it. That is exact, and needs no range.
Activations must not be fused yet.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, Graph, Op, Value
from ncc.compiler.probe import filter_rows
from ncc.compiler.records import NamedTuple
from ncc.passes.affine import Affine, terms
from ncc.passes.driver import PassOptions
from ncc.passes.kernels import parameters
from ncc.passes.rebuilding import rebuild

_UNEVEN = 64  # the ratio of two filters' sizes from which a layer is looked at
_ODD_GAIN = 8  # and the size, or its inverse, from which an even layer is
_LEAST_EXPONENT, _MOST_EXPONENT = 3, 40  # of a move
_MOST_STAGE_EXPONENT = 14  # its factor must be a normal fp16 number
_FAINT = 2.0**-10  # a filter this small loses weights to fp16's range, unless its whole layer can be scaled up
_FAINT_IF_UNREAD = 2.0**-13  # where no layer is seen to magnify the loss
_DEAD = 2.0**-24
_NEGLIGIBLE_SHARE = 1 / 32  # of the effect of the layer's chief channel
_MOST_NODES = 16  # between a layer and those that read it


class _Reading(NamedTuple):
    """A convolution that reads a layer's channels, as its own from `first` on."""

    conv: Value
    first: int


class _Readers(NamedTuple):
    convs: list[_Reading]
    commute: bool  # nothing else sees the channels, and a factor on one reaches the convolutions unchanged


def even_channels(graph: Graph, options: PassOptions) -> Graph:
    outputs = {port.value for port in graph.outputs}
    input_factors: dict[Value, Array] = {}

    def build(b: Builder, node: Value, new: Mapping[Value, Value]) -> Value | None:
        if not _is_layer(node):
            return None
        assert node.op is not None
        kernel, bias = parameters(node)
        if node in input_factors:
            kernel = _times_columns(node, kernel, input_factors[node])
        x, is_changed = new[node.inputs[0]], node in input_factors
        if (units := _units_of_features(node, kernel)) is not None:
            x, kernel, is_changed = b.mul(x, units), kernel / units, True
        exponents, readers = _exponents(graph, outputs, node, _sizes(kernel, bias))
        if not exponents.any():
            return b.emit(node.op, x, b.constant(kernel), node.inputs[2]) if is_changed else None
        factors = np.ldexp(np.float32(1), exponents)
        constants = b.constant(kernel * factors[:, None, None, None]), b.constant(bias * factors)
        evened = b.emit(node.op, x, *constants)
        if not readers.commute:
            return b.mul(evened, 1 / factors.reshape(1, -1, 1, 1))  # no `Affine`, which would be folded back
        for conv, first in readers.convs:
            undone = input_factors.setdefault(conv, np.ones(conv.inputs[0].shape[1], np.float32))
            undone[first : first + len(factors)] /= factors
        return evened

    return rebuild(graph, build)


def _is_layer(node: Value) -> bool:
    is_plain = isinstance(node.op, ops.Conv) and node.op.activation is None and node.rank == 4
    return is_plain and all(x.data is not None for x in node.inputs[1:])


def _units_of_features(layer: Value, kernel: Array) -> Array | None:
    """Return factors for the channels that a first layer reads, if some have weights too faint for fp16.

    Those are no dead channels, but features in small units, such as an income beside an age.
    """
    is_dense = kernel.shape[1] == layer.inputs[0].shape[1]
    if not is_dense or not _is_first(layer):
        return None
    columns = np.maximum(kernel.max((0, 2, 3)), -kernel.min((0, 2, 3)))
    is_faint = (columns > _DEAD) & (columns < min(_FAINT, columns.max() / _UNEVEN))
    if not is_faint.any():
        return None
    exponents = np.frexp(columns / min(columns.max(), 1))[1].clip(-_MOST_STAGE_EXPONENT, 0)
    return np.ldexp(np.float32(1), exponents * (columns > _DEAD)).reshape(1, -1, 1, 1)


def _is_first(layer: Value) -> bool:
    """Tell whether the layer reads a network's input, perhaps beside other things, with no layer between."""
    pending = [layer.inputs[0]]
    for _ in range(_MOST_NODES):
        pending = [x for x in pending if x.data is None and not isinstance(x.op, ops.Conv | ops.MatMul)]
        if any(x.op is None for x in pending):
            return True
        pending = list(dict.fromkeys(x for value in pending for x in value.inputs))
    return False


def _sizes(kernel: Array, bias: Array) -> Array:
    """Return about how large each channel is on inputs of about 1."""
    filters, _ = filter_rows(kernel)
    return np.maximum(np.sqrt(np.einsum("ki,ki->k", filters, filters)), np.abs(bias) / 4).astype(np.float64)


def _exponents(graph: Graph, outputs: set[Value], layer: Value, sizes: Array) -> tuple[Array, _Readers]:
    """Return the power of two for each channel, and who undoes it. Most layers need none, and no more is read."""
    largest, is_shared = sizes.max(), len(graph.readers[layer.inputs[1]]) > 1
    is_even = largest <= _UNEVEN * sizes[sizes > 0].min(initial=np.inf)
    if is_shared or not 0 < largest < np.inf or (is_even and 1 / _ODD_GAIN < largest < _ODD_GAIN):
        return np.zeros(len(sizes), int), _Readers([], True)
    readers = _readers(graph, outputs, layer)
    columns = _columns(readers, len(sizes))
    if not readers.commute:
        return _rescued(sizes, columns), readers
    exponents = _balanced(sizes, columns)
    outputs_read = sum(conv.shape[1] for conv, _ in readers.convs)
    gain = np.sqrt(np.mean(np.ldexp(sizes, exponents) ** 2))
    next_gain = np.sqrt(np.sum(np.ldexp(columns, -exponents) ** 2) / outputs_read)
    shared = _undone(gain, next_gain)
    return exponents + (shared if exponents.any() or abs(shared) >= _LEAST_EXPONENT else 0), readers


def _undone(gain: float, next_gain: float) -> int:
    """Return the exponent that cancels as much of a layer's gain as the next layer would take back."""
    if not (0 < gain < np.inf and 0 < next_gain < np.inf):
        return 0
    up, down = -np.log2(gain), np.log2(next_gain)
    return int(min(up, down, key=abs)) if up * down > 0 else 0


def _times_columns(conv: Value, kernel: Array, factors: Array) -> Array:
    assert isinstance(conv.op, ops.Conv)
    by_group = kernel.reshape(conv.op.groups, -1, kernel.shape[1], kernel[0, 0].size)
    return (by_group * factors.reshape(conv.op.groups, 1, -1, 1)).reshape(kernel.shape)


def _readers(graph: Graph, outputs: set[Value], layer: Value) -> _Readers:
    convs: list[_Reading] = []
    commute = True
    pending = [(layer, 0)]
    for _ in range(_MOST_NODES):
        if not pending:
            break
        value, first = pending.pop(0)
        commute &= value not in outputs
        for reader in dict.fromkeys(graph.readers[value]):
            if _is_layer(reader):
                convs.append(_Reading(reader, first))
                commute &= len(graph.readers[reader.inputs[1]]) == 1
            elif reader.op == ops.Concat(1):
                starts = np.cumsum([0, *(part.shape[1] for part in reader.inputs)])
                pending += [(reader, first + start) for part, start in zip(reader.inputs, starts) if part is value]
            else:
                commute &= _commutes(reader)
                pending += [(reader, first)] * (reader.rank == 4 and reader.shape[1] == value.shape[1])
    return _Readers(convs, commute and not pending)


def passes_channel_factors(op: Op | None) -> bool:
    """Tell whether scaling each channel by a positive number before the op is the same as scaling it after."""
    if isinstance(op, ops.Pad):
        return not any(op.widths[1]) and (op.mode is not ops.PadMode.CONSTANT or not op.value)
    return op == ops.RELU or isinstance(op, ops.LeakyRelu | ops.Pool | ops.Resize)


def _commutes(node: Value) -> bool:
    match node.op:
        case _ if node.rank != 4 or node.shape[1] != node.inputs[0].shape[1]:
            return False
        case ops.Slice(ranges):
            return ranges[1] == range(node.shape[1])
        case ops.Reduce(fn):
            return fn is not ops.ReduceFn.PROD
        case ops.PRelu():
            return node.inputs[1].data is not None
        case Affine():
            return not terms(node)[1].any()
    return passes_channel_factors(node.op)


def _columns(readers: _Readers, channels: int) -> Array:
    """Return the size of the weights that read each channel. Where no layer does, any channel may matter as much."""
    squares = np.zeros(channels)
    for conv, first in readers.convs:
        assert isinstance(conv.op, ops.Conv)
        kernel = parameters(conv)[0]
        filters, order = filter_rows(kernel)
        by_group = filters.reshape(conv.op.groups, len(kernel) // conv.op.groups, -1)
        by_tap = np.einsum("gki,gki->gi", by_group, by_group).reshape(-1, *(kernel.shape[axis] for axis in order))
        by_channel = np.moveaxis(by_tap, 1 + order.index(1), 1).sum((2, 3))
        squares += by_channel.ravel()[first : first + channels]
    return np.sqrt(squares)


def _balanced(sizes: Array, columns: Array) -> Array:
    """Give each channel the ratio of filter to readers that is usual among the channels with the most effect."""
    effects = sizes * columns
    counts = np.isfinite(effects) & (effects > 0)
    if not counts.any():
        return np.zeros(len(sizes), int)
    halves = np.log2(columns[counts] / sizes[counts]) / 2
    order = np.argsort(halves)
    usual = halves[order[np.searchsorted(np.cumsum(effects[counts][order]), effects[counts].sum() / 2)]]
    exponents = np.zeros(len(sizes), int)
    exponents[counts] = np.rint(halves - usual).clip(-_MOST_EXPONENT, _MOST_EXPONENT)
    matters = effects > _NEGLIGIBLE_SHARE * effects[counts].max()
    return exponents * (np.abs(exponents[matters]).max() >= _LEAST_EXPONENT)


def _rescued(sizes: Array, columns: Array) -> Array:
    """Raise the faint channels, if one of them matters enough to be worth a stage that lowers them again."""
    effects = sizes * columns
    faint = _FAINT if columns.any() else _FAINT_IF_UNREAD
    is_faint = (sizes > _DEAD) & (sizes < min(faint, sizes.max() / _UNEVEN))
    if not (is_faint & (effects >= _NEGLIGIBLE_SHARE * effects.max())).any():
        return np.zeros(len(sizes), int)
    room = np.log2(sizes.max() / np.where(sizes > _DEAD, sizes, sizes.max()))
    return np.minimum(room, _MOST_STAGE_EXPONENT).astype(int)
