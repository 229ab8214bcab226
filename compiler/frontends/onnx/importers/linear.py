"""Matrix products, and the Fourier transforms that are built from them."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.einsum import einsum
from ncc.compiler.frontends.onnx.node import Node, check_table, importer
from ncc.compiler.frontends.onnx.operands import integer, require_rank
from ncc.compiler.graph import Array, Value


def swapped(b: Builder, x: Value) -> Value:
    """Exchange the last two axes."""
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def scaled(b: Builder, x: Value, factor: float) -> Value:
    if factor != int(factor):
        ops.elementwise.require_float(x)
    return x if factor == 1 else b.mul(x, factor)


@importer("MatMul")
def matmul(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.matmul(x, y)


@importer("Gemm")
def gemm(b: Builder, node: Node, x: Value, y: Value, bias: Value | None = None) -> Value:
    require_rank(x, "first operand", *((1, None) if node.opset >= 29 else (2, 2)))
    require_rank(y, "second operand", 2, 2)
    x = swapped(b, x) if node.integer("transA", 0) and x.rank > 1 else x
    y = swapped(b, y) if node.integer("transB", 0) else y
    product, beta = b.matmul(x, scaled(b, y, node.real("alpha", 1.0))), node.real("beta", 1.0)
    if bias is None or not beta:
        return product
    if ops.broadcast_shapes(product.shape, bias.shape) != product.shape:
        raise NodeError(f"its bias of shape {list(bias.shape)} does not broadcast to {list(product.shape)}")
    return b.add(product, scaled(b, bias, beta))


@importer("Einsum")
def einstein_sum(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return einsum(b, node.text("equation"), [first, *rest])


def _fourier_matrix(samples: int, bins: int, length: int, sign: int) -> Array:
    """Return the transform as real numbers, indexed by sample, its part (real or imaginary), bin and its part."""
    check_table(4 * samples * bins)
    angles = sign * 2 * np.pi / length * (np.outer(np.arange(samples), np.arange(bins)) % length)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], 1)


def _transform(b: Builder, x: Value, matrix: Array) -> Value:
    """Apply a matrix from `_fourier_matrix` to the last two axes: samples, and their one or two parts."""
    *outer, samples, parts = x.shape
    if parts > 2:
        raise NodeError(f"its last axis has size {parts}, and must be 1 for real or 2 for complex numbers")
    weights = b.constant(matrix[:, :parts].reshape(samples * parts, -1))
    return b.reshape(b.matmul(b.reshape(x, (-1, samples * parts)), weights), (*outer, *matrix.shape[2:]))


@importer("DFT")
def dft(b: Builder, node: Node, x: Value, dft_length: Value | None = None, axis_operand: Value | None = None) -> Value:
    require_rank(x, "input", 2)
    stated = integer(b, axis_operand, "axis") if axis_operand else -2 if node.opset >= 20 else node.integer("axis", 1)
    axis, inverse, one_sided = normalize_axis(stated, x.rank), node.flag("inverse"), node.flag("onesided")
    if axis == x.rank - 1:
        raise NodeError("its axis is the last one, which holds the real and imaginary parts")
    to_real = inverse and one_sided
    length = integer(b, dft_length, "dft_length") if dft_length else 2 * x.shape[axis] - 2 if to_real else x.shape[axis]
    if length < 1:
        raise NodeError(f"its length is {length}")
    x = b.slice(x, axis, 0, length // 2 + 1 if to_real else length)
    samples, bins = x.shape[axis], length // 2 + 1 if one_sided and not inverse else length
    matrix = (
        _fourier_matrix(samples, bins, length, 1) / length if inverse else _fourier_matrix(samples, bins, length, -1)
    )
    if to_real:  # each bin but the first and the middle one also stands for its conjugate
        matrix = matrix[..., :1] * np.where(2 * np.arange(samples) % length, 2, 1)[:, None, None, None]
    order = [*(other for other in range(x.rank - 1) if other != axis), axis, x.rank - 1]
    return b.transpose(_transform(b, b.transpose(x, order), matrix), np.argsort(order).tolist())


@importer("STFT")
def stft(
    b: Builder, node: Node, signal: Value, step: Value, window: Value | None = None, frame_length: Value | None = None
) -> Value:
    require_rank(signal, "signal", 2, 3)
    signal = b.reshape(signal, (*signal.shape[:2], -1))
    total, hop = signal.shape[1], integer(b, step, "frame_step")
    length = integer(b, frame_length, "frame_length") if frame_length else window.size if window else total
    if not 0 < length <= total or hop < 1:
        raise NodeError(f"frames of {length} samples, {hop} apart, do not suit a signal of {total}")
    check_table(((total - length) // hop + 1) * length)
    frames = b.emit(
        ops.Gather(1), signal, b.constant(np.arange(0, total - length + 1, hop)[:, None] + np.arange(length))
    )
    matrix = _fourier_matrix(length, length // 2 + 1 if node.flag("onesided", True) else length, length, -1)
    return _transform(b, b.mul(frames, b.reshape(window, (length, 1))) if window else frames, matrix)
