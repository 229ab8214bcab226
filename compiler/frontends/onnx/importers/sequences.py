"""Sequences of tensors, which exist only at compile time."""

from __future__ import annotations

from ncc.compiler.builder import Builder, normalize_axis
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_unrolling, known_integer, known_integers
from ncc.compiler.frontends.onnx.elements import Element, element_of
from ncc.compiler.frontends.onnx.node import Narrow, Node, TensorList, Typed, importer
from ncc.compiler.frontends.recipes.shapes import split_by, stack, unstack
from ncc.compiler.graph import Value


def as_tensor(operand: Value | TensorList) -> Value:
    if not isinstance(operand, Value):
        raise NodeError("it is given a sequence, and needs a tensor")
    return operand


def _as_list(operand: Value | TensorList) -> TensorList:
    if isinstance(operand, Value):
        raise NodeError("it is given a tensor, and needs a sequence")
    return operand


def _position(b: Builder, operand: Value | TensorList, items: TensorList, last: int) -> int:
    position = known_integer(b, as_tensor(operand), "position")
    if not -len(items) <= position <= last:
        raise NodeError(f"position {position} lies outside a sequence of {len(items)} tensors")
    return position + len(items) if position < 0 else position


@importer("SequenceEmpty")
def sequence_empty(b: Builder, node: Node) -> Typed:
    return Typed((), element_of(node.integer("dtype", Element.FLOAT.code)))


@importer("SequenceConstruct", narrow=Narrow.KEPT)
def sequence_construct(b: Builder, node: Node, first: Value, *rest: Value) -> Typed:
    return Typed((first, *rest), node.element(0))


@importer("SplitToSequence", narrow=Narrow.KEPT)
def split_to_sequence(b: Builder, node: Node, x: Value, split: Value | None = None) -> Typed:
    axis, keep = normalize_axis(node.integer("axis", 0), x.rank), node.flag("keepdims", True)
    if not split and not keep:
        return Typed(tuple(unstack(b, x, axis)), node.element(0))
    sizes = known_integers(b, split, "split") if split else [1]
    if not split or not split.rank:
        whole, rest = divmod(x.shape[axis], sizes[0])
        check_unrolling(whole)
        sizes = sizes * whole + [rest] * bool(rest)
    return Typed(tuple(split_by(b, x, axis, sizes)), node.element(0))


@importer("SequenceAt", narrow=Narrow.KEPT, takes_lists=True)
def sequence_at(b: Builder, node: Node, sequence: TensorList, position: Value) -> Typed:
    items = _as_list(sequence)
    return Typed(items[_position(b, position, items, len(items) - 1)], node.element(0))


@importer("SequenceInsert", narrow=Narrow.KEPT, takes_lists=True)
def sequence_insert(b: Builder, node: Node, sequence: TensorList, x: Value, position: Value | None = None) -> Typed:
    items = _as_list(sequence)
    index = len(items) if position is None else _position(b, position, items, len(items))
    return Typed((*items[:index], as_tensor(x), *items[index:]), node.element(1))


@importer("SequenceErase", narrow=Narrow.KEPT, takes_lists=True)
def sequence_erase(b: Builder, node: Node, sequence: TensorList, position: Value | None = None) -> Typed:
    items = _as_list(sequence)
    index = _position(b, b.constant(-1) if position is None else position, items, len(items) - 1)
    return Typed(items[:index] + items[index + 1 :], node.element(0))


@importer("SequenceLength", narrow=Narrow.KEPT, takes_lists=True)
def sequence_length(b: Builder, node: Node, sequence: TensorList) -> Typed:
    return Typed(b.constant(len(_as_list(sequence))), Element.INT64)


@importer("ConcatFromSequence", narrow=Narrow.KEPT, takes_lists=True)
def concat_from_sequence(b: Builder, node: Node, sequence: TensorList) -> Typed:
    items, axis, new_axis = _as_list(sequence), node.integer("axis"), node.flag("new_axis")
    return Typed(stack(b, items, axis) if new_axis or not items else b.concat(items, axis), node.element(0))
