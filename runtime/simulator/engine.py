"""The hardware stage: convolution and pooling on the Neural Compute Engine."""

from collections.abc import Callable

import numpy as np

from ncc.backends.myriad.format import (
    NCHW,
    PAD_ZEROS,
    Buffer,
    Code,
    DataType,
    EngineDescriptor,
    EngineOp,
    PoolType,
    align,
)
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.memory import ROW_ALIGNMENT
from ncc.runtime.simulator.operands import Operands, Preparer, widen
from ncc.runtime.simulator.windows import Sweep, Windows

_BLOCK_CHANNELS = 8  # weights are packed in blocks of this many output channels
_BROKEN_AVERAGES = {(3, 3, 2), (5, 5, 3)}  # kernel and stride; one is unsupported and the other hangs


def _hardware_stage(op: Operands) -> None:
    x, out = op.batched_images()
    for buffer in (op.buffer("input"), op.buffer("output")):
        is_aligned = not any(size % ROW_ALIGNMENT for size in (buffer.offset, *buffer.strides[1:3]))
        require(buffer.order == NCHW and is_aligned, "the engine needs planar data whose rows start on 16 bytes")
    d = _common_descriptor(op, out.shape[0] * out.shape[1])
    left, right, top, bottom = d.pads()
    rows = Sweep(d.kernel_y, d.stride, top, (x.shape[2] + top + bottom - d.kernel_y) // d.stride + 1)
    columns = Sweep(d.kernel_x, d.stride, left, (x.shape[3] + left + right - d.kernel_x) // d.stride + 1)
    require(min(rows.steps, columns.steps) >= 1, "its kernel is larger than its input")
    windows = Windows(op.budget, x.shape[0] * x.shape[1], rows, columns)
    (_pool if d.op == EngineOp.POOL else _conv)(op, d, windows, x, out)
    _destroy_row_ends(op, op.buffer("output"))


def _common_descriptor(op: Operands, channels: int) -> EngineDescriptor:
    """The descriptors of a stage differ only in their channels, so they run as one."""
    first: EngineDescriptor = op.params.descriptors[0]
    require(first.op != EngineOp.FC, "ncc has no description of the engine's FC descriptor")
    require(first.reuse == (0, 0), "the meaning of its reuse flags is unknown")
    require(first.stride >= 1, "its stride is 0")
    indices = [getattr(first, role) for role in op.stage.roles]
    require(indices == list(range(len(indices))), "its buffers are out of order")
    covered = 0
    for d in op.params.descriptors:
        moved = first._replace(first_channel=d.first_channel, channel_count=d.channel_count)
        require(d == moved, "its descriptors differ in more than their channels")
        require(d.first_channel == covered, "its descriptors skip or repeat channels")
        covered += d.channel_count
    require(covered == channels, f"its descriptors cover {covered} channels, and its output has {channels}")
    return first


def _destroy_row_ends(op: Operands, output: Buffer) -> None:
    """The engine may write on from the end of each row to the next 16-byte boundary."""
    row_bytes = 2 * output.dims[0]
    if spare := align(row_bytes, ROW_ALIGNMENT) - row_bytes:
        ends = output._replace(
            dtype=DataType.U8,
            dims=(spare, *output.dims[1:]),
            strides=(1, *output.strides[1:]),
            offset=output.offset + row_bytes,
        )
        op.destroyed.append(op.view_of(ends))


def _padding(d: EngineDescriptor) -> float | None:
    return 0 if d.pad in (None, PAD_ZEROS) else None


def _activate(d: EngineDescriptor, v: Array) -> Array:
    if d.relu is not None:
        threshold, below, above = map(np.float32, d.relu)
        v *= np.array([above, below]).take((v < threshold).view(np.uint8))
        v += 0  # turns -0 into 0
    return v if d.clamp is None else np.clip(v, 0, d.clamp)


def _pool(op: Operands, d: EngineDescriptor, windows: Windows, x: Array, out: Array) -> None:
    require(len(op.stage.buffers) == 2 and d.clamp is None, "a pool has no weights, biases, scales or clamp")
    for view in (x, out):
        require(len(view) == 1 or view.strides[0] == view.shape[1] * view.strides[1], "its batch items have gaps")
    shape = (*x.shape[:2], windows.rows.steps, windows.columns.steps)
    is_max = d.pool_type == PoolType.MAX
    is_broken = windows.taps == 1 or (d.kernel_x, d.kernel_y, d.stride) in _BROKEN_AVERAGES
    require(is_max or not is_broken, "the engine fails on an average with this kernel and stride")
    combine, divisor = windows.reducer(np.maximum if is_max else np.add), 1 if is_max else windows.taps
    op.write(out, shape, lambda: _activate(d, combine(windows.pad(x, _padding(d))) / divisor))


def _conv(op: Operands, d: EngineDescriptor, windows: Windows, x: Array, out: Array) -> None:
    require(len(x) == len(out) == 1, "a convolution takes one batch item at a time")
    filters, rows, columns = out.shape[1], windows.rows.steps, windows.columns.steps
    weights = _weights(op, filters, x.shape[1], windows.taps)
    biases, scales = (_vector(op, role, filters) for role in ("biases", "scales"))
    if scales is not None and op.engine.first_scale_only:
        scales = scales[:1]
    step, largest = op.engine.product_step, op.engine.largest_sum
    correlate = windows.correlator(filters)
    is_pooled = d.op == EngineOp.CONV_POOL
    require(not is_pooled or (d.pool_size == (2, 2) and rows % 2 == columns % 2 == 0), "its fused pool does not fit")

    def compute() -> Array:
        padded = windows.pad(x[0], _padding(d))
        v = correlate(padded, weights(), np.matmul if np.isfinite(padded).all() else _product_skipping_zeros)
        if step:  # rounding down loses half a step on average, in each product that is not zero
            v -= np.float32(step / 2) * correlate(_nonzero(padded), _nonzero(weights()))
        if biases is not None:
            v += widen(biases)
        if not -largest <= v.min() <= v.max() <= largest:
            v[np.abs(v) > largest] *= np.inf
        if scales is not None:
            v *= widen(scales)
        v = _activate(d, v)
        if is_pooled:
            v = np.maximum(v[:, ::2], v[:, 1::2])
            v = np.maximum(v[:, :, ::2], v[:, :, 1::2])
        return v

    op.write(out[0], (filters, rows // 2, columns // 2) if is_pooled else (filters, rows, columns), compute)


def _nonzero(x: Array) -> Array:
    return (x != 0).astype(np.float32)


def _weights(op: Operands, filters: int, channels: int, taps: int) -> Callable[[], Array]:
    """Return a function that gives the weights as float32 [filters, channels·taps]."""
    packed = op.view("weights")
    shape = (align(filters, _BLOCK_CHANNELS) // _BLOCK_CHANNELS, channels, taps, _BLOCK_CHANNELS)
    require(packed.shape == shape, f"its weights have shape {packed.shape}, and need {shape}")
    unpacked = op.unpacked(
        "weights", "engine", lambda: widen(packed.transpose(0, 3, 1, 2)).reshape(-1, channels * taps)
    )
    return lambda: unpacked()[:filters]


def _vector(op: Operands, role: str, filters: int) -> Array | None:
    return op.per_channel(role, filters)[:, None, None] if op.has(role) else None


def _product_skipping_zeros(weights: Array, patches: Array) -> Array:
    """A matrix product in which a zero weight times anything, even NaN, is zero."""
    finite = np.isfinite(patches)
    result = weights @ np.where(finite, patches, 0)
    wild_taps = np.flatnonzero(~finite.all(axis=1) & weights.any(axis=0))
    if wild_taps.size:
        wild_pixels = np.flatnonzero(~finite[wild_taps].all(axis=0))
        signs, values = np.sign(weights[:, wild_taps]), patches[np.ix_(wild_taps, wild_pixels)]
        # Count the terms that are not finite, and add up the signs of the infinite ones.
        count = np.abs(signs) @ (~np.isfinite(values)).astype(np.float32)
        balance = signs @ np.where(np.isinf(values), np.sign(values), 0)
        result[:, wild_pixels] += np.where(count == 0, 0, np.where(np.abs(balance) == count, balance * np.inf, np.nan))
    return result


PREPARERS: dict[int, Preparer] = {Code.ENGINE: _hardware_stage}
