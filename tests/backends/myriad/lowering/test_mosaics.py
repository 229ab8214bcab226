import pytest

from ncc.compiler import ops
from tests.passes.graphs import Model, convolved, kernels, kinds, nodes_of, optimized


def dilated(m, x, dilation, kernel=3, groups=None):
    pads = ((kernel // 2 * dilation,) * 2,) * 2
    return m.conv(x, x.shape[1], kernel, dilations=(dilation, dilation), pads=pads, groups=groups or x.shape[1])


@pytest.mark.parametrize("activation", [ops.Clip(0, 6), ops.Clip(1, 6), ops.Swish(), ops.Unary(ops.UnaryFn.SIGMOID)])
@pytest.mark.parametrize("size", [(45, 45), (48, 43)])
def test_a_chain_of_dilated_bottlenecks_enters_its_mosaic_once_on_the_narrow_side(activation, size):
    m = Model()
    x = m.feed(1, 8, *size)
    for _ in range(3):
        x = m.add(x, m.conv(m.relu(dilated(m, m.emit(activation, m.conv(x, 64)), 4)), 8))
    after = optimized(m.finish(x))
    assert [node.size // (size[0] * size[1]) < 16 for node in nodes_of(after, ops.Transpose)] == [True, True]


@pytest.mark.parametrize("size", [20, 21, 22])
def test_a_mean_inside_a_mosaic_leaves_out_the_gutters(size):
    m = Model()
    x = m.feed(1, 16, size, size)
    for _ in range(2):
        wide = m.relu(dilated(m, m.relu(m.conv(x, 256)), 2, 5))
        gate = m.unary(ops.UnaryFn.SIGMOID, m.reduce(ops.ReduceFn.MEAN, wide, (2, 3)))
        x = m.add(x, m.conv(m.mul(wide, gate), 16))
    assert kinds(optimized(m.finish(x))).count("Transpose") == 2


def test_an_op_with_a_pole_never_runs_on_the_gutters():
    m = Model()
    x = m.feed(1, 32, 40, 40)
    ratio = m.emit(ops.Binary(ops.BinaryFn.DIV), dilated(m, x, 4), m.emit(ops.Clip(1, 2), m.feed(*x.shape)))
    after = optimized(m.finish(dilated(m, ratio, 4)))
    assert [node.size for node in after.nodes if node.op == ops.Binary(ops.BinaryFn.DIV)] == [x.size]


def test_a_wide_dilated_layer_is_not_copied_for_each_tap():
    assert kernels(convolved((1, 256, 28, 28), 256, 3, dilations=(2, 2), pads=((2, 2), (2, 2)))) == [(3, 3)]
