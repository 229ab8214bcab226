import pytest

from ncc.compiler import ops
from ncc.compiler.ops import PoolFn, ReduceFn
from tests.passes.graphs import Model, kinds, optimized


@pytest.mark.parametrize(
    ("size", "has_engine", "expected"),
    [
        (7, True, ["Pool"]),
        (112, True, ["Pool", "Pool", "Pool", "Reduce"]),
        (17, True, ["Reduce"]),
        (7, False, ["Reduce"]),
    ],
)
def test_a_global_mean_runs_on_the_engine_as_far_as_it_can(size, has_engine, expected):
    m = Model()
    x = m.feed(1, 256 if size < 20 else 16, size, size)
    mean = m.reduce(ReduceFn.MEAN, m.reduce(ReduceFn.MEAN, x, [3]), [2])
    assert kinds(optimized(m.finish(mean), has_engine=has_engine)) == expected


@pytest.mark.parametrize(
    ("fn", "kernel", "stride", "pools"),
    [(PoolFn.MAX, 9, 1, 2), (PoolFn.MAX, 3, 1, 1), (PoolFn.MAX, 9, 2, 1), (PoolFn.MEAN, 9, 1, 1)],
)
def test_a_large_maximum_takes_rows_and_then_columns(fn, kernel, stride, pools):
    m = Model()
    op = ops.Pool(fn, (kernel, kernel), (stride, stride), ((kernel // 2, kernel // 2), (0, 1)))
    assert kinds(optimized(m.finish(m.emit(op, m.feed(1, 64, 13, 14))))) == ["Pool"] * pools
