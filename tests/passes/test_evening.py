"""Powers of two move between layers exactly, and only where channels are uneven or a gain is undone."""

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.passes.evening import even_channels
from tests.passes.graphs import Model, assert_same_outputs, kinds, nodes_of

UNEVEN = 2.0 ** np.array([0, 12, -14, 3, -9, 0, 7, -5])
BETWEEN = {
    "nothing": lambda m, x: x,
    "relu and pool": lambda m, x: m.emit(ops.Pool(ops.PoolFn.MAX, (2, 2)), m.relu(x)),
    "prelu": lambda m, x: m.emit(ops.PRelu(), x, m.random(1, 8, 1, 1)),
    "mean": lambda m, x: m.reduce(ops.ReduceFn.MEAN, x, (2, 3)),
}


def pair(m, gains, between, next_gains=None, groups=1):
    gains = np.broadcast_to(gains, 8)
    undoing = 1 / gains if next_gains is None else np.broadcast_to(next_gains, 8)
    first = m.mul(m.random(8, 4, 1, 1, scale=0.5), gains[:, None, None, None])
    x = between(m, m.emit(ops.Conv(), m.feed(1, 4, 6, 6), first, m.mul(m.random(8), gains)))
    weights = m.rng.standard_normal((groups, 8 // groups, 8 // groups)) / 3 * undoing.reshape(groups, 1, -1)
    return m.emit(ops.Conv(groups=groups), x, m.constant(weights.reshape(8, -1, 1, 1)), m.random(8))


def filter_sizes(conv):
    return np.linalg.norm(conv.inputs[1].data.reshape(conv.shape[1], -1), axis=1)


def evened(graph):
    after = even_channels(graph, None)
    assert_same_outputs(graph, after, tolerance=1e-6)
    return after


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("gains", [UNEVEN, 1e6, 1e-6, UNEVEN * 1e4], ids=["uneven", "large", "small", "both"])
@pytest.mark.parametrize("between", BETWEEN)
def test_both_layers_end_with_filters_of_about_one(between, gains, groups):
    m = Model()
    before = m.finish(pair(m, gains, BETWEEN[between], groups=groups))

    after = evened(before)

    assert kinds(after) == kinds(before)
    for conv in nodes_of(after, ops.Conv):
        assert 1 / 32 < filter_sizes(conv).min() <= filter_sizes(conv).max() < 32


def test_a_reader_of_a_concat_undoes_only_the_layers_own_channels():
    m = Model()
    other = m.feed(1, 3, 6, 6)
    x = m.emit(ops.Conv(), other, m.mul(m.random(8, 3, 1, 1), UNEVEN[:, None, None, None]), m.zeros((8,)))
    weights = m.mul(m.random(5, 11, 1, 1), np.r_[1, 1, 1, 1 / UNEVEN][:, None, None])

    after = evened(m.finish(m.emit(ops.Conv(), m.concat([other, m.relu(x)], 1), weights, m.random(5))))

    assert np.abs(nodes_of(after, ops.Conv)[1].inputs[1].data).max() < 32


@pytest.mark.parametrize(("gains", "next_gains"), [(1, 1), (1000, 1), (1e-3, 1), (np.r_[np.ones(7), 1e-12], 1)])
def test_even_layers_gains_that_stay_and_dead_channels_are_left(gains, next_gains):
    m = Model()
    before = m.finish(pair(m, gains, Model.relu, next_gains))
    assert evened(before).nodes == before.nodes


@pytest.mark.parametrize(("next_gains", "expected"), [(None, ["MUL"]), (1, [])], ids=["magnified", "negligible"])
def test_a_faint_channel_before_a_curve_gets_a_stage_only_if_it_matters(next_gains, expected):
    m = Model()
    before = m.finish(pair(m, np.r_[np.ones(7), 1e-4], lambda m, x: m.emit(ops.Swish(), x), next_gains))
    assert kinds(evened(before)) == ["Conv", *expected, "Swish", "Conv"]
