"""The blob's inputs and outputs. A port's bytes are always its value in row-major order."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.backends.myriad.format import MAX_RANK, NHWC, Area, BlobPort, DataType, align, plain_order
from ncc.backends.myriad.program.views import Storage, View
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.graph import DType, Origin, Port


def make_ports(ports: Sequence[Port], area: Area) -> tuple[tuple[BlobPort, ...], list[View]]:
    records, views, offset = [], [], 0
    for index, port in enumerate(ports):
        value, kind = port.value, f"{area.name.lower()} '{printable(port.name)}'"
        if not value.size:
            raise ModelError(f"{kind} is empty, with the shape {list(value.shape)}, and a blob has no empty tensors")
        if value.rank > MAX_RANK:
            raise ModelError(f"{kind} has rank {value.rank}, and a blob's ports have at most {MAX_RANK}")
        if not port.name or "\0" in port.name:
            raise ModelError(f"{kind} has a name that a blob cannot store", fix="rename it in the model")
        storage = Storage.of(value.shape, _wire_type(port, area), Origin(port.name, area.name.title()), area)
        storage.port = index
        order = NHWC if port.channels_last and value.rank == 4 else plain_order(len(storage.shape))
        records.append(BlobPort(port.name, offset, storage.dtype, order, storage.shape[::-1], storage.strides[::-1]))
        views.append(storage.view())
        offset = align(offset + records[-1].size_bytes)
    return tuple(records), views


def _wire_type(port: Port, area: Area) -> DataType:
    if port.wire_type:
        return DataType[port.wire_type.name]
    if port.value.dtype is DType.FLOAT:
        return DataType.FP16
    return DataType.U8 if port.value.dtype is DType.UINT8 and area is Area.INPUT else DataType.S32
