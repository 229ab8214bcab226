"""Dilated convolutions as plain ones, on a mosaic of the sub-pictures whose pixels one kernel can meet.

Gutters of zeros lie between the sub-pictures. Pointwise layers do not care where pixels lie, so a whole chain of blocks
can stay in the mosaic. They do spoil the gutters, which a mask then clears before they are read.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from ncc.backends.myriad.lowering.engine_forms import drop_idle_taps, has_mosaic, regrouped, undilated_seconds
from ncc.backends.myriad.lowering.layout_choice import choose_layouts, pictures_of
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.graph import Array, DType, Graph, Shape, Value
from ncc.compiler.numerics import ceil_div
from ncc.compiler.ops import BinaryFn, UnaryFn
from ncc.compiler.records import NamedTuple
from ncc.passes.activations import is_fusable
from ncc.passes.affine import Affine
from ncc.passes.driver import PassOptions, rewrite
from ncc.passes.kernels import bias_as_channel, can_add_ones, is_mixer, is_pointwise, parameters
from ncc.passes.prices import Prices, price_of_conv
from ncc.passes.rebuilding import rebuild
from ncc.passes.windows import pad_axes

# What a mask multiplies must be finite, so no op that has a pole runs on the gutters.
_FINITE_BINARY = frozenset({BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MUL, BinaryFn.MAX, BinaryFn.MIN})
_FINITE_UNARY = frozenset({UnaryFn.HSWISH, UnaryFn.SIGMOID, UnaryFn.TANH, UnaryFn.GELU, UnaryFn.MISH})
_MEAN = ops.Reduce(ops.ReduceFn.MEAN, (2, 3))
_MOST_MOSAICS = 4  # for pictures of one size, which keeps the choice linear
_HOSTED_SHARE = 0.5  # of the time of an elementwise op


class Mosaic(NamedTuple):
    """Each field has the rows and the columns. The last sub-picture needs no gutter, since the engine pads it."""

    size: Shape
    dilations: Shape
    gutters: Shape

    @property
    def padded(self) -> Shape:
        """The size at which all sub-pictures are alike, and each has its gutter."""
        return tuple((ceil_div(size, dilation) + gutter) * dilation for size, dilation, gutter in zip(*self))

    @property
    def tight(self) -> Shape:
        return tuple(
            padded - padded // dilation + size // dilation
            for padded, size, dilation in zip(self.padded, self.size, self.dilations)
        )

    @property
    def growth(self) -> float:
        return math.prod(self.tight) / math.prod(self.size)

    def enter(self, b: Builder, x: Value) -> Value:
        moved = regrouped(b, _resized(b, x, self.padded), self.dilations, to_mosaic=True)
        return _resized(b, moved, self.tight)

    def leave(self, b: Builder, x: Value) -> Value:
        moved = regrouped(b, _resized(b, x, self.padded), self.dilations, to_mosaic=False)
        return _resized(b, moved, self.size)

    def mask(self) -> Array:
        rows, columns = (
            np.arange(padded).reshape(-1, dilation).T.ravel()[:tight] < size
            for padded, tight, size, dilation in zip(self.padded, self.tight, self.size, self.dilations)
        )
        return np.outer(rows, columns).astype(np.float32)[None, None]

    def mean(self, b: Builder, x: Value) -> Value:
        """Where no block of 2x2 pixels straddles a gutter, a pool leaves the mask a quarter as much to clear."""
        mask = self.mask()
        halved = mask[:, :, ::2, ::2]
        if np.array_equal(halved.repeat(2, 2).repeat(2, 3), mask):
            x, mask = b.emit(ops.Pool(ops.PoolFn.MEAN_WITH_PADS, (2, 2), (2, 2)), x), halved
        return b.emit(_MEAN, b.mul(x, mask * self.growth))


def _resized(b: Builder, x: Value, size: Shape) -> Value:
    return pad_axes(b, x, {axis: (0, new - x.shape[axis]) for axis, new in enumerate(size, 2)})


def run_on_mosaics(graph: Graph, options: PassOptions) -> Graph:
    graph = rewrite(graph, [drop_idle_taps], options)
    chosen = _choose(graph, options.prices)
    masked, with_ones = _gutters_to_clear(graph, chosen)
    inside: dict[tuple[Value, Mosaic], Value] = {}
    mask = cache(lambda mosaic: Builder().constant(mosaic.mask()))

    def build(b: Builder, node: Value, new: Mapping[Value, Value]) -> Value | None:
        """Return the node in the usual layout. That way out is dead where all its readers stay in the mosaic."""
        mosaic, op = chosen.get(node), node.op
        if mosaic is None or op is None:
            return None
        for x in pictures_of(node):
            if (x, mosaic) not in inside:
                inside[x, mosaic] = mosaic.enter(b, new[x])
        x, *others = (inside[x, mosaic] if x in pictures_of(node) else new[x] for x in node.inputs)
        if op == _MEAN:
            return mosaic.mean(b, x)
        if node in with_ones:
            x = b.concat([x, b.broadcast(mask(mosaic), (x.shape[0], 1, *x.shape[2:]))], 1)
            others = list(map(b.constant, bias_as_channel(*parameters(node))))
        if isinstance(op, ops.Conv) and op.dilations != (1, 1):
            op = replace(op, pads=tuple((gutter, gutter) for gutter in mosaic.gutters), dilations=(1, 1))
        result = b.emit(op, x, *others)
        inside[node, mosaic] = b.mul(result, mask(mosaic)) if node in masked else result
        return mosaic.leave(b, inside[node, mosaic])

    return rebuild(graph, build) if chosen else graph


def _mosaic_of(node: Value) -> Mosaic | None:
    if not isinstance(node.op, ops.Conv) or not has_mosaic(node):
        return None
    return Mosaic(node.shape[2:], node.op.dilations, tuple(size // 2 for size in node.inputs[1].shape[2:]))


def _choose(graph: Graph, prices: Prices) -> dict[Value, Mosaic]:
    by_size: dict[Shape, dict[Mosaic, None]] = {}
    for wanted in filter(None, map(_mosaic_of, graph.nodes)):
        by_size.setdefault(wanted.size, {})[wanted] = None
    own: dict[Value, dict[Mosaic | None, float]] = {}
    for node in graph.nodes:
        if mosaic := _mosaic_of(node):
            clearing = prices.software(_clearing_site(node.inputs[0], graph).size)
            own[node] = {None: undilated_seconds(prices, node), mosaic: _seconds(prices, node, mosaic) + clearing}
        elif _ignores_pixel_order(node) and (mosaics := by_size.get(pictures_of(node)[0].shape[2:])):
            own[node] = {each: _seconds(prices, node, each) for each in (None, *list(mosaics)[:_MOST_MOSAICS])}

    def moving(x: Value, mosaic: Mosaic | None) -> float:
        assert mosaic is not None
        elements = math.prod((*x.shape[:2], *mosaic.padded))
        return prices.software(elements) + prices.transpose(elements)

    return {node: mosaic for node, mosaic in choose_layouts(graph, own, None, moving).items() if mosaic}


def _seconds(prices: Prices, node: Value, mosaic: Mosaic | None) -> float:
    growth = mosaic.growth if mosaic else 1
    if isinstance(node.op, ops.Conv):
        return price_of_conv(prices, node) * growth
    if node.op == _MEAN:
        return _HOSTED_SHARE * prices.software(node.inputs[0].size) if mosaic else 0
    return _HOSTED_SHARE * prices.software(node.size) * growth


def _ignores_pixel_order(node: Value) -> bool:
    if node.rank != 4 or node.dtype is not DType.FLOAT or not pictures_of(node):
        return False
    match node.op:
        case ops.Conv():
            return is_pointwise(node)
        case ops.Binary(fn) if fn not in _FINITE_BINARY:
            return False
        case ops.Binary() | ops.PRelu() | Affine():
            return all(x.shape[2:] == (node.shape[2:] if x in pictures_of(node) else (1, 1)) for x in node.inputs)
        case ops.Concat(1):
            return all(x.data is None for x in node.inputs)
        case ops.Unary(fn) if fn in _FINITE_UNARY:
            return True
    return node.op == _MEAN or is_fusable(node.op) or isinstance(node.op, ops.Swish | ops.Elu)


def _passes_clear_gutters(x: Value, graph: Graph) -> bool:
    """Whether the gutters are better cleared in the operand. A widening layer then needs its bias on a mask."""
    if len(graph.readers.get(x, ())) > 1 or not _ignores_pixel_order(x):
        return False
    if isinstance(x.op, ops.Conv):
        widens = is_mixer(x) and 2 * x.inputs[0].size <= x.size and can_add_ones(x)
        return widens and (x.op.activation is None or _keeps_zero(x.op.activation))
    return isinstance(x.op, ops.PRelu) or (isinstance(x.op, ops.Activation) and _keeps_zero(x.op))


def _keeps_zero(activation: ops.Activation) -> bool:
    return not activation.evaluate(np.zeros(1, np.float32)).any()


def _clearing_site(x: Value, graph: Graph) -> Value:
    while _passes_clear_gutters(x, graph):
        x = x.inputs[0]
    return x


def _gutters_to_clear(graph: Graph, chosen: Mapping[Value, Mosaic]) -> tuple[set[Value], set[Value]]:
    """Return the nodes to mask, and the layers whose bias must leave the gutters alone. What enters is clear."""
    masked, with_ones = set(), set()
    for node, mosaic in chosen.items():
        if _mosaic_of(node):
            x = node.inputs[0]
            while chosen.get(x) == mosaic and _passes_clear_gutters(x, graph):
                with_ones |= {x} if isinstance(x.op, ops.Conv) else set()
                x = x.inputs[0]
            masked |= {x} if chosen.get(x) == mosaic else set()
    return masked, with_ones
