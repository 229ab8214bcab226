"""The short-time Fourier transform in front of a sound classifier."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import known_integer
from ncc.compiler.frontends.recipes import spectra
from ncc.compiler.frontends.recipes.spectra import real_dft
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import ON_COMPLEX, Complex, importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import UnaryFn


@importer("RFFT")
def real_fft(b: Builder, node: Node, x: Value, fft_length: Value) -> Complex:
    return Complex(*real_dft(b, x, known_integer(b, fft_length, "length")))


@importer("Real", "Imag", operand_kinds={0: Complex})
def part(b: Builder, node: Node, z: Complex) -> Value:
    return z.real if node.op == "Real" else z.imaginary


@importer("ComplexAbs", operand_kinds={0: Complex})
def magnitude(b: Builder, node: Node, z: Complex) -> Value:
    return spectra.magnitude(b, z.real, z.imaginary)


@importer("AudioSpectrogram")
def spectrogram(b: Builder, node: Node, samples: Value) -> Value:
    power = spectra.power_spectrogram(b, samples, node.integer("window_size"), node.integer("stride"))
    return power if node.flag("magnitude_squared") else b.unary(UnaryFn.SQRT, power)


@importer("Mfcc")
def mfcc(b: Builder, node: Node, power: Value, sample_rate: Value) -> Value:
    band = node.real("lower_frequency_limit", 20.0), node.real("upper_frequency_limit", 4000.0)
    bands, count = node.integer("filterbank_channel_count", 40), node.integer("dct_coefficient_count", 13)
    return spectra.mel_cepstrum(b, power, known_integer(b, sample_rate, "sample rate"), band, bands, count)


@importer("Complex")
def join_parts(b: Builder, node: Node, real: Value, imaginary: Value) -> Complex:
    return Complex(b.broadcast(real, imaginary.shape), b.broadcast(imaginary, real.shape))


def _product(b: Builder, y: Complex, z: Complex) -> Complex:
    real = b.sub(b.mul(y.real, z.real), b.mul(y.imaginary, z.imaginary))
    return Complex(real, b.add(b.mul(y.real, z.imaginary), b.mul(y.imaginary, z.real)))


def _exponential(b: Builder, z: Complex) -> Complex:
    size = b.unary(UnaryFn.EXP, z.real)
    return Complex(*(b.mul(size, b.unary(wave, z.imaginary)) for wave in (UnaryFn.COS, UnaryFn.SIN)))


ON_COMPLEX.update(Mul=_product, Exp=_exponential)  # of which tf.signal builds its cosine transform
