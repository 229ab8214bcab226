"""Reading a TFLite flatbuffer into plain records. The generated classes verify nothing, so every fault ends here."""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from ncc.compiler import limits
from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.importing.plain import Node as PlainNode
from ncc.compiler.frontends.importing.topology import check_node_count
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.tflite.tensors import Level, Quantization, Sparsity, Tensor
from ncc.compiler.graph import Array
from ncc.compiler.records import NamedTuple

Table = Any  # an instance of a generated class
KIND = "a TensorFlow Lite model"

_SCHEMA_VERSION = 3
_BUILTIN_CODE_SLOT = 10
_MAX_TABLES = 8 * limits.MAX_NODES
_SPARSE_INDICES = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


_OPS, _OPTIONS, _MORE_OPTIONS = map(_names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.BuiltinOptions2))
_TYPES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}


class Node(PlainNode):
    """An operator, named by its first result. Its options are its attributes, in the schema's spelling."""

    def __init__(
        self,
        op_type: str,
        operands: Sequence[Tensor | None],
        results: Sequence[Tensor],
        options: Mapping[str, Any],
        custom_options: bytes | None,
    ) -> None:
        inputs, outputs = ([tensor.name if tensor else "" for tensor in side] for side in (operands, results))
        super().__init__(outputs[0] if outputs else op_type, op_type, inputs, outputs, options)
        self.operands = operands
        self.results = results
        self.custom_options = custom_options  # None for a builtin op

    def operand(self, position: int) -> Tensor:
        """Return the record of an operand that the importer's signature requires."""
        tensor = self.operands[position]
        assert tensor
        return tensor


class Subgraph(NamedTuple):
    tensors: list[Tensor]
    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]


class Model(NamedTuple):
    """The model is subgraph 0. The keys of its signature, if it has one, give the names of tensors."""

    subgraphs: list[Subgraph]
    input_keys: dict[str, str]
    output_keys: dict[str, str]


def read_model(file: ModelFile) -> Model:
    try:
        return _Reader(file).model()
    except (struct.error, TypeError, ValueError, LookupError, OverflowError, AttributeError):
        raise file.damaged(KIND) from None


class _Reader:
    """Many tables may point to one list, so what is read counts against the size of the file."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._bytes = np.frombuffer(file.data, np.uint8)
        self._root = tflite.Model.GetRootAs(file.data)
        self._spare_bytes = 8 * len(file.data)
        self._spare_tables = _MAX_TABLES

    def model(self) -> Model:
        root = self._root
        if root.Version() != _SCHEMA_VERSION:
            raise self._file.damaged(KIND, f"its schema has version {root.Version()}, not {_SCHEMA_VERSION}")
        self._contents = [self._content(buffer) for buffer in self._tables(root, "Buffers")]
        self._op_types = [self._op_type(code) for code in self._tables(root, "OperatorCodes")]
        subgraphs = [self._subgraph(table) for table in self._tables(root, "Subgraphs")]
        check_node_count(sum(len(subgraph.nodes) for subgraph in subgraphs))
        tensors = subgraphs[0].tensors
        signatures = [table for table in self._tables(root, "SignatureDefs") if table.SubgraphIndex() == 0]
        inputs, outputs = (
            {
                self._text(entry.Name()): tensors[entry.TensorIndex()].name
                for signature in signatures[:1]
                for entry in self._tables(signature, side)
                if entry.Name()
            }
            for side in ("Inputs", "Outputs")
        )
        return Model(subgraphs, inputs, outputs)

    def _content(self, buffer: Table) -> Array | None:
        if buffer.Offset() > 1:  # it lies after the flatbuffer
            return self._span(buffer.Offset(), buffer.Size())
        return buffer.DataAsNumpy() if buffer.DataLength() else None

    def _span(self, start: int, size: int) -> Array:
        return self._bytes[start : start + size].reshape(size)

    def _op_type(self, code: Table) -> tuple[str, bool]:
        """Return the name of an op, and whether it is a custom one."""
        # The package's own BuiltinCode() passes over the newer field wherever the older could hold its value.
        number = max(code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags), code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return self._text(code.CustomCode()), True
        return _OPS.get(number, f"builtin {number}"), False

    def _subgraph(self, table: Table) -> Subgraph:
        tensors = [self._tensor(each) for each in self._tables(table, "Tensors")]
        inputs, outputs = (self._indices(table, side) for side in ("Inputs", "Outputs"))
        taken = {""}
        for index in dict.fromkeys([*inputs, *outputs, *range(len(tensors))]):  # names may be absent or repeated
            while tensors[index].name in taken:
                tensors[index] = tensors[index]._replace(name=f"{tensors[index].name or 'tensor'}#{index}")
            taken.add(tensors[index].name)
        nodes = [self._node(each, tensors) for each in self._tables(table, "Operators")]
        return Subgraph(tensors, nodes, [tensors[index] for index in inputs], [tensors[index] for index in outputs])

    def _tensor(self, table: Table) -> Tensor:
        shape, signature = (tuple(self._list(table, field).tolist()) for field in ("Shape", "ShapeSignature"))
        if len(shape) > limits.MAX_TENSOR_RANK:
            raise ValueError
        # An open dimension has the size 1 in `shape`, unless the model's maker chose one.
        sizes = (None if mark < 0 and dim <= 1 else dim for dim, mark in zip(shape, signature or shape, strict=True))
        dtype = _TYPES.get(table.Type(), f"type {table.Type()}")
        quantization = self._quantization(table.Quantization()) if "int" in dtype else None
        sparsity = table.Sparsity() and self._sparsity(table.Sparsity())
        content = self._contents[table.Buffer()] if table.Buffer() else None
        return Tensor(
            self._text(table.Name()), shape, tuple(sizes), dtype, quantization, sparsity, content, table.IsVariable()
        )

    def _quantization(self, table: Table | None) -> Quantization | None:
        if table and table.DetailsType():
            raise ModelError(
                f"{self._file.name} is quantised by blocks or in a way of its own", fix="compile the float model"
            )
        if table is None or not (scales := self._list(table, "Scale")).any():
            return None
        zeros = self._list(table, "ZeroPoint")
        return Quantization(scales, zeros if zeros.size else np.zeros(1), table.QuantizedDimension())

    def _sparsity(self, table: Table) -> Sparsity:
        def indices(kind: int, union: Table | None) -> Array:
            return self._list(_unwrapped(_SPARSE_INDICES[kind], union), "Values").astype(np.int64)

        levels = [
            Level(level.DenseSize(), None, None)
            if level.Format() == tflite.DimensionType.DENSE
            else Level(
                0,
                indices(level.ArraySegmentsType(), level.ArraySegments()),
                indices(level.ArrayIndicesType(), level.ArrayIndices()),
            )
            for level in self._tables(table, "DimMetadata")
        ]
        return Sparsity(self._indices(table, "TraversalOrder"), self._indices(table, "BlockMap"), levels)

    def _node(self, table: Table, tensors: Sequence[Tensor]) -> Node:
        op_type, is_custom = self._op_types[table.OpcodeIndex()]
        operands = [None if index == -1 else tensors[index] for index in self._indices(table, "Inputs", least=-1)]
        results = [tensors[index] for index in self._indices(table, "Outputs")]
        if is_custom:
            return Node(op_type, operands, results, {}, self._list(table, "CustomOptions").tobytes())
        options = self._options(_OPTIONS, table.BuiltinOptionsType(), table.BuiltinOptions())
        options |= self._options(_MORE_OPTIONS, table.BuiltinOptions2Type(), table.BuiltinOptions2())
        return Node(op_type, operands, results, options, None)

    def _options(self, kinds: Mapping[int, str], kind: int, union: Table | None) -> dict[str, Any]:
        """Return an operator's options. One that is newer than the schema gets a name that no importer reads."""
        if not kind or union is None:
            return {}
        if kind not in kinds:
            return {f"options of kind {kind}": True}
        table, (fields, slots) = _unwrapped(getattr(tflite, kinds[kind]), union), _schema(kinds[kind])
        options = {}
        for name, field in fields.items():
            if not hasattr(table, f"{field}AsNumpy"):
                options[name] = getattr(table, field)()
            elif not getattr(table, f"{field}IsNone")():
                options[name] = self._list(table, field).tolist()
        return options | {f"field {slot}": True for slot in range(slots, slots + 4) if union.Offset(4 + 2 * slot)}

    def _tables(self, table: Table, field: str) -> list[Table]:
        count = getattr(table, f"{field}Length")()
        self._charge(4 * count)
        self._spare_tables -= count
        if self._spare_tables < 0:
            raise ModelError(f"{self._file.name} passes the limit of {_MAX_TABLES:,} tensors, buffers and operators")
        item: Callable[[int], Table] = getattr(table, field)
        return [item(index) for index in range(count)]

    def _indices(self, table: Table, field: str, least: int = 0) -> list[int]:
        indices = self._list(table, field).tolist()
        if min(indices, default=0) < least:
            raise IndexError
        return indices

    def _list(self, table: Table, field: str) -> Array:
        items = getattr(table, f"{field}AsNumpy")()
        if isinstance(items, int):  # absent
            return np.zeros(0, np.int32)
        self._charge(items.nbytes)
        return items

    def _text(self, data: bytes | None) -> str:
        self._charge(len(data or b""))
        return (data or b"").decode(errors="backslashreplace")

    def _charge(self, size_bytes: int) -> None:
        self._spare_bytes -= size_bytes
        if self._spare_bytes < 0:
            raise ValueError


def _unwrapped(kind: type, union: Table) -> Table:
    table = kind()
    table.Init(union.Bytes, union.Pos)
    return table


@cache
def _schema(kind: str) -> tuple[dict[str, str], int]:
    """Return the accessor of each option of a generated class, and the number of slots that its table has."""
    generated, slots = getattr(tflite, kind), list[int]()
    sys.modules[generated.__module__].Start(SimpleNamespace(StartObject=slots.append))
    plumbing = re.compile(rf"_|Init$|GetRootAs|{kind}Buffer|.*(AsNumpy|Length|IsNone)$")
    fields = (field for field in vars(generated) if not plumbing.match(field))
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower(): field for field in fields}, slots[0]
