"""Fourier transforms, as products with tables of cosines and sines."""

from __future__ import annotations

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table
from ncc.compiler.graph import Array, Value
from ncc.compiler.ops import UnaryFn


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


def dft(b: Builder, x: Value, axis: int, length: int, inverse: bool = False, one_sided: bool = False) -> Value:
    """The last axis of `x` holds the real part, and perhaps the imaginary one. A one-sided inverse is real."""
    if axis == x.rank - 1:
        raise NodeError("its axis is the last one, which holds the real and imaginary parts")
    if length < 1:
        raise NodeError(f"its length is {length}")
    to_real = inverse and one_sided
    x = b.slice(x, axis, 0, length // 2 + 1 if to_real else length)
    samples, bins = x.shape[axis], length // 2 + 1 if one_sided and not inverse else length
    matrix = _fourier_matrix(samples, bins, length, 1 if inverse else -1) / (length if inverse else 1)
    if to_real:  # each bin but the first and the middle one also stands for its conjugate
        matrix = matrix[..., :1] * np.where(2 * np.arange(samples) % length, 2, 1)[:, None, None, None]
    order = [*(other for other in range(x.rank - 1) if other != axis), axis, x.rank - 1]
    return b.transpose(_transform(b, b.transpose(x, order), matrix), np.argsort(order).tolist())


def real_dft(b: Builder, x: Value, length: int) -> tuple[Value, Value]:
    """Return the real and imaginary parts of the one-sided transform along the last axis."""
    if length < 1:
        raise NodeError(f"its length is {length}")
    x = b.slice(x, x.rank - 1, 0, length)
    waves = _fourier_matrix(x.shape[-1], length // 2 + 1, length, -1)[:, 0]
    return b.matmul(x, b.constant(waves[..., 0])), b.matmul(x, b.constant(waves[..., 1]))


def framed(b: Builder, signal: Value, axis: int, length: int, hop: int) -> Value:
    """Replace an axis by two: the frames, and the samples of each."""
    total = signal.shape[axis]
    if not 0 < length <= total or hop < 1:
        raise NodeError(f"frames of {length} samples, {hop} apart, do not suit a signal of {total}")
    check_table(((total - length) // hop + 1) * length)
    samples = np.arange(0, total - length + 1, hop)[:, None] + np.arange(length)
    return b.emit(ops.Gather(axis), signal, b.constant(samples))


def magnitude(b: Builder, real: Value, imaginary: Value) -> Value:
    return b.unary(UnaryFn.SQRT, b.add(b.mul(real, real), b.mul(imaginary, imaginary)))
