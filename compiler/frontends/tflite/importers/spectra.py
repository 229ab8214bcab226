"""Fourier transforms, and the features of sound."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import (
    known_integer,
    known_integers,
)
from ncc.compiler.frontends.recipes import (
    shapes,
    spectra,
)
from ncc.compiler.frontends.tflite.custom import numeric_options
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.frontends.tflite.registry import importer
from ncc.compiler.graph import Value
from ncc.compiler.ops import UnaryFn


@importer("RFFT2D")
def real_fft(b: Builder, node: Node, x: Value, lengths: Value) -> Value:
    """A complex tensor has a first axis more than the file says, for its two parts."""
    rows, columns = known_integers(b, lengths, "pair of lengths", 2)
    if rows != 1 or x.shape[-2:-1] != (1,):
        raise NodeError("it transforms along two axes, and ncc does so along one")
    return shapes.stack(b, spectra.real_dft(b, x, columns), 0)


@importer("REAL", "IMAG", "COMPLEX_ABS", complex_input=True)
def complex_part(b: Builder, node: Node, z: Value) -> Value:
    real, imaginary = shapes.unstack(b, z, 0)
    return {"REAL": real, "IMAG": imaginary}.get(node.op_type) or spectra.magnitude(b, real, imaginary)


@importer("AudioSpectrogram")
def spectrogram(b: Builder, node: Node, samples: Value) -> Value:
    node.attributes = numeric_options(node)
    power = spectra.power_spectrogram(b, samples, node.integer("window_size"), node.integer("stride"))
    return power if node.flag("magnitude_squared") else b.unary(UnaryFn.SQRT, power)


@importer("Mfcc")
def mfcc(b: Builder, node: Node, power: Value, sample_rate: Value) -> Value:
    node.attributes = numeric_options(node)
    band = node.real("lower_frequency_limit"), node.real("upper_frequency_limit")
    bands, count = node.integer("filterbank_channel_count"), node.integer("dct_coefficient_count")
    return spectra.mel_cepstrum(b, power, known_integer(b, sample_rate, "sample rate"), band, bands, count)
