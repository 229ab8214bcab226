"""Encoding: from an `Executable` and its constants to the bytes of a blob."""

import io
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ncc.backends.myriad.format.container import (
    BORDER_MARK,
    HEADER_BYTES,
    HEADER_WORDS,
    MAGIC,
    PREAMBLE,
    SIZE_LIMIT_BYTES,
    Executable,
    Header,
)
from ncc.backends.myriad.format.description import encode_description
from ncc.backends.myriad.format.engine import EngineParams, write_descriptor
from ncc.backends.myriad.format.params import Opaque, pack_params, params_bytes
from ncc.backends.myriad.format.stages import Stage, has_integer_params
from ncc.backends.myriad.format.tensors import Area, BlobPort, Buffer, align
from ncc.compiler.errors import DoesNotFitError, ModelError
from ncc.compiler.records import NamedTuple

# Gives the offset, in the constant section, of a table of dims or strides.
TableLocator = Callable[[tuple[int, ...]], int]


class Layout(NamedTuple):
    """All of a blob but its constants. The header has the exact size, even of a blob that `encode` refuses."""

    header: Header
    sections: list[tuple[int, list[int]]]  # file offset and words; Python's integers, so nothing overflows here
    misfits: list[Stage]
    constants_bytes: int


def encode(executable: Executable, constants: Iterable[tuple[int, np.ndarray[Any, Any]]]) -> bytes:
    """Return the blob. `constants` gives tensors with their offsets, and is consumed one tensor at a time."""
    return encode_laid_out(lay_out(executable), constants)


def encode_laid_out(layout: Layout, constants: Iterable[tuple[int, np.ndarray[Any, Any]]]) -> bytes:
    header, sections, misfits, constants_bytes = layout
    largest = max(header.file_bytes, header.bss_bytes, header.input_bytes, header.output_bytes)
    if largest >= SIZE_LIMIT_BYTES:
        raise DoesNotFitError(f"the blob needs an area of {largest:,} bytes, and the format ends at 2 GiB")
    if misfits:
        values = ", ".join(f"{field}={value}" for field, value in misfits[0].params._asdict().items())
        raise ModelError(f"a parameter of a {misfits[0].name} stage does not fit its field in a blob: {values}")

    # BytesIO writes into the bytes that it is given and hands them back, so the blob is never copied.
    file = io.BytesIO(bytes(header.file_bytes))
    file.write(PREAMBLE + HEADER_WORDS.pack(*header))
    for offset, words in sections:
        file.seek(offset)
        try:
            file.write(struct.pack(f"<{len(words)}I", *words))
        except struct.error:
            raise ModelError("a size, stride or offset does not fit its 32-bit field in a blob") from None
    for offset, tensor in constants:
        assert 0 <= offset <= constants_bytes - tensor.nbytes, "a constant lies outside its section"
        file.seek(header.constants_offset + offset)
        file.write(np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).data)
    return file.getvalue()


class _ShapeTables:
    """The dims and strides that follow the constant tensors. Equal tables are stored once."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.words: list[int] = []
        self._offsets: dict[tuple[int, ...], int] = {}

    def locate(self, table: tuple[int, ...]) -> int:
        if table not in self._offsets:
            self._offsets[table] = self.start + 4 * len(self.words)
            self.words += table
        return self._offsets[table]


def lay_out(executable: Executable) -> Layout:
    tables = _ShapeTables(align(executable.constants_bytes))
    writer = RecordWriter(executable, tables.locate)
    sections = []
    offset = align(HEADER_BYTES)
    for words in writer.sections():
        sections.append((offset, words))
        offset = align(offset + 4 * len(words))
    record = encode_description(executable.description)
    record_offset = align(offset + tables.start + 4 * len(tables.words))
    header = Header(
        MAGIC,
        record_offset + len(record),
        *executable.format.version,
        len(executable.inputs),
        len(executable.outputs),
        len(executable.stages),
        executable.input_bytes,
        executable.output_bytes,
        executable.batch,
        executable.bss_bytes,
        executable.slices,
        executable.shaves,
        *executable.stage_kinds,
        inputs_offset=sections[0][0],
        outputs_offset=sections[1][0],
        stages_offset=sections[2][0],
        constants_offset=offset,
    )
    sections += [(offset + tables.start, tables.words), (record_offset, list(_words(record)))]
    return Layout(header, sections, writer.misfits, executable.constants_bytes)


def _words(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 4}I", data)


class RecordWriter:
    """Turns ports and stages into words. It asks `locate` for shape tables in the order of the file."""

    def __init__(self, executable: Executable, locate: TableLocator) -> None:
        self.misfits: list[Stage] = []  # their parameters do not fit their fields, and zeros keep their place
        self._executable = executable
        self._format = executable.format
        self._locate = locate
        self._ports = {Area.INPUT: executable.inputs, Area.OUTPUT: executable.outputs}

    def sections(self) -> tuple[list[int], list[int], list[int]]:
        """Return the inputs, the outputs and the stages."""
        inputs, outputs = self._port_list(self._executable.inputs), self._port_list(self._executable.outputs)
        return inputs, outputs, [word for stage in self._executable.stages for word in self._stage(stage)]

    def _port_list(self, ports: Sequence[BlobPort]) -> list[int]:
        words: list[int] = []
        for index, port in enumerate(ports):
            name = self._format.name_field(port.name)
            words += (index, port.offset, len(name), *_words(name), *self._tensor(port))
        return words

    def _tensor(self, tensor: BlobPort | Buffer) -> tuple[int, ...]:
        if self._format.has_inline_shapes:
            return tensor.dtype, tensor.order, len(tensor.dims), *tensor.dims, *tensor.strides
        dims = (isinstance(tensor, Buffer) and tensor.dims_at) or (Area.CONSTANT, self._locate(tensor.dims))
        return tensor.dtype, tensor.order, len(tensor.dims), *dims, Area.CONSTANT, self._locate(tensor.strides)

    def _stage(self, stage: Stage) -> list[int]:
        params = self._params(stage)
        words = [0, stage.code, stage.shaves, 4 * len(params) + 4, *params]
        if isinstance(stage.params, EngineParams):
            words.append(len(stage.buffers))
        elif isinstance(stage.params, Opaque):
            words += _words(stage.params.buffer_data)
        for buffer in stage.buffers:
            words += self._tensor(buffer)
            words.append(buffer.area)
            if buffer.area in self._ports:
                words += (buffer.port, self._ports[buffer.area][buffer.port].size_bytes)
            words.append(buffer.offset)
        words += (stage.code, BORDER_MARK)
        words[0] = 4 * len(words)
        return words

    def _params(self, stage: Stage) -> Sequence[int]:
        params = stage.params
        if isinstance(params, Opaque):
            return _words(params.data)
        assert type(params) in self._format.families[stage.code], f"{stage.name} cannot take {params!r}"
        if not isinstance(params, EngineParams):
            assert stage.guest is None, f"{stage.name} cannot have a guest"
            packed = pack_params(stage.params, has_integer_params(stage.code, stage.buffers))
            if packed is None:
                self.misfits.append(stage)
            return _words(packed or bytes(params_bytes(type(params))))
        words = [len(params.descriptors)]
        for descriptor in params.descriptors:
            words += write_descriptor(descriptor)
        return [*words, 0] if stage.guest is None else [*words, 1, *self._stage(stage.guest)]
