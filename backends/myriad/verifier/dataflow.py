"""Follows which bytes of BSS, CMX and the outputs hold data, to find results that depend on bytes that do not.

Reading such bytes is no fault in itself: an activation may run over row padding, and the engine over channels whose
weights are zero. So copies, elementwise stages and the engine pass each element's state on to what they compute from
it, and the fault is reported where it reaches an output or any other stage.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ncc.backends.myriad.format import ELTWISE_CODES, SLICE_BYTES, Area, Buffer, Code, DataType, EngineOp, Stage
from ncc.backends.myriad.verifier.arithmetic import ACTIVATION_CODES
from ncc.backends.myriad.verifier.engine import weighted_channels
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.resources import ENGINE_ALIGNMENT

States = np.ndarray[Any, np.dtype[np.uint8]]

# The state of a result is the least of the states that it is computed from.
_UNWRITTEN, _DESTROYED, _ROW_PADDING, _DATA = range(4)
_FAULTS = {
    _UNWRITTEN: ("unwritten", "it depends on bytes that no stage has written"),
    _DESTROYED: ("cmx", "it depends on CMX that lay in the slices of an earlier stage's SHAVEs"),
    _ROW_PADDING: ("row-padding", "it depends on bytes after a row of the engine's, which the engine may overwrite"),
}
_ELEMENTWISE = ELTWISE_CODES | ACTIVATION_CODES | {Code.COPY}


class _Shadow:
    """A state for each granule of one area. Untouched pages cost no memory."""

    def __init__(self, size_bytes: int, granule_bytes: int) -> None:
        self.granule_bytes = granule_bytes
        self.states: States = np.zeros(size_bytes // granule_bytes + 1, np.uint8)

    def view(self, buffer: Buffer, base: int = 0) -> States:
        """Return a buffer's states, outermost dim first, with a last axis for the granules of an element."""
        granule = self.granule_bytes
        strides = [stride // granule for stride in reversed(buffer.strides)]
        shape = (*buffer.shape, strides[-1])
        return np.ndarray(shape, np.uint8, self.states, (base + buffer.offset) // granule, (*strides, 1))


class Dataflow:
    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        executable = audit.executable
        sizes = {
            Area.BSS: executable.bss_bytes,
            Area.CMX: executable.slices * SLICE_BYTES,
            Area.OUTPUT: executable.output_bytes,
        }
        parts = [part for stage in executable.stages for part in stage.parts]
        bytewise = {b.area for part in parts for b in part.buffers if b.strides[0] == 1}
        if any(port.dtype == DataType.U8 for port in executable.outputs):
            bytewise.add(Area.OUTPUT)
        self._shadows = {area: _Shadow(size, 1 if area in bytewise else 2) for area, size in sizes.items()}
        self._cmx_floor = sizes[Area.CMX]  # no data lies below it

    def read_dims(self, stage: Stage) -> None:
        for table in filter(None, (buffer.dims_table for buffer in stage.buffers)):
            if (states := self._faulty(table)) is not None:
                self._audit.require(False, *_FAULTS[states.min()])

    def run(self, stage: Stage) -> None:
        """Apply a stage that has passed its other rules, so that it and its guest are independent."""
        taken = stage.shaves * SLICE_BYTES
        if taken > self._cmx_floor:
            cmx = self._shadows[Area.CMX]
            cmx.states[self._cmx_floor // cmx.granule_bytes : taken // cmx.granule_bytes] = _DESTROYED
            self._cmx_floor = taken
        for part in stage.parts:
            self._audit.stage = part
            if part.code == Code.ENGINE:
                self._run_engine(part)
            else:
                self._run_software(part)

    def finish(self) -> None:
        for index, port in enumerate(self._audit.executable.outputs):
            states = self._view(Buffer(port.dtype, port.order, port.dims, port.strides, Area.OUTPUT, 0, index))
            if states.min() != _DATA:
                self._audit.report("output", f"no stage writes all of output {index}", "breach")

    def _view(self, buffer: Buffer) -> States:
        base = self._audit.executable.outputs[buffer.port].offset if buffer.area == Area.OUTPUT else 0
        return self._shadows[buffer.area].view(buffer, base)

    def _faulty(self, buffer: Buffer) -> States | None:
        """Return the state of each element, or None if all hold data."""
        if buffer.area not in self._shadows:
            return None
        states = self._view(buffer)
        if states.min() == _DATA:
            return None
        return states[..., 0] if states.shape[-1] == 1 else states.min(axis=-1)

    def _write(self, buffer: Buffer, states: States | None) -> None:
        if buffer.area == Area.CMX:
            self._cmx_floor = min(self._cmx_floor, buffer.offset)
        self._view(buffer)[...] = _DATA if states is None else states[..., None]

    def _run_software(self, stage: Stage) -> None:
        faults = [states for buffer in stage.reads if (states := self._faulty(buffer)) is not None]
        passed_on = None
        for states in faults:
            if stage.code not in _ELEMENTWISE or stage.buffers[1].area == Area.OUTPUT:
                self._audit.require(False, *_FAULTS[states.min()])
            passed_on = states if passed_on is None else np.minimum(passed_on, states)
        for buffer in stage.writes:
            self._write(buffer, passed_on)
        if temporary := stage.operand("temporary"):
            self._view(temporary)[...] = _UNWRITTEN

    def _run_engine(self, stage: Stage) -> None:
        result = stage.buffers[-1]
        states = self._faulty(stage.buffers[0])
        if states is not None and stage.params.descriptors[0].op != EngineOp.POOL:
            mixed = states[:, weighted_channels(self._audit, stage.buffers[1])]
            states = mixed.min(axis=1, keepdims=True, initial=_DATA)
        self._write(result, None if states is None or states.min() == _DATA else _through_windows(stage, states))
        if spare := -result.dims[0] % (ENGINE_ALIGNMENT // 2):
            padding = result._replace(dims=(spare, *result.dims[1:]), offset=result.offset + 2 * result.dims[0])
            self._view(padding)[...] = _ROW_PADDING


def _through_windows(stage: Stage, states: States) -> States:
    """Return the state of each pixel of a hardware stage's output, from those of its input."""
    d = stage.params.descriptors[0]
    left, right, top, bottom = d.pads()
    states = np.pad(states, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=_DATA)
    windows = [(d.kernel_x, d.kernel_y, d.stride), *[(2, 2, 2)] * (d.op == EngineOp.CONV_POOL)]
    for kernel_x, kernel_y, stride in windows:
        for kernel in (kernel_x, kernel_y):  # each turn reduces the last axis, and swaps H and W
            last = states.shape[-1] - kernel + 1
            shifted = [states[..., tap : tap + last : stride] for tap in range(kernel)]
            states = np.minimum.reduce(shifted).swapaxes(-1, -2)
    return states
