"""NCSDK's tensors are raw bytes, channel-minor unless a descriptor says otherwise, whatever the model's layout."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncc.runtime.mvncapi.enums import FifoDataType, Status
from ncc.runtime.mvncapi.failures import StatusError, member
from ncc.runtime.ports import Port

_DTYPES: dict[FifoDataType, np.dtype[Any]] = {FifoDataType.FP16: np.dtype("<f2"), FifoDataType.FP32: np.dtype("<f4")}


@dataclass
class TensorDescriptor:
    """Sizes and strides are in bytes, and `dataType` is the number of a `FifoDataType`."""

    n: int = 0
    c: int = 0
    w: int = 0
    h: int = 0
    totalSize: int = 0
    cStride: int = 0
    wStride: int = 0
    hStride: int = 0
    dataType: int = 0


def dims_of(descriptor: TensorDescriptor) -> tuple[int, int, int, int]:
    return descriptor.n, descriptor.h, descriptor.w, descriptor.c


def channel_minor(dims: tuple[int, ...], data_type: FifoDataType) -> TensorDescriptor:
    n, h, w, c = dims
    item = _DTYPES[data_type].itemsize
    return TensorDescriptor(n, c, w, h, n * h * w * c * item, item, c * item, w * c * item, data_type.value)


def describe(port: Port) -> TensorDescriptor:
    """A port that is no image keeps its elements' order, and a vector is all channels."""
    if port.layout == "NCHW":
        n, c, h, w = port.shape
        return channel_minor((n, h, w, c), FifoDataType.FP16)
    *outer, h, w, c = (1, 1, 1, *port.shape)
    return channel_minor((math.prod(outer), h, w, c), FifoDataType.FP16)


def check_dims(descriptor: TensorDescriptor, port: Port) -> None:
    if dims_of(descriptor) != dims_of(describe(port)):
        raise StatusError(Status.INVALID_PARAMETERS, f"a FIFO of {list(dims_of(descriptor))} does not suit {port}")


def check_layout(descriptor: TensorDescriptor, dims: tuple[int, ...]) -> None:
    try:
        if dims_of(descriptor) == dims and min(descriptor.cStride, descriptor.wStride, descriptor.hStride) > 0:
            _view(bytearray(descriptor.totalSize), descriptor)
            return
    except (TypeError, ValueError):
        pass
    raise StatusError(Status.INVALID_PARAMETERS, f"{descriptor} does not hold a tensor of n, h, w, c = {dims}")


def read_tensor(tensor: NDArray[Any], descriptor: TensorDescriptor, wrong_size: Status) -> NDArray[Any]:
    """Return a copy of a script's tensor as NHWC."""
    array = np.asarray(tensor)
    if array.nbytes != descriptor.totalSize or array.dtype.hasobject:
        dtype = _DTYPES[member(FifoDataType, descriptor.dataType)]
        raise StatusError(
            wrong_size,
            f"expected {descriptor.totalSize:,} bytes, as {dtype} {list(dims_of(descriptor))}, "
            f"and got {array.nbytes:,}, as {array.dtype} {list(array.shape)}",
        )
    return _view(array.tobytes(), descriptor)


def write_tensor(values: NDArray[Any], descriptor: TensorDescriptor) -> NDArray[Any]:
    """Return NHWC values as the flat array that a script expects."""
    data = bytearray(descriptor.totalSize)
    view = _view(data, descriptor)
    view[...] = values
    return np.frombuffer(data, view.dtype, len(data) // view.itemsize)


def to_port(values: NDArray[Any], port: Port) -> NDArray[Any]:
    if port.dtype.kind != "f":
        values = np.rint(values).astype(np.int64)
    return values.transpose(0, 3, 1, 2) if port.layout == "NCHW" else values.reshape(port.shape)


def from_port(values: NDArray[Any], port: Port) -> NDArray[Any]:
    return values.transpose(0, 2, 3, 1) if port.layout == "NCHW" else values.reshape(dims_of(describe(port)))


def _view(data: bytes | bytearray, descriptor: TensorDescriptor) -> NDArray[Any]:
    strides = (descriptor.totalSize // descriptor.n, descriptor.hStride, descriptor.wStride, descriptor.cStride)
    return np.ndarray(dims_of(descriptor), _DTYPES[member(FifoDataType, descriptor.dataType)], data, 0, strides)
