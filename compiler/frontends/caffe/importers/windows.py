"""Convolutions, pools and resizing."""

from __future__ import annotations

import math

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.caffe.layer import Layer, importer
from ncc.compiler.frontends.importing.operands import require_least_rank, require_rank
from ncc.compiler.frontends.recipes import pooling
from ncc.compiler.frontends.recipes.convolution import convolve, convolve_transposed
from ncc.compiler.frontends.recipes.resizing import Method, by_sizes, resized
from ncc.compiler.frontends.recipes.shapes import flattened, padded, stack
from ncc.compiler.frontends.recipes.windows import Window, taps
from ncc.compiler.graph import Shape, Value
from ncc.compiler.numerics import ceil_div
from ncc.compiler.ops import BinaryFn

_DEPTHWISE = ("ConvolutionDepthwise", "DepthwiseConvolution")
_POOLS = ("MAX", "AVE")


def _per_axis(node: Layer, name: str, count: int, default: int | None) -> Shape:
    """Read an option that is one number, one for each axis, or a pair such as `pad_h` and `pad_w`."""
    pair = [f"{name.removesuffix('_size')}_{side}" for side in "hw"]
    if not any(map(node.has, pair)):
        listed = node.integers(name, None if default is None else [default])
        return listed * count if len(listed) == 1 else listed
    if node.has(name):
        raise NodeError(f"it has both {name} and {' or '.join(pair)}")
    return tuple(node.integer(each, default) for each in pair)


def _window(node: Layer, x: Value) -> Window:
    require_least_rank(x, "input", 3)
    defaults = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": 1}
    kernel, strides, pads, dilations = (_per_axis(node, name, x.rank - 2, usual) for name, usual in defaults.items())
    return Window.of(kernel, strides, list(zip(pads, pads)), dilations)


@importer("Convolution", "Deconvolution", *_DEPTHWISE, blocks=("convolution_param",))
def convolution(b: Builder, node: Layer, x: Value, *more: Value) -> list[Value]:
    """Each bottom has a top of its own, and all share the weights."""
    node.accept("force_nd_im2col")
    node.option("axis", [1], 1)
    window, channels, outputs = _window(node, x), x.shape[1], node.integer("num_output")
    groups = node.integer("group", channels if node.op_type in _DEPTHWISE else 1)
    if groups < 1 or channels % groups or outputs % groups:
        raise NodeError(f"its {channels} channels and {outputs} outputs do not divide into {groups} groups")
    is_transposed = node.op_type == "Deconvolution"
    shape = (channels, outputs // groups) if is_transposed else (outputs, channels // groups)
    weights, bias = node.weights_and_bias(b, (*shape, *window.kernel), outputs)
    apply = convolve_transposed if is_transposed else convolve
    return [apply(b, each, weights, bias, window, groups) for each in (x, *more)]


@importer("Im2col", blocks=("convolution_param",))
def im2col(b: Builder, node: Layer, x: Value) -> Value:
    node.accept("force_nd_im2col")
    columns = stack(b, taps(b, x, _window(node, x)), 2)
    return b.reshape(columns, (x.shape[0], -1, *columns.shape[3:]))


def _rounds_up(node: Layer) -> bool:
    """Each fork has its own way to ask for rounding down."""
    mode = node.member("round_mode", ("CEIL", "FLOOR"), "CEIL")
    return all([mode == "CEIL", node.flag("ceil_mode", True), not node.flag("torch_pooling")])


def _pooled(b: Builder, node: Layer, x: Value, window: Window, round_up: bool) -> Value:
    window.check_input(x)
    if round_up and not window.is_padded:
        window.check_last_position(x.shape[2:])
    if node.member("pool", _POOLS, "MAX") == "MAX":
        return pooling.max_pool(b, x, window, round_up)
    return pooling.average_pool(b, x, window, round_up, count_pads=True)


@importer("Pooling")
def pool(b: Builder, node: Layer, x: Value) -> list[Value]:
    """A second top holds each maximum's index in its plane."""
    round_up = _rounds_up(node)
    if node.flag("global_pooling"):
        node.option("stride", [1], 1)
        node.option("pad", [0], 0)
        window = Window.of(x.shape[2:])
    else:
        window = _window(node, x)
    result = _pooled(b, node, x, window, round_up)
    if not node.wants(1) or node.member("pool", _POOLS, "MAX") != "MAX":
        return [result]
    winners = pooling.find_winners(b, x, window.rounded_up(x.shape[2:]) if round_up else window)
    indices = b.binary(BinaryFn.FLOOR_MOD, pooling.winner_indices(b, winners), math.prod(x.shape[2:]))
    b.notes[pool, indices] = winners
    return [result, indices]


@importer("SPP")
def pyramid_pool(b: Builder, node: Layer, x: Value) -> Value:
    require_rank(x, "input", 4)
    levels = []
    for level in range(node.option("pyramid_height", range(1, 16))):
        kernel = [ceil_div(size, 2**level) for size in x.shape[2:]]
        pads = [(span * 2**level - size + 1) // 2 for span, size in zip(kernel, x.shape[2:])]
        levels.append(_pooled(b, node, x, Window.of(kernel, kernel, list(zip(pads, pads))), round_up=True))
    return b.concat([flattened(b, level, 1) for level in levels], 1) if len(levels) > 1 else levels[0]


@importer("Upsample")
def upsample(b: Builder, node: Layer, x: Value, mask: Value | None = None) -> Value:
    """Darknet's repeats each pixel. SegNet's puts each where a Pooling found it."""
    require_rank(x, "input", 4)
    factor = node.integer("scale", 2 if mask else None)
    size = [dim * node.integer(f"scale_{side}", factor) for dim, side in zip(x.shape[2:], "hw")]
    if mask is None:
        return resized(b, x, by_sizes(x, (2, 3), size), Method("nearest", rounding="floor"))
    if (pool, mask) not in b.notes:
        raise NodeError("its second bottom must be the mask of a Pooling layer")
    size = [node.integer(f"upsample_{side}", dim - node.flag(f"pad_out_{side}")) for dim, side in zip(size, "hw")]
    return pooling.unpool(b, x, b.notes[pool, mask], (*x.shape[:2], *size))


@importer("Interp")
def interp(b: Builder, node: Layer, x: Value, like: Value | None = None) -> Value:
    """DeepLab's bilinear resize, whose corners stay in place. Its pads only cut."""
    require_rank(x, "input", 4)
    before, after = node.integer("pad_beg", 0), node.integer("pad_end", 0)
    if max(before, after) > 0:
        raise NodeError("its pads must not be positive")
    x = padded(b, x, [(0, 0), (0, 0), (before, after), (before, after)])
    if like and node.flag("use_blob_size", True):
        size = list(like.shape[2:])
    elif node.has("shrink_factor") or node.has("zoom_factor"):
        shrink, zoom = node.integer("shrink_factor", 1), node.integer("zoom_factor", 1)
        size = [(dim - 1) // shrink * zoom + 1 for dim in x.shape[2:]]
    else:
        size = [node.integer("height"), node.integer("width")]
    return resized(b, x, by_sizes(x, (2, 3), size), Method("linear", "align_corners"))
