"""The device's memory areas, and checked views of them."""

import numpy as np

from ncc.backends.myriad.format import Area, BlobPort, Buffer, Executable, align, is_valid_order
from ncc.compiler.errors import BlobError
from ncc.runtime.simulator.budget import MAX_MEMORY_BYTES, Array, Budget, require

POISON = 0xFF  # NaN in FP16 and FP32, and -1 in S32
ROW_ALIGNMENT = 16
_SLICE_BYTES = 128 * 1024
_MOST_SLICES = 19


class Memory:
    """One batch item of each port, the constants, and scratch."""

    def __init__(self, executable: Executable, constants: memoryview, budget: Budget) -> None:
        self._executable = executable
        require(executable.slices <= _MOST_SLICES, f"it asks for {executable.slices} CMX slices, and no chip has them")
        # Bytes that no stage names can never show, so they are neither held nor poisoned.
        buffers = [buffer for stage in executable.stages for part in stage.parts for buffer in part.buffers]
        bss_end = max((buffer.end for buffer in buffers if buffer.area == Area.BSS), default=0)
        if any(buffer.dims_at for buffer in buffers):  # how far such a buffer reaches shows only as the blob runs
            bss_end = executable.bss_bytes
        bss_bytes = min(executable.bss_bytes, align(max(bss_end, 0), ROW_ALIGNMENT))
        cmx_bytes = executable.slices * _SLICE_BYTES
        self._cmx_start = min((buffer.offset for buffer in buffers if buffer.area == Area.CMX), default=cmx_bytes)

        ports = executable.inputs + executable.outputs
        item_bytes = sum(port.size_bytes for port in ports)
        total = bss_bytes + max(executable.input_bytes + executable.output_bytes, item_bytes * executable.batch)
        require(total <= MAX_MEMORY_BYTES, f"it needs {total:,} bytes, past the limit of {MAX_MEMORY_BYTES:,}")
        budget.spend((bss_bytes + item_bytes) // 8, loops=len(ports) + 4)

        self._areas = {
            Area.INPUT: [np.empty(port.size_bytes, np.uint8) for port in executable.inputs],
            Area.OUTPUT: [np.empty(port.size_bytes, np.uint8) for port in executable.outputs],
            Area.CONSTANT: [np.frombuffer(constants, np.uint8)],
            Area.BSS: [np.empty(bss_bytes, np.uint8)],
            Area.CMX: [np.empty(cmx_bytes, np.uint8)],
        }
        self._undefined = [*self._areas[Area.OUTPUT], *self._areas[Area.BSS], self.slices(executable.slices)]

    def view(self, buffer: Buffer) -> Array:
        """Return the buffer's elements, in stored order with the outermost dim first."""
        require(is_valid_order(buffer.order, len(buffer.dims)), "a buffer's order code does not suit its rank")
        require(min(buffer.dims) >= 1 or buffer.dims_at, "a buffer is empty")
        require(buffer.offset % buffer.dtype.itemsize == 0, "a buffer starts inside an element")
        require(buffer.strides[0] == buffer.dtype.itemsize, "a buffer's innermost stride is not its element size")
        least = buffer.dtype.itemsize
        for dim, stride in zip(buffer.dims, buffer.strides):
            if dim > 1:
                require(stride >= least and stride % buffer.dtype.itemsize == 0, "a buffer has impossible strides")
                least = dim * stride
        area = self._areas[buffer.area][buffer.port]
        if buffer.end > area.size:
            place = buffer.area.name + " port" * (buffer.area in (Area.INPUT, Area.OUTPUT))
            raise BlobError(f"a buffer ends at byte {buffer.end:,}, outside the {area.size:,} bytes of {place}")
        return np.ndarray(buffer.shape, buffer.dtype.numpy, area.data, buffer.offset, buffer.strides[::-1])

    def slices(self, count: int) -> Array:
        """Return the bytes in use among the first `count` CMX slices."""
        require(count <= self._executable.slices, f"{count} SHAVEs need more CMX slices than the header has")
        return self._areas[Area.CMX][0][self._cmx_start : count * _SLICE_BYTES]

    def start_item(self, input_area: Array, item: int) -> None:
        for region in self._undefined:
            region.fill(POISON)
        for port, data in zip(self._executable.inputs, self._areas[Area.INPUT]):
            data[:] = input_area[_item_range(port, item)]

    def finish_item(self, output_area: Array, item: int) -> None:
        for port, data in zip(self._executable.outputs, self._areas[Area.OUTPUT]):
            output_area[_item_range(port, item)] = data


def _item_range(port: BlobPort, item: int) -> slice:
    start = port.offset + item * port.size_bytes
    return slice(start, start + port.size_bytes)


def bits(array: Array) -> Array:
    """The same memory as unsigned integers, which compare and copy exactly."""
    return array.view(f"<u{array.itemsize}")


def poison(array: Array, where: Array | bool = True) -> None:
    np.copyto(bits(array), int.from_bytes(bytes([POISON] * array.itemsize)), where=where)
