"""Tensors in NumPy's files. A header is checked before its data is read, and nothing is ever unpickled."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ncc.compiler.errors import InputError, printable
from ncc.runtime.ports import Port, as_stored, check_form, check_names, only_input

ARCHIVE_START = b"PK"
ARRAY_START = npy.MAGIC_PREFIX

_INPUT_PREFIX, _OUTPUT_PREFIX = "in:", "out:"  # in files that hold a model's inputs and outputs together
_UNNAMED = "arr_0"  # what `numpy.savez` calls an array that was given no name


class Archive(NamedTuple):
    inputs: dict[str, NDArray[Any]]
    expected: dict[str, NDArray[Any]]
    unmatched: tuple[str, ...]  # the names of `out:` arrays that no output has


def read_only_input(file: IO[bytes], ports: Sequence[Port]) -> dict[str, NDArray[Any]]:
    port = only_input(ports, "one array")
    return {port.name: _read_input(file, port)}


def read_archive(file: IO[bytes], inputs: Sequence[Port], outputs: Sequence[Port]) -> Archive:
    """Return an array for each input, and those that the file has for `outputs`, in the file's element types."""
    with zipfile.ZipFile(file) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        given, recorded = _inputs_and_outputs(members, [port.name for port in inputs])
        given, recorded = _as_ports_spell(given, inputs), _as_ports_spell(recorded, outputs)
        check_names(given, inputs)
        arrays = {port.name: _read_input(archive.open(given[port.name]), port) for port in inputs}
        expected = {
            port.name: _read_array(archive.open(recorded[port.name]), partial(_check_output, port))
            for port in outputs
            if port.name in recorded
        }
    return Archive(arrays, expected, tuple(name for name in recorded if name not in expected))


def archive_bytes(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Return an `.npz`. Unlike `numpy.savez`, this takes any name as a key."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
    return content.getvalue()


def _inputs_and_outputs(members: dict[str, str], names: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    def under(prefix: str) -> dict[str, str]:
        return {key.removeprefix(prefix): members[key] for key in members.keys() - set(names) if key.startswith(prefix)}

    recorded = dict(sorted(under(_OUTPUT_PREFIX).items()))
    rest = {key: member for key, member in members.items() if member not in recorded.values()}
    if list(rest) == [_UNNAMED] and len(names) == 1:
        return {names[0]: rest[_UNNAMED]}, recorded
    return dict(sorted(under(_INPUT_PREFIX).items())) or rest, recorded


def _as_ports_spell(members: dict[str, str], ports: Sequence[Port]) -> dict[str, str]:
    """TensorFlow's `logits:0` is the port `logits`."""
    spellings = {f"{port.name}:0": port.name for port in ports if port.name not in members}
    spellings |= {port.name: port.name for port in ports}
    return {spellings.get(name, name): member for name, member in members.items()}


def _read_input(file: IO[bytes], port: Port) -> NDArray[Any]:
    return as_stored(port, _read_array(file, partial(check_form, port)))


def _check_output(port: Port, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """It may be smaller than the port, which has room for the most rows that there can be."""
    if dtype.kind not in "fiub" or math.prod(shape) > math.prod(port.shape):
        raise InputError(f"'out:{printable(port.name)}' is {dtype.name} {list(shape)}, and the output is {port}")


def _read_array(file: IO[bytes], check: Callable[[tuple[int, ...], np.dtype[Any]], None]) -> NDArray[Any]:
    """The header is checked first, so that a file cannot make us allocate more than the port holds."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    check(shape, dtype)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
