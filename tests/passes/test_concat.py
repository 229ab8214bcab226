import numpy as np
import pytest

from ncc.compiler import ops
from tests.passes.graphs import Model, kinds, nodes_of, optimized


@pytest.mark.parametrize(("axis", "planar_axis"), [(0, 0), (1, 2), (2, 3), (3, 1)])
def test_an_nhwc_concat_on_any_axis_joins_the_planar_tensors(axis, planar_axis):
    m = Model()
    x = m.feed(1, 5, 6, 3)
    joined = m.concat([m.nhwc_conv(x, 4), m.relu(m.nhwc_conv(x, 4))], axis)
    after = optimized(m.finish(m.nhwc_conv(joined, 2)))
    assert kinds(after) == ["Transpose", "Conv", "Conv", "Concat", "Conv", "Transpose"]
    assert nodes_of(after, ops.Concat)[0].op.axis == planar_axis


@pytest.mark.parametrize(("inner_axis", "shared", "counts"), [(0, False, [3]), (1, False, [2, 2]), (0, True, [2, 2])])
def test_nested_concats_flatten_on_one_axis_unless_the_inner_one_is_needed(inner_axis, shared, counts):
    m = Model()
    inner = m.concat([m.feed(2, 2), m.feed(2, 2)], inner_axis)
    outer = m.concat([inner, m.feed(3, inner.shape[1])], 0)
    after = optimized(m.finish(outer, *[inner] * shared))
    assert [len(node.inputs) for node in after.nodes] == counts


def test_empty_pieces_and_a_concat_of_one_vanish():
    m = Model()
    assert kinds(optimized(m.finish(m.emit(ops.Concat(0), m.constant(np.zeros((0, 3))), m.feed(2, 3))))) == []


@pytest.mark.parametrize(("order", "expected"), [(1, []), (-1, ["Slice", "Slice", "Concat"])])
def test_adjacent_slices_rejoin_only_in_order(order, expected):
    m = Model()
    x = m.feed(2, 6)
    assert kinds(optimized(m.finish(m.concat([m.slice(x, 1, 0, 2), m.slice(x, 1, 2, 6)][::order], 1)))) == expected


@pytest.mark.parametrize(("start", "expected"), [(4, ["Slice"]), (3, []), (2, ["Concat", "Slice"])])
def test_a_slice_within_one_piece_skips_the_concat(start, expected):
    m = Model()
    assert kinds(optimized(m.finish(m.slice(m.concat([m.feed(3), m.feed(4)], 0), 0, start, None)))) == expected
