"""Samples of a network's input, from pictures, `.npz` and `.npy` files, folders of them, or arrays in memory."""

from __future__ import annotations

import io
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ncc.backends.myriad.format import Outline
from ncc.backends.myriad.format.description import ColourOrder, Description, ResizeRule
from ncc.compiler.errors import BlobError, InputError, printable
from ncc.runtime import picture_files, tensor_files
from ncc.runtime.driver import zeros
from ncc.runtime.files import reading
from ncc.runtime.pictures import PreparedPicture, fit_picture
from ncc.runtime.ports import Inputs, Port, input_area, named_arrays

SampleSource: TypeAlias = str | os.PathLike[str] | Inputs
SampleSources: TypeAlias = SampleSource | Sequence[SampleSource]

_SUFFIXES = (".npz", ".npy", *picture_files.SUFFIXES)
_MAX_INPUT_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Feed:
    """What a sample must fit. `input_order` and `resize` override the description; `outputs` are those to read."""

    inputs: Sequence[Port]
    description: Description
    outputs: Sequence[Port] = ()
    input_order: ColourOrder | None = None
    resize: ResizeRule | None = None


@dataclass(frozen=True)
class Sample:
    """`inputs` have the ports' shapes and the source's element types. `name` is fit for a terminal.

    `expected` holds an archive's `out:NAME` arrays, and `unmatched` the names among those that no output has.
    """

    name: str
    inputs: dict[str, NDArray[Any]]
    picture: PreparedPicture | None = None
    expected: dict[str, NDArray[Any]] = field(default_factory=dict)
    unmatched: tuple[str, ...] = ()


class Samples:
    """One source or a list of them. Folders are listed at once, and a file is read only when its turn comes."""

    def __init__(self, given: SampleSources, feed: Feed) -> None:
        self._feed = feed
        self._sources: list[Any] = []
        for source in given if _is_several(given, feed) else [given]:  # type: ignore[union-attr]
            self._sources += sample_files(source) if isinstance(source, str | os.PathLike) else [source]
        if not self._sources:
            raise InputError("the list of samples is empty")

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Sample]:
        for number, source in enumerate(self._sources, 1):
            if isinstance(source, Path):
                yield read_sample(source, self._feed)
            else:
                name = f"input {number}" if len(self) > 1 else "the given input"
                yield _from_memory(name, source, self._feed)


def sample_files(path: str | os.PathLike[str]) -> list[Path]:
    """Return the file itself, or those with a sample's suffix in a folder and below it, but for hidden ones."""

    def fail(error: OSError) -> None:
        raise error

    if not os.fspath(path):
        raise InputError("the name of a sample is empty")
    with reading(path):
        if not Path(path).is_dir():
            Path(path).stat()
            return [Path(path)]
        files = []
        for folder, below, names in os.walk(path, onerror=fail):
            below[:] = (name for name in below if not name.startswith("."))
            files += [Path(folder, name) for name in names if name[0] != "." and name.lower().endswith(_SUFFIXES)]
        if not files:
            raise InputError("the folder holds no picture, .npz or .npy file")
    return sorted(files)


def read_sample(path: str | os.PathLike[str], feed: Feed) -> Sample:
    """The content decides the format."""
    name = printable(os.fspath(path))
    with reading(path), Path(path).open("rb") as opened, warnings.catch_warnings(action="ignore"):
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        start = file.read(len(tensor_files.ARRAY_START))
        file.seek(0)
        if not start:
            raise InputError("the file is empty")
        if start.startswith(tensor_files.ARCHIVE_START):
            inputs, expected, unmatched = tensor_files.read_archive(file, feed.inputs, feed.outputs)
            return Sample(name, inputs, None, expected, unmatched)
        if start == tensor_files.ARRAY_START:
            return Sample(name, tensor_files.read_only_input(file, feed.inputs))
        return _from_memory(name, fit_picture(feed, file, None, feed.input_order, feed.resize), feed)


def sample_for(
    outline: Outline,
    path: str | os.PathLike[str] | None,
    input_order: ColourOrder | None = None,
    resize: ResizeRule | None = None,
) -> Sample:
    """Return a file's sample, or else zeros, checked in full so that no stick is booted for inputs that are wrong."""
    area = input_area(outline)
    if area.size_bytes > _MAX_INPUT_BYTES:
        raise BlobError(f"the blob takes {area.size_bytes:,} bytes of input, which is more than any device holds")
    if path is None:
        return Sample("zeros", area.views(zeros(area.size_bytes)))
    sample = read_sample(path, Feed(area.ports, outline.description, (), input_order, resize))
    with reading(path):
        return Sample(sample.name, area.views(area.pack(sample.inputs)), sample.picture)


def _is_several(given: object, feed: Feed) -> bool:
    """Tell a list of samples from one array that is written as nested lists."""

    def is_whole(item: object) -> bool:
        if isinstance(item, np.ndarray):
            return [item.size] == [math.prod(port.shape) for port in feed.inputs]
        return isinstance(item, str | os.PathLike | Mapping | PreparedPicture)

    return isinstance(given, list | tuple) and all(map(is_whole, given))


def _from_memory(name: str, given: Inputs, feed: Feed) -> Sample:
    return Sample(name, named_arrays(given, feed.inputs), given if isinstance(given, PreparedPicture) else None)
