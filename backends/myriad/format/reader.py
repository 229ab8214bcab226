"""Decoding: from the bytes of any blob to an `Executable`.

The reader trusts nothing, and its work is bounded by the file's size. It checks that the records are well formed;
whether the stages are sound is the verifier's question.
"""

import struct
from functools import cache
from itertools import pairwise
from operator import length_hint

from ncc.backends.myriad.format.container import (
    BORDER_MARK,
    HEADER_BYTES,
    HEADER_WORDS,
    MAGIC,
    PREAMBLE,
    SIZE_LIMIT_BYTES,
    Executable,
    Header,
    area_bytes,
)
from ncc.backends.myriad.format.description import Description, decode_description, record_bytes
from ncc.backends.myriad.format.engine import EngineParams, read_descriptor
from ncc.backends.myriad.format.params import Opaque, unpack_params
from ncc.backends.myriad.format.stages import Code, Stage, has_integer_params, known_code
from ncc.backends.myriad.format.tensors import MAX_RANK, Area, BlobPort, Buffer, DataType, is_valid_order
from ncc.backends.myriad.format.versions import FORMATS
from ncc.compiler.errors import BlobError, printable
from ncc.compiler.records import NamedTuple

Bytes = bytes | bytearray | memoryview
_Tensor = tuple[DataType, int, tuple[int, ...], tuple[int, ...], tuple[Area, int] | None]

_TYPES = tuple(DataType)
_AREAS = tuple(Area)
_CONSTANT, _PORT_AREAS = Area.CONSTANT, (Area.INPUT, Area.OUTPUT)
_NCSDK2_MAGIC = 8708  # it follows a preamble of 34 or 52 bytes
_RECOMPILE = "recompile the original model with `ncc compile MODEL`"


class Outline(NamedTuple):
    """All that a host needs to know to load a blob and feed it."""

    header: Header
    inputs: tuple[BlobPort, ...]
    outputs: tuple[BlobPort, ...]
    description: Description


def decode(data: Bytes) -> tuple[Executable, memoryview]:
    """Return a blob's program, and a view of its constant section."""
    reader = Reader(data)
    return reader.executable(), reader.constants


def read_outline(data: Bytes) -> Outline:
    """Read the header and the ports, and leave the stages alone."""
    return Reader(data).outline


def looks_like_blob(start: Bytes) -> bool:
    """Whether a file that starts so was compiled for a Myriad, by any toolchain. It takes 132 bytes to tell."""
    return start[:4] == PREAMBLE[:4] or _ncsdk_release(start) is not None


def _ncsdk_release(data: Bytes) -> int | None:
    if len(data) < HEADER_BYTES:
        return None
    if data[0] == PREAMBLE[0] and any(_layout(1).unpack_from(data, at) == (_NCSDK2_MAGIC,) for at in (34, 52)):
        return 2
    # Release 1 has no magic: 32 bytes of padding, the file's size, and its format version, which is 2.
    size, version = _layout(2).unpack_from(data, 32)
    return 1 if version == 2 and size > HEADER_BYTES and not any(data[:32]) else None


def _read_header(data: Bytes) -> Header:
    if release := _ncsdk_release(data):
        raise BlobError(f"this is a graph file of NCSDK {release}, which today's firmware cannot run", fix=_RECOMPILE)
    if data[:4] != PREAMBLE[:4]:
        what = "the file is empty" if len(data) == 0 else "it does not start as one"
        raise BlobError(f"not a Myriad blob: {what}", fix="`ncc compile MODEL` makes a blob from a model")
    if len(data) < HEADER_BYTES:
        raise BlobError(f"the blob is cut short: it has {len(data)} bytes, less than its header")
    header = Header(*HEADER_WORDS.unpack_from(data, len(PREAMBLE)))
    if header.magic != MAGIC:
        raise BlobError(f"not a Myriad blob: its magic number is {header.magic}, not {MAGIC}")
    if (header.version_major, header.version_minor) not in FORMATS:
        version = f"{header.version_major}.{header.version_minor}"
        raise BlobError(f"the blob has format {version}, and ncc reads only 5.0 and 6.0", fix=_RECOMPILE)
    if len(data) < header.file_bytes:  # OpenVINO 2022 may append records that only its own host reads
        raise BlobError(f"the blob is cut short: it has {len(data):,} bytes, and its header says {header.file_bytes:,}")
    offsets = [HEADER_BYTES, *header[-4:], header.file_bytes]
    if offsets != sorted(offsets):
        raise _damaged("its sections are out of order, or lie past its end")
    if max(header) >= SIZE_LIMIT_BYTES or header.batch == 0:
        raise _damaged("its header holds an impossible size")
    return header


def _damaged(reason: str) -> BlobError:
    return BlobError(f"the blob is damaged: {reason}")


@cache
def _layout(words: int) -> struct.Struct:
    return struct.Struct(f"<{words}I")


class _DynamicShapeError(BlobError):
    """A tensor's shape is computed at run time, in a way that no known blob has."""


class _Cursor:
    """Reads through a stretch of the file, and never past its end."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.position = 0

    @property
    def left(self) -> int:
        return len(self.data) - self.position

    def take(self, size: int) -> memoryview:
        taken = self.data[self.position : self.position + size]
        if len(taken) != size or size % 4:
            raise BlobError(f"a length of {size:,} bytes does not fit its record")
        self.position += size
        return taken

    def words(self, count: int) -> tuple[int, ...]:
        try:
            words = _layout(count).unpack_from(self.data, self.position)
        except struct.error:
            raise BlobError("a record ends too soon") from None
        self.position += 4 * count
        return words


class Reader:
    """Reads the header and the ports at once, and the stages on request."""

    def __init__(self, data: Bytes) -> None:
        self._data = memoryview(data).toreadonly()
        header = _read_header(self._data)
        self._format = header.format
        self.constants = self._data[header.constants_offset : header.file_bytes]
        self._tables: dict[tuple[int, int], tuple[int, ...]] = {}
        inputs = self._port_list("input", header.inputs_offset, header.outputs_offset, header.input_count)
        outputs = self._port_list("output", header.outputs_offset, header.stages_offset, header.output_count)
        sizes = area_bytes(inputs, header.batch), area_bytes(outputs, header.batch)
        if sizes != (header.input_bytes, header.output_bytes):
            raise _damaged("its ports do not add up to the sizes in its header")
        self.outline = Outline(header, inputs, outputs, decode_description(self.constants))

    def executable(self) -> Executable:
        header, inputs, outputs, description = self.outline
        cursor = _Cursor(self._data[header.stages_offset : header.constants_offset])
        stages: list[Stage] = []
        try:
            while len(stages) < header.stage_count:
                stages.append(self._stage(cursor, is_guest=False))
        except BlobError as error:
            raise _damaged(f"in stage {len(stages)}, {error.message}") from None
        if cursor.left >= 64 or any(cursor.data[cursor.position :]):
            raise _damaged(f"it has more stages than the {header.stage_count} in its header")
        described_from = len(self.constants) - record_bytes(self.constants)
        tensors_end = min((offset for offset, _ in self._tables), default=described_from)
        resources = header.bss_bytes, header.shaves, header.slices, header.batch
        return Executable(inputs, outputs, tuple(stages), tensors_end, *resources, description, self._format)

    def table(self, offset: int, rank: int) -> tuple[int, ...]:
        """Return the dims or strides at this offset of the constant section."""
        table = self._tables.get((offset, rank))
        if table is None:
            if offset % 4 or offset + 4 * rank > len(self.constants):
                raise BlobError("a shape table lies outside the constant section")
            table = self._tables[offset, rank] = _layout(rank).unpack_from(self.constants, offset)
        return table

    def _tensor(self, cursor: _Cursor, may_vary: bool = False) -> _Tensor:
        """Read a descriptor: the fields of a buffer that has no place yet."""
        is_inline = self._format.has_inline_shapes
        dtype, order, rank, *tables = cursor.words(3 if is_inline else 7)
        if dtype >= len(_TYPES) or not 1 <= rank <= MAX_RANK:
            raise BlobError("a tensor has an unknown type or rank")
        if is_inline:
            return _TYPES[dtype], order, cursor.words(rank), cursor.words(rank), None
        dims_area, dims, strides_area, strides = tables
        if dims_area == strides_area == _CONSTANT:
            return _TYPES[dtype], order, self.table(dims, rank), self.table(strides, rank), None
        if max(dims_area, strides_area) >= len(_AREAS):
            raise BlobError("a tensor's shape lies in an unknown area")
        if not may_vary or dims_area not in (Area.BSS, Area.CMX) or strides_area != _CONSTANT:
            raise _DynamicShapeError("a tensor has no fixed shape")
        steps = self.table(strides, rank)
        bound = (*(outer // max(inner, 1) for inner, outer in pairwise(steps)), 1)
        return _TYPES[dtype], order, bound, steps, (_AREAS[dims_area], dims)

    def _port_list(self, kind: str, start: int, end: int, count: int) -> tuple[BlobPort, ...]:
        cursor = _Cursor(self._data[start:end])
        ports: dict[str, BlobPort] = {}
        try:
            while len(ports) < count:
                index, offset, name_bytes = cursor.words(3)
                name = bytes(cursor.take(name_bytes)).partition(b"\0")[0].decode(errors="replace")
                port = BlobPort(name, offset, *self._tensor(cursor)[:4])
                if index != len(ports) or name in ports:
                    raise BlobError(f"'{printable(name)}' is out of order, or is there twice")
                if not is_valid_order(port.order, len(port.dims)) or not _holds_its_elements(port):
                    raise BlobError(f"'{printable(name)}' has an impossible shape")
                ports[name] = port
        except BlobError as error:
            raise _damaged(f"in {kind} {len(ports)}, {error.message}") from None
        return tuple(ports.values())

    def _stage(self, section: _Cursor, is_guest: bool) -> Stage:
        length, number, shaves, params_length = section.words(4)
        record = _Cursor(section.take(length - 24))
        if section.words(2) != (number, BORDER_MARK):
            raise BlobError("the record does not end with its type and the border mark")
        code = known_code(number)
        params = record.take(params_length - 4)
        if code != Code.ENGINE:
            return self._software_stage(code, bytes(params), record, shaves)
        if is_guest:
            raise BlobError("a hardware stage is injected into another")
        return self._engine_stage(params, record, shaves)

    def _software_stage(self, code: int, data: bytes, record: _Cursor, shaves: int) -> Stage:
        start = record.position
        try:
            buffers = self._buffers(record, may_vary=True)
        except BlobError as error:
            if self._format.has(code) and not isinstance(error, _DynamicShapeError):
                raise
            return Stage(code, Opaque(data, bytes(record.data[start:])), (), shaves)
        families = self._format.families.get(code, ())
        readings = (unpack_params(family, data, has_integer_params(code, buffers)) for family in families)
        return Stage(code, next((params for params in readings if params is not None), Opaque(data)), buffers, shaves)

    def _engine_stage(self, data: memoryview, record: _Cursor, shaves: int) -> Stage:
        words = iter(struct.unpack(f"<{len(data) // 4}I", data))
        word = words.__next__
        try:
            descriptors = tuple([read_descriptor(word) for _ in range(word())])
            guest_count = word()
        except StopIteration:
            raise BlobError("the hardware descriptors run past their record") from None
        rest = _Cursor(data[len(data) - 4 * length_hint(words) :])
        guest = self._stage(rest, is_guest=True) if guest_count == 1 else None
        if not descriptors or guest_count > 1 or rest.left:
            raise BlobError("the hardware parameters do not fill their record")
        (count,) = record.words(1)
        buffers = self._buffers(record)
        indices = {i for d in descriptors for i in (d.input, d.weights, d.biases, d.scales, d.output)}
        if count != len(buffers) or max(indices) >= count:
            raise BlobError("the hardware stage names a buffer that it does not have")
        return Stage(Code.ENGINE, EngineParams(descriptors), buffers, shaves, guest)

    def _buffers(self, record: _Cursor, may_vary: bool = False) -> tuple[Buffer, ...]:
        buffers = []
        while record.left:
            dtype, order, dims, strides, dims_at = self._tensor(record, may_vary)
            area, offset = record.words(2)
            index = 0
            if area in _PORT_AREAS:
                index, (item_bytes, offset) = offset, record.words(2)
                ports = self.outline.inputs if area == Area.INPUT else self.outline.outputs
                if index >= len(ports) or ports[index].size_bytes != item_bytes:
                    raise BlobError("a buffer does not match the port that it lies in")
            elif area >= len(_AREAS):
                raise BlobError(f"a buffer lies in the unknown area {area}")
            buffers.append(Buffer(dtype, order, dims, strides, _AREAS[area], offset, index, dims_at))
        return tuple(buffers)


def _holds_its_elements(port: BlobPort) -> bool:
    least = port.dtype.itemsize
    for dim, stride in zip(port.dims, port.strides):
        if dim < 1 or stride < least:
            return False
        least = dim * stride
    return True
