import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType
from tests.passes.graphs import Model, kinds, optimized, random_inputs


@pytest.mark.parametrize("dtype", [DType.FLOAT, DType.INT])
@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_n_terms_take_one_add_fewer(count, dtype):
    m = Model()
    after = optimized(m.finish(m.emit(ops.AddN(), *(m.feed(2, 3, dtype=dtype) for _ in range(count)))))
    inputs = random_inputs(after)
    assert kinds(after) == ["ADD"] * (count - 1)
    np.testing.assert_allclose(evaluate(after, inputs)["y0"], sum(inputs.values()), atol=1e-5)


def test_constants_are_summed_once_and_terms_broadcast():
    m = Model()
    total = m.emit(ops.AddN(), m.random(2, 3), m.feed(2, 1), m.random(1, 3), m.feed(1, 3))
    assert kinds(optimized(m.finish(total))) == ["ADD", "ADD"]


def test_a_relu_rides_on_the_last_add():
    m = Model()
    after = optimized(m.finish(m.relu(m.emit(ops.AddN(), m.feed(4), m.feed(4), m.feed(4)))))
    assert [node.op.activation for node in after.nodes] == [None, ops.RELU]
