"""The short-time Fourier transform in front of a sound classifier."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integer
from ncc.compiler.frontends.recipes import spectra
from ncc.compiler.frontends.recipes.spectra import real_dft
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import Complex, importer
from ncc.compiler.graph import Value


@importer("RFFT")
def real_fft(b: Builder, node: Node, x: Value, fft_length: Value) -> Complex:
    return Complex(*real_dft(b, x, known_integer(b, fft_length, "length")))


@importer("Real", "Imag", operand_kinds={0: Complex})
def part(b: Builder, node: Node, z: Complex) -> Value:
    return z.real if node.op == "Real" else z.imaginary


@importer("ComplexAbs", operand_kinds={0: Complex})
def magnitude(b: Builder, node: Node, z: Complex) -> Value:
    return spectra.magnitude(b, z.real, z.imaginary)
