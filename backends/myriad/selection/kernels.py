"""The stage that computes each elementwise op."""

from __future__ import annotations

from typing import Any

from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.format import params as p
from ncc.backends.myriad.program.pointwise import Pointwise
from ncc.compiler import ops
from ncc.compiler.graph import Array, DType, Origin, Value
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.ops import BinaryFn, UnaryFn

_UNARY: dict[UnaryFn, tuple[Code, Any]] = {
    UnaryFn.RELU: (Code.RELU, p.ReluParams()),
    UnaryFn.SIGMOID: (Code.SIGMOID, p.NoParams()),
    UnaryFn.TANH: (Code.TANH, p.NoParams()),
    UnaryFn.EXP: (Code.EXP, p.NoParams()),
    UnaryFn.LOG: (Code.LOG, p.NoParams()),
    UnaryFn.ERF: (Code.ERF, p.NoParams()),
    UnaryFn.FLOOR: (Code.FLOOR, p.NoParams()),
    UnaryFn.CEIL: (Code.CEILING, p.NoParams()),
    UnaryFn.ROUND: (Code.ROUND, p.RoundParams(0)),
    UnaryFn.ROUND_AWAY: (Code.ROUND, p.RoundParams(1)),
    UnaryFn.SOFTPLUS: (Code.SOFT_PLUS, p.NoParams()),
    UnaryFn.HSWISH: (Code.HSWISH, p.NoParams()),
    UnaryFn.MISH: (Code.MISH, p.NoParams()),
    UnaryFn.GELU: (Code.GELU, p.NoParams()),
    UnaryFn.NOT: (Code.LOGICAL_NOT, p.EltwiseParams()),
}
_ON_INTEGERS = {
    BinaryFn.ADD: Code.SUM,
    BinaryFn.MUL: Code.PROD,
    BinaryFn.DIV: Code.DIV,
    BinaryFn.MAX: Code.MAX,
    BinaryFn.MIN: Code.MIN,
    BinaryFn.EQUAL: Code.EQUAL,
    BinaryFn.GREATER_EQUAL: Code.GREATER_EQUAL,
}
_ON_FLOATS = {
    **_ON_INTEGERS,
    BinaryFn.SUB: Code.SUM,
    BinaryFn.POW: Code.POW,
    BinaryFn.SQUARED_DIFF: Code.SQUARED_DIFF,
    BinaryFn.FLOOR_MOD: Code.FLOOR_MOD,
    BinaryFn.NOT_EQUAL: Code.NOT_EQUAL,
    BinaryFn.GREATER: Code.GREATER,
    BinaryFn.LESS: Code.LESS,
    BinaryFn.LESS_EQUAL: Code.LESS_EQUAL,
    BinaryFn.AND: Code.LOGICAL_AND,
    BinaryFn.OR: Code.LOGICAL_OR,
    BinaryFn.XOR: Code.LOGICAL_XOR,
}


def device_type(value: Value) -> DataType:
    """Booleans and bytes are exact in FP16, where every stage can take them."""
    return DataType.S32 if value.dtype is DType.INT else DataType.FP16


def origin_of(value: Value) -> Origin:
    return value.origins[0] if value.origins else Origin("", type(value.op).__name__ if value.op else "")


def kernel_for(node: Value) -> Pointwise | None:
    """Return the one stage that computes the node, or None if it is not elementwise."""
    origin = origin_of(node)
    stage: tuple[Code, Any] | None = None
    match node.op:
        case ops.Binary(BinaryFn.ADD, ops.RELU) if (bias := _bias_of(node)) is not None:
            return Pointwise(Code.BIAS_RELU, p.ReluParams(1), origin, (bias,))
        case ops.Unary(fn) if node.dtype is not DType.INT:
            stage = _UNARY.get(fn)
        case ops.LeakyRelu(slope):
            stage = Code.LEAKY_RELU, p.ReluParams(slope=slope)
        case ops.Elu(alpha):
            stage = Code.ELU, p.EluParams(alpha)
        case ops.Swish(beta):
            stage = Code.SWISH, p.SwishParams(beta)
        case ops.Clip() as clip:
            stage = Code.CLAMP, p.ClampParams(*_bounds(clip))
        case ops.Power(scale, bias, exponent):
            stage = Code.POWER, p.PowerParams(bias, scale, exponent)
        case ops.Select():
            stage = Code.SELECT, p.EltwiseParams()
        case ops.Binary(fn, activation):
            codes = _ON_INTEGERS if node.inputs[0].dtype is DType.INT else _ON_FLOATS
            if fn in codes:
                stage = codes[fn], _post_op(activation)._replace(coeff2=-1 if fn is BinaryFn.SUB else 1)
        case ops.PRelu() | ops.ScaleShift():
            vectors = tuple(operand.data.ravel() for operand in node.inputs[1:] if operand.data is not None)
            if node.rank == 4 and all(operand.shape == (1, node.shape[1], 1, 1) for operand in node.inputs[1:]):
                assert len(vectors) == len(node.inputs) - 1, "lowering leaves only constant vectors"
                return Pointwise(Code.PRELU if len(vectors) == 1 else Code.SCALE_SHIFT, p.NoParams(), origin, vectors)
    return Pointwise(*stage, origin) if stage else None


def _bias_of(node: Value) -> Array | None:
    """Return the second operand, if it is a constant for each channel of a picture."""
    x, other = node.inputs
    if x.shape != node.shape or x.data is not None or other.data is None:
        return None
    return other.data.ravel() if node.rank == 4 and other.shape == (1, x.shape[1], 1, 1) else None


def kernel_operands(node: Value, kernel: Pointwise) -> tuple[Value, ...]:
    return node.inputs[:1] if kernel.vectors else node.inputs


def _bounds(clip: ops.Clip) -> tuple[float, float]:
    high = min(max(clip.high, -FP16_MAX), FP16_MAX)
    return min(max(clip.low, -FP16_MAX), high), high


def _post_op(activation: ops.Activation | None) -> p.EltwiseParams:
    match activation:
        case ops.LeakyRelu(slope):
            return p.EltwiseParams(post_op=Code.LEAKY_RELU, slope=slope)
        case ops.Clip():
            low, high = _bounds(activation)
            return p.EltwiseParams(post_op=Code.CLAMP, minimum=low, maximum=high)
    assert activation in (None, ops.RELU), "fusion attaches no other activation"
    return p.EltwiseParams(post_op=Code.RELU) if activation else p.EltwiseParams()
