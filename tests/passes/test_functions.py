"""Functions that the firmware lacks, with every step rounded to fp16, against NumPy at every fp16 argument."""

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.graph import DType
from ncc.compiler.ops import BinaryFn, UnaryFn
from tests.passes.graphs import Model, evaluate_in_fp16, kinds, optimized

POSITIVE = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)
ALL = np.concatenate([-POSITIVE, POSITIVE])

# The reference, the largest argument, and the relative and absolute errors allowed.
FUNCTIONS = {
    UnaryFn.NEG: (np.negative, 65504, 0, 0),
    UnaryFn.ABS: (np.abs, 65504, 0, 0),
    UnaryFn.SIGN: (np.sign, 65504, 0, 0),
    UnaryFn.SQRT: (np.sqrt, 65504, 5e-4, 0),
    UnaryFn.RSQRT: (lambda x: x**-0.5, 65504, 5e-4, 0),
    UnaryFn.RECIPROCAL: (np.reciprocal, 65504, 5e-4, 1e-7),
    UnaryFn.LOG1P: (np.log1p, 65504, 3e-3, 1e-7),
    UnaryFn.EXPM1: (np.expm1, 65504, 3e-3, 1e-7),
    UnaryFn.SINH: (np.sinh, 65504, 3e-3, 1e-7),
    UnaryFn.COSH: (np.cosh, 65504, 3e-3, 1e-7),
    UnaryFn.ASINH: (np.arcsinh, 65504, 3e-3, 1e-7),
    UnaryFn.ACOSH: (np.arccosh, 65504, 3e-3, 1e-7),
    UnaryFn.ATANH: (np.arctanh, 1, 3e-3, 1e-7),
    UnaryFn.ASIN: (np.arcsin, 1, 3e-3, 1e-7),
    UnaryFn.ACOS: (np.arccos, 1, 3e-3, 1e-7),
    UnaryFn.ATAN: (np.arctan, 65504, 3e-3, 1e-7),
    UnaryFn.SIN: (np.sin, 2000, 0, 5e-3),
    UnaryFn.COS: (np.cos, 2000, 0, 5e-3),
    UnaryFn.TAN: (np.tan, 1.5, 3e-3, 1e-7),
}


@pytest.mark.parametrize("fn", FUNCTIONS, ids=lambda fn: fn.name)
def test_accuracy(fn):
    reference, reach, relative, absolute = FUNCTIONS[fn]
    with np.errstate(all="ignore"):
        x = ALL[(np.abs(ALL) <= reach) & (np.abs(reference(ALL)) < 65000)]
    m = Model()
    after = optimized(m.finish(m.unary(fn, m.feed(x.size))), {"x0": x}, tolerance=2e-3)
    np.testing.assert_allclose(evaluate_in_fp16(after, {"x0": x})["y0"], reference(x), relative, absolute)


@pytest.mark.parametrize(("fn", "reference"), [(BinaryFn.FLOOR_DIV, np.floor_divide), (BinaryFn.TRUNC_MOD, np.fmod)])
def test_quotients_and_remainders_are_exact(fn, reference):
    m = Model()
    inputs = {"x0": np.arange(-400, 400)[:, None] / 4, "x1": np.array([[-7, -0.75, 0.5, 3, 99.9375]])}
    after = optimized(m.finish(m.binary(fn, m.feed(800, 1), m.feed(1, 5))), inputs)
    np.testing.assert_array_equal(evaluate_in_fp16(after, inputs)["y0"], reference(*inputs.values()))


@pytest.mark.parametrize("dtype", [DType.FLOAT, DType.INT, DType.UINT8])
@pytest.mark.parametrize("op", [ops.CumSum(1), ops.Reduce(ops.ReduceFn.PROD, (1,))])
def test_sums_and_products_along_an_axis_take_logarithmic_steps(op, dtype):
    m = Model()
    after = optimized(m.finish(m.emit(op, m.feed(3, 13, dtype=dtype))), {"x0": m.rng.integers(1, 4, (3, 13)) * 2 - 1})
    assert dtype is DType.UINT8 or kinds(after).count("ADD") + kinds(after).count("MUL") == 4


@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize("mode", ops.PadMode)
@pytest.mark.parametrize("width", [2, 9])
def test_every_pad_on_every_type(dtype, mode, width):
    m = Model()
    after = optimized(m.finish(m.emit(ops.Pad(((0, 1), (width, 1)), mode, 1), m.feed(3, 4, dtype=dtype))))
    reflects_twice = width == 9 and mode in (ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC)
    assert (kinds(after) == ["Pad"]) == (dtype is not DType.INT and mode is not ops.PadMode.WRAP and not reflects_twice)
