import math

import pytest

from ncc.compiler import ops
from ncc.compiler.errors import UnsupportedError
from ncc.compiler.ops import PadMode, PoolFn
from tests.passes.graphs import SAME, Model, kinds, optimized


@pytest.mark.parametrize("fn", PoolFn)
@pytest.mark.parametrize(("rank", "dilation", "pools"), [(1, 1, 1), (3, 1, 2), (2, 2, 0), (3, 2, 0)])
def test_any_rank_and_dilation(fn, rank, dilation, pools):
    m = Model()
    op = ops.Pool(fn, (3,) * rank, (2,) * rank, ((1, 2),) * rank, (dilation,) * rank)
    assert kinds(optimized(m.finish(m.emit(op, m.feed(2, 3, *[7] * rank))))).count("Pool") == pools


def test_a_window_of_padding_alone_is_refused():
    m = Model()
    graph = m.finish(m.named("pool").emit(ops.Pool(PoolFn.MAX, (2, 2), pads=((2, 0), (0, 0))), m.feed(1, 1, 4, 4)))
    with pytest.raises(UnsupportedError, match=r"'pool'.*nothing but padding"):
        optimized(graph)


@pytest.mark.parametrize(
    ("fn", "pad", "rectified", "own_pads", "folds"),
    [
        (PoolFn.MAX, {}, True, False, True),
        (PoolFn.MAX, {}, False, False, False),
        (PoolFn.MAX, {"value": -math.inf}, False, True, True),
        (PoolFn.MAX, {"mode": PadMode.EDGE}, False, False, True),
        (PoolFn.MAX, {"mode": PadMode.REFLECT}, True, False, False),
        (PoolFn.MEAN, {}, False, False, True),
        (PoolFn.MEAN, {}, False, True, False),
        (PoolFn.MEAN_WITH_PADS, {}, False, True, True),
        (PoolFn.MEAN_WITH_PADS, {"value": 1}, False, False, False),
    ],
)
def test_a_pad_folds_into_a_pool_only_where_exact(fn, pad, rectified, own_pads, folds):
    m = Model()
    x = m.feed(1, 2, 7, 7)
    padded = m.emit(ops.Pad(((0, 0), (0, 0), *SAME), **pad), m.relu(x) if rectified else x)
    after = optimized(m.finish(m.emit(ops.Pool(fn, (3, 3), (2, 2), SAME if own_pads else ((0, 0), (0, 0))), padded)))
    assert ("Pad" not in kinds(after)) == folds


@pytest.mark.parametrize("fn", PoolFn)
@pytest.mark.parametrize(("size", "kernel", "stride", "pad"), [(6, 3001, 1, 3000), (200, 45, 3, 7), (41, 6, 2, 0)])
def test_a_long_dilated_window_takes_few_steps(fn, size, kernel, stride, pad):
    m = Model()
    op = ops.Pool(fn, (kernel,), (stride,), ((pad, pad),), (2,))
    assert len(optimized(m.finish(m.emit(op, m.feed(1, 2, size)))).nodes) < 80
