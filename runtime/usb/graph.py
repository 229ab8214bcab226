"""A blob on a stick, with its two FIFOs: loading, inference, timings and unloading."""

from __future__ import annotations

import struct
import time
from collections import deque
from functools import partial

from ncc.backends.myriad.format import HEADER_BYTES, Header
from ncc.compiler.errors import DeviceError, NccError
from ncc.runtime.driver import Bytes, Completion, Timings
from ncc.runtime.errors import DeviceMemoryError, RefusedError
from ncc.runtime.usb.commands import (
    DESCRIPTOR,
    FIFO_COMMAND,
    GRAPH_COMMAND,
    OUTPUT_WINDOW_BYTES,
    SHORT_COMMAND,
    STOP_WORD,
    WORD,
    GraphCommand,
    Status,
    status_name,
)
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.usb.monitors import Monitors
from ncc.runtime.usb.resources import Share
from ncc.runtime.usb.streams import Stream
from ncc.runtime.usb.worker import Worker

_REPLIES_TO_ALLOCATE = 3  # the input's descriptor, the output's, and the number of stages
_FLOAT_BYTES = 4


class Graph:
    """`submit`, `timings`, `unload` and `discard` are for any thread. The sequences behind them run in the worker."""

    def __init__(
        self, monitors: Monitors, worker: Worker, graph_id: int, header: Header, share: Share, timeout: float
    ) -> None:
        self.streams = share.streams
        self.capacity = share.elements
        self.size_bytes = share.size_bytes
        self.opened_bytes = 0  # in the streams that `allocate` has opened so far
        self.is_loaded = False
        self.running: deque[Completion] = deque()  # results carry no tag, and come in the order of the inputs
        self.started_at = self.result_at = 0.0  # when it last stopped being idle, and last gave a result
        self._monitors = monitors
        self._link = monitors.link
        self._worker = worker
        self._id = graph_id
        self._fifo_ids = 2 * graph_id, 2 * graph_id + 1
        self._trigger_command = GRAPH_COMMAND.pack(GraphCommand.TRIGGER, graph_id, b"", *self._fifo_ids, 0)
        self._header = header
        self._timeout = timeout

    def submit(self, area: Bytes, done: Completion) -> None:
        try:
            self._worker.post(partial(self._trigger, area, done))
        except DeviceError as error:
            done(error)

    def timings(self) -> Timings:
        return self._worker.call(self._read_timings)

    def unload(self) -> None:
        if self.is_loaded and not self._link.failure:
            self._worker.call(self.deallocate)

    def discard(self) -> None:
        def deallocate_if_linked() -> None:
            if not self._link.failure:
                self.deallocate()

        self._worker.offer(deallocate_if_linked)

    def abandon(self) -> None:
        """Give the link's failure to every inference in flight."""
        while (error := self._link.failure) and (done := self._oldest()):
            done(error)

    def allocate(self, blob: bytes) -> None:
        """After a refusal we do as Intel's host does, and leave what was allocated until the stick is reset."""
        self._buffer = self._open(f"graphBuffer{self._id}", len(blob))
        fields = self._id, self._buffer.name.encode(), 0, 0, self.streams

        self._monitors.send(GRAPH_COMMAND, GraphCommand.VERIFY, *fields)
        self._link.write(self._buffer, blob[:HEADER_BYTES], DEADLINES.command)
        self._expect_success(GraphCommand.VERIFY)

        self._monitors.send(GRAPH_COMMAND, GraphCommand.ALLOCATE, *fields)
        self._link.write(self._buffer, blob, DEADLINES.command)
        self._expect_success(GraphCommand.ALLOCATE)  # first, as a refusal may come without the descriptors
        self._link.wait(lambda: len(self._buffer.packets) >= _REPLIES_TO_ALLOCATE, "descriptors", DEADLINES.command)
        input_descriptor = self._descriptor(self._header.input_bytes)
        output_descriptor = self._descriptor(self._header.output_bytes)
        self._buffer.packets.clear()

        self._command(GRAPH_COMMAND, GraphCommand.ALLOCATION_VERIFY, *fields)
        input_id, output_id = self._fifo_ids
        self._input = self._fifo(input_id, self._header.input_bytes * self.capacity, input_descriptor, is_input=True)
        self._output = self._fifo(output_id, OUTPUT_WINDOW_BYTES, output_descriptor, is_input=False)
        self._output.deliver = self._take_result
        self.is_loaded = True

    def deallocate(self) -> None:
        if not self.is_loaded:
            return
        self._await_room(self.capacity)
        self.is_loaded = False
        self._link.write(self._input, STOP_WORD, DEADLINES.command)
        for fifo_id, stream in zip(self._fifo_ids, (self._input, self._output)):
            self._command(SHORT_COMMAND, GraphCommand.BUFFER_DEALLOCATE, fifo_id)
            self._link.close(stream)
        self._command(GRAPH_COMMAND, GraphCommand.DEALLOCATE, self._id, b"", 0, 0, 0)
        self._link.close(self._buffer)

    def _open(self, name: str, window_bytes: int) -> Stream:
        stream = self._link.open(name, window_bytes)
        self.opened_bytes += stream.window_bytes
        return stream

    def _descriptor(self, size_bytes: int) -> bytes:
        packet = bytes(self._buffer.packets.popleft())
        if len(packet) != DESCRIPTOR.size or DESCRIPTOR.unpack(packet) != (size_bytes,):
            raise self._link.fail(self._link.violation(f"its descriptor is not that of {size_bytes:,} bytes"))
        return packet

    def _fifo(self, fifo_id: int, window_bytes: int, descriptor: bytes, is_input: bool) -> Stream:
        stream = self._open(f"FIFO{fifo_id}", window_bytes)
        fields = fifo_id, stream.name.encode(), self.capacity, descriptor, not is_input, is_input
        self._command(FIFO_COMMAND, GraphCommand.BUFFER_ALLOCATE, *fields)
        return stream

    def _command(self, layout: struct.Struct, command: GraphCommand, *fields: object) -> None:
        self._monitors.send(layout, command, *fields)
        self._expect_success(command)

    def _expect_success(self, command: GraphCommand) -> None:
        if status := self._monitors.status(command):
            raise self._refusal(command, status)

    def _refusal(self, command: GraphCommand, status: int) -> RefusedError:
        kind = DeviceMemoryError if status == Status.OUT_OF_MEMORY else RefusedError
        if command in (GraphCommand.VERIFY, GraphCommand.ALLOCATE, GraphCommand.ALLOCATION_VERIFY):
            return kind(
                f"stick {self._link.name} refused the blob at {command.name}: {status_name(status)}",
                fix="check that it was compiled for this stick, and see what `ncc inspect BLOB` finds in it",
            )
        return kind(f"stick {self._link.name} refused {command.name}: {status_name(status)}")

    def _await_room(self, elements: int) -> None:
        """Wait until this many elements of the FIFOs are free. The watchdog ends a stall before this deadline does."""
        seconds = self._timeout * self.capacity * self._monitors.capabilities.max_graphs
        self._link.wait(lambda: len(self.running) + elements <= self.capacity, "a result", seconds)

    def _trigger(self, area: Bytes, done: Completion) -> None:
        try:
            if len(self.running) >= self.capacity:
                self._await_room(1)
            if not self.is_loaded:
                raise DeviceError("the network is closed")
        except NccError as error:
            done(error)
            return
        if not self.running:
            self.started_at = time.monotonic()
        self.running.append(done)
        try:
            self._monitors.trigger(self._input, area, self._trigger_command, self._timeout)
        except NccError:
            self.abandon()

    def _take_result(self, packet: Bytes) -> None:
        if len(packet) != self._header.output_bytes:
            raise self._link.violation(f"its result has {len(packet):,} bytes, not {self._header.output_bytes:,}")
        self.result_at = time.monotonic()
        done = self._oldest()
        failure = self._link.failure  # if so, `abandon` may have just taken the inference that this result is for
        if done:
            done(failure or packet)
        elif not failure:
            raise self._link.violation("it sent a result that nobody asked for")

    def _oldest(self) -> Completion | None:
        try:
            return self.running.popleft()  # atomic, so that each inference ends once whichever thread ends it
        except IndexError:
            return None

    def _read_timings(self) -> Timings:
        command = GraphCommand.GET_TIMING_DATA
        self._monitors.send(SHORT_COMMAND, command, self._id)
        packet = self._link.read(self._monitors.graphs, "the timings", DEADLINES.command)
        if len(packet) == WORD.size:
            raise self._refusal(command, *WORD.unpack(packet))
        if not packet or len(packet) % _FLOAT_BYTES:
            raise self._link.fail(self._link.violation(f"its timings have {len(packet)} bytes"))
        self._expect_success(command)
        *stages_ms, receive_ms, total_ms = struct.unpack(f"<{len(packet) // _FLOAT_BYTES}f", packet)
        return Timings(tuple(stages_ms), receive_ms, total_ms, measured=True)
