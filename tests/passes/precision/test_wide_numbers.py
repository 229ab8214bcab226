"""Roots, logarithms and ratios of numbers that leave fp16, in many spellings."""

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.ops import ReduceFn, UnaryFn
from ncc.passes.precision.regions import find_region
from tests.passes.graphs import SAME, Model
from tests.passes.precision.formulas import Formula, uniform, whole

TOLERANCE = 0.005
BANDS = np.kron(np.eye(4), np.ones((8, 1))) * 0.02

POWERS = {
    "cosine": lambda a, b: (a * b).sum(1) / ((a * a).sum(1) * (b * b).sum(1)).Sqrt().Max(1e-12),
    "cosine by reciprocals": lambda a, b: (a * b).sum(1) * (a**2).sum(1) ** -0.5 * b.ReduceL2([1]).Reciprocal(),
    "cosine matrix": lambda a, b: a @ b.Transpose() / (a.ReduceL2([1]) @ b.ReduceL2([1]).Transpose() + 1e-12),
    "distances": lambda a, b: ((a * a).sum(1) + (b * b).sum(1).Transpose() - 2 * (a @ b.Transpose())).Relu().Sqrt(),
    "generalised mean": lambda a, b: (a.Clip(1e-6) ** 2.9).mean(1) ** (1 / 2.9),
    "hypotenuse": lambda a, b: (a**2 + b**2) ** 0.5,
    "stacked squares": lambda a, b: (a * a).Concat(b * b, axis=1).Reshape([6, 2, 32]).sum(1).Sqrt(),
    "direction": lambda a, b: a / ((a * a + b * b).Sqrt() + 1e-9),
    "peak signal": lambda a, b: (255**2 / ((a - b) ** 2).mean(1)).Log(),
    "decibels": lambda a, b: ((a * a + b * b) @ BANDS).Clip(1e-10, 3.4e38).Log(),
    "skewness": lambda a, b: (a**3).mean(1) / (a**2).mean(1) ** 1.5,
    "guarded quotient": lambda a, b: (a * b).sum(1) / (d := (b * b).sum(1)).Equal(0.0).Where(1.0, d),
    "share of the peak": lambda a, b: a * a / (a * a).ReduceMax([1]),
    "geometric mean": lambda a, b: a.Abs().cut(1, 0, 8).ReduceProd([1]) ** 0.125,
    "extremes": lambda a, b: (a**3).LeakyRelu().ReduceMin([0]).Abs() ** (1 / 3) + (a * a).ReduceMin([1]).Sqrt(),
    "a power for each column": lambda a, b: (a.Abs() ** (p := np.linspace(2, 3, 32))).mean(0) ** (1 / p),
    "signed root": lambda a, b: (m := a @ b.Transpose()).Sign() * m.Abs().Sqrt(),
    "surface normals": lambda a, b: (a * b.cut(0, -1, -9, -1) - b * a.cut(1, -1, -99, -1)).LpNormalization(),
    "corner strength": lambda a, b: (
        (p := (a**2).mean(1)) + (q := (b**2).mean(1)) - ((p - q) ** 2 + 4 * (a * b).mean(1) ** 2).Sqrt()
    ).Sqrt(),
    "template matching": lambda a, b: (
        (x := a.Reshape([1, 2, 6, 16])).Conv(t := b.Reshape([8, 2, 3, 4]))
        / ((x * x).Conv(np.ones((1, 2, 3, 4))) * (t * t).sum(1, 2, 3).Transpose(perm=[1, 0, 2, 3])).Sqrt()
    ),
    "running share": lambda a, b: (a * a * b * b).CumSum(1) / (a * a * b * b).sum(1),
}


@pytest.mark.parametrize("size", [400, 0.002])
@pytest.mark.parametrize("name", POWERS)
def test_powers_may_overflow_or_underflow(name, size):
    assert Formula(POWERS[name], *(uniform(-size / 2, size, 6, 32, seed=seed) for seed in (1, 2))).error() < TOLERANCE


RANKINGS = {
    "largest area": lambda a, b: (a.Relu() * b.Relu()).ArgMax(axis=1),
    "nearest": lambda a, b: ((a.Unsqueeze([1]) - b) ** 2).sum(2).ArgMin(axis=1),
    "above a large bound": lambda a, b: (a * a).sum(1).Greater(8e6).long(),
    "one area above another": lambda a, b: (a * b).Less(0.7 * (a * a + b * b - a * b)).long(),
}


@pytest.mark.parametrize("name", RANKINGS)
def test_what_is_only_ranked_may_overflow(name):
    assert Formula(RANKINGS[name], *(uniform(-500, 1000, 6, 32, seed=seed) for seed in (1, 2))).error() == 0


def test_three_bytes_of_one_number_are_scaled_down():
    formula = Formula(lambda r, g, b: (r * 65536 + g * 256 + b) / 2**14, *(whole(0, 256, 9, seed=n) for n in range(3)))
    assert formula.error() < TOLERANCE


def test_a_weighted_sum_of_squares_may_have_a_bias():
    weights, bias = uniform(0, 0.1, 8, 8, 1, 1), uniform(0.5, 1, 8)
    for size in (2000, 3):
        divisive = Formula(lambda x: x / (x * x).Conv(weights, bias).Sqrt(), uniform(-size, size, 1, 8, 6, 6))
        assert divisive.error() < TOLERANCE


def test_each_row_has_a_scale_of_its_own():
    rows = uniform(1, 2, 6, 32) * 2.0 ** np.arange(-12, 14, 5, dtype=np.float32)[:, None]
    assert Formula(POWERS["cosine"], rows, rows[::-1] * np.sign(uniform(-1, 4, 6, 32))).error() < TOLERANCE


SUMS = {
    "masked mean": lambda x, m: (x * m).sum(3).sum(2) / m.sum(2, 3).Max(1.0),
    "by a product": lambda x, m: x.Reshape([3, -1]) @ m.Reshape([-1, 1]) * (1 / m.sum(0, 1, 2, 3)),
    "centroid": lambda x, m: (x * np.arange(48)).sum(2, 3) / x.sum(2, 3),
    "running mean": lambda x, m: x.Reshape([3, -1]).CumSum(1) / np.arange(1, 1921),
    "normalised convolution": lambda x, m: (x.cut(1, 0, 1) * m).Conv(k := np.ones((1, 1, 27, 27))) / m.Conv(k),
    "two terms": lambda x, m: ((p := x * 250) - (q := m * 60000 + 9)) / (p + q),
    "Gram matrix": lambda x, m: (f := x.Reshape([3, -1])) @ f.Transpose() / 5760,
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_may_overflow(name):
    assert Formula(SUMS[name], whole(0, 256, 1, 3, 40, 48), whole(0, 2, 1, 1, 40, 48)).error() < TOLERANCE


EXPONENTIALS = {
    "softmax of a plane": lambda x, m: x.Exp() / x.Exp().sum(0, 1),
    "softmax far below 0": lambda x, m: (e := (x - 50).Exp()) / (e.sum(1) + 1e-30),
    "masked softmax": lambda x, m: (e := x.Exp() * m) / (e.sum(1) + 1e-13),
    "attention": lambda x, m: x.Exp() @ m.Transpose() / x.Exp().sum(1),
    "base 2": lambda x, m: 2**x / (2**x).sum(1),
    "soft pool": lambda x, m: (
        (x * x.Exp()).Unsqueeze([0]).AveragePool(kernel_shape=[3])
        / x.Exp().Unsqueeze([0]).AveragePool(kernel_shape=[3])
    ),
    "tanh": lambda x, m: (x.Exp() - x.Neg().Exp()) / (x.Exp() + x.Neg().Exp()),
    "log-sum-exp": lambda x, m: x.Exp().sum(1).Log(),
    "log-softmax": lambda x, m: (x.Exp() / x.Exp().sum(1)).Log(),
    "clipped probabilities": lambda x, m: x.Softmax().Transpose().Clip(1e-10, 1 - 1e-7).Log(),
    "entropy": lambda x, m: (x.Softmax() * x.Softmax().Log()).sum(1),
    "log of both sides of a sigmoid": lambda x, m: (x / 2).Sigmoid().Log() + (1 - (x / 4).Sigmoid()).Log(),
    "running log-sum-exp": lambda x, m: x.Exp().CumSum(1).Log(),
    "least likely": lambda x, m: x.Softmax().ReduceMin([1]).Log(),
    "normalised again": lambda x, m: (p := x.Softmax()) / p.sum(0),
    "epsilon below fp16": lambda x, m: (x.Relu() + 1e-10).Log(),
    "gain by channel": lambda x, m: (x.Abs() * np.logspace(0, 8, 40) + 1).Log(),
    "tiny gain": lambda x, m: (x.Abs() * 1e-9).Log(),
}


@pytest.mark.parametrize("name", EXPONENTIALS)
def test_exp_and_log_may_be_spelt_out(name):
    assert Formula(EXPONENTIALS[name], uniform(-24, 24, 5, 40), whole(0, 2, 5, 40)).error() < 2 * TOLERANCE


def test_large_integers_reach_a_logarithm():
    assert Formula(lambda n: (n.float() + 1).Log(), np.int32([0, 3, 70_000, 2**31 - 1])).error() < TOLERANCE


def random_positive(rng, leaves, depth):
    """Return a positive formula of shape [4, 6] or less, and its degree in the leaves."""
    if not depth:
        return leaves[rng.integers(len(leaves))].Abs(), 1
    x, degree = random_positive(rng, leaves, depth - 1)
    kind = rng.choice(["power", "product", "quotient", "join", "reduce", "matrix", "gain", "floor", "move"])
    if kind in ("product", "quotient", "join"):
        y, other = random_positive(rng, leaves, rng.integers(depth))
        if kind == "join":
            return getattr(x, rng.choice(["Add", "Add", "Max", "Min"]))(y), max(degree, other)
        return (x * y, degree + other) if kind == "product" else (x / y, degree - other)
    if kind == "power":
        return x ** (power := rng.choice([2, 2, 3, 0.5, 1.5])), degree * power
    if kind == "reduce":
        return getattr(x, rng.choice(["ReduceSum", "ReduceMean", "ReduceMax"]))([rng.integers(2)]), degree
    if kind == "matrix":
        return x.Expand([4, 6]) @ rng.uniform(0, 10.0 ** rng.integers(-2, 3), (6, 6)), degree
    if kind == "gain":
        return x * 10.0 ** rng.choice([-7, -4, 3, 6]), degree
    if kind == "floor":
        return getattr(x, rng.choice(["Add", "Max"]))(10.0 ** rng.integers(-12, 3)), degree
    return x.Expand([4, 6]).Transpose().cut(0, -1, -99, -1).Reshape([4, 6]), degree


def random_formula(seed):
    """Return a formula that float32 gets right, and whose inputs and result fit fp16."""
    rng = np.random.default_rng(seed)

    def build(*leaves):
        x, degree = random_positive(rng, leaves, rng.integers(2, 5))
        ending = rng.choice(["root", "log", "ratio"])
        return x ** (1 / max(degree, 2)) if ending == "root" else x.Log() if ending == "log" else x / x.ReduceSum()

    while True:
        sizes = 10 ** rng.uniform(-2.5, 4, 2)
        formula = Formula(
            build,
            *(
                uniform(size / 8, size, 4, 6, seed=rng.integers(99)) * rng.choice(np.float32([-1, 1]), (4, 6))
                for size in sizes
            ),
        )
        want = np.abs(formula.expected())
        if want.min() > 0 and 0.01 < want.max() < 30_000 and np.ptp(want) > want.max() / 20:
            return formula


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas(seed):
    assert random_formula(seed).error(("ncs2", "ncs")[seed % 2]) < 2 * TOLERANCE


def test_the_layers_of_a_network_are_left_alone():
    m = Model()
    x = m.conv(m.feed(1, 3, 8, 8), 4)
    for _ in range(3):
        y = m.conv(m.relu(x), 4, 3, pads=SAME)
        x = m.add(x, m.mul(y, m.unary(UnaryFn.SIGMOID, m.conv(m.reduce(ReduceFn.MEAN, y, [2, 3]), 4))))
    squares = m.emit(ops.Power(exponent=2), x)
    length = m.emit(ops.Power(exponent=0.5), m.reduce(ReduceFn.SUM, squares, [1]))

    region, ends = find_region(m.finish(length))

    assert (squares in region, x.inputs[0] in region, ends) == (True, False, {length})


def test_proven_ranges_need_no_rewrite():
    m = Model()
    scores = [m.unary(UnaryFn.SIGMOID, m.feed(8)) for _ in range(2)]
    assert find_region(m.finish(m.emit(ops.Power(exponent=0.5), m.mul(*scores)))) == (set(), set())


def test_ranking_masked_scores_needs_no_rewrite():
    m = Model()
    scores = m.mul(m.add(m.feed(8), m.feed(8)), m.unary(UnaryFn.SIGMOID, m.feed(8)))
    assert find_region(m.finish(m.emit(ops.TopK(0, 2, True, True), scores))) == (set(), set())
