"""Activations, as layers and as the option that other layers have."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.importing.operands import (
    distinct_axes,
)
from ncc.compiler.frontends.keras.layers import Call, Layer, is_foreign
from ncc.compiler.frontends.keras.node import IMPORTERS, Node, importer
from ncc.compiler.frontends.recipes import (
    activations,
)
from ncc.compiler.frontends.recipes.safe_sums import log_softmax
from ncc.compiler.graph import Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

Function = Callable[[Builder, Value], Value]


def _op(op: ops.Activation) -> Function:
    return lambda b, x: b.emit(op, x)


FUNCTIONS: dict[str, Function] = {
    **{name: _op(ops.Unary(UnaryFn[name.upper()])) for name in ("relu", "sigmoid", "tanh", "softplus", "gelu", "mish")},
    **dict.fromkeys(("swish", "silu"), _op(ops.Swish())),
    **dict.fromkeys(("softmax", "softmax_v2"), lambda b, x: b.emit(ops.Softmax(normalize_axis(-1, x.rank)), x)),
    **dict.fromkeys(("log_softmax", "log_softmax_v2"), lambda b, x: log_softmax(b, x, normalize_axis(-1, x.rank))),
    "linear": lambda b, x: x,
    "exponential": _op(ops.Unary(UnaryFn.EXP)),
    "relu6": _op(ops.Clip(0.0, 6.0)),
    "leaky_relu": _op(ops.LeakyRelu(0.2)),
    "elu": _op(ops.Elu()),
    "selu": activations.selu,
    "softsign": activations.softsign,
    "hard_sigmoid": lambda b, x: activations.hard_sigmoid(b, x, 0.2, 0.5),
}
# In Keras 2 a file with any of the new names has a function of its maker's own.
FUNCTIONS_OF_KERAS_3: dict[str, Function] = {
    **FUNCTIONS,
    **dict.fromkeys(("hard_swish", "hard_silu"), _op(ops.Unary(UnaryFn.HSWISH))),
    "hard_sigmoid": lambda b, x: activations.hard_sigmoid(b, x, 1 / 6, 0.5),
    "hard_tanh": _op(ops.Clip(-1.0, 1.0)),
    "celu": _op(ops.Elu()),
    "log_sigmoid": lambda b, x: b.unary(UnaryFn.NEG, b.unary(UnaryFn.SOFTPLUS, b.unary(UnaryFn.NEG, x))),
    "tanh_shrink": lambda b, x: b.sub(x, b.unary(UnaryFn.TANH, x)),
}
_LAYERS = ("ReLU", "LeakyReLU", "ELU", "ThresholdedReLU", "Softmax")


def activation(b: Builder, node: Node, key: str = "activation") -> Callable[[Value], Value]:
    """Return the function that an option names. It may also be a layer without weights."""
    stored: Any = node.stored(key) if node.has(key) else "linear"
    match stored:
        case {"class_name": str(kind), "config": dict(config)} if kind in _LAYERS and not is_foreign(stored):
            inner = Node(node.name, Layer(node.name, kind, config), Call([0], {}), (), node.is_keras_3)
            inner.bind(b, {}, ())
            return lambda x: IMPORTERS[kind].run(b, inner, [x])[0]
        case {"class_name": "function", "config": str(name)} if not is_foreign(stored):
            stored = name
    functions = FUNCTIONS_OF_KERAS_3 if node.is_keras_3 else FUNCTIONS
    if not isinstance(stored, str) or stored not in functions:
        shown = stored.get("config") if isinstance(stored, dict) else stored
        raise NodeError(
            f"its {key} '{printable(str(shown)[:80])}' is a custom function, or one that ncc does not know",
            fix="export the model as a SavedModel",
        )
    return lambda x: functions[stored](b, x)


@importer("Activation")
def activate(b: Builder, node: Node, x: Value) -> Value:
    return activation(b, node)(x)


@importer("ReLU")
def relu(b: Builder, node: Node, x: Value) -> Value:
    slope, threshold = node.real("negative_slope", 0), node.real("threshold", 0)
    most = node.real("max_value", math.inf)
    if threshold:
        below = b.mul(b.sub(x, threshold), slope) if slope else 0
        x = b.select(b.binary(BinaryFn.GREATER, x, threshold), x, below)
    elif slope:
        x = b.emit(ops.LeakyRelu(slope), x)
    else:
        return b.emit(ops.RELU if most == math.inf else ops.Clip(0.0, most), x)
    return x if most == math.inf else b.binary(BinaryFn.MIN, x, most)


@importer("LeakyReLU")
def leaky_relu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(node.real("alpha" if node.has("alpha") else "negative_slope")), x)


@importer("PReLU")
def prelu(b: Builder, node: Node, x: Value) -> Value:
    node.accept("shared_axes")  # the slope has the size 1 along them
    return activations.prelu(b, x, node.weight(b, "alpha"))


@importer("ELU")
def elu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.Elu(node.real("alpha", 1)), x)


@importer("ThresholdedReLU")
def thresholded_relu(b: Builder, node: Node, x: Value) -> Value:
    return activations.thresholded_relu(b, x, node.real("theta"))


@importer("Softmax")
def softmax(b: Builder, node: Node, x: Value) -> Value:
    axes = distinct_axes(node.integers("axis", [-1]), x.rank)
    if len(axes) == 1:
        return b.emit(ops.Softmax(axes[0]), x)
    powers = b.unary(UnaryFn.EXP, b.sub(x, b.reduce(ReduceFn.MAX, x, axes)))
    return b.div(powers, b.reduce(ReduceFn.SUM, powers, axes))
