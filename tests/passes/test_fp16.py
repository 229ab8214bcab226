import math

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.errors import UnsupportedError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType
from ncc.compiler.ops import BinaryFn, UnaryFn
from tests.passes.graphs import Model, evaluate_in_fp16, kinds, optimized, run_passes

SHOWN = np.tril(np.ones((4, 4), np.float32))
MASKS = {
    "constant": lambda m, x, shown: m.add(x, np.where(SHOWN, 0, -np.inf)),
    "then scaled": lambda m, x, shown: m.div(m.add(x, (1 - SHOWN) * -1e9), 8),
    "two": lambda m, x, shown: m.add(m.add(x, (1 - SHOWN) * -3e38), m.mul(m.sub(1, shown), -3e38)),
    "subtracted": lambda m, x, shown: m.sub(x, m.mul(m.sub(1, shown), 1e9)),
    "selected": lambda m, x, shown: m.select(m.cast(shown, DType.BOOL), x, -math.inf),
    "padded": lambda m, x, shown: m.emit(ops.Pad(((0, 0), (0, 2)), value=-math.inf), x),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_before_softmax_saturates_and_stays_finite(name):
    m = Model()
    graph = m.finish(m.emit(ops.Softmax(1), MASKS[name](m, m.feed(4, 4), m.feed(4, 4))))
    inputs = {"x0": m.rng.integers(-40, 40, (4, 4)), "x1": SHOWN}
    after = optimized(graph, inputs)
    peaks = []
    evaluate(after, inputs, lambda node, result: peaks.append(np.abs(result).max()) or result)
    assert max(peaks) <= 65504
    np.testing.assert_allclose(evaluate_in_fp16(after, inputs)["y0"], evaluate(graph, inputs)["y0"], atol=2e-3)


def test_a_mask_that_is_also_an_output_is_refused():
    m = Model()
    masked = m.named("masked").add(m.feed(4, 4), (1 - SHOWN) * -1e9)
    with pytest.raises(UnsupportedError, match=r"'masked'.*-1e\+09.*65504"):
        run_passes(m.finish(m.emit(ops.Softmax(1), masked), masked))


def test_a_true_gain_or_offset_is_no_mask():
    m = Model()
    x = m.feed(4, 4)
    scaled = m.emit(ops.Softmax(1), m.add(m.mul(x, 1e6), m.random(4)))
    optimized(m.finish(scaled, m.reduce(ops.ReduceFn.MAX, m.sub(x, 7e4), [1])), {"x0": m.rng.random((4, 4)) * 1e-6})


@pytest.mark.parametrize("fn", sorted(ops.COMPARISONS, key=str))
@pytest.mark.parametrize("bound", [1e9, -1e9, [1e9, 1, -math.inf], 1e-12, -1e-12])
@pytest.mark.parametrize("order", [1, -1])
def test_a_comparison_with_a_bound_outside_fp16_is_exact(fn, bound, order):
    m = Model()
    inputs = {"x0": np.array([[-65504], [-1], [0], [1], [65504]])}
    after = optimized(m.finish(m.binary(fn, *(m.feed(5, 1), bound)[::order])), inputs)
    bounds = [x.data for node in after.nodes for x in node.inputs if x.data is not None]
    assert fn.name.endswith("EQUAL") or all((data.astype(np.float16) == data).all() for data in bounds)


def test_the_bound_of_a_maximum_saturates_only_on_the_side_that_is_never_chosen():
    m = Model()
    x = m.feed(2)
    assert kinds(optimized(m.finish(m.binary(BinaryFn.MAX, x, [-1e9, 0])))) == ["MAX"]
    with pytest.raises(UnsupportedError, match="65504"):
        run_passes(m.finish(m.binary(BinaryFn.MAX, x, [1e9, 0])))


@pytest.mark.parametrize("guard", [BinaryFn.ADD, BinaryFn.MAX])
def test_an_epsilon_still_guards_a_division(guard):
    m = Model()
    x = m.feed(2)
    after = optimized(m.finish(m.div(x, m.binary(guard, m.unary(UnaryFn.ABS, x), 1e-12))))
    assert evaluate_in_fp16(after, {"x0": [0, -2]})["y0"].tolist() == [0, -1]


def test_weights_that_fold_back_into_range_are_accepted():
    m = Model()
    x = m.emit(ops.Conv(), m.feed(1, 2, 3, 3), m.random(4, 2, 1, 1, scale=1e7), m.random(4))
    assert kinds(optimized(m.finish(m.mul(x, m.random(4, 1, 1, scale=1e-7))))) == ["Conv"]


def test_every_layer_with_impossible_constants_is_named():
    m = Model()
    x = m.feed(1, 1, 3, 3)
    for name, weight in (("large", 1e6), ("fine", 1), ("broken", math.nan)):
        x = m.relu(m.named(name, "Conv2D").emit(ops.Conv(), x, m.constant([[[[float(weight)]]]]), m.random(1)))
    count = m.named("count").add(m.feed(2, dtype=DType.INT), 2**40)
    with pytest.raises(UnsupportedError) as caught:
        run_passes(m.finish(x, count))
    reasons = {refusal.node: refusal.reason for refusal in caught.value.refusals}
    assert list(reasons) == ["large", "broken", "count"]
    assert "65504" in reasons["large"] and "NaN" in reasons["broken"] and "32 bits" in reasons["count"]


@pytest.mark.parametrize("divisor", [512, 511])
def test_a_sum_that_is_divided_by_its_count_does_not_overflow(divisor):
    m = Model()
    after = optimized(m.finish(m.div(m.reduce(ops.ReduceFn.SUM, m.feed(2, 512), [1], keep_dims=False), divisor)))
    np.testing.assert_allclose(evaluate_in_fp16(after, {"x0": np.full((2, 512), 300.0)})["y0"], 153600 / divisor, 1e-3)


def test_a_mean_of_products_does_not_overflow():
    m = Model()
    x = m.feed(3, 4096)
    after = optimized(m.finish(m.div(m.matmul(x, m.transpose(x, (1, 0))), 4096)))
    np.testing.assert_allclose(evaluate_in_fp16(after, {"x0": np.full((3, 4096), 10.0)})["y0"], 100, 1e-3)


def test_the_largest_float32_is_selected_as_the_largest_fp16():
    m = Model()
    x = m.feed(2)
    graph = m.finish(m.select(m.unary(ops.UnaryFn.NOT, m.binary(ops.BinaryFn.LESS, x, 0)), x, np.finfo(np.float32).min))
    after = run_passes(graph)[1].graph
    assert evaluate_in_fp16(after, {"x0": np.array([-1.0, 2])})["y0"].tolist() == [-65504, 2]
    assert kinds(after) == ["LESS", "Select"]
