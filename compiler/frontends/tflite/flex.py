"""Ops that the converter left to TensorFlow. Their options are a flexbuffer list: the op's name, then its NodeDef."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.tflite.reader import Node
from ncc.compiler.graph import Value

FLEXBUFFER_FAULTS = (struct.error, ValueError, TypeError, LookupError, AssertionError, OverflowError)


def is_flex(node: Node) -> bool:
    return node.custom_options is not None and node.op_type.startswith("Flex")


def translate(b: Builder, node: Node, operands: Sequence[Value | None]) -> list[Value]:
    from flatbuffers import flexbuffers

    from ncc.compiler.frontends.tensorflow.single_op import import_binary_node

    if any(tensor is None or tensor.grid or "complex" in tensor.dtype for tensor in (*node.operands, *node.results)):
        raise NodeError("it is a TensorFlow op on quantised or complex tensors", fix="compile the SavedModel")
    try:
        node_def = bytes(flexbuffers.GetRoot(node.custom_options).AsVector[1].AsStringBytes)
    except FLEXBUFFER_FAULTS:
        raise NodeError("its options are damaged") from None
    return import_binary_node(b, node_def, [operand for operand in operands if operand])
