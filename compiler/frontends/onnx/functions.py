"""Functions: the model's own, and the bodies that the ONNX standard gives for ops without an importer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, NodeError, printable
from ncc.compiler.frontends.onnx.message import Message
from ncc.compiler.frontends.onnx.model import Attribute, Function, Model, NodeDef, read_attributes, read_function
from ncc.compiler.frontends.onnx.node import Typed
from ncc.compiler.graph import Value

if TYPE_CHECKING:
    from onnx.defs import OpSchema

# Their bodies need ops that can never be compiled, and would be reported in those ops' terms.
UNUSABLE_BODIES = frozenset({"Bernoulli", "Pack", "SequenceMap", "Unpack"})


_FunctionKey = tuple[str, str, str]


def check_inlining(model: Model, nodes: Iterable[NodeDef]) -> None:
    """Refuse recursion, and calls that multiply past the limit, without expanding any."""
    sizes: dict[_FunctionKey, int] = {}
    if sum(_inlined_size(model, node, (), sizes) for node in nodes) > limits.MAX_NODES:
        raise ModelError(f"with its functions inlined, the model passes the limit of {limits.MAX_NODES:,} nodes")


def _inlined_size(
    model: Model, node: NodeDef, callers: tuple[_FunctionKey, ...], sizes: dict[_FunctionKey, int]
) -> int:
    key = node.function_key
    if key not in model.functions:
        return 1
    if key in callers:
        raise ModelError(f"function '{printable(node.qualified_type)}' is recursive, and cannot be inlined")
    if len(callers) >= limits.MAX_FUNCTION_DEPTH:
        raise ModelError(f"functions nest deeper than the limit of {limits.MAX_FUNCTION_DEPTH}")
    if key not in sizes:
        body = model.functions[key].body.all_nodes()
        sizes[key] = 1 + sum(_inlined_size(model, inner, (*callers, key), sizes) for inner in body)
    return sizes[key]


def standard_schema(op_type: str, opset: int) -> OpSchema | None:
    """Return an op's schema if it has a body. This is the only use of the onnx package, which is slow to import."""
    from onnx import defs

    if op_type in UNUSABLE_BODIES or not op_type.isidentifier():
        return None
    try:
        schema = defs.get_schema(op_type, opset)
    except defs.SchemaError:
        return None
    return schema if _body_versions(schema, opset) else None


def _body_versions(schema: OpSchema, opset: int) -> list[tuple[int, bool]]:
    """List the usable bodies, the best last, each as its opset and whether it depends on the node."""
    fixed = [(version, False) for version in schema.function_opset_versions]  # type: ignore[attr-defined]
    dependent = [(version, True) for version in schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    return sorted(fixed + dependent, key=lambda body: (body[0] <= opset, -abs(body[0] - opset)))


def standard_function(
    schema: OpSchema, opset: int, node: NodeDef, attributes: Mapping[str, Attribute], operands: Sequence[Typed | None]
) -> Function:
    import onnx
    from google.protobuf.message import DecodeError

    for name, attribute in schema.attributes.items():
        kind: Any = attribute.type
        if attributes[name].kind != kind.value if name in attributes else attribute.required:
            raise NodeError(f"it needs an attribute '{name}' of type {kind.name}")
    if not schema.min_input <= len(operands) <= schema.max_input or None in operands[: schema.min_input]:
        raise NodeError(f"it has {len(operands)} input(s), which is not a number that the op takes")
    version, depends_on_node = _body_versions(schema, opset)[-1]
    try:
        if depends_on_node:
            inputs = [f"input{index}" if operand else "" for index, operand in enumerate(operands)]
            call = onnx.NodeProto(op_type=node.op_type, input=inputs, output=node.outputs)
            for name, given in attributes.items():
                call.attribute.add().MergeFromString(bytes(given.encoded))
                call.attribute[-1].name = name
            types = [
                onnx.helper.make_tensor_type_proto(x.element.code, x.value.shape).SerializeToString()
                if x and isinstance(x.value, Value)
                else b""
                for x in operands
            ]
            body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)  # type: ignore[attr-defined]
        else:
            body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    except (DecodeError, RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise NodeError(f"the standard gives no meaning to its attributes: {printable(str(error))}") from None
    function = read_function(Message.of(body))
    if not function.body.nodes:
        raise NodeError("the standard gives no meaning to its attributes and operands")
    stated = [item.default_value for item in schema.attributes.values() if item.default_value.name]
    defaults = read_attributes(Message.of(default.SerializeToString()) for default in stated)
    return Function(function.body, version, frozenset(schema.attributes), defaults)
