"""Storages, and strided views of them. Shapes and strides are outermost first, and strides are in bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ncc.backends.myriad.format import Area, DataType, align
from ncc.compiler.graph import Array, Origin, Shape
from ncc.compiler.numerics import ceil_div
from ncc.compiler.records import NamedTuple

ROW_ALIGNMENT = 16  # of the engine's buffers, and of every row and plane in them
ROW_AXIS = 2  # of an NCHW picture


@dataclass(eq=False, slots=True)
class Storage:
    """A block of memory with no address yet. The scheduler may move one from BSS into CMX, or cut it into bands."""

    shape: Shape
    strides: Shape
    dtype: DataType
    origin: Origin
    area: Area = Area.BSS
    port: int = 0
    make: Callable[[], Array] | None = None  # a constant's bytes
    spare_bytes: int = 0  # the engine reads whole lanes of channels, and the last ones need addresses
    stays_in_bss: bool = False  # as a stage's temporary buffer must

    @staticmethod
    def of(shape: Shape, dtype: DataType, origin: Origin, area: Area = Area.BSS, pitch: int = 0) -> Storage:
        """Lay out a row-major tensor, whose rows start `pitch` bytes apart if that is given."""
        shape = shape or (1,)
        return Storage(shape, row_major_strides(shape, dtype, pitch), dtype, origin, area)

    @property
    def size_bytes(self) -> int:
        return align(self.shape[0] * self.strides[0] + self.spare_bytes)

    @property
    def is_scratch(self) -> bool:
        return self.area in (Area.BSS, Area.CMX)

    @property
    def may_enter_cmx(self) -> bool:
        return self.is_scratch and not self.stays_in_bss

    def view(self) -> View:
        return View(self, self.shape, self.strides, 0, (0,) * len(self.shape))

    def with_rows(self, rows: int) -> Storage:
        """Return a CMX storage for `rows` of this picture's rows."""
        batch, channels, _, width = self.shape
        band = Storage.of((batch, channels, rows, width), self.dtype, self.origin, Area.CMX, self.strides[ROW_AXIS])
        band.spare_bytes = ceil_div(self.spare_bytes, self.strides[1]) * band.strides[1]
        return band


def constant(shape: Shape, dtype: DataType, origin: Origin, make: Callable[[], Array]) -> View:
    storage = Storage.of(shape, dtype, origin, Area.CONSTANT)
    storage.make = make
    return storage.view()


def row_major_strides(shape: Shape, dtype: DataType, pitch: int = 0) -> Shape:
    strides = [dtype.itemsize]
    for dim in shape[:0:-1]:
        strides.append(pitch or strides[-1] * dim)
        pitch = 0
    return tuple(strides[::-1])


def aligned_pitch(width: int) -> int:
    """Return the bytes between the rows of an fp16 picture that the engine can use."""
    return align(2 * width, ROW_ALIGNMENT)


class View(NamedTuple):
    """Some elements of a storage. `start` is the first one's index, known only while the view is a plain window."""

    storage: Storage
    shape: Shape
    strides: Shape
    offset: int
    start: Shape | None

    @property
    def dtype(self) -> DataType:
        return self.storage.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def data_bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def end(self) -> int:
        """The offset just past the last element."""
        return self.offset + sum([(dim - 1) * step for dim, step in zip(self.shape, self.strides)]) + self.strides[-1]

    @property
    def is_compact(self) -> bool:
        return self.end - self.offset == self.data_bytes

    @property
    def suits_engine(self) -> bool:
        return len(self.shape) == 4 and not any(size % ROW_ALIGNMENT for size in (self.offset, *self.strides[:-1]))

    @property
    def owns_row_padding(self) -> bool:
        """Whether the bytes between the end of each row and the storage's next row hold nothing yet."""
        return self.start is not None and self.start[-1] + self.shape[-1] >= self.storage.shape[-1]

    def window(self, axis: int, first: int, stop: int) -> View:
        shape, start = self.shape, self.start
        if first == 0 and stop == shape[axis]:
            return self
        if start is not None:
            start = (*start[:axis], start[axis] + first, *start[axis + 1 :])
        shape = (*shape[:axis], stop - first, *shape[axis + 1 :])
        return View(self.storage, shape, self.strides, self.offset + first * self.strides[axis], start)

    def described(self, shape: Shape, strides: Shape) -> View:
        return View(self.storage, shape, strides, self.offset, None)

    def without_gaps(self, shape: Shape | None = None) -> View:
        """Describe a compact view with tight strides, which its axes of size 1 need not have had."""
        shape = shape or self.shape
        strides = row_major_strides(shape, self.dtype)
        return self if (shape, strides) == (self.shape, self.strides) else self.described(shape, strides)

    def stepped(self, axis: int, step: int) -> View | None:
        """Take every `step`-th index, if the format's stride rules allow it."""
        count, stride = ceil_div(self.shape[axis], step), self.strides[axis] * step
        if axis == len(self.shape) - 1:
            return None
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        strides = [*self.strides[:axis], stride, *self.strides[axis + 1 :]]
        for outer in reversed(range(axis)):
            least = strides[outer + 1] * shape[outer + 1]
            if strides[outer] < least and shape[outer] > 1:
                return None
            strides[outer] = max(strides[outer], least)
        return self.described(shape, tuple(strides))

    def reshaped(self, shape: Shape) -> View | None:
        """Return the same elements in another shape, unless that needs a copy."""
        shape = shape or (1,)
        if shape == self.shape:
            return self
        # From the innermost outwards, each new axis must take a whole factor of one run.
        runs = _contiguous_runs(self)
        strides: list[int] = []
        count, stride = runs.pop()
        for dim in reversed(shape):
            if count == 1 and runs and (strides or dim > 1):
                count, stride = runs.pop()
            if count % dim:
                return None
            strides.append(stride)
            count, stride = count // dim, stride * dim
        return self.described(shape, tuple(strides[::-1])) if strides[0] == self.dtype.itemsize else None

    def interleaves(self, other: View) -> bool:
        """Whether the ranges from first byte to last meet, as those of two bands of one picture do."""
        return (
            self.storage is other.storage
            and self.offset < align(other.end, ROW_ALIGNMENT)
            and other.offset < align(self.end, ROW_ALIGNMENT)
        )

    def overlaps(self, other: View) -> bool:
        """Whether the two may share a byte. A row's padding counts as part of it."""
        if self.storage is not other.storage:
            return False
        if self.start is None or other.start is None:
            return self.interleaves(other)
        boxes = zip(self.start[:-1], self.shape, other.start, other.shape)
        return all(
            mine < theirs + their_size and theirs < mine + my_size for mine, my_size, theirs, their_size in boxes
        )


def _contiguous_runs(view: View) -> list[tuple[int, int]]:
    """Return (count, stride) for each run of evenly spaced elements, outermost first."""
    runs = [(1, view.dtype.itemsize)]
    for dim, stride in zip(view.shape[::-1], view.strides[::-1]):
        count, inner = runs[-1]
        if stride == count * inner:
            runs[-1] = (count * dim, inner)
        elif dim > 1:
            runs.append((dim, stride))
    return runs[::-1]


def merge_axes(views: Sequence[View]) -> list[View]:
    """Give the operands of an elementwise stage as few axes as they can share. The first has the full shape."""
    full = views[0].shape
    shapes = [[view.shape[-1]] for view in views]
    strides = [[view.strides[-1]] for view in views]
    for axis in reversed(range(len(full) - 1)):
        if full[axis] == 1:
            continue
        # An axis joins the one inside it if every operand either broadcasts along both, or steps evenly through both.
        joins = all(
            view.shape[axis] == shape[-1] == 1
            or (
                (view.shape[axis], shape[-1]) == (full[axis], shapes[0][-1])
                and view.strides[axis] == shape[-1] * steps[-1]
            )
            for view, shape, steps in zip(views, shapes, strides)
        )
        for view, shape, steps in zip(views, shapes, strides):
            if joins:
                shape[-1] *= view.shape[axis]
            else:
                steps.append(view.strides[axis] if view.shape[axis] > 1 else shape[-1] * steps[-1])
                shape.append(view.shape[axis])
    return [
        view.described(tuple(shape[::-1]), tuple(steps[::-1])) for view, shape, steps in zip(views, shapes, strides)
    ]
