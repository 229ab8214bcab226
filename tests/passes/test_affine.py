import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.ops import BinaryFn, UnaryFn
from tests.passes.graphs import Model, kinds, optimized

CHAINS = {
    "scalars": (lambda m, x: m.sub(3, m.div(m.add(x, 1), 7)), ["Power"]),
    "cancelling": (lambda m, x: m.mul(m.mul(x, 4), 0.25), []),
    "channels": (lambda m, x: m.mul(m.add(m.mul(x, 2), m.random(3, 1, 1)), m.random(3, 1, 1)), ["ScaleShift"]),
    "last axis": (lambda m, x: m.add(m.mul(x, m.random(5)), m.random(5)), ["ScaleShift"]),
    "two axes": (lambda m, x: m.add(m.add(x, m.random(4, 1)), m.random(5)), ["ADD", "ADD"]),
    "uniform vector": (lambda m, x: m.mul(x, [2] * 5), ["Power"]),
    "from a map": (lambda m, x: m.sub(m.random(4, 5), x), ["SUB"]),
    "tiny vector": (lambda m, x: m.mul(x, m.random(5, scale=1e-7)), ["Power", "MUL"]),
    "epsilon": (lambda m, x: m.unary(UnaryFn.RSQRT, m.add(m.unary(UnaryFn.RELU, x), 1e-8)), ["RELU", "Power"]),
    "square": (lambda m, x: m.binary(BinaryFn.POW, m.add(x, 1), 2), ["Power"]),
    "huge factor": (lambda m, x: m.mul(x, 1e6), ["Power"]),
    "huge dividend": (lambda m, x: m.div(1e6, x), ["Power"]),
    "inexact base": (lambda m, x: m.binary(BinaryFn.POW, 1.0001, x), ["Power", "EXP"]),
    "rounded quotient": (lambda m, x: m.unary(UnaryFn.FLOOR, m.div(x, 3)), ["DIV", "FLOOR"]),
    "constant that broadcasts x": (lambda m, x: m.add(x, m.random(2, 1, 1, 1)), ["ADD"]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_arithmetic_with_constants_takes_the_fewest_stages(name):
    build, expected = CHAINS[name]
    m = Model()
    assert kinds(optimized(m.finish(build(m, m.feed(1, 3, 4, 5))))) == expected


def test_a_bias_reaches_its_convolution_through_a_detection_heads_reshape():
    m = Model()
    boxes = m.reshape(m.nhwc_conv(m.feed(1, 4, 5, 3), 12), (1, -1, 4))
    after = optimized(m.finish(m.emit(ops.Clip(0, 1), m.mul(boxes, [0.1, 0.1, 0.2, 0.2]))))
    assert kinds(after) == ["Transpose", "Conv", "Transpose"]


@pytest.mark.parametrize(("gain", "expected"), [(1 - 2**-12.1, []), (1 + 2**-12.1, []), (1 - 2**-11, ["Power"])])
def test_a_gain_takes_a_stage_only_if_it_changes_some_fp16_number(gain, expected):
    numbers = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
    assert ((numbers.astype(float) * gain).astype(np.float16) != numbers).any() == bool(expected)
    m = Model()
    assert kinds(optimized(m.finish(m.mul(m.feed(4), gain)), tolerance=2**-12)) == expected
