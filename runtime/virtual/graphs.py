"""The graph monitor: blobs, FIFOs and inference."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple, TypeVar

from ncc.compiler.errors import NccError
from ncc.runtime.simulator import Simulator
from ncc.runtime.virtual.commands import Command
from ncc.runtime.virtual.record import ViolationError
from ncc.runtime.virtual.tasks import Scheduler, Task
from ncc.runtime.virtual.xlink import Board, Link

MONITOR = "graphMonitor"
MONITOR_WINDOW_BYTES = 2**20
HEADER_BYTES = 132
STOP_WORD = bytes.fromhex("adde0000")
_STAGE_MS = 0.25  # made up: stage n is said to take n times this, so that a test can tell the stages apart
_RECEIVE_MS = 0.125

Submit = Callable[[Callable[[], bytes]], "Future[bytes]"]
_Item = TypeVar("_Item")


class _Status(IntEnum):
    SUCCESS = 0
    UNSUPPORTED_NETWORK_ELEMENT = 3
    OUT_OF_RESOURCES = 5
    OUT_OF_MEMORY = 10


class _Header(NamedTuple):
    """The first words of a blob's header, which starts at byte 52."""

    magic: int
    file_bytes: int
    major: int
    minor: int
    input_count: int
    output_count: int
    stage_count: int
    input_bytes: int
    output_bytes: int
    batch: int
    scratch_bytes: int
    slices: int
    shaves: int
    has_hardware_stage: int


@dataclass
class _Fifo:
    stream: str
    descriptor: bytes
    host_writes: bool
    window_bytes: int
    pending: int = 0  # inferences that are triggered and not yet sent


@dataclass
class _Graph:
    stream: str
    executors: int
    header_bytes: bytes
    header: _Header
    simulator: Simulator | None = None
    holds_blob: bool = False
    scratch_bytes: int | None = None  # set once ALLOCATION_VERIFY has passed
    jobs: deque[tuple[bytes, _Fifo, _Fifo]] = field(default_factory=deque)


class GraphMonitor:
    def __init__(self, board: Board, link: Link, scheduler: Scheduler, submit: Submit, myriad_x: bool) -> None:
        self._board = board
        self._faults = board.faults
        self._link = link
        self._scheduler = scheduler
        self._submit = submit
        self._myriad_x = myriad_x
        self._graphs: dict[int, _Graph] = {}
        self._fifos: dict[int, _Fifo] = {}
        self._ids_used: set[tuple[str, int]] = set()
        self._commands: deque[tuple[Command, int]] = deque()
        self._is_busy = False

    @property
    def used_bytes(self) -> int:
        """Blobs and input FIFOs live in the streams that the host opens; scratch and output FIFOs come on top."""
        return (
            sum(stream.host_window_bytes for stream in self._link.streams.values())
            + sum(graph.scratch_bytes or 0 for graph in self._graphs.values())
            + sum(fifo.window_bytes for fifo in self._fifos.values() if not fifo.host_writes)
        )

    @property
    def free_bytes(self) -> int:
        return self._faults.memory_bytes - self.used_bytes

    def accept(self, command: Command, refusal: int) -> None:
        if self._is_busy or self._link.streams[MONITOR].sent_sizes:
            raise ViolationError(f"{command.name} comes before the status of the last command is released")
        self._is_busy = True
        self._commands.append((command, refusal))

    def serve(self) -> Task[None]:
        handlers: dict[str, Callable[[Command, int], Task[int]]] = {
            "VERIFY": self._verify,
            "ALLOCATE": self._allocate,
            "BUFFER_ALLOCATE": self._allocate_fifo,
            "GET_TIMING_DATA": self._send_timings,
            "GET_DEBUG_DATA": self._send_debug_text,
            "BUFFER_DEALLOCATE": self._deallocate_fifo,
            "DEALLOCATE": self._deallocate,
        }
        while True:
            yield from self._link.read(MONITOR)
            command, refusal = self._commands.popleft()
            if self._faults.releases == "early":
                self._link.release(MONITOR)
            yield from self._link.open(MONITOR, MONITOR_WINDOW_BYTES)
            if command.name == "TRIGGER":
                status = refusal or self._trigger(command)
            elif command.name == "ALLOCATION_VERIFY":
                status = refusal or self._allocate_scratch(command)
            else:
                status = yield from handlers[command.name](command, refusal)
            yield from self._link.write(MONITOR, struct.pack("<I", status))
            self._is_busy = False
            if self._faults.releases != "early":
                self._link.release(MONITOR)

    # Loading

    def _verify(self, command: Command, refusal: int) -> Task[int]:
        self._claim_id("graph", command)
        packet = yield from self._link.read(command.stream)
        self._link.release(command.stream)
        if len(packet) != HEADER_BYTES:
            raise ViolationError(f"VERIFY is followed by {len(packet)} bytes instead of {HEADER_BYTES}")
        header = _Header(*struct.unpack_from("<14I", packet, 52))
        if refusal:
            return refusal
        if (header.magic, header.major, header.minor) != (9709, 6 if self._myriad_x else 5, 0):
            return _Status.UNSUPPORTED_NETWORK_ELEMENT
        if header.has_hardware_stage and not self._myriad_x:
            return _Status.UNSUPPORTED_NETWORK_ELEMENT
        shaves, slices = (16, 19) if self._myriad_x else (12, 12)
        executors = command.executors
        if not 1 <= executors <= self._faults.max_executors:
            raise ViolationError(f"{executors} executors, of at most {self._faults.max_executors}")
        if executors * header.shaves > shaves or executors * header.slices > slices:
            raise ViolationError(f"{executors} executors of {header.shaves} SHAVEs and {header.slices} slices")
        if len(self._graphs) >= self._faults.max_graphs:
            return _Status.OUT_OF_RESOURCES
        self._graphs[command.id] = _Graph(command.stream, executors, packet, header)
        return _Status.SUCCESS

    def _allocate(self, command: Command, refusal: int) -> Task[int]:
        graph = self._graph_to_load(command)
        blob = yield from self._link.read(graph.stream)
        if graph.simulator or not blob.startswith(graph.header_bytes) or len(blob) < graph.header.file_bytes:
            raise ViolationError("ALLOCATE is not followed by the whole blob that was verified, once")
        status = refusal
        try:
            graph.simulator = Simulator(blob, self._faults.engine)
        except NccError:
            status = status or _Status.UNSUPPORTED_NETWORK_ELEMENT
        graph.holds_blob = not status and self._faults.releases != "early"
        if not graph.holds_blob:
            self._link.release(graph.stream)
        if not status or self._faults.describes_refused_blob:
            yield from self._link.open(graph.stream, 64)
            for packet in (*self._descriptors(graph), struct.pack("<I", graph.header.stage_count)):
                yield from self._link.write(graph.stream, packet)
        if status:
            del self._graphs[command.id]
        return status

    def _allocate_scratch(self, command: Command) -> int:
        graph = self._graph_to_load(command)
        if not graph.simulator or graph.scratch_bytes is not None:
            raise ViolationError("ALLOCATION_VERIFY does not follow ALLOCATE")
        scratch_bytes = graph.executors * graph.header.scratch_bytes
        if scratch_bytes > self.free_bytes:
            return _Status.OUT_OF_MEMORY
        graph.scratch_bytes = scratch_bytes
        self._scheduler.start(self._execute(command.id, graph, graph.simulator))
        return _Status.SUCCESS

    def _allocate_fifo(self, command: Command, refusal: int) -> Task[int]:
        self._claim_id("FIFO", command)
        side = 0 if command.host_writes else 1
        if not command.elements or all(command.descriptor != self._descriptors(g)[side] for g in self._graphs.values()):
            raise ViolationError(f"FIFO {command.id} has no elements, or a descriptor that the device did not send")
        elements = 1 if self._faults.tight_streams else command.elements
        element_bytes = int.from_bytes(command.descriptor[16:], "little")
        fifo = _Fifo(command.stream, command.descriptor, command.host_writes, elements * element_bytes)
        if refusal:
            return refusal
        if len(self._fifos) >= self._faults.max_fifos:
            return _Status.OUT_OF_RESOURCES
        if not fifo.host_writes and fifo.window_bytes > self.free_bytes:
            return _Status.OUT_OF_MEMORY
        self._fifos[command.id] = fifo
        if not fifo.host_writes and self._faults.opens_streams != "late":
            yield from self._link.open(fifo.stream, fifo.window_bytes)
        return _Status.SUCCESS

    # Running

    def _trigger(self, command: Command) -> int:
        graph = _look_up(self._graphs, command.id, command)
        source, sink = (_look_up(self._fifos, fifo_id, command) for fifo_id in command.fifo_ids)
        if graph.scratch_bytes is None:
            raise ViolationError("TRIGGER before ALLOCATION_VERIFY has passed")
        if (
            (source.descriptor, sink.descriptor) != self._descriptors(graph)
            or sink.host_writes
            or not source.host_writes
        ):
            raise ViolationError(f"the FIFOs of '{command.text}' do not suit the graph")
        unread = self._link.streams[source.stream].unread
        if not unread or len(unread[0]) != graph.header.input_bytes:
            raise ViolationError(f"TRIGGER does not follow an input of {graph.header.input_bytes} bytes")
        source.pending += 1
        sink.pending += 1
        graph.jobs.append((unread.popleft(), source, sink))
        return _Status.SUCCESS

    def _execute(self, graph_id: int, graph: _Graph, simulator: Simulator) -> Task[None]:
        while True:
            yield lambda: graph.jobs or graph_id not in self._graphs
            if not graph.jobs:
                return
            tensor, source, sink = graph.jobs[0]
            if self._faults.releases == "early":
                self._link.release(source.stream)
            future = self._submit(partial(simulator.run, tensor))
            if self._faults.inference_s:
                yield from self._scheduler.sleep(self._faults.inference_s)
            yield future.done
            if error := future.exception():
                raise ViolationError(f"the blob cannot be run: {error}")
            if self._faults.releases != "early":
                self._link.release(source.stream)
            self._board.reach("RESULT")
            yield from self._link.open(sink.stream, sink.window_bytes)
            yield from self._link.write(sink.stream, future.result())
            graph.jobs.popleft()
            source.pending -= 1
            sink.pending -= 1

    def _send_timings(self, command: Command, refusal: int) -> Task[int]:
        stages_ms = _stage_times(_look_up(self._graphs, command.id, command))
        times = *stages_ms, _RECEIVE_MS, sum(stages_ms)
        yield from self._link.write(MONITOR, struct.pack(f"<{len(times)}f", *times))
        return refusal

    def _send_debug_text(self, command: Command, refusal: int) -> Task[int]:
        _look_up(self._graphs, command.id, command)
        yield from self._link.write(MONITOR, b"virtual stick".ljust(120, b"\0"))
        return refusal

    # Unloading

    def _deallocate_fifo(self, command: Command, refusal: int) -> Task[int]:
        fifo = _look_up(self._fifos, command.id, command)
        stream = self._link.streams.get(fifo.stream)
        if stream is None or fifo.pending or stream.sent_sizes:
            raise ViolationError(f"FIFO {command.id} is deallocated with results outstanding, or after its stream")
        if fifo.host_writes and (not stream.unread or stream.unread[-1] != STOP_WORD):
            raise ViolationError(f"FIFO {command.id} is deallocated without the stop word")
        while stream.unread:
            stream.unread.popleft()
            self._link.release(fifo.stream)
        del self._fifos[command.id]
        yield from self._link.close(fifo.stream)
        return refusal

    def _deallocate(self, command: Command, refusal: int) -> Task[int]:
        graph = _look_up(self._graphs, command.id, command)
        if graph.jobs:
            raise ViolationError(f"graph {command.id} is deallocated while it runs")
        if graph.holds_blob:
            self._link.release(graph.stream)
        del self._graphs[command.id]
        yield from self._link.close(graph.stream)
        return refusal

    def _descriptors(self, graph: _Graph) -> tuple[bytes, bytes]:
        describe = partial(struct.pack, "<5I", *self._faults.descriptor_dims)
        return describe(graph.header.input_bytes), describe(graph.header.output_bytes)

    def _claim_id(self, kind: str, command: Command) -> None:
        if (kind, command.id) in self._ids_used:
            raise ViolationError(f"{kind} id {command.id} is used a second time")
        self._ids_used.add((kind, command.id))
        if command.stream not in self._link.streams:
            raise ViolationError(f"{command.name} names {command.stream}, which is not open")

    def _graph_to_load(self, command: Command) -> _Graph:
        graph = _look_up(self._graphs, command.id, command)
        if (command.stream, command.executors) != (graph.stream, graph.executors):
            raise ViolationError(f"'{command.text}' disagrees with VERIFY")
        return graph


def _stage_times(graph: _Graph) -> list[float]:
    return [_STAGE_MS * (index + 1) for index in range(graph.header.stage_count)]


def _look_up(table: dict[int, _Item], key: int, command: Command) -> _Item:
    if key not in table:
        raise ViolationError(f"'{command.text}' names a graph or FIFO that does not exist")
    return table[key]
