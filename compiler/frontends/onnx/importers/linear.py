"""Matrix products, and the Fourier transforms that are built from them."""

from __future__ import annotations

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, require_least_rank, require_rank
from ncc.compiler.frontends.onnx.node import Node, importer
from ncc.compiler.frontends.recipes import spectra
from ncc.compiler.frontends.recipes.einsum import einsum
from ncc.compiler.frontends.recipes.shapes import swapped
from ncc.compiler.frontends.recipes.spectra import framed
from ncc.compiler.graph import Value


def scaled(b: Builder, x: Value, factor: float) -> Value:
    if factor != int(factor):
        ops.require_float(x)
    return x if factor == 1 else b.mul(x, factor)


@importer("MatMul")
def matmul(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return b.matmul(x, y)


@importer("Gemm")
def gemm(b: Builder, node: Node, x: Value, y: Value, bias: Value | None = None) -> Value:
    require_rank(x, "first operand", *(range(1, x.rank + 2) if node.opset >= 29 else [2]))
    require_rank(y, "second operand", 2)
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


@importer("DFT")
def dft(b: Builder, node: Node, x: Value, dft_length: Value | None = None, axis_operand: Value | None = None) -> Value:
    require_least_rank(x, "input", 2)
    stated = (
        known_integer(b, axis_operand, "axis") if axis_operand else -2 if node.opset >= 20 else node.integer("axis", 1)
    )
    axis, inverse, one_sided = normalize_axis(stated, x.rank), node.flag("inverse"), node.flag("onesided")
    usual = 2 * x.shape[axis] - 2 if inverse and one_sided else x.shape[axis]
    return spectra.dft(
        b, x, axis, known_integer(b, dft_length, "dft_length") if dft_length else usual, inverse, one_sided
    )


@importer("STFT")
def stft(
    b: Builder, node: Node, signal: Value, step: Value, window: Value | None = None, frame_length: Value | None = None
) -> Value:
    require_rank(signal, "signal", 2, 3)
    signal = b.reshape(signal, (*signal.shape[:2], -1))
    total, hop = signal.shape[1], known_integer(b, step, "frame_step")
    length = known_integer(b, frame_length, "frame_length") if frame_length else window.size if window else total
    frames = framed(b, signal, 1, length, hop)
    frames = b.mul(frames, b.reshape(window, (length, 1))) if window else frames
    return spectra.dft(b, frames, 2, length, one_sided=node.flag("onesided", True))
