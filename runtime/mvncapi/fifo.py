"""Queues of tensors. They live on the host, since the runtime keeps the stick's own FIFOs to itself."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ncc.runtime.mvncapi import tensors
from ncc.runtime.mvncapi.enums import FifoDataType, FifoOption, FifoState, FifoType, Status
from ncc.runtime.mvncapi.failures import StatusError, as_status, member, not_settable, unsupported
from ncc.runtime.mvncapi.tensors import TensorDescriptor
from ncc.runtime.network import Network
from ncc.runtime.ports import Outputs, Port

if TYPE_CHECKING:
    from ncc.runtime.mvncapi.device import Device

_FIXED_OPTIONS = {FifoOption.RW_CONSUMER_COUNT: 1, FifoOption.RW_DONT_BLOCK: 0}


class Fifo:
    """Any thread may call it. Destroying it, or closing its device, ends the calls that wait on it."""

    def __init__(self, name: str, fifo_type: FifoType) -> None:
        self._name = name
        self._type = member(FifoType, fifo_type)
        self._data_type = FifoDataType.FP32
        self._capacity = 0
        self._graph_tensor = self._host_tensor = TensorDescriptor()
        self._device: Device | None = None
        self._changed = threading.Condition()
        self._written: deque[tuple[NDArray[Any], object]] = deque()  # inputs that are not yet queued
        self._running: set[Future[Outputs]] = set()  # the inferences that hold an input of this FIFO
        self._consumer: tuple[Network, Fifo] | None = None  # where the last input went, and its result
        self._results: deque[tuple[Future[Outputs], Port, object]] = deque()

    def allocate(self, device: Device, tensor_desc: TensorDescriptor, n_elem: int) -> None:
        if self._device:
            raise StatusError(Status.UNAUTHORIZED, "the FIFO is allocated already")
        if n_elem < 1 or min(tensors.dims_of(tensor_desc)) < 1:
            raise StatusError(Status.INVALID_PARAMETERS, f"a FIFO cannot hold {n_elem} elements of {tensor_desc}")
        device._opened()
        self._capacity = n_elem
        self._graph_tensor = replace(tensor_desc)
        self._host_tensor = tensors.channel_minor(tensors.dims_of(tensor_desc), self._data_type)
        self._device = device
        device._fifos.add(self)

    def destroy(self) -> None:
        with self._changed:
            if self._device:
                self._device._fifos.discard(self)
            self._device = self._consumer = None
            self._written.clear()
            self._results.clear()
            self._changed.notify_all()

    def write_elem(self, input_tensor: NDArray[Any], user_obj: object) -> None:
        """Add an input, first waiting for room."""
        self._write(input_tensor, user_obj, Status.INVALID_DATA_LENGTH)

    def read_elem(self) -> tuple[NDArray[Any], Any]:
        """Return the oldest result with the object that went with its input, first waiting for one."""
        if self._device:
            self._device._opened()  # a forked child would wait for ever
        with self._changed:
            self._wait(FifoType.HOST_RO, lambda: self._results)
            future, port, user_obj = self._results.popleft()
            self._changed.notify_all()
        with as_status():
            values = future.result()[port.name]
        return tensors.write_tensor(tensors.from_port(values, port), self._host_tensor), user_obj

    def remove_elem(self) -> None:
        raise StatusError(Status.UNSUPPORTED_FEATURE, "NCSDK never implemented remove_elem")

    def set_option(self, option: FifoOption, value: Any) -> None:
        option = member(FifoOption, option)
        if option in _FIXED_OPTIONS:
            if value != _FIXED_OPTIONS[option]:
                raise unsupported(option, f"it is always {_FIXED_OPTIONS[option]}")
        elif option is FifoOption.RW_HOST_TENSOR_DESCRIPTOR:
            self._require(self._type)
            tensors.check_layout(value, tensors.dims_of(self._graph_tensor))
            self._data_type = member(FifoDataType, value.dataType)
            self._host_tensor = replace(value)
        elif option is FifoOption.RW_TYPE and not self._device:
            self._type = member(FifoType, value)
        elif option is FifoOption.RW_DATA_TYPE and not self._device:
            self._data_type = member(FifoDataType, value)
        else:
            raise not_settable(option)

    def get_option(self, option: FifoOption) -> Any:
        option = member(FifoOption, option)
        settings = _FIXED_OPTIONS | {
            FifoOption.RW_TYPE: self._type.value,
            FifoOption.RW_DATA_TYPE: self._data_type.value,
            FifoOption.RO_STATE: (FifoState.ALLOCATED if self._device else FifoState.CREATED).value,
        }
        if option in settings:
            return settings[option]
        if option is FifoOption.RO_NAME:
            return self._name
        with self._changed:
            self._require(self._type)
            return {
                FifoOption.RO_CAPACITY: self._capacity,
                FifoOption.RO_READ_FILL_LEVEL: self._read_level(),
                FifoOption.RO_WRITE_FILL_LEVEL: self._write_level(),
                FifoOption.RO_GRAPH_TENSOR_DESCRIPTOR: replace(self._graph_tensor),
                FifoOption.RO_ELEMENT_DATA_SIZE: self._host_tensor.totalSize,
                FifoOption.RW_HOST_TENSOR_DESCRIPTOR: replace(self._host_tensor),
            }[option]

    def _read_level(self) -> int:
        return min(sum(1 for _ in takewhile(lambda result: result[0].done(), self._results)), self._capacity)

    def _write_level(self) -> int:
        """As on a stick, an input counts until its result has a place in the output FIFO.

        Scripts queue while this is below the capacity, so it is at the capacity whenever they would have to wait.
        """
        held = sum(not future.done() for future in self._running)
        if self._consumer:
            network, sink = self._consumer
            with sink._changed:
                held = self._capacity if network._is_full else max(held, len(sink._results) - sink._read_level())
        return min(len(self._written) + held, self._capacity)

    def _write(self, tensor: NDArray[Any], user_obj: object, wrong_size: Status) -> None:
        self._require(FifoType.HOST_WO)
        values = tensors.read_tensor(tensor, self._host_tensor, wrong_size)
        with self._changed:
            self._wait(FifoType.HOST_WO, lambda: len(self._written) < self._capacity)
            self._written.append((values, user_obj))

    def _take_input(self) -> tuple[NDArray[Any], object]:
        with self._changed:
            if not self._written:
                raise StatusError(Status.UNAUTHORIZED, "the input FIFO is empty: call write_elem first")
            self._changed.notify_all()
            return self._written.popleft()

    def _wait_for_fewer_results(self, limit: int) -> None:
        with self._changed:
            self._wait(FifoType.HOST_RO, lambda: len(self._results) < limit)

    def _note_running(self, future: Future[Outputs], network: Network, sink: Fifo) -> None:
        with self._changed:
            self._consumer = network, sink
            self._running = {future, *(other for other in self._running if not other.done())}

    def _add_result(self, future: Future[Outputs], port: Port, user_obj: object) -> None:
        with self._changed:
            self._results.append((future, port, user_obj))
            self._changed.notify_all()

    def _wait(self, fifo_type: FifoType, condition: Callable[[], object]) -> None:
        self._require(fifo_type)
        self._changed.wait_for(lambda: not self._device or condition())
        self._require(fifo_type)

    def _require(self, fifo_type: FifoType) -> None:
        if not self._device:
            raise StatusError(Status.NOT_ALLOCATED, "the FIFO is not allocated")
        if self._type is not fifo_type:
            raise StatusError(Status.UNAUTHORIZED, f"this needs a FIFO of {fifo_type}, and got one of {self._type}")
