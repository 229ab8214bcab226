import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.evaluator import evaluate
from tests.passes.graphs import Model, kinds, optimized, random_inputs


def by_concat(m, x):
    return m.concat([x, x], 2)


def by_tile(m, x):
    return m.emit(ops.Tile((1, 1, 2, 1)), x)


def by_pad_add(m, x, value=0):
    width = x.shape[2]
    sides = ((0, width), (width, 0))
    return m.add(*(m.emit(ops.Pad(((0, 0), (0, 0), side, (0, 0)), value=value), x) for side in sides))


def spelt_out(m, x, double):
    n, h, w, c = x.shape
    pixels = double(m, m.reshape(x, (n, h * w, 1, c)))
    return m.reshape(double(m, m.reshape(pixels, (n, h, 2 * w, c))), (n, 2 * h, 2 * w, c))


@pytest.mark.parametrize("factors", [(2, 2), (3, 3), (1, 4), (6, 5)])
@pytest.mark.parametrize("axes", [(2, 3), (1, 2)], ids=["nchw", "nhwc"])
def test_pad_and_add_repeat_each_pixel(axes, factors):
    m = Model()
    x = m.feed(2, 3, 4, 5)
    tables = (
        ops.ResizeMode.NEAREST_FLOOR.taps(axis, x.shape[axis], x.shape[axis] * f) for axis, f in zip(axes, factors)
    )
    after = optimized(m.finish(m.emit(ops.Interpolate(tuple(tables)), x)), upsample_by_pad_add=True)
    inputs = random_inputs(after)
    expected = inputs["x0"].astype(np.float32).repeat(factors[0], axes[0]).repeat(factors[1], axes[1])
    assert set(kinds(after)) - {"Transpose"} == {"Pad", "ADD"}
    np.testing.assert_array_equal(evaluate(after, inputs)["y0"], expected)


@pytest.mark.parametrize(
    ("mode", "size", "expected"),
    [
        (ops.ResizeMode.NEAREST_HALF_PIXEL, (8, 8), {"Pad", "ADD"}),
        (ops.ResizeMode.NEAREST_FLOOR, (2, 2), {"Resize"}),
        (ops.ResizeMode.LINEAR_ASYMMETRIC, (8, 8), {"Resize"}),
    ],
)
def test_the_option_takes_only_nearest_upsampling(mode, size, expected):
    m = Model()
    graph = m.finish(m.emit(ops.Resize(mode, size), m.feed(1, 2, 4, 4)))
    assert set(kinds(optimized(graph, upsample_by_pad_add=True))) == expected


@pytest.mark.parametrize("double", [by_concat, by_tile, by_pad_add])
def test_spelt_out_upsampling_is_one_resize(double):
    m = Model()
    graph = m.finish(m.nhwc_conv(spelt_out(m, m.relu(m.nhwc_conv(m.feed(1, 4, 5, 3), 6)), double), 8))
    assert kinds(optimized(graph)) == ["Transpose", "Conv", "Resize", "Conv", "Transpose"]
    assert "Resize" not in kinds(optimized(graph, upsample_by_pad_add=True))


def test_expanding_new_axes_is_one_resize():
    m = Model()
    spread = m.broadcast(m.reshape(m.feed(1, 3, 4, 5), (1, 3, 4, 1, 5, 1)), (1, 3, 4, 2, 5, 2))
    assert kinds(optimized(m.finish(m.reshape(spread, (1, 3, 8, 10))))) == ["Resize"]


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.emit(ops.Tile((1, 2, 2, 1)), x),
        lambda m, x: spelt_out(m, x, lambda m, x: by_pad_add(m, x, value=1)),
        lambda m, x: spelt_out(m, x, lambda m, x: m.concat([x, m.relu(x)], 2)),
    ],
    ids=["whole picture", "pads of one", "unequal halves"],
)
def test_other_repetitions_are_no_resize(build):
    m = Model()
    assert "Resize" not in kinds(optimized(m.finish(build(m, m.feed(1, 4, 5, 3)))))


@pytest.mark.parametrize(
    ("channels", "mode", "fused"),
    [
        (128, ops.ResizeMode.NEAREST_FLOOR, True),
        (128, ops.ResizeMode.LINEAR_ASYMMETRIC, False),
        (4, ops.ResizeMode.NEAREST_FLOOR, False),
    ],
)
def test_a_wide_convolution_takes_in_the_doubling_before_it(channels, mode, fused):
    m = Model()
    doubled = m.emit(ops.Resize(mode, (32, 36)), m.feed(1, channels, 16, 18))
    after = optimized(m.finish(m.relu(m.conv(doubled, 32, 3, pads=((1, 1), (1, 1))))))
    assert kinds(after) == (["Conv", "Transpose", "Slice"] if fused else ["Resize", "Conv"])


@pytest.mark.parametrize("order", [1, -1])
def test_a_skip_connection_beside_the_doubling_gets_its_own_convolution(order):
    m = Model()
    doubled = m.emit(ops.Resize(ops.ResizeMode.NEAREST_FLOOR, (32, 36)), m.feed(1, 256, 16, 18))
    joined = m.concat([doubled, m.feed(1, 8, 32, 36)][::order], 1)
    after = optimized(m.finish(m.relu(m.mul(m.conv(joined, 32, 3, pads=((1, 1), (1, 1))), m.random(32, 1, 1)))))
    assert kinds(after) == ["Conv", "Transpose", "Slice", "Conv", "ADD"]
