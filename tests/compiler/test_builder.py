import numpy as np
import pytest

from ncc.compiler import limits, ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType, Graph, Origin, Port


def test_constant_operands_fold_and_keep_the_users_name():
    b = Builder()
    b.origins = (Origin("half", "Div"),)
    folded = b.div(b.constant([7, -7]), 2)
    assert (folded.op, folded.data.tolist(), folded.name) == (None, [3, -3], "half")


@pytest.mark.parametrize("shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((5, 2, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2))])
def test_matmul_follows_numpy(shapes):
    b = Builder()
    arrays = {name: np.random.default_rng(0).normal(size=shape).astype(np.float32) for name, shape in zip("ab", shapes)}
    ports = tuple(Port(name, b.input(array.shape)) for name, array in arrays.items())
    graph = Graph(ports, (Port("y", b.matmul(*(port.value for port in ports))),))
    np.testing.assert_allclose(evaluate(graph, arrays)["y"], arrays["a"] @ arrays["b"], rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b: b.add(b.input((2, 3)), b.input((2,))), "do not broadcast"),
        (lambda b: b.add(b.input((2,)), b.input((2,), DType.INT)), "different types"),
        (lambda b: b.reshape(b.input((2, 3)), (4, -1)), "cannot be reshaped"),
        (lambda b: b.known(b.input((1,)), "axis"), "axis is computed at run time"),
        (lambda b: b.input((2**20, 2**20)), "passes the limit"),
        (lambda b: b.emit(ops.Tile((limits.MAX_FOLDED_ELEMENTS,)), b.constant([1, 2])), "computes a constant"),
    ],
)
def test_what_cannot_be_built_says_why(build, message):
    with pytest.raises(NodeError, match=message):
        build(Builder())


def test_a_deep_graph_needs_no_recursion():
    b = Builder()
    x = y = b.input((1,))
    for _ in range(5000):
        y = b.add(y, 1)
    assert evaluate(Graph((Port("x", x),), (Port("y", y),)), {"x": np.zeros(1)})["y"] == 5000


def ones(b, *shape):
    """A constant that takes no memory."""
    return b.constant(np.broadcast_to(np.float32(1), shape))


@pytest.mark.parametrize(
    "build",
    [
        lambda b: b.matmul(ones(b, 4096, 8192), ones(b, 8192, 4096)),
        lambda b: b.matmul(*[b.constant(np.broadcast_to(1, (1024, 1024)))] * 2),
        lambda b: b.emit(ops.Conv(), ones(b, 1, 64, 512, 512), ones(b, 64, 64, 31, 31), ones(b, 64)),
        lambda b: b.emit(ops.ConvTranspose(), ones(b, 1, 8, 512, 512), ones(b, 8, 8, 63, 63), ones(b, 8)),
        lambda b: b.emit(ops.Pool(ops.PoolFn.MAX, (3000, 3000), pads=((1500, 1499),) * 2), ones(b, 1, 1, 2, 2)),
        lambda b: b.emit(ops.Pool(ops.PoolFn.MAX, (1, 1), (2**20,) * 2, ((2**20, 0),) * 2), ones(b, 1, 1, 2, 2)),
        lambda b: b.emit(ops.Lrn(2**30, 1, 1, 1), ones(b, 1, 2, 1, 1)),
        lambda b: b.reduce(ops.ReduceFn.SUM, ones(b, 2**35), [0]),
    ],
    ids=["matmul", "integer matmul", "conv", "deconv", "kernel", "pads", "lrn", "sum"],
)
def test_a_fold_of_too_much_work_is_refused_before_it_starts(build):
    with pytest.raises(NodeError, match="limit on the work"):
        build(Builder())


def test_the_work_of_folding_adds_up_and_views_are_free(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDING_STEPS", 1000)
    b = Builder()
    x = b.constant(np.ones((10, 100)))
    for _ in range(100):
        b.slice(b.transpose(b.reshape(x, (100, 10)), (1, 0)), 0, 1, None)
    for _ in range(1 + limits.MAX_FOLDING_STEPS_PER_WEIGHT):
        x = b.add(x, x)

    with pytest.raises(NodeError, match="1,000 steps"):
        b.add(x, x)
