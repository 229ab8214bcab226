"""Convolution, deconvolution and dense products on the SHAVEs.

A weight layout is spelt outermost first: o for output channels, i for input channels, y and x for the kernel.
"""

from collections.abc import Callable
from itertools import product
from math import prod

import numpy as np

from ncc.backends.myriad.format import CHW, HWC, NCHW, NHWC, Code
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.operands import Operands, Preparer, broadcast_shape, widen
from ncc.runtime.simulator.windows import Sweep, Windows

_IM2COL_SPARE_BYTES = 64


def _is_planar(op: Operands) -> bool:
    order = op.buffer("input").order
    require(order in (NCHW, CHW, NHWC, HWC), "its data is neither planar nor channel-minor")
    return order in (NCHW, CHW)


def _weights(op: Operands, layout: str, outputs: int, inputs: int) -> Callable[[], Array]:
    """Return a function that gives the weights as float32 [o, i, y, x]."""
    sizes = {"o": outputs, "i": inputs, "y": op.params.kernel_y, "x": op.params.kernel_x}
    stored, shape = op.view("weights"), tuple(sizes[letter] for letter in layout)
    require(stored.size == prod(shape), f"it has {stored.size:,} weights, and needs {prod(shape):,}")
    axes = [layout.index(letter) for letter in "oiyx"]
    return op.unpacked("weights", (layout, shape), lambda: widen(stored.reshape(shape).transpose(axes)))


def _conv_layout(op: Operands, outputs: int, inputs: int) -> str:
    """Nothing in the blob names the layout. The firmware picks a kernel, and so a layout, from the parameters."""
    p = op.params
    if op.stage.code == Code.IM2COL_CONV:
        require(not _is_planar(op), "it needs channel-minor data")
        return "oyxi"
    if _is_planar(op) or (p.kernel_x, p.kernel_y, p.dilation_x, p.dilation_y) == (1, 1, 1, 1):
        return "yxoi"
    if p.kernel_x in (3, 5, 7, 9, 11) and p.kernel_y > 1 and inputs * outputs <= 256:
        return "yxio"
    require((p.kernel_x, p.kernel_y) == (3, 3) and inputs > 3, "no channel-minor kernel takes these parameters")
    return "yxoi"


def _conv_windows(op: Operands, x: Array, out: Array) -> Windows:
    p = op.params
    rows = Sweep(p.kernel_y, p.stride_y, p.pad_top, out.shape[1], p.dilation_y)
    columns = Sweep(p.kernel_x, p.stride_x, p.pad_left, out.shape[2], p.dilation_x)
    return Windows(op.budget, len(x), rows, columns)


def _conv(op: Operands) -> None:
    x, out = op.images()
    weights = _weights(op, _conv_layout(op, len(out), len(x)), len(out), len(x))
    windows = _conv_windows(op, x, out)
    correlate = windows.correlator(len(out))
    if op.has("temporary"):
        require(op.buffer("temporary").is_compact, "its temporary buffer has gaps")
        temporary = op.memory.view(op.buffer("temporary")).view(np.uint8)
        needed = 2 * windows.taps * len(x) * out[0].size + _IM2COL_SPARE_BYTES
        require(temporary.size >= needed, f"its temporary buffer has {temporary.size:,} bytes, and needs {needed:,}")
        op.budget.spend(temporary.size // 16)
        op.destroyed.append(temporary)
    op.write(out, out.shape, lambda: correlate(windows.pad(x, 0), weights().reshape(len(out), -1)))


def _depth_conv(op: Operands) -> None:
    x, out = op.images()
    weights = _weights(op, "yxoi", len(x), 1)
    windows = _conv_windows(op, x, out)
    rows, columns = windows.rows, windows.columns
    op.budget.spend(windows.taps * out.size // 2, loops=2 * windows.taps)

    def compute() -> Array:
        padded, kernel, total = windows.pad(x, 0), weights(), np.zeros(out.shape, np.float32)
        for ky, kx in product(range(rows.kernel), range(columns.kernel)):
            total += padded[:, rows.tap(ky), columns.tap(kx)] * kernel[:, :, ky, kx, None]
        return total

    op.write(out, (len(x), *out.shape[1:]), compute)


def _deconv(op: Operands) -> None:
    """Each input pixel adds a window to the output: a convolution's sweep with the two sides exchanged."""
    x, out = op.images()
    p, is_planar, is_depthwise = op.params, _is_planar(op), op.stage.code == Code.DEPTH_DECONV
    require(not is_depthwise or len(x) == len(out), "its input and output differ in channels")
    inputs = 1 if is_depthwise else len(x)
    weights = _weights(op, "oiyx" if is_depthwise and is_planar else "yxoi", len(out), inputs)
    rows = Sweep(p.kernel_y, p.stride_y, p.pad_top, x.shape[1])
    columns = Sweep(p.kernel_x, p.stride_x, p.pad_left, x.shape[2])
    taps = Windows(op.budget, len(out), rows, columns).taps
    products = taps * len(out) * x[0].size
    op.budget.spend(products, macs=products * inputs, loops=3 * taps)
    mix = np.multiply if is_depthwise else np.matmul

    def compute() -> Array:
        pixels, kernel = widen(x).reshape(len(x), -1), weights()[:, :, ::-1, ::-1]
        full = np.zeros((len(out), rows.reach, columns.reach), np.float32)
        for ky, kx in product(range(rows.kernel), range(columns.kernel)):
            added = mix(kernel[:, :, ky, kx].copy(), pixels)
            full[:, rows.tap(ky), columns.tap(kx)] += added.reshape(-1, *x.shape[1:])
        kept = full[:, rows.inside(out.shape[1]), columns.inside(out.shape[2])]
        result = np.zeros(out.shape, np.float32)
        result[:, : kept.shape[1], : kept.shape[2]] = kept
        return result

    op.write(out, out.shape, compute)


def _fully_connected(op: Operands) -> None:
    x, out, stored = op.view("input"), op.view("output"), op.view("weights")
    for buffer in (op.buffer("input"), op.buffer("output")):
        is_one_row = buffer.elements == buffer.dims[0]
        require(
            (buffer.order & 0xF == 3 or is_one_row) and buffer.size("N") == 1, "it takes one item, with C innermost"
        )
    require(stored.size == x.size * out.size, f"it has {stored.size:,} weights, and needs {x.size * out.size:,}")
    weights = op.unpacked("weights", "stored", lambda: widen(stored))
    shape = (*[1] * (out.ndim - 1), out.shape[-1])
    op.write(out, shape, lambda: (widen(x).ravel() @ weights().reshape(x.size, -1)).reshape(shape))


def _gemm(op: Operands) -> None:
    a, b, out, p = op.view("a"), op.view("b"), op.view("output"), op.params
    require(min(a.ndim, b.ndim, out.ndim) >= 2, "it needs matrices")
    require(not p.transpose_a, "the firmware does not transpose A")
    if p.transpose_b:
        b = b.swapaxes(-1, -2)
    require(a.shape[-1] == b.shape[-2], f"it cannot multiply {a.shape} by {b.shape}")
    shape = (*broadcast_shape(a.shape[:-2], b.shape[:-2], (1,) * (out.ndim - 2)), a.shape[-2], b.shape[-1])
    c = op.view("c") if p.has_c else None
    if c is not None:
        require(c.shape[-2:] == shape[-2:] and broadcast_shape(c.shape, shape) == shape, "its C has the wrong shape")
    op.budget.spend(32 * prod(out.shape[:-2]), macs=out.size * a.shape[-1] * (1 if min(shape[-2:]) >= 16 else 16))
    right = op.unpacked("b", ("gemm", bool(p.transpose_b)), lambda: widen(b))

    def compute() -> Array:
        result = p.alpha * (widen(a) @ right()).reshape(shape)
        return result if c is None else result + p.beta * widen(c)

    op.write(out, shape, compute)


PREPARERS: dict[int, Preparer] = {
    Code.CONV: _conv,
    Code.IM2COL_CONV: _conv,
    Code.DEPTH_CONV: _depth_conv,
    Code.DECONV: _deconv,
    Code.DEPTH_DECONV: _deconv,
    Code.FC: _fully_connected,
    Code.GEMM: _gemm,
}
