"""Serves virtual sticks to libusb.c. As a program, it serves the sticks pickled on stdin until stdin ends."""

import itertools
import pickle
import queue
import selectors
import socket
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

LIST, OPEN, LISTEN, CONFIGURE, CLAIM, RELEASE, RESET, CLOSE, UPLOAD, WRITE = range(10)
ACCESS, NO_DEVICE, NOT_FOUND, BUSY, STALLED = -3, -4, -5, -6, -100
REQUEST = struct.Struct("<3i")
MAX_STICKS = 16


@dataclass(eq=False)
class Connection:
    socket: socket.socket
    received: bytearray = field(default_factory=bytearray)
    unsent: bytearray = field(default_factory=bytearray)
    awaits_room: bool = False
    handle: "Handle | None" = None

    def reply(self, *numbers):
        self.unsent += struct.pack(f"<{len(numbers)}i", *numbers)


@dataclass(eq=False)
class Handle:
    id: int
    stick: object
    enumeration: int
    requests: Connection
    incoming: Connection | None = None
    has_claim: bool = False
    knows_of_stall: bool = False

    @property
    def is_stale(self):
        return self.enumeration != self.stick.enumeration


class Server:
    """One thread runs the sockets and the sticks, and a second the simulator. Both live until `stop`."""

    def __init__(self, path, sticks):
        self.sticks = sticks
        self.handles = {}
        self.handle_ids = itertools.count()
        self.connections = set()
        self.calls = queue.SimpleQueue()
        self.is_running = True
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(path)
        self.listener.listen()
        self.bell, self.clapper = socket.socketpair()
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.listener, selectors.EVENT_READ)
        self.selector.register(self.bell, selectors.EVENT_READ)
        self.simulator = ThreadPoolExecutor(1, "virtual-stick-simulator")
        self.simulator.submit(int).result()  # starts the thread now, so that a test can count its own
        for stick in sticks:
            stick.submit = self.submit
        self.thread = threading.Thread(target=self.run, name="virtual-stick-server", daemon=True)
        self.thread.start()

    def call(self, function):
        """Run `function` on the server's thread, and wait until the hosts can see what it did."""
        done = threading.Event()
        self.calls.put((function, done))
        self.clapper.send(b"!")
        assert done.wait(30), "the server of the virtual sticks has died"

    def stop(self):
        self.call(lambda: setattr(self, "is_running", False))
        self.thread.join()
        self.simulator.shutdown(cancel_futures=True)
        for resource in (*(c.socket for c in self.connections), self.listener, self.bell, self.clapper, self.selector):
            resource.close()

    def submit(self, work):
        future = self.simulator.submit(work)
        future.add_done_callback(lambda _: self.clapper.send(b"!"))
        return future

    def run(self):
        while self.is_running:
            alarms = [alarm for stick in self.sticks if (alarm := stick.next_alarm) is not None]
            for key, events in self.selector.select(min(alarms) - time.monotonic() if alarms else None):
                if key.fileobj is self.listener:
                    self.accept()
                elif key.fileobj is self.bell:
                    self.bell.recv(4096)
                elif events & selectors.EVENT_READ and key.data in self.connections:
                    self.read(key.data)
            call = None if self.calls.empty() else self.calls.get()
            if call:
                call[0]()
            for stick in self.sticks:
                stick.advance()
            self.deliver()
            if call:
                call[1].set()

    def accept(self):
        connection = Connection(self.listener.accept()[0])
        connection.socket.setblocking(False)
        self.connections.add(connection)
        self.selector.register(connection.socket, selectors.EVENT_READ, connection)

    def read(self, connection):
        data = b""
        with suppress(ConnectionError):
            data = connection.socket.recv(2**16)
        if not data:
            self.drop(connection)
            return
        received = connection.received
        received += data
        while len(received) >= REQUEST.size:
            kind, argument, size = REQUEST.unpack_from(received)
            if len(received) < REQUEST.size + size:
                break
            payload = bytes(received[REQUEST.size : REQUEST.size + size])
            del received[: REQUEST.size + size]
            if kind in (LIST, OPEN, LISTEN):
                self.serve_bus(connection, kind, argument)
            elif not connection.handle.is_stale:
                self.serve_handle(connection.handle, kind, argument, payload)

    def listings(self):
        """Stick n has port 5 + n of bus 1, and port 1 + n of bus 2 while it runs at super speed."""
        for index, stick in enumerate(self.sticks):
            if product := stick.product_id:
                place = (1, 5 + index) if stick.packet_bytes == 512 else (2, 1 + index)
                yield stick, (stick.enumeration * MAX_STICKS + index, product, *place, stick.packet_bytes)

    def serve_bus(self, connection, kind, argument):
        if kind == LIST:
            listings = [listing for _, listing in self.listings()]
            connection.reply(len(listings), *itertools.chain(*listings))
        elif kind == LISTEN:
            if handle := self.handles.get(argument):
                handle.incoming = connection
            connection.reply(0 if handle else NO_DEVICE)
        else:
            stick = next((stick for stick, listing in self.listings() if listing[0] == argument), None)
            if stick is None or not stick.is_accessible:
                connection.reply(ACCESS if stick else NO_DEVICE)
                return
            handle = connection.handle = Handle(next(self.handle_ids), stick, stick.enumeration, connection)
            self.handles[handle.id] = handle
            connection.reply(handle.id)

    def serve_handle(self, handle, kind, argument, payload):
        stick, result = handle.stick, 0
        if kind in (WRITE, UPLOAD):
            if handle.has_claim:
                stick.write(payload)
            else:
                stick.record.violations.append("a transfer without the interface claimed")
            if kind == WRITE:
                return
            if handle.is_stale and (not stick.is_booted or stick.faults.vanishes_during_upload):
                result = NO_DEVICE
        elif kind in (CLAIM, CONFIGURE):
            rivals = (other for other in self.handles.values() if other is not handle and other.stick is stick)
            if stick.faults.busy or any(other.has_claim and not other.is_stale for other in rivals):
                result = BUSY
            elif argument != (1 if kind == CONFIGURE else 0):
                result = NOT_FOUND
            elif kind == CONFIGURE:
                stick.set_configuration()
            else:
                handle.has_claim = True
        elif kind == RESET:
            stick.reset_port()
            result = NOT_FOUND if handle.is_stale else 0
        else:
            handle.has_claim = False
        self.tell_of_stall(handle)
        handle.requests.reply(result)

    def tell_of_stall(self, handle):
        if handle.stick.is_stalled and not handle.knows_of_stall:
            handle.knows_of_stall = True
            handle.requests.reply(STALLED)

    def deliver(self):
        """Send what the sticks have written, and then hang up on the hosts of those that have left the bus."""
        handles = list(self.handles.values())
        for handle in handles:
            outgoing = handle.stick.outgoing
            if handle.has_claim and not (handle.is_stale and handle.stick.is_booted):
                while outgoing:
                    transfer = outgoing.popleft()
                    handle.incoming.unsent += len(transfer).to_bytes(4, "little") + transfer
                self.tell_of_stall(handle)
        for stick in self.sticks:
            if not stick.is_booted:
                stick.outgoing.clear()
        for connection in self.connections:
            if connection.unsent:
                self.flush(connection)
        for handle in handles:
            if handle.is_stale:
                self.drop(handle.requests)

    def flush(self, connection):
        with suppress(BlockingIOError, ConnectionError):
            del connection.unsent[: connection.socket.send(connection.unsent)]
        if connection.awaits_room != bool(connection.unsent):
            connection.awaits_room = bool(connection.unsent)
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if connection.awaits_room else 0)
            self.selector.modify(connection.socket, events, connection)

    def drop(self, connection):
        if connection not in self.connections:
            return
        self.connections.remove(connection)
        self.selector.unregister(connection.socket)
        connection.socket.close()
        if connection.handle:
            del self.handles[connection.handle.id]
            self.drop(connection.handle.incoming)


def main():
    path, sticks = pickle.load(sys.stdin.buffer)
    server = Server(path, sticks)
    print(flush=True)
    sys.stdin.buffer.read()
    server.stop()
    pickle.dump([stick.record for stick in sticks], sys.stdout.buffer)


if __name__ == "__main__":
    main()
