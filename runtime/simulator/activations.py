"""Activations and per-channel stages."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ncc.backends.myriad.format import Code
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.memory import bits
from ncc.runtime.simulator.operands import Operands, Preparer, numpy_axis, widen, with_size


def leaky_relu(x: Array, slope: float | Array) -> Array:
    return np.where(x < 0, x * slope, x)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _erf(x: Array) -> Array:
    return np.array([math.erf(value) for value in x.tolist()])


def _round(x: Array, ties_away: int) -> Array:
    return np.trunc(x + np.copysign(np.float32(0.5), x)) if ties_away else np.rint(x)


_FIXED: dict[int, Callable[[Array], Array]] = {
    Code.SIGMOID: _sigmoid,
    Code.TANH: np.tanh,
    Code.EXP: np.exp,
    Code.LOG: np.log,
    Code.ERF: _erf,
    Code.FLOOR: np.floor,
    Code.CEILING: np.ceil,
    Code.SOFT_PLUS: lambda x: np.logaddexp(0, x),
    Code.HSWISH: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    Code.MISH: lambda x: x * np.tanh(np.logaddexp(0, x)),
    Code.GELU: lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
}

# Each takes the data, the parameters, then the stage's vectors in wire order.
_PARAMETRIC: dict[int, Callable[..., Array]] = {
    Code.RELU: lambda x, p: np.maximum(x, 0),
    Code.LEAKY_RELU: lambda x, p: leaky_relu(x, p.slope),
    Code.BIAS_RELU: lambda x, p, bias: np.maximum(x + bias, 0),
    Code.BIAS_LEAKY_RELU: lambda x, p, bias: leaky_relu(x + bias, p.slope),
    Code.BIAS: lambda x, p, bias: x + bias,
    Code.SCALE: lambda x, p, scale: x * scale,
    Code.SCALE_SHIFT: lambda x, p, scale, bias: x * scale + bias,
    Code.PRELU: lambda x, p, slope: leaky_relu(x, slope),
    Code.POWER: lambda x, p: (x * p.scale + p.bias) ** p.exponent,
    Code.CLAMP: lambda x, p: np.clip(x, p.minimum, p.maximum),
    Code.ELU: lambda x, p: np.where(x < 0, p.alpha * np.expm1(x), x),
    Code.ROUND: lambda x, p: _round(x, p.ties_away),
    Code.SWISH: lambda x, p: x * _sigmoid(p.beta * x),
}


@cache
def _table(code: int) -> Array:
    """The result for each of the 65,536 fp16 values."""
    every_value = np.arange(2**16, dtype="<u2").view("<f2")
    return _FIXED[code](every_value.astype(np.float64)).astype("<f2")


def _fixed(op: Operands) -> None:
    x, out = op.pair()
    code, indices = op.stage.code, bits(x)
    op.write(out, x.shape, lambda: _table(code).take(indices))


def _parametric(op: Operands) -> None:
    x, out = op.pair()
    code, params = op.stage.code, op.params
    vectors = [_channel_vector(op, role, x.shape) for role in op.stage.roles[2:]]
    if hasattr(params, "has_bias"):
        require(params.has_bias == len(vectors), "its bias flag contradicts its type")
        require(code in (Code.LEAKY_RELU, Code.BIAS_LEAKY_RELU) or params.slope == 0, "a plain Relu has a slope")
    formula = _PARAMETRIC[code]
    op.write(out, x.shape, lambda: formula(widen(x), params, *map(widen, vectors)))


def _channel_vector(op: Operands, role: str, shape: tuple[int, ...]) -> Array:
    """The vector, lined up with the dim that the order code calls C."""
    axis = f"{op.buffer('input').order:x}".index("3")
    return op.per_channel(role, shape[axis]).reshape(with_size([1] * len(shape), axis, -1))


def _screlu(op: Operands) -> None:
    x, out = op.pair()
    axis, slope = numpy_axis(op.params.axis, x), op.params.slope
    shape = with_size(x.shape, axis, 2 * x.shape[axis])
    scale: Any = _channel_vector(op, "scales", shape) if op.has("scales") else 1
    bias: Any = _channel_vector(op, "biases", shape) if op.has("biases") else 0
    op.write(out, shape, lambda: leaky_relu(widen(np.concatenate([x, -x], axis)) * scale + bias, slope))


PREPARERS: dict[int, Preparer] = {
    **dict.fromkeys(_FIXED, _fixed),
    **dict.fromkeys(_PARAMETRIC, _parametric),
    Code.SCRELU: _screlu,
}
