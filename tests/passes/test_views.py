import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from ncc.passes.views import View, carry
from tests.passes.graphs import Model, kinds, optimized

SHAPES = [(24,), (2, 12), (4, 6), (2, 3, 4), (1, 4, 3, 2), (3, 1, 8), (2, 2, 2, 3), (6, 1, 1, 4)]


@st.composite
def chains(draw):
    m = Model()
    source = x = m.feed(*draw(st.sampled_from(SHAPES)))
    chain = []
    for _ in range(draw(st.integers(1, 4))):
        perms = st.permutations(range(x.rank)).map(tuple).map(ops.Transpose)
        x = m.emit(draw(perms | st.sampled_from(SHAPES).map(ops.Reshape)), x)
        chain.append(x)
    return m, source, chain


@given(chains())
def test_a_view_builds_what_its_chain_computes(case):
    m, source, chain = case
    view = View.of(source.shape).then(*(node.op for node in chain))
    built = view.build(m, source) if view else chain[-1]
    results = evaluate(m.finish(chain[-1], built), {"x0": np.arange(24).reshape(source.shape)})
    np.testing.assert_array_equal(results["y1"], results["y0"])
    assert view is None or len(kinds(m.finish(built))) <= 1


@given(chains(), st.integers(0, 3))
def test_a_constant_carried_through_a_chain_meets_the_same_elements(case, axis):
    m, source, chain = case
    data = m.rng.random([dim if i == axis else 1 for i, dim in enumerate(source.shape)], np.float32)
    expected = evaluate(m.finish(chain[-1]), {"x0": np.broadcast_to(data, source.shape)})["y0"]
    carried = carry(data, chain, backwards=False)
    np.testing.assert_array_equal(np.broadcast_to(carried, expected.shape), expected)
    np.testing.assert_array_equal(carry(carried, chain, backwards=True), data)


@pytest.mark.parametrize(("shape", "expected"), [((1, 5, 1, 1), []), ((1, 1, 4, 5), []), ((1, 2, 1, 5), ["Transpose"])])
def test_a_transpose_of_size_one_axes_is_a_reshape(shape, expected):
    m = Model()
    assert kinds(optimized(m.finish(m.transpose(m.feed(*shape), (0, 2, 3, 1))))) == expected


@pytest.mark.parametrize(("middle", "count"), [((20, 6), 0), ((4, 30), 1), ((6, 20), 2)])
def test_transposes_merge_across_a_reshape_that_keeps_their_axes_whole(middle, count):
    m = Model()
    x = m.transpose(m.reshape(m.transpose(m.feed(6, 4, 5), (1, 2, 0)), middle), (1, 0))
    assert kinds(optimized(m.finish(x))) == ["Transpose"] * count
