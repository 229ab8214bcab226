"""Stages that combine tensors element by element."""

from collections.abc import Callable

import numpy as np

from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.format.params import NO_POST_OP, EltwiseParams
from ncc.runtime.simulator.activations import leaky_relu
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.operands import FP16, S32, Operands, Preparer, broadcast_shape, widen


def divide(a: Array, b: Array) -> Array:
    """Integers are divided towards zero, and by zero give -1."""
    if a.dtype.kind == "f":
        return a / b
    return np.where(b == 0, -1, (a - np.fmod(a, b)) // b)


# The types of the first operand and of the output.
_FLOATS = {(DataType.FP16, DataType.FP16)}
_EITHER = _FLOATS | {(DataType.S32, DataType.S32)}
_TO_MASK = {(DataType.FP16, DataType.S32)}

_FORMULAS: dict[int, tuple[Callable[..., Array], set[tuple[DataType, DataType]]]] = {
    Code.SUM: (np.add, _EITHER),
    Code.PROD: (np.multiply, _EITHER),
    Code.MAX: (np.maximum, _EITHER),
    Code.MIN: (np.minimum, _EITHER),
    Code.DIV: (divide, _EITHER),
    Code.SQUARED_DIFF: (lambda a, b: np.square(a - b), _FLOATS),
    Code.POW: (np.power, _FLOATS),
    Code.FLOOR_MOD: (lambda a, b: a - b * np.floor(a / b), _FLOATS),
    Code.EQUAL: (np.equal, _EITHER | _TO_MASK),
    Code.NOT_EQUAL: (np.not_equal, _FLOATS),
    Code.GREATER: (np.greater, _FLOATS | _TO_MASK),
    Code.GREATER_EQUAL: (np.greater_equal, _EITHER),
    Code.LESS: (np.less, _FLOATS | _TO_MASK),
    Code.LESS_EQUAL: (np.less_equal, _FLOATS),
    Code.LOGICAL_NOT: (np.logical_not, _EITHER),
    Code.LOGICAL_AND: (np.logical_and, _EITHER),
    Code.LOGICAL_OR: (np.logical_or, _FLOATS),
    Code.LOGICAL_XOR: (np.logical_xor, _FLOATS),
    Code.SELECT: (np.where, _EITHER | {(DataType.S32, DataType.FP16)}),
}

_POST_OPS: dict[int, Callable[[Array, EltwiseParams], Array]] = {
    NO_POST_OP: lambda y, p: y,
    Code.RELU: lambda y, p: np.maximum(y, 0),
    Code.LEAKY_RELU: lambda y, p: leaky_relu(y, p.slope),
    Code.CLAMP: lambda y, p: np.clip(y, p.minimum, p.maximum),
}


def _eltwise(op: Operands) -> None:
    code, params = op.stage.code, op.params
    formula, signatures = _FORMULAS[code]
    first, result = op.buffer("a").dtype, op.buffer("output").dtype
    require((first, result) in signatures, f"it cannot take {first.name} and give {result.name}")
    others = "bc" if code == Code.SELECT else "" if code == Code.LOGICAL_NOT else "b"
    operands = [op.view("a", FP16 + S32)]
    operands += [op.view(role, [result if code == Code.SELECT else first]) for role in others]
    out = op.view("output", FP16 + S32)

    require(params.post_op in _POST_OPS, f"its post-op {params.post_op} is unknown")
    may_fuse = (first, result) in _FLOATS and code != Code.SELECT
    require(may_fuse or params.post_op == NO_POST_OP, "it cannot have a post-op")
    post_op = _POST_OPS[params.post_op]
    weighted = (params.coeff1, params.coeff2) != (1, 1)
    require(code == Code.SUM or not weighted, "only Sum has coefficients")

    def compute() -> Array:
        values = [widen(operand) for operand in operands]
        if weighted:
            values = [values[0] * params.coeff1, values[1] * params.coeff2]
        return post_op(formula(*values), params).reshape(out.shape)

    op.write(out, broadcast_shape((1,) * out.ndim, *(operand.shape for operand in operands)), compute)


PREPARERS: dict[int, Preparer] = dict.fromkeys(_FORMULAS, _eltwise)
