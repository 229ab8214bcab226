"""A loaded blob, with the calls of both versions. Version 1's run on a pair of FIFOs that the script never sees."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ncc.runtime.blob_files import read_blob
from ncc.runtime.mvncapi import tensors
from ncc.runtime.mvncapi.enums import FifoDataType, FifoOption, FifoType, GraphOption, GraphState, Status
from ncc.runtime.mvncapi.failures import StatusError, as_status, member, not_settable, unsupported
from ncc.runtime.mvncapi.fifo import Fifo
from ncc.runtime.network import Network
from ncc.runtime.ports import Outputs

if TYPE_CHECKING:
    from ncc.runtime.mvncapi.device import Device

_FIXED_OPTIONS = {GraphOption.ITERATIONS: 1, GraphOption.NETWORK_THROTTLE: 0}
_TENSORS_IN_FLIGHT = 2  # in version 1


class Graph:
    def __init__(self, name: str) -> None:
        self._name = name
        self._executors: int | None = None
        self._loaded: tuple[Device, Network] | None = None
        self._stage_count = 0
        self._version = (0, 0)
        self._latest: Future[Outputs] | None = None
        self._queueing = threading.RLock()  # keeps inputs and results in one order
        self._input = Fifo("input", FifoType.HOST_WO)
        self._output = Fifo("output", FifoType.HOST_RO)
        self._blocks = True

    # Version 2

    def allocate(self, device: Device, graph_buffer: bytes) -> None:
        if self._loaded:
            raise StatusError(Status.UNAUTHORIZED, "the graph is allocated already")
        with as_status():
            blob, (header, inputs, outputs, _) = read_blob(graph_buffer)
            if (len(inputs), len(outputs)) != (1, 1):
                raise StatusError(
                    Status.UNSUPPORTED_GRAPH_FILE,
                    f"NCSDK's calls carry one input and one output, and the graph has {len(inputs)} and {len(outputs)}"
                    "\n  fix: choose one of each with -in and -on, or use ncc.runtime.Device",
                )
            self._loaded = device, device._opened().load(blob, streams=self._executors)
        self._stage_count, self._version = header.stage_count, (header.version_major, header.version_minor)
        device._graphs.add(self)

    def allocate_with_fifos(
        self,
        device: Device,
        graph_buffer: bytes,
        input_fifo_type: FifoType = FifoType.HOST_WO,
        input_fifo_num_elem: int = 2,
        input_fifo_data_type: FifoDataType = FifoDataType.FP32,
        output_fifo_type: FifoType = FifoType.HOST_RO,
        output_fifo_num_elem: int = 2,
        output_fifo_data_type: FifoDataType = FifoDataType.FP32,
    ) -> tuple[Fifo, Fifo]:
        source, sink = Fifo("input", input_fifo_type), Fifo("output", output_fifo_type)
        source.set_option(FifoOption.RW_DATA_TYPE, input_fifo_data_type)
        sink.set_option(FifoOption.RW_DATA_TYPE, output_fifo_data_type)
        self.allocate(device, graph_buffer)
        source.allocate(device, tensors.describe(self._network.inputs[0]), input_fifo_num_elem)
        sink.allocate(device, tensors.describe(self._network.outputs[0]), output_fifo_num_elem)
        return source, sink

    def queue_inference(self, input_fifo: Fifo, output_fifo: Fifo) -> None:
        """Start on the oldest input, first waiting while the unread results would fill both FIFOs."""
        network = self._network
        (source,), (sink,) = network.inputs, network.outputs
        for fifo, fifo_type, port in ((input_fifo, FifoType.HOST_WO, source), (output_fifo, FifoType.HOST_RO, sink)):
            fifo._require(fifo_type)
            tensors.check_dims(fifo._graph_tensor, port)
        with self._queueing, as_status():
            output_fifo._wait_for_fewer_results(input_fifo._capacity + output_fifo._capacity)
            values, user_obj = input_fifo._take_input()
            self._latest = network.submit(tensors.to_port(values, source))
            input_fifo._note_running(self._latest, network, output_fifo)
            output_fifo._add_result(self._latest, sink, user_obj)

    def queue_inference_with_fifo_elem(
        self, input_fifo: Fifo, output_fifo: Fifo, input_tensor: NDArray[Any], user_obj: object
    ) -> None:
        with self._queueing:
            input_fifo.write_elem(input_tensor, user_obj)
            self.queue_inference(input_fifo, output_fifo)

    def destroy(self) -> None:
        loaded, self._loaded, self._latest = self._loaded, None, None
        self._input.destroy()
        self._output.destroy()
        if loaded:
            device, network = loaded
            device._graphs.discard(self)
            with as_status():
                network.close()

    def set_option(self, option: GraphOption, value: int) -> None:
        if member(GraphOption, option) is not GraphOption.RW_EXECUTORS_NUM or self._loaded:
            raise not_settable(option)
        self._executors = value

    def get_option(self, option: GraphOption) -> Any:
        match member(GraphOption, option):
            case GraphOption.RO_GRAPH_STATE:
                return self._state.value
            case GraphOption.RO_GRAPH_NAME:
                return self._name
            case GraphOption.RO_CLASS_LIMIT:
                return 1
            case GraphOption.RW_EXECUTORS_NUM:
                return self._network.streams if self._loaded else self._executors or 1
            case GraphOption.RO_DEBUG_INFO:
                error = self._latest.exception() if self._latest and self._latest.done() else None
                return str(error or "")
        network = self._network
        match member(GraphOption, option):
            case GraphOption.RO_TIME_TAKEN:
                with as_status():
                    stages_ms = network.timings().stages_ms if self._latest else ()
                return np.array(stages_ms or [0] * self._stage_count, np.float32)
            case GraphOption.RO_TIME_TAKEN_ARRAY_SIZE:
                return self._stage_count * np.float32().itemsize
            case GraphOption.RO_INPUT_COUNT | GraphOption.RO_OUTPUT_COUNT:
                return 1
            case GraphOption.RO_INPUT_TENSOR_DESCRIPTORS:
                return list(map(tensors.describe, network.inputs))
            case GraphOption.RO_OUTPUT_TENSOR_DESCRIPTORS:
                return list(map(tensors.describe, network.outputs))
            case GraphOption.RO_GRAPH_VERSION:
                return np.array([*self._version, 0, 0], np.uint32)
        raise StatusError(Status.INVALID_PARAMETERS, f"{option} belongs to GetGraphOption")

    # Version 1

    def LoadTensor(self, tensor: NDArray[Any], userobj: object) -> bool:
        with self._queueing:
            if not self._blocks and len(self._output._results) >= _TENSORS_IN_FLIGHT:
                return False
            self._input._write(tensor, userobj, Status.INVALID_PARAMETERS)
            self.queue_inference(self._input, self._output)
        return True

    def GetResult(self) -> tuple[NDArray[Any] | None, Any]:
        if not self._blocks and not self._output.get_option(FifoOption.RO_READ_FILL_LEVEL):
            return None, None
        return self._output.read_elem()

    def SetGraphOption(self, opt: GraphOption, data: int) -> None:
        opt = member(GraphOption, opt)
        if opt is GraphOption.DONT_BLOCK:
            self._blocks = not data
        elif opt not in _FIXED_OPTIONS:
            raise not_settable(opt)
        elif data != _FIXED_OPTIONS[opt]:
            raise unsupported(opt, f"it is always {_FIXED_OPTIONS[opt]}")

    def GetGraphOption(self, opt: GraphOption) -> Any:
        opt = member(GraphOption, opt)
        if opt is GraphOption.DONT_BLOCK:
            return int(not self._blocks)
        if opt in _FIXED_OPTIONS:
            return _FIXED_OPTIONS[opt]
        renamed = {GraphOption.TIME_TAKEN: GraphOption.RO_TIME_TAKEN, GraphOption.DEBUG_INFO: GraphOption.RO_DEBUG_INFO}
        return self.get_option(renamed.get(opt, opt))

    def DeallocateGraph(self) -> None:
        self.destroy()

    def _allocate_for_version_1(self, device: Device, graphfile: bytes) -> None:
        half, fp16 = _TENSORS_IN_FLIGHT // 2, FifoDataType.FP16
        self._input, self._output = self.allocate_with_fifos(
            device, graphfile, FifoType.HOST_WO, half, fp16, FifoType.HOST_RO, half, fp16
        )

    @property
    def _network(self) -> Network:
        if not self._loaded:
            raise StatusError(Status.NOT_ALLOCATED, "the graph is not allocated")
        return self._loaded[1]

    @property
    def _state(self) -> GraphState:
        if not self._latest:
            return GraphState.ALLOCATED if self._loaded else GraphState.CREATED
        return GraphState.WAITING_FOR_BUFFERS if self._latest.done() else GraphState.RUNNING
