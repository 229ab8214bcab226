"""One TensorFlow node that a model of another format carries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.frontends.importing.refusals import CUT_EITHER
from ncc.compiler.frontends.tensorflow.importers import IMPORTERS
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.schema import TYPES, Message
from ncc.compiler.graph import Value


def import_json_node(b: Builder, stored: Any, operands: Sequence[Value]) -> list[Value]:
    try:
        attributes = [{"key": key, "value": value} for key, value in stored.get("attr", {}).items()]
        proto = json_format.ParseDict({"op": stored["op"], "attr": attributes}, TYPES["NodeDef"]())
    except (json_format.ParseError, AttributeError, KeyError, TypeError):
        raise NodeError("its TensorFlow node is damaged") from None
    return _import(b, proto, operands)


def import_binary_node(b: Builder, data: bytes, operands: Sequence[Value]) -> list[Value]:
    try:
        proto = TYPES["NodeDef"].FromString(data)
    except DecodeError:
        raise NodeError("its TensorFlow node is damaged") from None
    return _import(b, proto, operands)


def _import(b: Builder, proto: Message, operands: Sequence[Value]) -> list[Value]:
    if proto.op == "Identity":
        return list(operands)
    is_plain = proto.op in IMPORTERS and not proto.op.startswith(("RandomUniform", "TensorList"))
    results = IMPORTERS[proto.op](b, Node(proto, (), (), b""), operands) if is_plain else []
    tensors = [result for result in results if isinstance(result, Value)]
    if not tensors or len(tensors) < len(results):
        fix = "compile the model as a SavedModel" if proto.op in IMPORTERS else CUT_EITHER
        raise NodeError(f"ncc has no lowering for TensorFlow's {printable(proto.op)} in this format", fix=fix)
    return tensors
