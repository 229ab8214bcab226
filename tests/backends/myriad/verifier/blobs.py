"""Small blobs written stage by stage, to be broken on purpose."""

import numpy as np

from ncc.backends.myriad.format import (
    ABSENT,
    CHW,
    MYRIAD_X,
    SLICE_BYTES,
    SPECS,
    Area,
    BlobPort,
    Buffer,
    Code,
    DataType,
    EngineDescriptor,
    EngineOp,
    EngineParams,
    Executable,
    ShaveClass,
    Stage,
    align,
    compact_strides,
    encode,
    plain_order,
)
from ncc.backends.myriad.verifier import verify

FP16, U8, S32, FP32, I8 = DataType
SHAVES = {ShaveClass.NONE: 0, ShaveClass.ONE: 1, ShaveClass.TWO: 2, ShaveClass.FLEXIBLE: 2, ShaveClass.ALL: 7}


def window(buffer, dim, start, size):
    dims = (*buffer.dims[:dim], size, *buffer.dims[dim + 1 :])
    return buffer._replace(dims=dims, offset=buffer.offset + start * buffer.strides[dim])


class Draft:
    """Tensors take shapes outermost first, as stored. Each has bytes of its own."""

    def __init__(self):
        self.stages = []
        self.header = {"shaves": 7, "slices": 9}
        self._ports = {Area.INPUT: [], Area.OUTPUT: []}
        self._constants = []
        self._ends = dict.fromkeys(Area, 0)

    def tensor(self, area, *shape, dtype=FP16, order=None, pitch=None):
        """`pitch` is the elements from one row to the next. CMX fills from the top down."""
        dims = shape[::-1]
        strides = compact_strides(dtype, (pitch or dims[0], *dims[1:]))
        offset, order = self._ends[area], order or plain_order(len(shape))
        self._ends[area] = align(offset + dims[-1] * strides[-1])
        if area in self._ports:
            ports = self._ports[area]
            ports.append(BlobPort(f"{area.name}{len(ports)}", offset, dtype, order, dims, strides))
            return Buffer(dtype, order, dims, strides, area, 0, len(ports) - 1)
        if area == Area.CMX:
            offset = self.header["slices"] * SLICE_BYTES - self._ends[area]
        return Buffer(dtype, order, dims, strides, area, offset)

    def input(self, *shape, **options):
        return self.tensor(Area.INPUT, *shape, **options)

    def output(self, *shape, **options):
        return self.tensor(Area.OUTPUT, *shape, **options)

    def bss(self, *shape, **options):
        return self.tensor(Area.BSS, *shape, **options)

    def cmx(self, *shape, **options):
        return self.tensor(Area.CMX, *shape, **options)

    def constant(self, values, order=None):
        values = np.asarray(values)
        dtype = S32 if values.dtype.kind == "i" else FP16
        buffer = self.tensor(Area.CONSTANT, *values.shape, dtype=dtype, order=order)
        self._constants.append((buffer.offset, values.astype(dtype.numpy)))
        return buffer

    def filters(self, outputs, inputs, taps):
        return self.constant(np.ones((outputs, inputs, taps)), CHW)

    def add(self, code, *buffers, params=None, shaves=None):
        spec = SPECS[code]
        if spec.roles == ("a", "output", "b", "c"):
            buffers = (*buffers, ABSENT, ABSENT)[:4]
        params = spec.params() if params is None else params
        self.stages.append(Stage(code, params, buffers, SHAVES[spec.shaves] if shaves is None else shaves))

    def filled(self, buffer):
        """Copy a new input into the buffer."""
        self.add(Code.COPY, self.input(*buffer.shape, dtype=buffer.dtype, order=buffer.order), buffer)
        return buffer

    def drain(self, buffer):
        self.add(Code.COPY, buffer, self.output(*buffer.shape, dtype=buffer.dtype, order=buffer.order))

    def engine(self, source, result, weights=None, kernel=1, stride=1, mode=0, op=EngineOp.CONV, **fields):
        """Add a hardware stage with full descriptors. `weights` are packed, and default to ones."""
        outputs, buffers = result.dims[2], (source, result)
        if op == EngineOp.POOL:
            mode = mode or 4
        else:
            ones = np.ones((-(-outputs // 8), source.dims[2], kernel * kernel, 8))
            buffers = (source, self.constant(ones if weights is None else weights), result)
            fields = {"weights": 1, "output": 2, **fields}
        most = 256 >> mode
        descriptors = tuple(
            EngineDescriptor(op, mode, first, min(most, outputs - first), kernel, kernel, stride, **fields)
            for first in range(0, outputs, most)
        )
        self.stages.append(Stage(Code.ENGINE, EngineParams(descriptors), buffers, 0))

    def inject(self):
        """Make the last stage the guest of the one before."""
        guest = self.stages.pop()
        self.stages[-1] = self.stages[-1]._replace(guest=guest, shaves=guest.shaves)

    def executable(self):
        ports = (tuple(ports) for ports in self._ports.values())
        sizes = {"constants_bytes": self._ends[Area.CONSTANT], "bss_bytes": self._ends[Area.BSS]}
        return Executable(*ports, tuple(self.stages), **{**sizes, **self.header})

    def blob(self, **changes):
        return encode(self.executable()._replace(**changes), self._constants)

    def breaches(self, chip=MYRIAD_X, strict=True, **changes):
        return breaches(self.blob(**changes), chip, strict)


def breaches(blob, chip=MYRIAD_X, strict=True):
    return [finding.rule for finding in verify(blob, chip, strict=strict) if finding.severity == "breach"]


def engine_layer(source=(8, 8, 8), result=(8, 8, 8), output_area=Area.CMX, **options):
    """A blob that copies an input into aligned rows, runs one hardware stage and copies its result out."""
    d = Draft()
    area = Area.CMX if output_area == Area.BSS else Area.BSS
    x = d.filled(d.tensor(area, 1, *source, pitch=align(source[-1], 8)))
    y = d.tensor(output_area, 1, *result, pitch=align(result[-1], 8))
    d.engine(x, y, **options)
    d.drain(y)
    return d
