"""Fourier transforms, as products with tables of cosines and sines."""

from __future__ import annotations

import math

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table, require_rank
from ncc.compiler.graph import Array, Value
from ncc.compiler.ops import UnaryFn

_LEAST_ENERGY = 1e-12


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


def power_spectrogram(b: Builder, samples: Value, length: int, hop: int) -> Value:
    """Turn [samples, channels] into [channels, frames, bins], by a Hann window that is padded to a power of two."""
    require_rank(samples, "input", 2)
    frames, size = framed(b, b.transpose(samples, (1, 0)), 1, length, hop), 1 << (length - 1).bit_length()
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / length)
    waves = _fourier_matrix(length, size // 2 + 1, size, -1)[:, 0] * window[:, None, None]
    real, imaginary = (b.matmul(frames, b.constant(waves[..., part])) for part in (0, 1))
    return b.add(b.mul(real, real), b.mul(imaginary, imaginary))


def mel_cepstrum(
    b: Builder, power: Value, rate_hz: float, band_hz: tuple[float, float], bands: int, count: int
) -> Value:
    """TensorFlow's MFCC: triangular bands of the magnitudes, their logarithms, then a cosine transform."""
    require_rank(power, "spectrogram", 3)
    bins, (low_hz, high_hz) = power.shape[2], band_hz
    if not (0 <= low_hz < high_hz and rate_hz > 0 and bins > 1 and 1 <= count <= bands):
        raise NodeError(f"{bands} bands from {low_hz:g} to {high_hz:g} Hz cannot give {count} coefficients")
    check_table(bands * max(bins, count))
    bin_hz, numbers = rate_hz / 2 / (bins - 1), np.arange(bins)[:, None]
    low, high, mels = (1127 * np.log1p(hz / 700) for hz in (low_hz, high_hz, numbers * bin_hz))
    triangles = np.maximum(1 - np.abs((mels - low) / (high - low) * (bands + 1) - np.arange(1, bands + 1)), 0)
    used = (numbers >= int(1.5 + low_hz / bin_hz)) & (numbers <= int(high_hz / bin_hz))
    energies = b.matmul(b.unary(UnaryFn.SQRT, power), b.constant(triangles * used))
    cosines = math.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(count)))
    return b.matmul(b.unary(UnaryFn.LOG, b.emit(ops.Clip(_LEAST_ENERGY, math.inf), energies)), b.constant(cosines))
