"""Stages that read or write by index, or compute shapes. An axis here counts model axes."""

from math import prod

import numpy as np

from ncc.backends.myriad.format import Code
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.memory import poison
from ncc.runtime.simulator.operands import ANY_TYPE, S32, Operands, Preparer, numpy_axis, with_size


def _data_and_result(op: Operands) -> tuple[Array, Array]:
    return op.plain("input", ANY_TYPE), op.plain("output", (op.buffer("input").dtype,))


def _inside(indices: Array, sizes: int | tuple[int, ...]) -> Array:
    require(((indices >= 0) & (indices < sizes)).all(), "an index lies outside its axis")
    return indices.astype(np.intp)


def _model_axis(axis: int, x: Array) -> int:
    require(-x.ndim <= axis < x.ndim, f"its axis {axis} is outside rank {x.ndim}")
    return axis % x.ndim


def _gather_elements(op: Operands) -> None:
    require(not op.params.has_row_indices, "ncc has no description of its form with row indices")
    (x, out), indices = _data_and_result(op), op.plain("indices", S32)
    axis = _model_axis(op.params.axis, x)
    require(with_size(indices.shape, axis, x.shape[axis]) == x.shape, "its indices do not suit its data")
    op.write(out, indices.shape, lambda: np.take_along_axis(x, _inside(indices, x.shape[axis]), axis))


def _gather_nd(op: Operands) -> None:
    (x, out), indices, batch = _data_and_result(op), op.plain("indices", S32), op.params.batch_dims
    depth = batch + indices.shape[-1]
    suits = 0 <= batch < indices.ndim and depth <= x.ndim and indices.shape[:batch] == x.shape[:batch]
    require(suits and out.size == prod(indices.shape[:-1] + x.shape[depth:]), "its indices do not suit its data")

    def compute() -> Array:
        items = np.indices(indices.shape[:-1], sparse=True)[:batch]
        return x[(*items, *np.moveaxis(_inside(indices, x.shape[batch:depth]), -1, 0))].reshape(out.shape)

    op.write(out, out.shape, compute)


def _scatter(op: Operands) -> None:
    (x, out), indices = _data_and_result(op), op.plain("indices", S32)
    updates, (given, *extra) = op.plain("updates", (op.buffer("input").dtype,)), op.integers("axis")
    axis = _model_axis(given, x)
    if op.stage.code == Code.SCATTER_UPDATE:
        suits = axis == 0 and updates.size == indices.size * x[0].size
    else:
        widest = with_size(x.shape, axis, indices.size)
        suits = indices.shape == updates.shape and indices.ndim == x.ndim and (np.array(indices.shape) <= widest).all()
    require(suits and not extra, "its indices, updates and axis do not suit its data")

    def compute() -> Array:
        result, places = x.copy(), _inside(indices, x.shape[axis])
        if op.stage.code == Code.SCATTER_UPDATE:
            result[places.ravel()] = updates.reshape(-1, *x.shape[1:])
        else:
            grid = np.indices(indices.shape, sparse=True)
            result[(*grid[:axis], places, *grid[axis + 1 :])] = updates
        return result

    op.write(out, x.shape, compute)


def _one_hot(op: Operands) -> None:
    indices, out, p = op.view("indices", S32), op.view("output"), op.params
    axis = numpy_axis(p.stored_dim, out)
    require(out.shape[axis] == p.depth and out.size == indices.size * p.depth, "its output does not suit its depth")
    classes = np.arange(p.depth).reshape(-1, *[1] * p.stored_dim)
    op.write(out, out.shape, lambda: np.where(indices.reshape(with_size(out.shape, axis, 1)) == classes, p.on, p.off))


def _non_zero(op: Operands) -> None:
    x = op.plain("input", ANY_TYPE)
    out = op.bounded_view("output", (x.ndim, x.size), S32)

    def compute() -> list[Array]:
        found, padded = np.array(np.nonzero(x)), np.empty(out.shape, out.dtype)
        poison(padded)
        padded[:, : found.shape[1]] = found
        return [padded, np.array(found.shape)]

    op.write_together([out, op.view("output_shape", S32)], [out.shape, (2,)], compute)


def _out_shape_of_reshape(op: Operands) -> None:
    shape, request = op.view("shape", S32), op.view("request", S32)
    require(shape.ndim == request.ndim == 1, "its shapes are not vectors")

    def compute() -> Array:
        old, new = shape.tolist(), request.tolist()
        if op.params.copies_zeros:
            new = [size or (old[axis] if axis < len(old) else 0) for axis, size in enumerate(new)]
        rest = prod(size for size in new if size != -1)
        return np.array([size if size != -1 else rest and prod(old) // rest for size in new], object).clip(
            -1, 2**31 - 1
        )

    op.write(op.view("output", S32), request.shape, compute)


PREPARERS: dict[int, Preparer] = {
    Code.GATHER_ELEMENTS: _gather_elements,
    Code.GATHER_ND: _gather_nd,
    Code.SCATTER_UPDATE: _scatter,
    Code.SCATTER_ELEMENTS_UPDATE: _scatter,
    Code.ONE_HOT: _one_hot,
    Code.NON_ZERO: _non_zero,
    Code.OUT_SHAPE_OF_RESHAPE: _out_shape_of_reshape,
}
