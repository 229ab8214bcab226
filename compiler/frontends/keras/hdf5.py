"""Listing an HDF5 file with h5py.

The C library beneath it can crash or loop for ever on a damaged file, so it works in a child process where the system
has `fork`. The child only finds where each array lies, so that the weights need not pass through a pipe.
"""

from __future__ import annotations

import faulthandler
import io
import math
import os
import pickle
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends.model_file import DOWNLOAD_AGAIN
from ncc.compiler.frontends.unpacking import check_unpacked
from ncc.compiler.graph import Array, Shape
from ncc.compiler.records import NamedTuple

_NOTES = ("model_config", "keras_version", "backend", "layer_names", "weight_names")
_TRAINING = ("optimizer", "optimizer_weights", "metrics")
_SECONDS, _BYTES_PER_SECOND = 5, 10_000_000  # of CPU time that the child is given
_Result = TypeVar("_Result")


class Contents(NamedTuple):
    """Arrays by their paths, and for each group's path the attributes that Keras writes, as lists of texts."""

    arrays: dict[str, Array]
    groups: dict[str, dict[str, list[str]]]


class _Place(NamedTuple):
    offset: int
    dtype: str
    shape: Shape


def read_hdf5(data: bytes | memoryview, name: str) -> Contents:
    """`name` is the file's, for errors."""
    try:
        import h5py
    except ImportError:
        raise ModelError(
            f"{name} is a Keras file, and reading one needs the h5py package", fix="pip install 'ncc-myriad[keras]'"
        ) from None
    found = _apart(lambda: _Listing(h5py, data, name).read(), _SECONDS + len(data) / _BYTES_PER_SECOND)
    if found is None:
        raise ModelError(f"{name} is an HDF5 file that is damaged or truncated", fix=DOWNLOAD_AGAIN)
    if isinstance(found, ModelError):
        raise found

    def array(stored: _Place | Array) -> Array:
        if isinstance(stored, _Place):
            view = np.frombuffer(data, stored.dtype, math.prod(stored.shape), stored.offset)
            return view.reshape(stored.shape).copy()  # or one view would keep the file, an optimiser's state and all
        return stored

    return Contents({path: array(stored) for path, stored in found[0].items()}, found[1])


class _Listing:
    def __init__(self, h5py: Any, data: bytes | memoryview, name: str) -> None:
        self._h5py = h5py
        self._data = data
        self._name = name
        self._datasets: dict[str, Any] = {}
        self._groups: dict[str, dict[str, list[str]]] = {}

    def read(self) -> tuple[dict[str, _Place | Array], dict[str, dict[str, list[str]]]] | ModelError | None:
        try:
            with self._h5py.File(io.BytesIO(self._data), "r") as root:
                self._visit(root, "", 0)
                check_unpacked(self._name, len(self._data), sum(item.nbytes for item in self._datasets.values()))
                return {path: self._stored(path, item) for path, item in self._datasets.items()}, self._groups
        except ModelError as error:
            return error
        except Exception:  # h5py raises nearly every builtin type for a damaged file
            return None

    def _visit(self, group: Any, path: str, depth: int) -> None:
        if depth > 4 * limits.MAX_FUNCTION_DEPTH or len(self._groups) + len(self._datasets) > limits.MAX_NODES:
            raise ModelError(f"{self._name} nests too deeply, or passes the limit of {limits.MAX_NODES:,} objects")
        notes = (key for key in group.attrs if key.startswith(_NOTES))
        self._groups[path] = {key: _texts(group.attrs[key]) for key in notes}
        for key in group:
            if not path and key in _TRAINING and "layer_names" not in self._groups[path]:
                continue
            inner = f"{path}/{key}".removeprefix("/")
            if group.id.links.get_info(key.encode()).type != self._h5py.h5l.TYPE_HARD:
                raise self._outside(inner)
            item = self._h5py.h5o.open(group.id, key.encode())
            if isinstance(item, self._h5py.h5g.GroupID):
                self._visit(self._h5py.Group(item), inner, depth + 1)
            elif item.dtype.kind in "biuf":
                self._datasets[inner] = self._h5py.Dataset(item)

    def _stored(self, path: str, dataset: Any) -> _Place | Array:
        properties, h5z = dataset.id.get_create_plist(), self._h5py.h5z
        if properties.get_external_count() or properties.get_layout() == self._h5py.h5d.VIRTUAL:
            raise self._outside(path)
        built_in = (h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF)
        if any(properties.get_filter(index)[0] not in built_in for index in range(properties.get_nfilters())):
            raise ModelError(f"{self._name} packs '{printable(path)}' with a filter that needs a plug-in")
        if dataset.nbytes and not dataset.id.get_storage_size():
            raise ValueError("it was never written, and would read as zeros")
        offset = dataset.id.get_offset()
        if offset is None:
            return np.asarray(dataset[()])
        if offset + dataset.nbytes > len(self._data):
            raise ValueError("it ends past the file")
        return _Place(offset, dataset.dtype.str, dataset.shape)

    def _outside(self, path: str) -> ModelError:
        return ModelError(
            f"{self._name} keeps '{printable(path)}' behind a link or in another file, which Keras never does",
            fix="save the model again with Keras",
        )


def _texts(attribute: Any) -> list[str]:
    items = [attribute] if isinstance(attribute, str | bytes) else attribute
    return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]


def _apart(work: Callable[[], _Result], cpu_seconds: float) -> _Result | None:
    """Return the result of `work`, or None if it crashed or ran out of time."""
    if not hasattr(os, "fork"):
        return work()
    receiving, sending = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads, whose locks the child never takes
        child = os.fork()
    if not child:
        try:
            faulthandler.disable()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            os.close(receiving)
            with os.fdopen(sending, "wb") as pipe:
                pickle.dump(work(), pipe)
        finally:
            os._exit(0)
    os.close(sending)
    try:
        with os.fdopen(receiving, "rb") as pipe:
            return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        return None
    finally:
        with suppress(ChildProcessError):  # a program that ignores SIGCHLD has no child left to wait for
            os.waitpid(child, 0)
