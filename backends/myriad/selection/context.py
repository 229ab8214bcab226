"""The state of selection: the layers so far, and the view that holds each value."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ncc.backends.myriad.engine.weights import EngineWeights
from ncc.backends.myriad.format import WRITTEN_ROLES, Code, DataType, Stage
from ncc.backends.myriad.format.params import ConvertParams, NoParams
from ncc.backends.myriad.program.layers import Layer, WholeLayer
from ncc.backends.myriad.program.pointwise import Pointwise, PointwiseLayer
from ncc.backends.myriad.program.steps import Step
from ncc.backends.myriad.program.views import Storage, View, aligned_pitch, constant, row_major_strides
from ncc.backends.myriad.selection.destinations import Layout
from ncc.backends.myriad.selection.kernels import device_type
from ncc.backends.myriad.targets import Target
from ncc.compiler.graph import Array, Origin, Shape, Value

_SMALL_ELEMENTS = 4096


class Context:
    """New layers and storages are named after `origin`, which is the user's node behind the task at hand."""

    def __init__(self, layout: Layout, target: Target, rounded: dict[Hashable, Array] | None) -> None:
        self.layout, self.target, self.rounded = layout, target, rounded
        self.layers: list[Layer] = []
        self.views: dict[Value, View] = {}
        self.origin = Origin("", "")
        self.engine_weights: dict[Hashable, EngineWeights] = {}
        self._constants: dict[Hashable, View] = {}
        self._copies: dict[tuple[View, bool], View] = {}

    def view(self, value: Value) -> View:
        if value not in self.views:
            assert value.data is not None
            self.views[value] = self.constant(value.data, device_type(value))
        return self.views[value]

    def constant(self, data: Array | Sequence[int], dtype: DataType, shape: Shape | None = None) -> View:
        """Return a constant, stored once however many layers ask for the same array."""
        array = np.asarray(data)
        key = array_key(array), dtype, shape
        if key not in self._constants:
            make = partial(array.astype, dtype.numpy, order="C")
            self._constants[key] = constant(shape or array.shape, dtype, self.origin, make)
        return self._constants[key]

    def scratch(self, shape: Shape, dtype: DataType = DataType.FP16, aligned: bool = False) -> View:
        return Storage.of(shape, dtype, self.origin, pitch=aligned_pitch(shape[-1]) if aligned else 0).view()

    def temporary(self, elements: int, dtype: DataType) -> View:
        view = self.scratch((elements,), dtype)
        view.storage.stays_in_bss = True
        return view

    def copy_of(self, view: View, aligned: bool = False) -> View:
        """Return the view's elements in a storage of their own, compact or with aligned rows."""
        if (view, aligned) not in self._copies:
            self._copies[view, aligned] = self.copy(self.scratch(view.shape, view.dtype, aligned), view)
        return self._copies[view, aligned]

    def compact(self, view: View, shape: Shape | None = None) -> View:
        """Return the view without gaps, and in another shape if one is given."""
        return (view if view.is_compact else self.copy_of(view)).without_gaps(shape)

    def result(self, node: Value, suits: Callable[[View], bool] = lambda view: True, aligned: bool = False) -> View:
        """Return the view to write the node into: its destination if that suits the stage, or else a new storage."""
        view = self.layout.destinations[node]
        if not suits(view):
            view = self.scratch(view.shape, view.dtype, aligned)
        self.views[node] = view
        return view

    def compact_result(self, node: Value, shape: Shape | None = None) -> View:
        return self.result(node, lambda view: view.is_compact).without_gaps(shape)

    def stage(self, code: Code, params: Any, output: View, *inputs: View, channels_last: bool = False) -> View:
        """Add a software stage with one result."""
        self.stage_writing(code, params, [output], *inputs, channels_last=channels_last)
        return output

    def stage_writing(
        self, code: Code, params: Any, outputs: Sequence[View], *inputs: View, channels_last: bool = False
    ) -> None:
        """Add a software stage, whose roles say how its inputs and its outputs interleave. A temporary is an output."""
        written, read = iter(outputs), iter(inputs)
        buffers = tuple(next(written if role in WRITTEN_ROLES else read) for role in Stage(code, params, (), 0).roles)
        step = Step(code, params, buffers, tuple(outputs), inputs, self.origin, channels_last=channels_last)
        self.layers.append(WholeLayer(step, self.target))

    def pointwise(self, kernel: Pointwise, output: View, *inputs: View) -> View:
        self.layers.append(PointwiseLayer(kernel, output, inputs, self.target))
        return output

    def copy(self, output: View, source: View) -> View:
        """Copy, unless the source was written there in the first place."""
        return (
            output
            if source == output
            else self.pointwise(Pointwise(Code.COPY, NoParams(), self.origin), output, source)
        )

    def convert(self, output: View, source: View) -> View:
        """Change the element type. `output` must satisfy `convertible`."""
        if not convertible(source):
            source = self.copy_of(source)
        if len(output.shape) > 4:
            flat = (output.size,)
            self.stage(Code.CONVERT, ConvertParams(), output.without_gaps(flat), self.compact(source, flat))
            return output
        return self.stage(Code.CONVERT, ConvertParams(), output, source)


def array_key(array: Array) -> Hashable:
    """Identify a small array by its contents, and a large one by its memory, which the holder of the key must keep."""
    contents = array.tobytes() if array.size <= _SMALL_ELEMENTS else (array.ctypes.data, array.strides)
    return contents, array.shape, array.dtype


def convertible(view: View) -> bool:
    """Convert allows a gap after each row, and nowhere else."""
    if len(view.shape) > 4:
        return view.is_compact
    return len(view.shape) < 3 or view.strides == row_major_strides(view.shape, view.dtype, view.strides[-2])


def batch_items(view: View) -> list[View]:
    return [view.window(0, item, item + 1) for item in range(view.shape[0])]
