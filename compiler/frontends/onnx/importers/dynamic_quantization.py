"""Models that quantise their activations as they run. They become the float model, with the weights dequantised.

The integer sums of such a model are far beyond fp16, so they are never computed: a product waits for its scales.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ncc.compiler import ops
from ncc.compiler.builder import Builder, Proxy
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.onnx.elements import Element
from ncc.compiler.frontends.onnx.importers.fused_ops import packed_attention
from ncc.compiler.frontends.onnx.importers.quantization import RoundTrip, real_values
from ncc.compiler.frontends.onnx.importers.recurrent import lstm
from ncc.compiler.frontends.onnx.importers.windows import conv
from ncc.compiler.frontends.onnx.node import Narrow, Node, Typed, importer
from ncc.compiler.frontends.recipes.normalization import scale_and_shift
from ncc.compiler.frontends.recipes.quantization import Grid, dequantized, grid_of, quantized
from ncc.compiler.frontends.recipes.shapes import swapped
from ncc.compiler.graph import DType, Op, Shape, Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from ncc.compiler.records import frozen


def _unscaled_sums() -> NodeError:
    return NodeError(
        "it uses sums of 8-bit products before they are scaled, and they exceed fp16", fix="compile the float model"
    )


@frozen(eq=False)
class IntegerProduct(Proxy):
    """`multiply(left, right) * gain`, divided by the run-time `scales` that have yet to be applied."""

    multiply: Callable[[Value, Value], Value]
    left: Value
    right: Value
    scales: tuple[Value, ...]
    gain: Value | None = None
    bias: Value | None = None

    def check_as_output(self) -> None:
        raise _unscaled_sums()

    def as_value(self, b: Builder, shape: Shape, dtype: DType) -> Value:
        return Value(shape, dtype, self, (self.left, self.right), None, b.origins)

    def apply(self, b: Builder, op: Op, inputs: Sequence[Value]) -> Value:
        shape, dtype = op.infer(*inputs)
        others = [x for x in inputs if x.op is not self]
        if op == ops.Cast(DType.FLOAT):
            return self.as_value(b, shape, dtype)
        if op == ops.Binary(BinaryFn.ADD) and dtype is DType.INT and len(others) == 1 and not self.bias:
            return replace(self, bias=_real_bias(b, others[0])).as_value(b, shape, dtype)
        if op != ops.Binary(BinaryFn.MUL) or dtype is not DType.FLOAT or len(others) != 1:
            raise _unscaled_sums()
        scaled = self._times(b, others[0])
        return scaled.as_value(b, shape, dtype) if scaled.scales else scaled._result(b)

    def _times(self, b: Builder, factor: Value) -> IntegerProduct:
        if factor.data is not None:
            return replace(self, gain=b.mul(self.gain, factor) if self.gain else factor)
        if factor in self.scales:
            index = self.scales.index(factor)
            return replace(self, scales=self.scales[:index] + self.scales[index + 1 :])
        if isinstance(factor.op, ops.Reshape):
            scaled = replace(self, gain=None)._times(b, factor.inputs[0])
            rest = replace(scaled, gain=self.gain)
            return rest._times(b, b.reshape(scaled.gain, factor.shape)) if scaled.gain else rest
        if factor.op != ops.Binary(BinaryFn.MUL):
            raise _unscaled_sums()
        return self._times(b, factor.inputs[0])._times(b, factor.inputs[1])

    def _result(self, b: Builder) -> Value:
        """The weights take the largest factor at once, so that no step holds the integer sums."""
        gain = self.gain or b.constant(1.0)
        peak = gain.bounds.peak or 1.0
        left, right = (
            (b.mul(self.left, peak), self.right) if self.left.data is not None else (self.left, b.mul(self.right, peak))
        )
        return scale_and_shift(b, self.multiply(left, right), b.div(gain, peak), self.bias)


def _real_bias(b: Builder, counted: Value) -> Value:
    """Older quantisers divide the bias by the scales, and round it to an integer, at run time."""
    x = counted
    while isinstance(x.op, ops.Reshape | ops.Cast) or x.op in (ops.Unary(UnaryFn.FLOOR), ops.Unary(UnaryFn.ROUND)):
        x = x.inputs[0]
    if x.op != ops.Binary(BinaryFn.DIV) or x.inputs[0].data is None:
        raise _unscaled_sums()
    return b.reshape(x.inputs[0], counted.shape)


@importer("DynamicQuantizeLinear")
def dynamic_quantize(b: Builder, node: Node, x: Value) -> list[Value | Typed]:
    low, high = (b.reduce(fn, x, range(x.rank), keep_dims=False) for fn in (ReduceFn.MIN, ReduceFn.MAX))
    low, high = b.binary(BinaryFn.MIN, low, 0), b.binary(BinaryFn.MAX, high, 0)
    scale = b.select(b.binary(BinaryFn.EQUAL, high, low), b.constant(1.0), b.div(b.sub(high, low), 255))
    zero = b.unary(UnaryFn.ROUND, b.emit(ops.Clip(0, 255), b.div(b.sub(0, low), scale)))
    codes, _ = quantized(b, x, Grid(scale, zero), Element.UINT8.bounds)
    if x.data is None:
        node.scope.notes[codes] = RoundTrip(Grid(scale, zero), x)
    return [Typed(codes, Element.UINT8), scale, Typed(zero, Element.UINT8)]


def _integer_product(
    b: Builder, node: Node, multiply: Callable[[Value, Value], Value], axes: Sequence[int], *operands: Value | None
) -> Typed:
    """The operands are two tensors of codes, then their zero points, which lie along `axes`."""
    factors, scales = [], []
    for codes, zero, axis in zip(operands[:2], operands[2:], axes):
        assert codes is not None
        grid, note = grid_of(b, codes, b.constant(1.0), zero, axis), node.scope.notes.get(codes)
        if isinstance(note, RoundTrip) and note.grid.scale.data is None and note.grid.zero is grid.zero:
            factors.append(note.real)
            scales.append(note.grid.scale)
        else:
            factors.append(b.sub(codes, grid.zero))
    sums = multiply(*factors)
    if sums.data is not None:
        return Typed(b.cast(sums, DType.INT), Element.INT32)
    return Typed(
        IntegerProduct(multiply, factors[0], factors[1], tuple(scales)).as_value(b, sums.shape, DType.INT),
        Element.INT32,
    )


@importer("MatMulInteger", narrow=Narrow.KEPT)
def matmul_integer(
    b: Builder, node: Node, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Typed:
    return _integer_product(b, node, b.matmul, (-2, -1), x, y, x_zero, y_zero)


@importer("ConvInteger", narrow=Narrow.KEPT)
def conv_integer(
    b: Builder, node: Node, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Typed:
    return _integer_product(b, node, partial(conv, b, node), (1, 0), x, w, x_zero, w_zero)


def _real(b: Builder, node: Node, codes: Value, scale: Value, zero: Value | None) -> Value:
    """A vector of scales has one for each column."""
    return real_values(b, node, codes, grid_of(b, codes, scale, zero, -1))


@importer("com.microsoft.DynamicQuantizeMatMul", narrow=Narrow.KEPT)
def dynamic_matmul(
    b: Builder, node: Node, x: Value, y: Value, scale: Value, zero: Value | None = None, bias: Value | None = None
) -> Value:
    return scale_and_shift(b, b.matmul(x, _real(b, node, y, scale, zero)), None, bias)


@importer("com.microsoft.MatMulIntegerToFloat", narrow=Narrow.KEPT)
def matmul_to_float(
    b: Builder,
    node: Node,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Typed:
    return Typed(dynamic_matmul(b, node, _real(b, node, x, x_scale, x_zero), y, y_scale, y_zero, bias), Element.FLOAT)


@importer("com.microsoft.QAttention", narrow=Narrow.KEPT, most_operands=9)
def quantized_attention(b: Builder, node: Node, *operands: Value | None) -> Typed:
    x, weights, bias, x_scale, w_scale, mask, x_zero, w_zero, past = (*operands, *[None] * 9)[:9]
    if not (x and weights and x_scale and w_scale):
        raise NodeError("an operand that it needs is left out")
    x, weights = _real(b, node, x, x_scale, x_zero), _real(b, node, weights, w_scale, w_zero)
    return Typed(packed_attention(b, node, x, weights, bias, mask, past), Element.FLOAT)


@importer("com.microsoft.DynamicQuantizeLSTM", narrow=Narrow.KEPT, most_operands=12)
def dynamic_lstm(b: Builder, node: Node, *operands: Value | None) -> list[Value]:
    """Its matrices are the transposes of LSTM's."""

    def real(codes: Value | None, scale: Value | None, zero: Value | None) -> Value:
        if not (codes and scale and zero):
            raise NodeError("an operand that it needs is left out")
        return swapped(
            b, dequantized(b, codes, Grid(*(b.reshape(part, (codes.shape[0], 1, -1)) for part in (scale, zero))))
        )

    x, w, r, *rest, w_scale, w_zero, r_scale, r_zero = (*operands, *[None] * 12)[:12]
    if x is None:
        raise NodeError("an operand that it needs is left out")
    return lstm(b, node, x, real(w, w_scale, w_zero), real(r, r_scale, r_zero), *rest)
