"""The options of custom ops, which are flexbuffers, and the ops that the converter left to TensorFlow."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.graph import Value

_MAX_OPTIONS = 64
_FAULTS = (struct.error, ValueError, TypeError, LookupError, AssertionError, OverflowError)


def numeric_options(node: Node) -> dict[str, float]:
    """Read a flexbuffer map, but nothing nested in it, which could be endless."""
    from flatbuffers import flexbuffers

    try:
        options = flexbuffers.GetRoot(node.custom_options).AsMap
        if len(options) > _MAX_OPTIONS:
            raise ValueError
        items = {options.Keys[index].AsKey: options.Values[index] for index in range(len(options))}
        return {key: item.Value for key, item in items.items() if item.IsInt or item.IsFloat or item.IsBool}
    except _FAULTS:
        raise NodeError("its options are damaged") from None


def is_flex(node: Node) -> bool:
    return node.custom_options is not None and node.op_type.startswith("Flex")


def import_flex(b: Builder, node: Node, operands: Sequence[Value | None]) -> list[Value]:
    """The options are the op's name, then its NodeDef."""
    from flatbuffers import flexbuffers

    from ncc.compiler.frontends.tensorflow.single_op import import_binary_node

    if any(tensor is None or tensor.grid or "complex" in tensor.dtype for tensor in (*node.operands, *node.results)):
        raise NodeError("it is a TensorFlow op on quantised or complex tensors", fix="compile the SavedModel")
    try:
        node_def = bytes(flexbuffers.GetRoot(node.custom_options).AsVector[1].AsStringBytes)
    except _FAULTS:
        raise NodeError("its options are damaged") from None
    return import_binary_node(b, node_def, [operand for operand in operands if operand])
