import pytest

from ncc.compiler import ops
from ncc.compiler.ops import UnaryFn
from tests.passes.graphs import SAME, TO_NCHW, Model, kinds, nodes_of, optimized

BETWEEN = {
    "residual": lambda m, x: m.add(x, m.nhwc_conv(x, 8)),
    "gate": lambda m, x: m.mul(x, m.unary(UnaryFn.SIGMOID, m.reduce(ops.ReduceFn.MEAN, x, (1, 2)))),
    "dense gate": lambda m, x: m.mul(
        x, m.reshape(m.matmul(m.reduce(ops.ReduceFn.MAX, x, (1, 2), False), m.random(8, 8)), (1, 1, 1, 8))
    ),
    "pad": lambda m, x: m.emit(ops.Pad(((0, 0), (1, 2), (0, 1), (0, 0)), ops.PadMode.REFLECT), x),
    "slice": lambda m, x: m.slice(m.slice(x, 3, 2, 6), 1, None, None, 2),
    "tile": lambda m, x: m.emit(ops.Tile((1, 2, 1, 3)), x),
    "gather": lambda m, x: m.emit(ops.Gather(2), x, m.constant([3, 0, 0, 1])),
    "softmax": lambda m, x: m.emit(ops.Softmax(3), x),
    "top k": lambda m, x: m.emit(ops.TopK(3, 2, largest=True, indices=False), x),
    "layer norm": lambda m, x: m.emit(ops.Standardize((3,), 1e-5), x),
    "dense": lambda m, x: m.unary(UnaryFn.GELU, m.matmul(x, m.random(8, 16))),
    "rows": lambda m, x: m.reshape(m.emit(ops.Softmax(1), m.reshape(x, (-1, 8))), x.shape),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_an_nhwc_model_is_transposed_only_at_its_ports(name):
    m = Model()
    x = m.unary(UnaryFn.TANH, m.nhwc_conv(m.feed(1, 6, 7, 3), 8, 3, pads=SAME))
    after = kinds(optimized(m.finish(m.nhwc_conv(BETWEEN[name](m, x), 4, 3, pads=SAME))))
    around_normalize = [3, 7] if name == "layer norm" else []  # its stage takes only channel-minor data
    assert [index for index, kind in enumerate(after) if kind == "Transpose"] == [0, *around_normalize, len(after) - 1]


def test_work_on_the_input_moves_next_to_the_convolution():
    m = Model()
    x = m.emit(ops.Pad(((0, 0), (1, 1), (1, 1), (0, 0))), m.mul(m.feed(1, 6, 7, 3), [1, 2, 3]))
    assert kinds(optimized(m.finish(m.conv(m.transpose(x, TO_NCHW), 4, 3)))) == ["Transpose", "Conv"]


def test_a_graph_that_needs_no_other_order_is_left_in_its_own():
    m = Model()
    total = m.add(m.add(m.feed(4, 5), m.feed(4, 5)), m.transpose(m.feed(5, 4), (1, 0)))
    assert kinds(optimized(m.finish(total))).count("Transpose") == 1


def test_a_transformer_block_transposes_only_its_keys_and_around_its_norms():
    m = Model()
    x = m.feed(1, 10, 16)
    for _ in range(2):
        normal = m.emit(ops.Standardize((2,), 1e-5), x)
        q, k, v = (m.reshape(m.matmul(normal, m.random(16, 16, scale=0.2)), (1, 10, 2, 8)) for _ in range(3))
        scores = m.matmul(m.transpose(q, (0, 2, 1, 3)), m.transpose(k, (0, 2, 3, 1)))
        heads = m.matmul(m.emit(ops.Softmax(3), scores), m.transpose(v, (0, 2, 1, 3)))
        x = m.add(x, m.matmul(m.reshape(m.transpose(heads, (0, 2, 1, 3)), x.shape), m.random(16, 16, scale=0.2)))
    assert len(nodes_of(optimized(m.finish(x)), ops.Transpose)) == 2 + 2 + 3
