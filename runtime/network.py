"""A loaded blob: named arrays in, named arrays out."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from ncc.backends.myriad.format import Outline
from ncc.compiler.errors import DeviceError, InputError, NccError
from ncc.runtime.driver import Bytes, Loaded, Owner, Timings
from ncc.runtime.ports import Inputs, Outputs, input_area, output_area
from ncc.runtime.side_thread import SideThread

if TYPE_CHECKING:
    from ncc.runtime.picture_files import PictureSource
    from ncc.runtime.results.results import Results

_Tag = TypeVar("_Tag")


class Closing:
    """A context manager that closes on the way out, and lets no fault in doing so hide an earlier error."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with suppress(*([DeviceError] if kind else [])):
            self.close()


class _Inference(Future[Outputs]):
    """The thread that reads a stick sets the result. A callback that ran there would stop the link, so none does."""

    def __init__(self, callbacks: SideThread, owner: Owner) -> None:
        super().__init__()
        self._side_thread = callbacks
        self._owner = owner
        self.set_running_or_notify_cancel()  # the device cannot take an inference back

    def result(self, timeout: float | None = None) -> Outputs:
        self._owner.check()
        return super().result(timeout)

    def add_done_callback(self, fn: Callable[[Future[Outputs]], object]) -> None:
        def call_when_done() -> None:
            self.exception()
            Future.add_done_callback(self, fn)  # calls it at once, and logs what it raises

        if self.done() and self._side_thread.is_idle:
            call_when_done()
        else:
            self._side_thread.submit(call_when_done)


class Network(Closing):
    """A blob on a device, as `Device.load` and `Pool.load` return it. Any thread may call it.

    `inputs` and `outputs` are its ports, `description` is what the blob says of itself, and `streams` is how many
    inferences run side by side. An input is refused beyond its entry in `input_limits`, which may be changed.
    A network that nothing refers to is unloaded.
    """

    def __init__(self, loaded: Loaded, outline: Outline, owner: Owner) -> None:
        self._loaded = loaded
        self._owner = owner
        self._input_area = input_area(outline)
        self._output_area = output_area(outline)
        self._latest: deque[Future[Outputs]] = deque()
        self._lock = threading.Lock()
        self._is_closed = False
        self._callbacks = SideThread("ncc callbacks")
        self._starter = SideThread("ncc starter")  # waits for room in place of an event loop
        self.inputs = self._input_area.ports
        self.outputs = self._output_area.ports
        self.description = outline.description
        self.input_limits = self._input_area.limits
        self.streams = loaded.streams
        weakref.finalize(self, loaded.discard).atexit = False

    def infer(self, inputs: Inputs) -> Outputs:
        """Run one inference. `inputs` maps port names to arrays; with one input, the bare array will do."""
        return self.submit(inputs).result()

    def predict(
        self, picture: PictureSource, *, min_score: float | None = None, max_overlap: float | None = None
    ) -> Results:
        """Prepare a picture, run it, and decode the outputs by the blob's head, as `ncc run` does."""
        from ncc.runtime.pictures import prepare_picture
        from ncc.runtime.results.decoding import decode_results

        prepared = prepare_picture(self, picture)
        return decode_results(self, self.infer(prepared), prepared, min_score=min_score, max_overlap=max_overlap)

    def infer_async(self, inputs: Inputs) -> Coroutine[Any, Any, Outputs]:
        """Like `infer`, to be awaited. The arrays are copied at once, and the event loop never waits for the device."""
        self._check_open()
        return self._awaited(self._input_area.pack(inputs))

    def submit(self, inputs: Inputs) -> Future[Outputs]:
        """Start an inference, first waiting for room if the device's queue is full. The arrays are copied.

        The future's callbacks run in the order in which they were added, and may call the device.
        """
        return self._start(self._input_area.pack(inputs))

    @overload
    def stream(self, frames: Iterable[Inputs], *, tagged: Literal[False] = False) -> Iterator[Outputs]: ...

    @overload
    def stream(
        self, frames: Iterable[tuple[_Tag, Inputs]], *, tagged: Literal[True]
    ) -> Iterator[tuple[_Tag, Outputs]]: ...

    def stream(self, frames: Iterable[Any], *, tagged: bool = False) -> Iterator[Any]:
        """Yield each frame's outputs in order, with several inferences in flight. `frames` may be endless.

        With `tagged`, it takes pairs of any tag and a frame, and yields each tag with its outputs.
        If a frame is wrong, or `frames` raises, the results of the frames before it come first.
        """
        if isinstance(frames, Mapping):
            raise InputError("stream() takes many frames, and got one", fix="use infer(), or put the frame in a list")
        if not tagged:
            return self._results(map(self.submit, frames))
        tags: deque[Any] = deque()

        def submit(pair: object) -> Future[Outputs]:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"a tagged stream takes (tag, frame) pairs, and got {type(pair).__name__}")
            tags.append(pair[0])
            return self.submit(pair[1])

        return ((tags.popleft(), outputs) for outputs in self._results(map(submit, frames)))

    def timings(self) -> Timings:
        """Return the time that each stage took in the last inference."""
        self._check_open()
        if not self._latest:
            raise DeviceError("there are no timings before the first inference")
        with self._lock:
            self._latest[-1].result()
            return self._loaded.timings()

    def close(self) -> None:
        """Finish the inferences in flight and their callbacks, and unload the blob. Closing the device does so too."""
        if self._owner.is_here:
            self._unload()
            self._callbacks.finish()

    @property
    def _is_full(self) -> bool:
        """Whether `submit` would wait. For mvncapi, whose scripts ask."""
        latest = tuple(self._latest)
        return len(latest) >= self._loaded.capacity and not latest[0].done()

    def _start(self, area: Bytes) -> Future[Outputs]:
        future, unpack = _Inference(self._callbacks, self._owner), self._output_area.unpack

        def done(result: Bytes | NccError) -> None:  # it must not keep the network alive
            try:
                outcome = result if isinstance(result, NccError) else unpack(result)
            except DeviceError as error:
                outcome = error
            if isinstance(outcome, NccError):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

        self._owner.check()  # first, as a forked child may find the lock taken for ever
        with self._lock:
            self._check_open()
            while len(self._latest) >= self._loaded.capacity:
                self._latest[0].exception()
                self._latest.popleft()
            self._loaded.submit(area, done)
            self._latest.append(future)
        return future

    async def _awaited(self, area: Bytes) -> Outputs:
        from asyncio import wrap_future

        inference = await wrap_future(self._starter.submit(lambda: self._start(area)))
        return await wrap_future(inference)

    def _unload(self) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            self._loaded.unload()

    def _check_open(self) -> None:
        self._owner.check()
        if self._is_closed:
            raise DeviceError("the network is closed", fix="keep it and its device open for as long as you use it")

    def _results(self, submitted: Iterator[Future[Outputs]]) -> Iterator[Outputs]:
        pending: deque[Future[Outputs]] = deque()
        while True:
            try:
                pending.append(next(submitted))
            except Exception as stop:
                while pending:
                    yield pending.popleft().result()
                if isinstance(stop, StopIteration):
                    return
                raise
            while pending and (pending[0].done() or len(pending) >= self._loaded.capacity):
                yield pending.popleft().result()
