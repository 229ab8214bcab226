"""An open stick, from boot to reset."""

from __future__ import annotations

import atexit
import gc
import itertools
import threading
import time
from contextlib import suppress

from ncc.backends.myriad.format import Header, decode
from ncc.compiler.errors import DeviceError, NccError
from ncc.runtime.driver import Capabilities, Memory, Owner, Thermal
from ncc.runtime.errors import DeviceMemoryError, RefusedError
from ncc.runtime.usb.boot import Booted, await_boot_rom, boot, unbooted_names
from ncc.runtime.usb.bus import stalled
from ncc.runtime.usb.deadlines import DEADLINES
from ncc.runtime.usb.graph import Graph
from ncc.runtime.usb.listing import find_sticks
from ncc.runtime.usb.monitors import Monitors
from ncc.runtime.usb.resources import Share, choose_share, other_format, out_of_memory
from ncc.runtime.usb.worker import Worker
from ncc.runtime.usb.xlink import Link

_SLOW_NETWORK_FIX = "replug it; if the network really is that slow, raise the timeout"


class _InterruptedError(DeviceError):
    """The user ended the link, and nothing is wrong with the stick."""


class Stick:
    """Its threads are the link's readers, the worker that runs command sequences, and the watchdog."""

    name: str
    chip: str

    def __init__(self, name: str | None, timeout: float | None) -> None:
        self.owner = Owner()
        self._timeout = timeout or DEADLINES.inference
        self._graphs: tuple[Graph, ...] = ()  # replaced, never changed, so that any thread can go through it
        self._graph_ids = itertools.count()
        self._session: tuple[Booted, Link] | None = None
        self._is_closing = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="ncc watchdog", daemon=True)
        self._worker = Worker()
        try:
            self._worker.call(lambda: self._open(name))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                self.interrupt()
            self._close_quietly()
            raise

    def load(self, blob: bytes, header: Header, streams: int | None) -> Graph:
        decode(blob)  # nobody knows what the firmware does with a damaged blob
        if header.format not in self._formats:
            raise other_format(self.name, header, self._chip)
        try:
            self._worker.call(lambda: self._find_room(header, streams))
        except RefusedError:
            gc.collect()  # a network that only garbage refers to may hold the room
        return self._worker.call(lambda: self._load(blob, header, streams))

    def thermal(self) -> Thermal:
        return self._worker.call(self._monitors.thermal)

    def memory(self) -> Memory:
        return Memory(self._worker.call(self._monitors.used_bytes), self._monitors.capabilities.memory_bytes)

    def capabilities(self) -> Capabilities:
        return self._monitors.capabilities

    def interrupt(self) -> None:
        if self._session:
            self._session[1].fail(_InterruptedError("interrupted"))

    def close(self) -> None:
        """Raise only what goes wrong from here on. Ctrl-C skips the courtesies and goes straight to the reset."""
        if self._worker.is_stopped or not self.owner.is_here:
            return
        try:
            self._worker.call(self._close)
        except KeyboardInterrupt:
            self.interrupt()
            raise
        finally:
            self._worker.stop()
            atexit.unregister(self._close_quietly)

    def _close_quietly(self) -> None:
        with suppress(DeviceError):
            self.close()

    def _open(self, name: str | None) -> None:
        booted = boot(name)
        self._chip, self._formats = booted.firmware.chip, booted.firmware.formats
        self.name, self.chip = booted.pipe.name, self._chip.name
        link = Link(booted.pipe, booted.firmware.dialect, on_failure=self._abandon_inferences)
        self._session = booted, link
        # Only now, so that it runs before the exit hook with which pyusb frees the handle and shuts libusb down.
        atexit.register(self._close_quietly)
        link.ping(DEADLINES.reappearance)
        # In dialect A, two streams that the two ends open at the same moment can get the same id.
        link.holds_within(lambda: False, DEADLINES.settling)
        self._monitors = Monitors(link, has_async_dma=booted.firmware.has_async_dma)
        self._watchdog.start()

    def _find_room(self, header: Header, streams: int | None) -> tuple[Share, int]:
        """Return the share that a blob would get, and the bytes that are free."""
        limits = self._monitors.capabilities
        self._graphs = tuple(graph for graph in self._graphs if graph.is_loaded)
        if len(self._graphs) >= min(limits.max_graphs, limits.max_fifos // 2):
            message = f"stick {self.name} holds {len(self._graphs)} network(s), and can take no more"
            raise RefusedError(message, fix="close one of them")
        free_bytes = max(limits.memory_bytes - sum(graph.size_bytes for graph in self._graphs), 0)
        share = choose_share(header, self._chip, limits.max_executors, free_bytes, streams)
        if share.size_bytes - (share.streams - 1) * header.bss_bytes > free_bytes:  # else the stick is the judge
            raise out_of_memory(self.name, share, free_bytes)
        return share, free_bytes

    def _load(self, blob: bytes, header: Header, streams: int | None) -> Graph:
        share, free_bytes = self._find_room(header, streams)
        graph = Graph(self._monitors, self._worker, next(self._graph_ids), header, share, self._timeout)
        try:
            graph.allocate(blob)
        except DeviceMemoryError:
            with suppress(DeviceError):  # Intel's host never asks this, and our own count will do
                used_before = max(self._monitors.used_bytes() - graph.opened_bytes, 0)
                free_bytes = max(self.capabilities().memory_bytes - used_before, 0)
            raise out_of_memory(self.name, share, free_bytes) from None
        except RefusedError:
            if header.format is self._chip.format:
                raise
            raise other_format(self.name, header, self._chip) from None
        self._graphs += (graph,)
        return graph

    def _watch(self) -> None:
        """Keep the stick's watchdog from rebooting it, and be the watchdog of its inferences."""
        link = self._monitors.link
        with suppress(NccError):  # the link has it, for whoever uses the stick next
            while not self._is_closing.wait(DEADLINES.ping_period):
                if seconds := self._overdue():
                    link.fail(stalled(self.name, "the result of an inference", seconds, _SLOW_NETWORK_FIX))
                self._monitors.ping_watchdog()

    def _overdue(self) -> float | None:
        """Return the deadline that has passed. Networks take turns: one of them is always due, and each in its turn."""
        now = time.monotonic()
        graphs = self._graphs
        waits = [now - max(graph.started_at, graph.result_at) for graph in graphs if graph.running]
        if not waits:
            return None
        if min(now - max(graph.result_at for graph in graphs), max(waits)) > self._timeout:
            return self._timeout
        return self._timeout * len(waits) if max(waits) > self._timeout * len(waits) else None

    def _abandon_inferences(self) -> None:
        for graph in self._graphs:
            graph.abandon()

    def _close(self) -> None:
        if self._session is None:
            return
        booted, link = self._session
        try:
            if not link.failure and self._watchdog.is_alive():
                for graph in self._graphs:
                    graph.deallocate()
                self._stop_watchdog()
                self._monitors.close()
        finally:
            self._stop_watchdog()
            has_failed = not isinstance(link.failure, _InterruptedError | None)
            try:
                unbooted = unbooted_names(find_sticks())
            finally:
                link.reset()
            seconds = DEADLINES.boot_rom_after_failure if has_failed else DEADLINES.boot_rom
            has_reset = await_boot_rom(self.name, booted.booted_name, unbooted, seconds)
        if self._worker.unheard:  # from unloading a network that the program had dropped
            raise self._worker.unheard
        if not has_reset and not has_failed:
            raise stalled(self.name, "it to reset", seconds)

    def _stop_watchdog(self) -> None:
        self._is_closing.set()
        if self._watchdog.is_alive():
            self._watchdog.join()
