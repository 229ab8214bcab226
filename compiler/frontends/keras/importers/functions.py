"""Functions called on a model's tensors: TensorFlow's in Keras 2, and `keras.ops` in Keras 3."""

from __future__ import annotations

from typing import Any

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.attributes import one_of, wrong_type
from ncc.compiler.frontends.importing.operands import (
    distinct_axes,
)
from ncc.compiler.frontends.importing.plain import graph_type
from ncc.compiler.frontends.keras.importers.activations import FUNCTIONS_OF_KERAS_3
from ncc.compiler.frontends.keras.importers.windows import resized
from ncc.compiler.frontends.keras.node import Node, constant, importer, known
from ncc.compiler.frontends.recipes import (
    activations,
    blocks,
    normalization,
    shapes,
    tensorflow_ops,
)
from ncc.compiler.frontends.recipes.safe_sums import log_softmax
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn

_UNARY = {
    **{name: UnaryFn[name.upper()] for name in ("exp", "log", "log1p", "expm1", "sqrt", "rsqrt", "reciprocal", "erf")},
    **{name: UnaryFn[name.upper()] for name in ("abs", "sign", "floor", "ceil", "round", "sin", "cos", "tan", "tanh")},
    "sigmoid": UnaryFn.SIGMOID,
    "softplus": UnaryFn.SOFTPLUS,
    "absolute": UnaryFn.ABS,
    "negative": UnaryFn.NEG,
    "logical_not": UnaryFn.NOT,
}
_BINARY = {
    **{fn.name.lower(): fn for fn in ops.COMPARISONS},
    **dict.fromkeys(("divide", "truediv", "true_divide"), BinaryFn.DIV),
    **dict.fromkeys(("pow", "power"), BinaryFn.POW),
    "add": BinaryFn.ADD,
    "subtract": BinaryFn.SUB,
    "multiply": BinaryFn.MUL,
    "maximum": BinaryFn.MAX,
    "minimum": BinaryFn.MIN,
    "squared_difference": BinaryFn.SQUARED_DIFF,
    "floor_div": BinaryFn.FLOOR_DIV,
    "floor_divide": BinaryFn.FLOOR_DIV,
    "logical_and": BinaryFn.AND,
    "logical_or": BinaryFn.OR,
}
_OF_ONE_LIBRARY = {
    "tf": ("truediv", "pow", "squared_difference", "floor_div"),
    "ops": ("absolute", "true_divide", "power", "floor_divide"),
}
_ACTIVATIONS = ("relu", "relu6", "elu", "selu", "silu", "softsign")
_REDUCTIONS = {fn.value: fn for fn in ReduceFn}


def _both(*names: str) -> list[str]:
    """Spell out the names in `tf.math` and in `keras.ops`."""
    in_tf = (f"tf.math.{name}" for name in names if name not in _OF_ONE_LIBRARY["ops"])
    return [*in_tf, *(f"ops.{name}" for name in names if name not in _OF_ONE_LIBRARY["tf"])]


def _name(node: Node) -> str:
    return node.op_type.rpartition(".")[2]


def _either(node: Node, *keys: str) -> str:
    """Return the name that this library has for an argument."""
    return next((key for key in keys if node.has(key)), keys[0])


def _alike(b: Builder, *operands: Value) -> list[Value]:
    """Give numbers from the file, and integers beside floats, the widest type among the operands."""
    dtypes = {x.dtype for x in operands}
    dtype = DType.FLOAT if DType.FLOAT in dtypes else DType.BOOL if dtypes == {DType.BOOL} else DType.INT
    if dtype is DType.INT and DType.UINT8 in dtypes:
        raise NodeError("its uint8 result could wrap around", fix="cast the operands to float32 or int32 first")
    return [b.cast(x, dtype) for x in operands]


@importer(*_both(*_UNARY), any_type=True)
def unary(b: Builder, node: Node, x: Value) -> Value:
    node.option("decimals", (0,), 0)
    return b.unary(_UNARY[_name(node)], x)


@importer(*_both("square"))
def square(b: Builder, node: Node, x: Value) -> Value:
    return b.mul(x, x)


@importer(*_both(*_BINARY), "tf.__operators__.add", names=("y",), any_type=True)
def binary(b: Builder, node: Node, x: Value) -> Value:
    fn = _BINARY[_name(node)]
    return b.binary(fn, *_alike(b, b.cast(x, DType.FLOAT) if fn is BinaryFn.DIV else x, node.tensor(b, "y")))


@importer(*(f"tf.nn.{name}" for name in _ACTIVATIONS))
@importer(*(f"ops.{name}" for name in (*_ACTIVATIONS, "hard_sigmoid", "hard_silu", "hard_tanh", "log_sigmoid")))
def activate(b: Builder, node: Node, x: Value) -> Value:
    for key in ("alpha", "beta"):
        one_of(key, node.real(key, 1), (1,))
    return FUNCTIONS_OF_KERAS_3[_name(node)](b, x)


@importer("tf.nn.leaky_relu", "ops.leaky_relu")
def leaky_relu(b: Builder, node: Node, x: Value) -> Value:
    return b.emit(ops.LeakyRelu(node.real(_either(node, "alpha", "negative_slope"), 0.2)), x)


@importer("tf.nn.gelu", "ops.gelu")
def gelu(b: Builder, node: Node, x: Value) -> Value:
    is_approximate = node.flag("approximate", node.is_keras_3)
    return activations.tanh_gelu(b, x) if is_approximate else b.unary(UnaryFn.GELU, x)


@importer("tf.nn.softmax", "tf.nn.log_softmax", "ops.softmax", "ops.log_softmax")
def softmax(b: Builder, node: Node, x: Value) -> Value:
    axis = normalize_axis(node.integer("axis", None if node.is_keras_3 else -1), x.rank)
    return b.emit(ops.Softmax(axis), x) if _name(node) == "softmax" else log_softmax(b, x, axis)


@importer("tf.clip_by_value", "ops.clip")
def clip(b: Builder, node: Node, x: Value) -> Value:
    low, high = (node.tensor(b, _either(node, f"x_{end}", f"clip_value_{end}")) for end in ("min", "max"))
    return activations.clamped(b, *_alike(b, x, low, high))


@importer("tf.where", "ops.where", names=("x", "y"), any_type=True)
def where(b: Builder, node: Node, condition: Value) -> Value:
    return activations.chosen(b, condition, *_alike(b, node.tensor(b, "x"), node.tensor(b, "y")))


@importer("tf.cast", "ops.cast", any_type=True)
def cast(b: Builder, node: Node, x: Value) -> Value:
    name = node.choice("dtype", ("float16", "float32", "float64", "int32", "int64", "bool"))
    return b.cast(x, graph_type(name))


@importer("tf.identity", "tf.stop_gradient", "tf.convert_to_tensor", "ops.stop_gradient", any_type=True)
def unchanged(b: Builder, node: Node, x: Value) -> Value:
    return x


@importer(*(f"{prefix}{name}" for prefix in ("tf.math.reduce_", "ops.") for name in _REDUCTIONS))
def reduction(b: Builder, node: Node, x: Value) -> Value:
    fn = _REDUCTIONS[_name(node).removeprefix("reduce_")]
    return b.reduce(fn, x, node.integers("axis", range(x.rank)), node.flag("keepdims"))


@importer(*_both("argmax", "argmin"))
def arg_extreme(b: Builder, node: Node, x: Value) -> Value:
    node.accept("output_type")
    axis = node.integer("axis", None if node.is_keras_3 else 0)
    indices = tensorflow_ops.arg_extreme(b, x, axis, _name(node) == "argmax")
    return shapes.unsqueezed(b, indices, [axis]) if node.flag("keepdims") else indices


@importer("tf.math.l2_normalize")
def l2_normalize(b: Builder, node: Node, x: Value) -> Value:
    axes = distinct_axes(node.integers("axis", range(x.rank)), x.rank)
    return normalization.l2_normalized(b, x, axes, node.real("epsilon", 1e-12))


@importer("tf.linalg.matmul", "ops.matmul", names=("b",))
def matmul(b: Builder, node: Node, x: Value) -> Value:
    y = b.cast(node.tensor(b, "b"), DType.FLOAT)
    return b.matmul(*(tensorflow_ops.matrices(b, m, node.flag(f"transpose_{k}")) for m, k in ((x, "a"), (y, "b"))))


@importer("tf.shape", "tf.shape_v2", any_type=True)
def shape_of(b: Builder, node: Node, x: Value) -> Value:
    node.accept("out_type")
    return b.constant(x.shape, DType.INT)


@importer("tf.reshape", "ops.reshape", any_type=True)
def reshape(b: Builder, node: Node, x: Value) -> Value:
    return b.reshape(x, node.integers(_either(node, "shape", "newshape")))


@importer("tf.transpose", "ops.transpose", any_type=True)
def transpose(b: Builder, node: Node, x: Value) -> Value:
    node.accept("conjugate")
    return b.transpose(x, distinct_axes(node.integers(_either(node, "perm", "axes"), range(x.rank)[::-1]), x.rank))


@importer("tf.expand_dims", "ops.expand_dims", any_type=True)
def expand_dims(b: Builder, node: Node, x: Value) -> Value:
    return shapes.unsqueezed(b, x, node.integers("axis"))


@importer("tf.squeeze", "ops.squeeze", any_type=True)
def squeeze(b: Builder, node: Node, x: Value) -> Value:
    return shapes.squeezed(b, x, node.integers("axis", ()) or None)


@importer("tf.concat", "ops.concatenate", any_type=True)
def concatenate(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return b.concat(_alike(b, first, *rest), node.integer("axis"))


@importer("tf.stack", "ops.stack", any_type=True)
def stack(b: Builder, node: Node, first: Value, *rest: Value) -> Value:
    return shapes.stack(b, _alike(b, first, *rest), node.integer("axis", 0))


@importer("tf.unstack", "ops.unstack", any_type=True)
def unstack(b: Builder, node: Node, x: Value) -> list[Value]:
    node.accept("num")
    return shapes.unstack(b, x, node.integer("axis", 0))


@importer("tf.split", "ops.split", any_type=True)
def split(b: Builder, node: Node, x: Value) -> list[Value]:
    """A list gives the parts' sizes to TensorFlow, and where they start to Keras 3."""
    key, axis = _either(node, "num_or_size_splits", "indices_or_sections"), node.integer("axis", 0)
    listed = node.integers(key)
    if not isinstance(known(node.stored(key)), list):
        return tensorflow_ops.split_evenly(b, x, b.constant(axis), listed[0])
    sizes = np.diff([0, *listed, x.shape[axis]]) if node.is_keras_3 else np.array(listed)
    return tensorflow_ops.split_sized(b, x, b.constant(sizes), b.constant(axis), len(sizes))


@importer("tf.tile", "ops.tile", any_type=True)
def tile(b: Builder, node: Node, x: Value) -> Value:
    return shapes.tiled(b, x, node.integers(_either(node, "multiples", "repeats")))


@importer("tf.pad", "ops.pad", names=("constant_values",), any_type=True)
def pad(b: Builder, node: Node, x: Value) -> Value:
    widths, mode = node.tensor(b, _either(node, "paddings", "pad_width")), node.text("mode", "constant").upper()
    filler = b.constant(node.real("constant_values", 0))
    if one_of("mode", mode, ("CONSTANT", "REFLECT", "SYMMETRIC")) == "CONSTANT":
        return tensorflow_ops.pad(b, x, widths, filler)
    return tensorflow_ops.mirror_pad(b, x, widths, ops.PadMode[mode])


@importer("tf.__operators__.getitem", "ops.get_item", names=("slice_spec",), any_type=True)
def subscript(b: Builder, node: Node, x: Value) -> Value:
    spec = known(node.stored("slice_spec"))
    items = spec if isinstance(spec, list) else [spec]
    for item in items:
        numbers = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,) * (item is not ...)
        if not all(number is None or type(number) is int for number in numbers):
            raise NodeError("its subscript must be made of constant integers and slices")
    return shapes.subscript(b, x, items)


@importer("tf.nn.depth_to_space", "tf.nn.space_to_depth", any_type=True)
def shuffle(b: Builder, node: Node, x: Value) -> Value:
    recipe = blocks.depth_to_space if _name(node) == "depth_to_space" else blocks.space_to_depth
    is_last = node.choice("data_format", ("NHWC", "NCHW"), "NHWC") == "NHWC"
    return recipe(b, x, node.integer("block_size"), channels_last=is_last)


@importer("tf.image.resize")
def resize(b: Builder, node: Node, x: Value) -> Value:
    node.option("preserve_aspect_ratio", (False,), False)
    return resized(b, x, node.sizes("size", 2), node.text("method", "bilinear"), node.flag("antialias"))


@importer("TensorFlowOpLayer", any_type=True)
def tensorflow_op(b: Builder, node: Node, *tensors: Value) -> list[Any]:
    """How TensorFlow 2.0 to 2.3 wrapped an op: its node in JSON, and its constant operands by position."""
    from ncc.compiler.frontends.tensorflow.single_op import import_json_node

    operands, constants = list(tensors), node.stored("constants")
    if not isinstance(constants, dict):
        raise wrong_type("constants", "dictionary")
    for position in sorted(constants, key=int):
        operands.insert(int(position), constant(b, constants[position]))
    return import_json_node(b, node.stored("node_def"), operands)
