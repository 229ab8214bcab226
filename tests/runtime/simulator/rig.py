"""Assemble blobs by hand, a stage at a time."""

import numpy as np

from ncc.backends.myriad.format import (
    ABSENT,
    Area,
    BlobPort,
    Buffer,
    Code,
    DataType,
    EngineDescriptor,
    EngineOp,
    EngineParams,
    Executable,
    Stage,
    align,
    compact_strides,
    encode,
    plain_order,
)
from ncc.backends.myriad.format.params import NoParams
from tests.runtime.simulator.ports import simulate

SLICE_BYTES = 128 * 1024


def halves(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-2, 2, shape).astype(np.float16)


def words(*values):
    return np.array(values, np.int32)


def tensor(shape, area, offset=0, dtype=np.float16, order=None, port=0):
    """A compact buffer. `shape` is in stored order, outermost first."""
    (data_type,) = (candidate for candidate in DataType if candidate.numpy == dtype)
    dims = tuple(shape)[::-1]
    return Buffer(
        data_type, order or plain_order(len(dims)), dims, compact_strides(data_type, dims), area, offset, port
    )


def rows(shape, area, offset=0):
    """A planar image whose rows start on 16 bytes, as the engine needs."""
    buffer = tensor((*shape[:3], align(shape[3], 8)), area, offset)
    return buffer._replace(dims=tuple(shape)[::-1])


def copy(source, target):
    return Stage(Code.COPY, NoParams(), (source, target), 0)


class Rig:
    def __init__(self):
        self.stages = []
        self.feeds = {}
        self._ports = {Area.INPUT: [], Area.OUTPUT: []}
        self._constants = []
        self._constants_bytes = 0

    def _port(self, area, shape, dtype, order):
        ports = self._ports[area]
        buffer = tensor(shape, area, 0, dtype, order, len(ports))
        offset = align(ports[-1].offset + ports[-1].size_bytes) if ports else 0
        ports.append(BlobPort(f"{area.name}{len(ports)}", offset, *buffer[:4]))
        return buffer

    def input(self, array, order=None):
        self.feeds[f"INPUT{len(self.feeds)}"] = array
        return self._port(Area.INPUT, array.shape, array.dtype, order)

    def output(self, shape, dtype=np.float16, order=None):
        return self._port(Area.OUTPUT, shape, dtype, order)

    def constant(self, array):
        offset, self._constants_bytes = self._constants_bytes, align(self._constants_bytes + array.nbytes)
        self._constants.append((offset, array))
        return tensor(array.shape, Area.CONSTANT, offset, array.dtype)

    def place(self, array, buffer):
        """Copy an input to `buffer`, and return that."""
        self.stages.append(copy(self.input(array), buffer))
        return buffer

    def show(self, buffer):
        """Copy `buffer` to a new output."""
        self.stages.append(copy(buffer, self.output(buffer.shape, buffer.dtype.numpy)))

    def add(self, code, params, *buffers, shaves=1):
        self.stages.append(Stage(code, params, tuple(buffer or ABSENT for buffer in buffers), shaves))

    def add_conv(self, x, weights, out, *, biases=None, scales=None, guest=None, **fields):
        """A hardware convolution with weights [K, C, kh, kw]."""
        filters, channels, height, width = weights.shape
        padded = np.zeros((align(filters, 8), channels, height * width), np.float16)
        padded[:filters] = weights.reshape(filters, channels, -1)
        packed = padded.reshape(-1, 8, channels, height * width).transpose(0, 2, 3, 1)
        buffers = {"input": x, "weights": self.constant(packed)}
        for role, vector in (("biases", biases), ("scales", scales)):
            if vector is not None:
                buffers[role] = self.constant(np.resize(np.float16(vector), len(padded)))
        buffers["output"] = out
        indices = {role: index for index, role in enumerate(buffers)}
        descriptor = EngineDescriptor(EngineOp.CONV, 0, 0, filters, width, height, 1, **indices)._replace(**fields)
        shaves = guest.shaves if guest else 0
        self.stages.append(Stage(Code.ENGINE, EngineParams((descriptor,)), tuple(buffers.values()), shaves, guest))

    def blob(self, **header):
        ports = tuple(self._ports[Area.INPUT]), tuple(self._ports[Area.OUTPUT])
        executable = Executable(*ports, tuple(self.stages), self._constants_bytes, 2**16, shaves=4, slices=6)
        return encode(executable._replace(**header), self._constants)

    def run(self):
        """The outputs, in order."""
        return [array[0] for array in simulate(self.blob(), self.feeds).values()]
