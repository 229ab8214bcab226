"""Tensors in files: `.npz`, `.npy` and pictures. The content decides the format, and nothing is ever unpickled."""

from __future__ import annotations

import io
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from ncc.backends.myriad.format import Outline
from ncc.compiler.errors import BlobError, InputError, printable
from ncc.runtime.driver import zeros
from ncc.runtime.files import write_atomically
from ncc.runtime.pictures import read_picture
from ncc.runtime.ports import Port, PortArea, check_form, check_names, only_input

_INPUT_PREFIX = "in:"  # files that hold a model's inputs and outputs together have `in:NAME` and `out:NAME`
_MAX_INPUT_BYTES = 512 * 2**20
_UNNAMED = "arr_0"  # what `numpy.savez` calls an array that was given no name


def read_inputs(path: str | os.PathLike[str], ports: Sequence[Port]) -> dict[str, NDArray[Any]]:
    """Return an array of each port's shape, in the element type that the file has."""
    shown = printable(str(path))
    try:
        with Path(path).open("rb") as file, warnings.catch_warnings(action="ignore"):
            return _read(file if file.seekable() else io.BytesIO(file.read()), ports)
    except InputError as error:
        raise InputError(f"{shown}: {error.message}", fix=error.fix) from None
    except Exception as error:  # zipfile, zlib, NumPy and Pillow each have several ways to report a damaged file
        reason = getattr(error, "strerror", None) or f"it is damaged ({printable(str(error)[:200])})"
        raise InputError(f"cannot read {shown}: {reason}") from None


def inputs_for(outline: Outline, path: str | os.PathLike[str] | None) -> dict[str, NDArray[Any]]:
    """Return a file's inputs, or else zeros, checked in full so that no stick is booted for inputs that are wrong."""
    area = PortArea(outline.inputs, outline.header.batch)
    if area.size_bytes > _MAX_INPUT_BYTES:
        raise BlobError(f"the blob takes {area.size_bytes:,} bytes of input, which is more than any device holds")
    return area.unpack(zeros(area.size_bytes) if path is None else area.pack(read_inputs(path, area.ports)))


def write_outputs(path: str | os.PathLike[str], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write an `.npz`. Unlike `numpy.savez`, this takes any name as a key, and adds no suffix to the path."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
    write_atomically(path, content.getbuffer())


def _read(file: IO[bytes], ports: Sequence[Port]) -> dict[str, NDArray[Any]]:
    start = file.read(len(npy.MAGIC_PREFIX))
    file.seek(0)
    if not start:
        raise InputError("the file is empty")
    if start.startswith(b"PK"):
        return _read_archive(file, ports)
    if start == npy.MAGIC_PREFIX:
        port = only_input(ports, "one array")
        return {port.name: _read_array(file, port)}
    return read_picture(file, ports)


def _read_archive(file: IO[bytes], ports: Sequence[Port]) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(file) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        members = _by_port_name(members, [port.name for port in ports])
        check_names(members, ports)
        arrays = {}
        for port in ports:
            with archive.open(members[port.name]) as member:
                arrays[port.name] = _read_array(member, port)
        return arrays


def _by_port_name(members: dict[str, str], names: list[str]) -> dict[str, str]:
    if members.keys() == set(names):
        return members
    if list(members) == [_UNNAMED] and len(names) == 1:
        return {names[0]: members[_UNNAMED]}
    prefixed = {key.removeprefix(_INPUT_PREFIX): members[key] for key in members if key.startswith(_INPUT_PREFIX)}
    return prefixed or members


def _read_array(file: IO[bytes], port: Port) -> NDArray[Any]:
    """The header is checked first, so that a file cannot make us allocate more than the port holds."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    check_form(port, shape, dtype)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False).reshape(port.shape)
