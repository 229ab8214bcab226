"""Stages and parameters that the vendor never writes for an ONNX model, against plain loops."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncc.backends.myriad.format import NCHW, NHWC, PAD_ZEROS, Area, Code
from ncc.backends.myriad.format import params as p
from tests.runtime.simulator.rig import SLICE_BYTES, Rig, halves, rows, words

NHCW = 0x4231
STORED_AXES = {NCHW: (0, 1, 2, 3), NHWC: (0, 2, 3, 1), NHCW: (0, 2, 1, 3)}
every_order = pytest.mark.parametrize("order", STORED_AXES, ids=hex)


def tabulate(shape, element):
    return np.array([element(*index) for index in np.ndindex(*shape)], np.float64).reshape(shape)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=2**-10, atol=1e-5)


def run_stage(code, params, x, shape, *constants, dtype=np.float16):
    rig = Rig()
    rig.add(
        code, params, rig.input(x), rig.output(shape, dtype), *[c is not None and rig.constant(c) for c in constants]
    )
    return rig.run()[0]


def run_image_stage(code, params, x, shape, *constants, order):
    """`x`, `shape` and the result are NCHW. The blob stores them in `order`."""
    axes, rig = STORED_AXES[order], Rig()
    source, target = rig.input(x.transpose(axes), order), rig.output([shape[axis] for axis in axes], order=order)
    rig.add(code, params, source, target, *map(rig.constant, constants))
    return rig.run()[0].transpose(np.argsort(axes))


@pytest.mark.parametrize(
    ("code", "params", "dtype", "formula"),
    [
        (Code.SUM, p.EltwiseParams(1.5, -2), np.float16, lambda a, b: 1.5 * a - 2 * b),
        (Code.SUM, p.EltwiseParams(1, -1), np.int32, lambda a, b: a - b),
        (Code.SUM, p.EltwiseParams(1, -1, Code.LEAKY_RELU, 0.25), np.float16, lambda a, b: max(a - b, (a - b) / 4)),
        (Code.PROD, p.EltwiseParams(1, 1, Code.CLAMP, 0, -2, 3), np.float16, lambda a, b: min(max(a * b, -2), 3)),
        (Code.DIV, p.EltwiseParams(), np.float16, lambda a, b: a / b),
        (Code.DIV, p.EltwiseParams(), np.int32, lambda a, b: int(a / b)),
        (Code.SQUARED_DIFF, p.EltwiseParams(), np.float16, lambda a, b: (a - b) ** 2),
        (Code.FLOOR_MOD, p.EltwiseParams(), np.float16, lambda a, b: a % b),
        (Code.NOT_EQUAL, p.EltwiseParams(), np.float16, lambda a, b: a != b),
        (Code.GREATER_EQUAL, p.EltwiseParams(), np.float16, lambda a, b: a >= b),
        (Code.GREATER_EQUAL, p.EltwiseParams(), np.int32, lambda a, b: a >= b),
        (Code.LESS_EQUAL, p.EltwiseParams(), np.float16, lambda a, b: a <= b),
    ],
)
def test_eltwise_broadcasts_both_operands(code, params, dtype, formula):
    a, b = np.arange(-7, 8).reshape(15, 1).astype(dtype), np.array([[-3, -2, 1, 2, 5]], dtype)
    actual = run_stage(code, params, a, (15, 5), b, None, dtype=dtype)
    assert_close(actual, tabulate((15, 5), lambda i, j: formula(float(a[i, 0]), float(b[0, j]))))


@pytest.mark.parametrize(
    ("code", "expected"),
    [(Code.LOGICAL_AND, [0, 0, 0, 1]), (Code.LOGICAL_OR, [0, 1, 1, 1]), (Code.LOGICAL_XOR, [0, 1, 1, 0])],
)
def test_logic_takes_any_nonzero_value_as_true(code, expected):
    a, b = np.float16([0, 0, -3, 0.5]), np.float16([0, 2, 0, -1])
    assert run_stage(code, p.EltwiseParams(), a, (4,), b, None).tolist() == expected


def test_select_does_not_let_the_other_value_through():
    rig = Rig()
    mask, b, c = map(rig.input, np.float16([[0, 2, 0], [np.nan, 5, np.inf], [1, np.nan, 3]]))
    rig.add(Code.SELECT, p.EltwiseParams(), mask, rig.output((3,)), b, c)
    assert rig.run()[0].tolist() == [1, 5, 3]


@pytest.mark.parametrize(
    ("code", "params", "formula"),
    [
        (Code.ROUND, p.RoundParams(1), lambda x: math.copysign(math.floor(abs(x) + 0.5), x)),
        (Code.SWISH, p.SwishParams(1.75), lambda x: x / (1 + math.exp(-1.75 * x))),
        (Code.HSWISH, p.NoParams(), lambda x: x * min(max(x + 3, 0), 6) / 6),
        (Code.POWER, p.PowerParams(0.125, 2, -3), lambda x: (2 * x + 0.125) ** -3),
    ],
)
def test_activation(code, params, formula):
    x = np.arange(-20, 21).astype(np.float16) / 4
    assert_close(run_stage(code, params, x, x.shape), [formula(float(value)) for value in x])


@every_order
def test_per_channel_vectors_follow_the_order_code(order):
    x, scale, bias = halves(2, 3, 4, 5), halves(3), halves(3, seed=1)
    actual = run_image_stage(Code.SCALE_SHIFT, p.NoParams(), x, x.shape, scale, bias, order=order)
    assert_close(actual, tabulate(x.shape, lambda n, c, h, w: float(x[n, c, h, w]) * float(scale[c]) + float(bias[c])))


def test_screlu_without_vectors():
    actual = run_stage(Code.SCRELU, p.SCReluParams(0.5, 0), np.float16([[2, -4]]), (1, 4), None, None)
    assert actual.tolist() == [[2, -2, -1, 4]]


@pytest.mark.parametrize(
    ("x", "params", "expected"),
    [
        (np.uint8([0, 3, 255]), p.ConvertParams(0.5, -1), np.float16([-1, 0.5, 126.5])),
        (np.float32([1e5, 2049]), p.ConvertParams(), np.float16([np.inf, 2048])),
        (words(0, 7, 255), p.ConvertParams(), np.uint8([0, 7, 255])),
    ],
)
def test_convert(x, params, expected):
    np.testing.assert_array_equal(run_stage(Code.CONVERT, params, x, x.shape, dtype=expected.dtype), expected)


def test_symmetric_pad():
    x = halves(2, 3, 4)
    actual = run_stage(Code.PAD, p.PadParams((2, 1, 0, 3, 1, 0, 0, 0), mode=p.PadMode.SYMMETRIC), x, (3, 6, 7))
    channels, heights, widths = [0, 0, 1], [0, 1, 2, 2, 1, 0], [1, 0, 0, 1, 2, 3, 3]
    assert_close(actual, tabulate((3, 6, 7), lambda c, h, w: x[channels[c], heights[h], widths[w]]))


def test_gather_with_fp16_and_scalar_indices():
    x = halves(3, 4)
    assert_close(run_stage(Code.GATHER, p.AxisParams(0), x, (3, 2), np.float16([3, 1])), x[:, [3, 1]])
    assert_close(run_stage(Code.GATHER, p.AxisParams(1), x, (4,), words(2)), x[2])


@pytest.mark.parametrize(
    ("masks", "begins", "ends", "steps", "index"),
    [
        ((0b01, 0b10), (1, 3), (0, -1), None, np.s_[1:, :-1]),
        ((0b00, 0b00), (1, 1), (2, 2), (-1, -2), np.s_[::-1, ::-2]),
        ((0b11, 0b11, 0b01), (0, 1), (0, 3), (1, 1), np.s_[None, 1:3]),
        ((0b11, 0b11, 0, 0b10, 0b01), (0, -2), (0, 0), (1, 1), np.s_[..., -2]),
        ((0b111, 0b111, 0, 0b111), (2, 1, 4), (3, 2, 5), None, np.s_[2, 1, 4:]),
    ],
)
def test_strided_slice_masks(masks, begins, ends, steps, index):
    x, rig = halves(3, 4, 5), Rig()
    vectors = [vector and rig.constant(words(*vector)) for vector in (begins, ends, steps)]
    rig.add(Code.STRIDED_SLICE, p.StridedSliceParams(*masks), rig.input(x), *vectors, rig.output(x[index].shape))
    assert_close(rig.run()[0], x[index])


@every_order
def test_reorg_yolo_is_darknets_shuffle(order):
    x = halves(1, 8, 4, 6)

    def element(c, h, w):
        block, channel = divmod(c, 2)
        return x.reshape(2, 8, 12)[channel, 2 * h + block // 2, 2 * w + block % 2]

    actual = run_image_stage(Code.REORG_YOLO, p.ReorgYoloParams(2), x, (1, 32, 2, 3), order=order)
    assert_close(actual.ravel(), tabulate((8, 4, 6), element).ravel())


def test_fc_relayout_and_none():
    x, rig = halves(1, 2, 3, 4), Rig()
    spread = rows((1, 24, 1, 1), Area.BSS)
    rig.add(Code.HW_FC_RELAYOUT, p.NoParams(), rig.input(x), spread)
    rig.add(Code.NONE, p.NoParams(), shaves=0)
    rig.show(spread)
    assert_close(rig.run()[0].ravel(), x.ravel())


def test_concat():
    pieces, rig = [halves(2, size, 3) for size in (1, 4, 2)], Rig()
    rig.add(Code.CONCAT, p.ConcatParams(1, 3), *map(rig.input, pieces), rig.output((2, 7, 3)))
    assert rig.run()[0].tolist() == [[row.tolist() for piece in pieces for row in piece[n]] for n in range(2)]


@pytest.mark.parametrize(
    ("mode", "vectors", "shape", "source"),
    [
        (0, [(2, 3, 4)], (2, 3, 4), lambda i, j, k: j),
        (1, [(3, 2, 4), (0, 2)], (3, 2, 4), lambda i, j, k: i),
        (2, [(2, 1, 4)], (2, 3, 4), lambda i, j, k: j),
    ],
)
def test_broadcast(mode, vectors, shape, source):
    x, rig = halves(3, 1), Rig()
    constants = [rig.constant(words(*vector)) for vector in vectors]
    rig.add(Code.BROADCAST, p.BroadcastParams(mode), rig.input(x), *constants, rig.output(shape))
    assert_close(rig.run()[0], tabulate(shape, lambda *index: x[source(*index), 0]))


def test_gemm_with_c_and_broadcast_batches():
    a, b, c, rig = halves(2, 1, 3, 4), halves(1, 2, 5, 4), halves(1, 1, 3, 5), Rig()
    rig.add(Code.GEMM, p.GemmParams(0.5, -2, 1, 0, 1), *map(rig.input, (a, b, c)), rig.output((2, 2, 3, 5)))

    def element(n, m, i, j):
        return 0.5 * sum(float(a[n, 0, i, k]) * float(b[0, m, j, k]) for k in range(4)) - 2 * float(c[0, 0, i, j])

    assert_close(rig.run()[0], tabulate((2, 2, 3, 5), element))


@every_order
def test_inner_lrn(order):
    x = halves(1, 2, 4, 5)

    def element(n, c, h, w):
        window = x[n, c, max(h - 1, 0) : h + 2, max(w - 1, 0) : w + 2].astype(float)
        return float(x[n, c, h, w]) * (2 + 0.5 * (window**2).sum() / 9) ** -0.75

    actual = run_image_stage(Code.INNER_LRN, p.LrnParams(3, 2, 0.5, 0.75), x, x.shape, order=order)
    assert_close(actual, tabulate(x.shape, element))


@pytest.mark.parametrize(("variance", "width_only"), [(0, 0), (1, 0), (1, 1)])
def test_mvn_adds_eps_outside_the_root(variance, width_only):
    x = halves(2, 3, 4)

    def element(c, h, w):
        group = (x[c, h] if width_only else x[c]).astype(float)
        return (float(x[c, h, w]) - group.mean()) / (group.std() + 0.5 if variance else 1)

    assert_close(run_stage(Code.MVN, p.MvnParams(variance, 0, width_only, 0.5), x, x.shape), tabulate(x.shape, element))


@every_order
@pytest.mark.parametrize("across_spatial", [0, 1])
def test_normalize_with_a_scale_for_each_channel(across_spatial, order):
    x, scales = halves(1, 3, 2, 4), halves(3)

    def element(n, c, h, w):
        group = (x if across_spatial else x[n, :, h, w]).astype(float)
        return float(x[n, c, h, w]) * float(scales[c]) / math.sqrt((group**2).sum() + 0.25)

    actual = run_image_stage(
        Code.NORMALIZE, p.NormalizeParams(across_spatial, 0, 0.25), x, x.shape, scales, order=order
    )
    assert_close(actual, tabulate(x.shape, element))


@pytest.mark.parametrize(
    ("code", "expected"), [(Code.REDUCE_AND, [0, 1]), (Code.REDUCE_SUM, [2**24 + 1, -7]), (Code.REDUCE_MAX, [2**24, 1])]
)
def test_integer_reduction(code, expected):
    x = words([2**24, 0, 1], [-5, 1, -3])
    assert run_stage(code, p.ReduceParams(0), x, (2,), words(0), dtype=np.int32).tolist() == expected


def test_reduction_keeps_the_storage_order_whatever_the_output_says():
    x, rig = halves(1, 2, 3, 4), Rig()
    rig.add(Code.REDUCE_MAX, p.ReduceParams(0), rig.input(x, NHWC), rig.output((1, 4, 3)), rig.constant(words(2)))
    assert_close(rig.run()[0].ravel(), tabulate((3, 4), lambda w, c: max(x[0, :, w, c])).ravel())


def test_top_k_sorted_by_index_takes_the_lower_index_of_a_tie():
    rig = Rig()
    buffers = rig.input(np.float16([[4, 1, 4, 9, 4]])), rig.constant(words(3)), rig.output((1, 3), np.int32)
    rig.add(Code.TOP_K, p.TopKParams(0, 0, 2, 0, 1), *buffers)
    assert rig.run()[0].tolist() == [[0, 2, 3]]


@given(st.sampled_from(p.Coordinates), st.sampled_from(p.Rounding), st.integers(1, 12), st.integers(1, 12))
@settings(max_examples=300)
def test_resample_in_every_mode(coordinates, rounding, size, new_size):
    half, ratio = Fraction(1, 2), Fraction(size, new_size)

    def source(i):
        centre = (i + half) * ratio - half
        corners = Fraction(i * (size - 1), max(new_size - 1, 1))
        position = [centre, centre if new_size > 1 else 0, i * ratio, centre + half, corners][coordinates]
        simple = math.ceil(position) if new_size < size else int(position)
        index = [
            math.ceil(position - half),
            math.floor(position + half),
            math.floor(position),
            math.ceil(position),
            simple,
        ]
        return min(max(index[rounding], 0), size - 1)

    x, params = np.arange(size, dtype=np.float16).reshape(1, 1, -1), p.ResampleParams(0, -1, 0, coordinates, rounding)
    assert run_stage(Code.RESAMPLE, params, x, (1, 1, new_size)).ravel().tolist() == [*map(source, range(new_size))]


@given(st.data(), st.sampled_from([Code.MAX_POOL, Code.AVG_POOL]), st.booleans(), st.sampled_from(list(STORED_AXES)))
def test_software_pool_with_any_padding(data, code, exclude_pad, order):
    kx, ky, sx, sy = (data.draw(st.integers(1, 4)) for _ in range(4))
    left, top = data.draw(st.integers(0, kx - 1)), data.draw(st.integers(0, ky - 1))
    x = halves(2, 2, 5, 6)
    shape = (2, 2, data.draw(st.integers(1, (4 + top) // sy + 1)), data.draw(st.integers(1, (5 + left) // sx + 1)))

    def element(n, c, h, w):
        y0, x0 = h * sy - top, w * sx - left
        window = x[n, c, max(y0, 0) : y0 + ky, max(x0, 0) : x0 + kx].astype(float)
        if code == Code.MAX_POOL:
            return window.max()
        return window.sum() / (kx * ky if not exclude_pad and (left or top) else window.size)

    actual = run_image_stage(code, p.PoolParams(kx, ky, sx, sy, left, top, exclude_pad), x, shape, order=order)
    assert_close(actual, tabulate(shape, element))


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.booleans(), st.sampled_from([1, 4]))
@settings(max_examples=40)
def test_engine_convolution(kx, ky, stride, padded, slope_divisor):
    x, weights, biases, rig = halves(1, 2, 5, 7), halves(3, 2, ky, kx), halves(3), Rig()
    top, left = (ky // 2, kx // 2) if padded else (0, 0)
    shape = (1, 3, (5 - (1 if padded else ky)) // stride + 1, (7 - (1 if padded else kx)) // stride + 1)

    def element(n, k, h, w):
        v = float(biases[k])
        for c, i, j in np.ndindex(2, ky, kx):
            if 0 <= (row := h * stride + i - top) < 5 and 0 <= (column := w * stride + j - left) < 7:
                v += float(weights[k, c, i, j]) * float(x[n, c, row, column])
        return v / slope_divisor if v < 0 else v

    out = rows(shape, Area.CMX, 5 * SLICE_BYTES)
    fields = {"stride": stride, "pad": PAD_ZEROS if padded else None, "relu": (0, 1, slope_divisor)}
    rig.add_conv(rig.place(x, rows(x.shape, Area.BSS)), weights, out, biases=biases, scales=1 / slope_divisor, **fields)
    rig.show(out)
    assert_close(rig.run()[0], tabulate(shape, element))
