"""Fourier transforms. The last axis of a complex tensor holds its real and imaginary parts."""

from __future__ import annotations

from ncc.compiler.builder import Builder
from ncc.compiler.frontends.importing.operands import distinct_axes, known_integer, known_integers
from ncc.compiler.frontends.openvino.layer import Layer, importer
from ncc.compiler.frontends.recipes import spectra
from ncc.compiler.frontends.recipes.shapes import padded, squeezed, unsqueezed
from ncc.compiler.frontends.recipes.windows import halves
from ncc.compiler.graph import Value


@importer("DFT", "IDFT", "RDFT", "IRDFT")
def fourier(b: Builder, node: Layer, x: Value, axes: Value, sizes: Value | None = None) -> Value:
    """A real transform is one-sided along the last axis that it lists."""
    inverse, is_real = node.op_type.startswith("I"), "R" in node.op_type
    x = unsqueezed(b, x, [-1]) if node.op_type == "RDFT" else x
    chosen = distinct_axes(known_integers(b, axes, "axes"), x.rank - 1)
    lengths = known_integers(b, sizes, "signal size", len(chosen)) if sizes else [-1] * len(chosen)
    for axis, length in list(zip(chosen, lengths))[:: 1 if inverse else -1]:
        one_sided = is_real and axis == chosen[-1]
        usual = 2 * x.shape[axis] - 2 if one_sided and inverse else x.shape[axis]
        x = spectra.dft(b, x, axis, usual if length == -1 else length, inverse, one_sided)
    return squeezed(b, x, [-1]) if node.op_type == "IRDFT" else x


@importer("STFT")
def stft(b: Builder, node: Layer, signal: Value, window: Value, frame_size: Value, frame_step: Value) -> Value:
    length, axis = known_integer(b, frame_size, "frame size"), signal.rank - 1
    frames = spectra.framed(b, signal, axis, length, known_integer(b, frame_step, "frame step"))
    frames = b.mul(frames, padded(b, window, [halves(length - window.size)]))
    bins = spectra.dft(b, unsqueezed(b, frames, [-1]), axis + 1, length, one_sided=True)
    return b.transpose(bins, (*range(axis), axis + 1, axis, axis + 2)) if node.flag("transpose_frames") else bins
