"""Each lowering is compared with the op's NumPy meaning, exactly."""

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.graph import DType
from ncc.compiler.ops import BinaryFn, ReduceFn, UnaryFn
from tests.passes.graphs import Model, kinds, optimized

VALUES = {DType.INT: np.array([-40001, -7, -6, -1, 0, 1, 2, 6, 7, 4099]), DType.UINT8: np.array([0, 1, 2, 7, 128, 255])}


@pytest.mark.parametrize("dtype", VALUES)
@pytest.mark.parametrize("fn", [fn for fn in BinaryFn if fn not in ops.LOGICAL and fn is not BinaryFn.POW])
def test_binary(fn, dtype):
    m = Model()
    inputs = {"x0": VALUES[dtype][:, None], "x1": VALUES[dtype][None, VALUES[dtype] != 0]}
    optimized(m.finish(m.binary(fn, *(m.feed(*x.shape, dtype=dtype) for x in inputs.values()))), inputs)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("dtype", "bases", "exponents"),
    [
        (DType.INT, [-2, -1, 1, 2], [-3, -2, 0, 1, 5, 30]),
        (DType.INT, [-1, 0, 1], [0, 32, 1001]),
        (DType.UINT8, [0, 2, 3, 255], [0, 3, 200]),
    ],
)
def test_powers(dtype, bases, exponents, known):
    m = Model()
    base = m.feed(len(bases), 1, dtype=dtype)
    power = m.binary(BinaryFn.POW, base, exponents if known else m.feed(len(exponents), dtype=dtype))
    optimized(m.finish(power), {"x0": np.array(bases)[:, None], "x1": np.array(exponents)})


def test_a_square_is_one_product():
    m = Model()
    assert kinds(optimized(m.finish(m.binary(BinaryFn.POW, m.feed(5, dtype=DType.INT), 2)))) == ["MUL"]


@pytest.mark.parametrize("fn", [UnaryFn.RELU, UnaryFn.NEG, UnaryFn.ABS, UnaryFn.SIGN])
def test_unary(fn):
    m = Model()
    optimized(m.finish(m.unary(fn, m.feed(10, dtype=DType.INT))), {"x0": VALUES[DType.INT]})


@pytest.mark.parametrize("fn", ReduceFn)
def test_reductions_of_bytes_wrap(fn):
    m = Model()
    optimized(m.finish(m.reduce(fn, m.feed(4, 7, dtype=DType.UINT8), [1])))


def test_a_cast_to_bytes_wraps_before_it_reaches_fp16():
    m = Model()
    after = optimized(m.finish(m.cast(m.feed(50, dtype=DType.INT), DType.UINT8)))
    assert after.outputs[0].value.inputs[0].dtype is DType.FLOAT


@pytest.mark.parametrize("dtype", VALUES)
def test_matmul(dtype):
    m = Model()
    optimized(m.finish(m.matmul(m.feed(2, 3, 4, dtype=dtype), m.feed(4, 5, dtype=dtype))))


@pytest.mark.parametrize("indices", [True, False])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_tells_neighbours_beyond_fp16_apart_and_breaks_ties_by_index(largest, indices):
    m = Model()
    x = np.array([[4097, 4096, 4097, 4098], [-(2**31), 2**31 - 1, -(2**31), 2**31 - 1]])
    after = optimized(m.finish(m.emit(ops.TopK(1, 4, largest, indices), m.feed(2, 4, dtype=DType.INT))), {"x0": x})
    assert all(node.dtype is not DType.FLOAT for node in after.nodes)
