"""The lists that recurrent layers and map_fn keep their steps in. Once loops are unrolled, every index is known."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.compiler import limits
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import known_integer, known_integers
from ncc.compiler.frontends.recipes.shapes import stack, unstack
from ncc.compiler.frontends.tensorflow.node import Node
from ncc.compiler.frontends.tensorflow.registry import Operand, TensorList, importer
from ncc.compiler.graph import Value


@importer("TensorListReserve")
def reserve(b: Builder, node: Node, element_shape: Value, count: Value) -> TensorList:
    return TensorList((None,) * _length(known_integer(b, count, "length")))


@importer("EmptyTensorList")
def empty(b: Builder, node: Node, element_shape: Value, max_count: Value) -> TensorList:
    return TensorList(())


@importer("TensorListFromTensor")
def from_tensor(b: Builder, node: Node, x: Value, element_shape: Value) -> TensorList:
    _length(x.shape[0])
    return TensorList(tuple(unstack(b, x, 0)))


@importer("TensorListGetItem", operand_kinds={0: TensorList})
def get_item(b: Builder, node: Node, items: TensorList, index: Value, element_shape: Value) -> Value:
    return _item(items, known_integer(b, index, "index"))


@importer("TensorListSetItem", operand_kinds={0: TensorList})
def set_item(b: Builder, node: Node, items: TensorList, index: Value, item: Value) -> TensorList:
    node.accept("resize_if_index_out_of_bounds")
    return _written(items, [known_integer(b, index, "index")], [item])


@importer("TensorListPushBack", operand_kinds={0: TensorList})
def push_back(b: Builder, node: Node, items: TensorList, item: Value) -> TensorList:
    return _written(items, [len(items.items)], [item])


@importer("TensorListStack", operand_kinds={0: TensorList})
def stack_items(b: Builder, node: Node, items: TensorList, element_shape: Value) -> Value:
    node.accept("num_elements")
    return stack(b, [_item(items, index) for index in range(max(len(items.items), 1))], 0)


@importer("TensorListConcatV2", operand_kinds={0: TensorList})
def concat_items(b: Builder, node: Node, items: TensorList, *shapes: Value) -> list[Value]:
    """Return the elements joined along their first axis, and the length of each."""
    parts = [_item(items, index) for index in range(max(len(items.items), 1))]
    return [b.concat(parts, 0), b.constant([part.shape[0] for part in parts])]


@importer("TensorListLength", operand_kinds={0: TensorList})
def length(b: Builder, node: Node, items: TensorList) -> Value:
    return b.constant(len(items.items))


# TensorFlow 1 passes a handle and a "flow" scalar that orders the writes. Here the flow carries the contents.


@importer("TensorArrayV3")
def array(b: Builder, node: Node, size: Value) -> list[Operand]:
    node.accept("element_shape", "dynamic_size", "clear_after_read", "identical_element_shapes", "tensor_array_name")
    return [b.constant(0), TensorList((None,) * _length(known_integer(b, size, "length")))]


@importer("TensorArrayReadV3", operand_kinds={2: TensorList})
def array_read(b: Builder, node: Node, handle: Value, index: Value, flow: TensorList) -> Value:
    return _item(flow, known_integer(b, index, "index"))


@importer("TensorArrayWriteV3", operand_kinds={3: TensorList})
def array_write(b: Builder, node: Node, handle: Value, index: Value, item: Value, flow: TensorList) -> TensorList:
    return _written(flow, [known_integer(b, index, "index")], [item])


@importer("TensorArrayScatterV3", operand_kinds={3: TensorList})
def array_scatter(b: Builder, node: Node, handle: Value, indices: Value, x: Value, flow: TensorList) -> TensorList:
    return _written(flow, known_integers(b, indices, "list of indices", _length(x.shape[0])), unstack(b, x, 0))


@importer("TensorArrayGatherV3", operand_kinds={2: TensorList})
def array_gather(b: Builder, node: Node, handle: Value, indices: Value, flow: TensorList) -> Value:
    node.accept("element_shape")
    return stack(b, [_item(flow, index) for index in known_integers(b, indices, "list of indices")], 0)


@importer("TensorArrayConcatV3", operand_kinds={1: TensorList})
def array_concat(b: Builder, node: Node, handle: Value, flow: TensorList) -> list[Value]:
    node.accept("element_shape_except0")
    return concat_items(b, node, flow)


@importer("TensorArraySizeV3", operand_kinds={1: TensorList})
def array_size(b: Builder, node: Node, handle: Value, flow: TensorList) -> Value:
    return length(b, node, flow)


def _length(count: int) -> int:
    if not 0 <= count <= limits.MAX_LOOP_ITERATIONS:
        raise NodeError(f"its list would have {count:,} elements; the limit is {limits.MAX_LOOP_ITERATIONS:,}")
    return count


def _item(items: TensorList, index: int) -> Value:
    item = items.items[index] if 0 <= index < len(items.items) else None
    if item is None:
        raise NodeError(f"it reads element {index} of a list, which was never written")
    return item


def _written(items: TensorList, indices: Sequence[int], values: Sequence[Value]) -> TensorList:
    if min(indices) < 0:
        raise NodeError(f"it writes element {min(indices)} of a list")
    result = [*items.items, *[None] * (_length(max(indices) + 1) - len(items.items))]
    for index, value in zip(indices, values):
        result[index] = value
    return TensorList(tuple(result))
