"""The short-time Fourier transform in front of a sound classifier, as products with tables of cosines and sines."""

from __future__ import annotations

import numpy as np

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import Complex, importer, known_integer
from ncc.compiler.graph import DType, Value
from ncc.compiler.numerics import FP16_MIN_NORMAL
from ncc.compiler.ops import BinaryFn, UnaryFn


@importer("RFFT")
def real_fft(b: Builder, node: Node, x: Value, fft_length: Value) -> Complex:
    length = known_integer(b, fft_length, "length")
    samples, bins = min(x.shape[-1], length), length // 2 + 1
    if length < 1 or samples * bins > limits.MAX_FOLDED_ELEMENTS:
        raise NodeError(
            f"its length is {length:,}, and its table must hold 1 to {limits.MAX_FOLDED_ELEMENTS:,} elements"
        )
    angles = -2 * np.pi / length * np.outer(np.arange(samples), np.arange(bins))
    x = b.slice(x, x.rank - 1, 0, samples)
    return Complex(*(b.matmul(x, b.constant(wave(angles), DType.FLOAT)) for wave in (np.cos, np.sin)))


@importer("Real", "Imag", operand_kinds={0: Complex})
def part(b: Builder, node: Node, z: Complex) -> Value:
    return z.real if node.op == "Real" else z.imaginary


@importer("ComplexAbs", operand_kinds={0: Complex})
def magnitude(b: Builder, node: Node, z: Complex) -> Value:
    """Divides by the larger part first, since fp16 holds the square of no number above 256."""
    sizes = b.unary(UnaryFn.ABS, z.real), b.unary(UnaryFn.ABS, z.imaginary)
    larger = b.binary(BinaryFn.MAX, *sizes)
    ratio = b.div(b.binary(BinaryFn.MIN, *sizes), b.binary(BinaryFn.MAX, larger, FP16_MIN_NORMAL))
    return b.mul(larger, b.unary(UnaryFn.SQRT, b.add(b.mul(ratio, ratio), 1)))
