import pytest

from ncc.compiler import ops
from ncc.compiler.graph import DType
from tests.passes.graphs import Model, kinds, optimized


def pad(m, x, value):
    return m.emit(ops.Pad(((1, 0), (0, 2)), value=value), x)


CASES = {
    "slices": (lambda m, x: m.slice(m.slice(x, 1, 1, None, 2), 1, None, None, -1), ["Slice"]),
    "reversed twice": (lambda m, x: m.slice(m.slice(x, 0, None, None, -1), 0, None, None, -1), []),
    "even gather": (lambda m, x: m.emit(ops.Gather(1), x, m.constant([[6, 4], [2, 0]])), ["Slice"]),
    "uneven gather": (lambda m, x: m.emit(ops.Gather(1), x, m.constant([0, 1, 3])), ["Gather"]),
    "like pads": (lambda m, x: pad(m, pad(m, x, 1), 1), ["Pad"]),
    "unlike pads": (lambda m, x: pad(m, pad(m, x, 1), 2), ["Pad", "Pad"]),
    "truncation": (lambda m, x: m.cast(m.cast(x, DType.INT), DType.FLOAT), ["Cast", "Cast"]),
    "round trip": (lambda m, x: m.cast(m.cast(m.cast(x, DType.INT), DType.FLOAT), DType.INT), ["Cast"]),
    "known condition": (lambda m, x: m.select(m.constant(False), m.relu(x), x), []),
    "needless tile": (lambda m, x: m.mul(x, m.broadcast(m.feed(3, 1), x.shape)), ["MUL"]),
    "true tile": (lambda m, x: m.mul(x, m.emit(ops.Tile((1, 2)), m.feed(3, 4))), ["Tile", "MUL"]),
}


@pytest.mark.parametrize("name", CASES)
def test_moves_merge_or_vanish(name):
    build, expected = CASES[name]
    m = Model()
    assert kinds(optimized(m.finish(build(m, m.feed(3, 8))))) == expected
