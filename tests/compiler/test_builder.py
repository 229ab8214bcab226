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
