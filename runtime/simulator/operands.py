"""What a stage family sees of one stage while it prepares it.

A family checks the operands once, and registers closures over views of memory. A run only calls those closures.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ncc.backends.myriad.format import Area, Buffer, Code, DataType, Stage, plain_order
from ncc.compiler.errors import BlobError
from ncc.runtime.simulator.budget import Array, Budget, require
from ncc.runtime.simulator.engine_model import EngineModel
from ncc.runtime.simulator.memory import Memory

FP16 = (DataType.FP16,)
S32 = (DataType.S32,)
ANY_TYPE = tuple(DataType)


class Write(NamedTuple):
    target: Array
    compute: Callable[[], Array]


class Operands:
    def __init__(self, stage: Stage, memory: Memory, budget: Budget, engine: EngineModel) -> None:
        self.stage = stage
        self.params = stage.params
        self.memory = memory
        self.budget = budget
        self.engine = engine
        self.writes: list[Write] = []
        self.destroyed: list[Array] = []  # undefined while the stage runs, and after

        roles, buffers = stage.roles, stage.buffers
        lacks_temporary = stage.code == Code.IM2COL_CONV and len(buffers) == len(roles) - 1  # a fault of the vendor's
        # OpenVINO 2020.1 lists a dense layer's biases here too, and leaves them to a stage of their own.
        lists_biases = stage.code == Code.FC and len(buffers) == len(roles) + 1
        require(
            len(buffers) == len(roles) or lacks_temporary or lists_biases,
            f"it has {len(buffers)} buffers, not {len(roles)}",
        )
        for buffer in stage.writes:
            require(buffer.area not in (Area.INPUT, Area.CONSTANT), f"it writes to the {buffer.area.name} area")
        self._buffers = {role: buffer for role, buffer in zip(roles, buffers) if buffer.area != Area.NONE}

    def has(self, role: str) -> bool:
        return role in self._buffers

    def buffer(self, role: str) -> Buffer:
        if role not in self._buffers:
            raise BlobError(f"its {role} buffer is absent")
        return self._buffers[role]

    def view(self, role: str, types: Collection[DataType] = FP16) -> Array:
        """The operand in stored order, outermost dim first."""
        buffer = self.buffer(role)
        if buffer.dtype not in types:
            raise BlobError(f"its {role} buffer cannot be {buffer.dtype.name}")
        return self.view_of(buffer)

    def view_of(self, buffer: Buffer) -> Array:
        view = self.memory.view(buffer)
        if buffer.area == Area.CONSTANT:
            self.budget.spend(view.size)
        else:
            self.budget.hold(*view.shape)
        return view

    def bounded_view(self, role: str, shape: Sequence[int], types: Collection[DataType]) -> Array:
        """A result whose dims a later stage computes, at the largest shape that it can have."""
        buffer = self.buffer(role)
        require(len(buffer.dims) == len(shape), f"its {role} buffer is not of rank {len(shape)}")
        self._buffers[role] = buffer._replace(dims=tuple(shape[::-1])) if buffer.dims_at else buffer
        view = self.view(role, types)
        require(view.shape == tuple(shape), f"its {role} buffer has shape {view.shape}, not {tuple(shape)}")
        return view

    def pair(self, types: Collection[DataType] = FP16) -> tuple[Array, Array]:
        """The input and the output in stored order. They have one type and one order."""
        source, target = self.buffer("input"), self.buffer("output")
        require(source.order == target.order, "its input and output differ in order")
        return self.view("input", types), self.view("output", (source.dtype,))

    def plain(self, role: str, types: Collection[DataType] = FP16) -> Array:
        """The operand with its axes in the model's order, however it is stored."""
        return _to_plain(self.view(role, types), self.buffer(role).order)

    def batched_images(self) -> tuple[Array, Array]:
        """The input and the output as [N, C, H, W], however they are stored."""
        source, target = (_to_plain(view, self.buffer("input").order) for view in self.pair())
        require(source.ndim in (3, 4), f"it needs images, and has rank {source.ndim}")
        return (source, target) if source.ndim == 4 else (source[None], target[None])

    def images(self) -> tuple[Array, Array]:
        """The input and the output as [C, H, W], for a stage that takes one item."""
        source, target = self.batched_images()
        require(len(source) == len(target) == 1, "it takes one batch item at a time")
        return source[0], target[0]

    def per_channel(self, role: str, channels: int) -> Array:
        """One value for each channel, from a vector that may be longer."""
        vector = self.view(role)
        require(vector.ndim == 1 and vector.size >= channels, f"its {role} are too few for {channels} channels")
        return vector[:channels]

    def integers(self, role: str) -> list[int]:
        """The values of a short S32 vector. A stage with one that is no constant is prepared only as it runs."""
        view = self.view(role, S32)
        require(view.size <= 32, f"its {role} buffer is no short vector")
        return [int(value) for value in view.flat]

    def unpacked(self, role: str, layout: Hashable, unpack: Callable[[], Array]) -> Callable[[], Array]:
        """Keep what `unpack` makes of a constant. Stages that name the same buffer and `layout` share it."""
        buffer = self.buffer(role)
        if buffer.area != Area.CONSTANT:
            return unpack
        return lambda: self.budget.cached((buffer, layout), unpack)

    def write(self, target: Array, shape: Sequence[int], compute: Callable[[], Array]) -> None:
        """At each run, store the result of `compute`, which has this `shape`, rounding it once."""
        if target.shape != tuple(shape):
            raise BlobError(f"its result has shape {tuple(shape)}, and its output buffer {target.shape}")
        self.writes.append(Write(target, compute))

    def write_together(
        self, targets: Sequence[Array], shapes: Sequence[Sequence[int]], compute: Callable[[], Sequence[Array]]
    ) -> None:
        """Likewise for several results of one computation."""
        pending: list[Array] = []

        def take() -> Array:
            pending.extend(() if pending else compute())
            return pending.pop(0)

        for target, shape in zip(targets, shapes):
            self.write(target, shape, take)


Preparer = Callable[[Operands], None]


def _to_plain(view: Array, order: int) -> Array:
    return view.transpose([f"{order:x}".index(digit) for digit in f"{plain_order(view.ndim):x}"])


def numpy_axis(stored_dim: int, array: Array) -> int:
    require(0 <= stored_dim < array.ndim, f"its axis {stored_dim} is outside rank {array.ndim}")
    return array.ndim - 1 - stored_dim


def with_size(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise BlobError(f"its operands of shapes {', '.join(map(str, shapes))} do not broadcast") from None


def widen(array: Array) -> Array:
    """Return a row-major copy to compute on: float32 for FP16, and the same type for integers."""
    return array.astype(np.float32 if array.dtype.kind == "f" else array.dtype, order="C")
