import pytest

from ncc.compiler import ops
from tests.passes.graphs import SAME, Model, kinds, nodes_of, optimized

PAIRS = {
    "depthwise, then pointwise": (lambda m, x: m.conv(m.conv(x, 16, 3, pads=SAME, groups=16), 16), 1),
    "pointwise, then unpadded": (lambda m, x: m.conv(m.conv(x, 16), 16, 3), 1),
    "a bias that must not reach the border": (lambda m, x: m.conv(m.conv(x, 64), 64, 3, pads=SAME, groups=64), 1),
    "an activation between": (lambda m, x: m.conv(m.relu(m.conv(x, 16)), 16), 2),
    "a bottleneck": (lambda m, x: m.conv(m.conv(x, 8, 5), 256), 2),
    "summed": (lambda m, x: m.relu(m.add(m.conv(x, 8), m.conv(x, 8, 3, pads=SAME))), 1),
    "summed crosswise": (
        lambda m, x: m.add(m.conv(x, 8, (1, 3), pads=((0, 0), (1, 1))), m.conv(x, 8, (3, 1), pads=((1, 1), (0, 0)))),
        2,
    ),
    "summed after an activation": (lambda m, x: m.add(m.relu(m.conv(x, 8)), m.conv(x, 8, 3, pads=SAME)), 2),
}


@pytest.mark.parametrize("name", PAIRS)
def test_two_convolutions_become_one_where_that_is_exact_and_cheaper(name):
    build, count = PAIRS[name]
    m = Model()
    assert kinds(optimized(m.finish(build(m, m.feed(1, 16, 24, 24))))).count("Conv") == count


def test_like_siblings_share_one_convolution_that_bears_their_names():
    m = Model()
    x = m.feed(1, 8, 6, 6)
    heads = [m.named(name).conv(x, outputs) for name, outputs in (("boxes", 4), ("scores", 2))]
    after = optimized(m.finish(*heads, m.named("other").conv(x, 3, 3)))
    assert kinds(after) == ["Conv", "Slice", "Slice", "Conv"]
    assert [origin.name for origin in nodes_of(after, ops.Conv)[0].origins] == ["boxes", "scores"]


@pytest.mark.parametrize("is_depthwise", [True, False])
def test_the_readers_of_siblings_share_one_convolution_too(is_depthwise):
    m = Model()
    x = m.feed(1, 16, 10, 10)
    firsts = [m.relu(m.conv(x, channels)) for channels in (1, 4, 10)]
    ends = [m.conv(y, y.shape[1], 3, groups=y.shape[1]) if is_depthwise else m.conv(y, 6, 3) for y in firsts]
    after = optimized(m.finish(*ends))
    assert [conv.op.groups for conv in nodes_of(after, ops.Conv)] == [1, 15 if is_depthwise else 1]


@pytest.mark.parametrize(("size", "has_engine"), [(200, True), (6, False)])
def test_siblings_stay_apart_when_large_or_on_the_shaves(size, has_engine):
    m = Model()
    x = m.feed(1, 2, size, size)
    assert kinds(optimized(m.finish(m.conv(x, 32), m.conv(x, 32)), has_engine=has_engine)) == ["Conv", "Conv"]


@pytest.mark.parametrize(("groups", "added"), [(1, (0, 0)), (1, (2, 3)), (2, (0, 0)), (6, (0, 0))])
@pytest.mark.parametrize("pads", [((1, 1), (1, 1)), ((0, 2), (2, 0))])
def test_a_convolution_adds_its_own_input(groups, added, pads):
    m = Model()
    x = m.feed(1, 6, 7, 9)
    shortcut = m.emit(ops.Pad(((0, 0), added, (0, 0), (0, 0))), x)
    y = m.relu(m.add(shortcut, m.conv(x, 6 + sum(added), 3, pads=pads, groups=groups)))
    assert kinds(optimized(m.finish(y))) == ["Conv"]


def test_faint_weights_are_not_lost_beside_the_one_of_a_shortcut():
    m = Model()
    x = m.feed(1, 6, 7, 9)
    y = m.add(x, m.emit(ops.Conv(pads=((1, 1), (1, 1))), x, m.random(6, 6, 3, 3, scale=1e-4), m.random(6)))
    assert kinds(optimized(m.finish(y))) == ["Conv", "ADD"]


@pytest.mark.parametrize("groups", [1, 6])
@pytest.mark.parametrize(("shape", "merges"), [((6, 1, 1), True), ((7, 9), False)])
def test_the_branches_of_repvgg_are_one_convolution(groups, shape, merges):
    m = Model()
    x = m.relu(m.feed(1, 6, 7, 9))
    total = m.add(m.add(m.mul(x, m.random(*shape)), m.random(*shape)), m.conv(x, 6, groups=groups))
    total = m.add(total, m.conv(x, 6, 3, pads=((1, 1), (1, 1)), groups=groups))
    assert (kinds(optimized(m.finish(total))) == ["RELU", "Conv"]) == merges
