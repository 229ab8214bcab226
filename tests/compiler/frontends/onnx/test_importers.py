"""Importers against onnxruntime, above all in the old opsets and the corners that ONNX's own cases leave out."""

import numpy as np
import pytest

from ncc.compiler.errors import UnsupportedError
from ncc.compiler.evaluator import evaluate
from tests.compiler.frontends.onnx.models import (
    Live,
    assert_matches_onnxruntime,
    floats,
    imported,
    live,
    noise,
    one_node,
    parsed,
)

X = live(2, 4, 5, 7)
BYTES = Live(np.arange(256, dtype=np.uint8))
SIGNED = Live(np.arange(-128, 128, dtype=np.int8))
WHOLE = Live(np.arange(-7, 8, dtype=np.int32))
PLACES = Live(np.random.default_rng(0).integers(-3, 3, (2, 3, 3)))


def case(op_type, opset, *operands, **attributes):
    return pytest.param(op_type, opset, operands, attributes, id=f"{op_type}-{opset}")


@pytest.mark.parametrize(
    ("op_type", "opset", "operands", "attributes"),
    [
        *(case(op, opset, X, axis=1) for op in ("Softmax", "LogSoftmax", "Hardmax") for opset in (7, 11, 13)),
        *(case("Softmax", opset, X) for opset in (12, 13)),
        case("LogSoftmax", 13, live(1, 70_000)),
        case("Clip", 7, X, min=-0.5),
        case("Clip", 11, X, None, 0.5),
        case("Clip", 13, X, Live(floats(0.1)[0, ...]), 0.5),
        case("Clip", 13, WHOLE, np.int32(-2), np.int32(3)),
        case("Pad", 7, X, pads=[0, 0, 1, -2, 0, 1, -1, 3], value=1.5),
        case("Pad", 10, X, pads=[0, 0, 1, 2, 0, 0, 2, 3], mode="reflect"),
        case("Pad", 11, X, [0, 0, -1, 2, 0, 0, 2, 0], mode="edge"),
        case("Pad", 13, X, [0, 0, 1, 2, 0, 0, 2, 0], Live(floats(3)[0, ...])),
        case("Slice", 9, X, starts=[1, -3], ends=[1000, -1], axes=[1, 3]),
        case("Slice", 10, X, [-1], [-(2**63)], [2], [-2]),
        case("Slice", 13, X, [-100], [-200], [3], [-1]),
        case("Slice", 13, X, [2], [2**63 - 1], [3], [2**40]),
        case("Split", 7, X, axis=3, split=[3, 4], outputs=2),
        case("Split", 13, X, axis=1, outputs=2),
        case("Split", 18, X, axis=3, num_outputs=3, outputs=3),
        case("Squeeze", 11, live(1, 3, 1), axes=[-1]),
        case("Squeeze", 13, live(1, 3, 1)),
        case("Unsqueeze", 7, X, axes=[4, 0]),
        case("ReduceSum", 11, X, axes=[-1, 1], keepdims=0),
        case("ReduceSum", 13, X, noop_with_empty_axes=1),
        case("ReduceMean", 17, X, axes=[2]),
        case("ReduceL2", 13, Live(300 * noise(3, 900)), axes=[1]),
        case("ReduceLogSumExp", 11, Live(100 * noise(3, 9)), axes=[1]),
        case("LpNormalization", 7, Live(floats([0, 0], [300, 400])), p=2),
        case("TopK", 9, X, k=2, outputs=2),
        case("TopK", 10, X, [3], axis=2, outputs=2),
        case("CumSum", 14, X, np.int64(2), exclusive=1, reverse=1),
        case("Gemm", 7, live(3, 4), noise(5, 3), noise(1, 5), transA=1, transB=1, alpha=0.5, beta=2.0),
        case("BatchNormalization", 7, X, noise(4), noise(4), noise(4), abs(noise(4)), spatial=1, momentum=0.9),
        case("BatchNormalization", 7, X, *[abs(noise(4, 5, 7))] * 4, spatial=0),
        case("Dropout", 7, X, ratio=0.3),
        case("Gather", 11, X, Live(np.array([[-1, 0], [3, -7]])), axis=3),
        case("GatherElements", 13, live(3, 4), Live(np.array([[-1, 0, 2], [3, -4, 1]])), axis=1),
        case("GatherND", 12, X, Live(np.array([[[-1, 2]], [[0, -5]]])), batch_dims=1),
        case("ScatterND", 11, live(3, 5, 2), np.stack(np.mgrid[1:3, 1:4], -1), live(2, 3, 2)),
        case("ScatterND", 13, live(3, 5), np.stack(np.mgrid[0:3, 0:5:2], -1), live(3, 3)),
        case("ScatterND", 13, live(3, 5, 2), Live(np.array([[2, -1], [0, 3]])), live(2, 2)),
        *(
            case("ScatterND", 18, live(4, 2), Live(np.array([[1], [-1], [1], [1]])), live(4, 2), reduction=reduction)
            for reduction in ("none", "add", "mul", "max", "min")
        ),
        *(
            case("ScatterElements", 18, live(3, 5, 4), PLACES, live(2, 3, 3), axis=axis, reduction=reduction)
            for axis in (0, 1, -1)
            for reduction in ("none", "add", "max")
        ),
        case("ScatterND", 16, live(4, 2), [[1], [3], [1], [1]], live(4, 2), reduction="mul"),
        case("Trilu", 14, X, np.int64(-1), upper=0),
        case("OneHot", 11, Live(np.array([[0, -1], [2, 9]])), np.int64(3), floats(-1, 2), axis=1),
        case("Conv", 7, X, noise(6, 2, 2, 3), group=2, auto_pad="SAME_LOWER", strides=[2, 2]),
        case("Conv", 11, X, live(3, 4, 1, 4), live(3), auto_pad="SAME_UPPER"),
        case("ConvTranspose", 11, X, noise(4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
        case("ConvTranspose", 11, X, noise(4, 3, 1, 1), strides=[2, 2], auto_pad="SAME_UPPER"),
        case("ConvTranspose", 7, X, noise(4, 3, 3, 4), strides=[2, 2], output_shape=[10, 13]),
        case("ConvTranspose", 11, X, noise(4, 3, 3, 4), strides=[2, 2], output_shape=[10, 13]),
        case("AveragePool", 10, X, kernel_shape=[2, 4], strides=[2, 3], pads=[1] * 4, ceil_mode=1, count_include_pad=1),
        case("MaxPool", 12, X, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1], outputs=2),
        case("MaxPool", 12, X, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, outputs=2),
        case("Upsample", 7, X, scales=[1.0, 1.0, 2.0, 1.5]),
        case("Upsample", 9, X, floats(1, 1, 2, 3), mode="linear"),
        case("Resize", 10, X, floats(1, 1, 0.6, 1.7)),
        case("Resize", 10, X, floats(1, 1, 0.6, 1.7), mode="linear"),
        case("Resize", 11, X, floats(), floats(1, 1, 2, 2), coordinate_transformation_mode="tf_half_pixel_for_nn"),
        case("Resize", 13, Live(np.arange(6, dtype=np.int32).reshape(1, 1, 2, 3)), None, None, [1, 1, 5, 4]),
        case("Gelu", 20, Live(floats(-500, -3, 0, 1, 500)), approximate="tanh"),
        case("Add", 14, BYTES, np.uint8(200)),
        case("Sub", 14, SIGNED, np.int8(77)),
        case("Div", 14, SIGNED, np.int8(-3)),
        case("Abs", 13, SIGNED),
        case("Mul", 14, BYTES.data, BYTES.data),
        case("Div", 14, WHOLE, np.int32(-2)),
        case("Mod", 13, WHOLE, np.int32(-3)),
        case("Pow", 15, X, np.int64(2)),
        case("Cast", 13, Live(np.arange(-300, 300, 7)), to=3),
        case("Pow", 15, WHOLE, 5.0),
        case("Cast", 13, SIGNED, to=2),
        case("Cast", 9, X, to=6),
        case("QuantizeLinear", 10, X, 0.01, np.uint8(100)),
        case("QuantizeLinear", 13, X, floats(0.01, 0.02, 0.1, 1), np.array([0, 3, -9, 50], np.int8)),
        case("DequantizeLinear", 10, BYTES, 0.5, np.uint8(3)),
        case("DynamicQuantizeLinear", 11, X, outputs=3),
    ],
)
def test_one_node(op_type, opset, operands, attributes):
    assert_matches_onnxruntime(*one_node(op_type, opset, *operands, **attributes))


@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("method", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "linear", "cubic"])
def test_resize_by_awkward_ratios(transform, method):
    mode = {"mode": method} if method in ("linear", "cubic") else {"nearest_mode": method}
    for old, new in [((6, 14), (20, 46)), ((20, 26), (6, 22)), ((10, 7), (1, 21)), ((2, 44), (41, 26))]:
        operands = (live(1, 1, *old), None, None, [1, 1, *new])
        assert_matches_onnxruntime(*one_node("Resize", 13, *operands, coordinate_transformation_mode=transform, **mode))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample_outside_the_picture(mode, padding, corners):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    assert_matches_onnxruntime(*one_node("GridSample", 16, X, live(2, 6, 3, 2), **attributes))


@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        ("RNN", 1, {"clip": 0.5}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1, "clip": 0.8}),
    ],
)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrent_layers_with_uneven_lengths(op_type, gates, attributes, direction):
    count, lengths = 1 + (direction == "bidirectional"), np.array([4, 2, 1], np.int32)
    weights = (noise(count, gates * 5, 6), noise(count, gates * 5, 5), noise(count, gates * 10))
    states = (live(count, 3, 5), *((live(count, 3, 5), noise(count, 15)) if op_type == "LSTM" else ()))
    attributes = attributes | {"hidden_size": 5, "direction": direction, "outputs": 2 + (op_type == "LSTM")}
    for given in (lengths, Live(lengths)):
        assert_matches_onnxruntime(*one_node(op_type, 14, live(4, 3, 6), *weights, given, *states, **attributes))


def test_recurrent_activations_take_their_parameters_in_order():
    attributes = {"activations": ["HardSigmoid", "Tanh", "LeakyRelu"], "activation_alpha": [0.3, 0.1]}
    operands = (live(3, 1, 2), noise(1, 8, 2), noise(1, 8, 2))
    assert_matches_onnxruntime(*one_node("LSTM", 7, *operands, hidden_size=2, activation_beta=[0.4], **attributes))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("boolean", [False, True])
def test_attention_with_a_run_time_mask(causal, boolean):
    mask = Live((noise(3, 5) > 0) | np.eye(1, 5, dtype=bool) if boolean else noise(3, 5))
    operands = (live(2, 4, 3, 8), live(2, 2, 5, 8), live(2, 2, 5, 6), mask)
    assert_matches_onnxruntime(*one_node("Attention", 23, *operands, is_causal=causal))


@pytest.mark.parametrize("kind", ["uint8", "int8"])
def test_quantised_ops_between_quantise_and_dequantise(kind):
    model = parsed(f"""
        test (float[1,2,3,3] x) => (float[] y, float[] z)
        <float s = {{0.02}}, {kind} z0 = {{9}}, {kind}[2,2,1,1] w = {{3,90,17,40}}, {kind}[3,2] m = {{1,2,3,4,5,60}},
         float ws = {{0.01}}, {kind} wz = {{20}}, int32[2] bias = {{1000, -500}}, float t = {{0.013}}> {{
            q = QuantizeLinear(x, s, z0)
            c = QLinearConv(q, s, z0, w, ws, wz, t, z0, bias)
            p = MaxPool<kernel_shape = [2, 1]>(c)
            y = DequantizeLinear(p, t, z0)
            d = QLinearMatMul(q, s, z0, m, ws, wz, t, z0)
            z = DequantizeLinear(d, s, z0)
        }}""")
    assert_matches_onnxruntime(model, {"x": noise(1, 2, 3, 3)})


def test_the_ops_that_onnxruntimes_quantiser_writes():
    model = parsed("""
        test (float[1,2,3,3] x) => (uint8[] joined, uint8[] pooled, uint8[] soft, uint8[] dense, float[] real)
        <float s = {0.0213}, uint8 z = {120}, float t = {0.0371}, uint8 u = {99}, float fine = {0.00390625},
         uint8 none = {0}, uint8[3,4] w = {1,2,3,4,50,60,70,80,9,10,11,200}, float[3] ws = {0.011, 0.002, 0.003},
         uint8[3] wz = {3, 70, 9}, int32[3] bias = {1000, -500, 7000}> {
            q = QuantizeLinear(x, s, z)
            leaky = com.microsoft.QLinearLeakyRelu<alpha = 0.3>(q, s, z, t, u)
            gate = com.microsoft.QLinearSigmoid(q, s, z, fine, none)
            sum = com.microsoft.QLinearAdd(q, s, z, leaky, t, u, t, z)
            product = com.microsoft.QLinearMul(q, s, z, gate, fine, none, s, u)
            joined = com.microsoft.QLinearConcat<axis = 1>(t, u, sum, t, z, product, s, u)
            pooled = com.microsoft.QLinearAveragePool<kernel_shape = [2, 2]>(q, s, z, t, u)
            mean = com.microsoft.QLinearGlobalAveragePool<channels_last = 0>(joined, t, u, s, z)
            flat = Flatten(mean)
            soft = com.microsoft.QLinearSoftmax<opset = 13>(flat, s, z, fine, none)
            dense = com.microsoft.QGemm<transB = 1, alpha = 0.5>(flat, s, z, w, ws, wz, bias, t, u)
            real = com.microsoft.QGemm<transB = 1>(flat, s, z, w, ws, wz)
        }""")
    assert_matches_onnxruntime(model, {"x": noise(1, 2, 3, 3)})


def test_sixteen_bit_quantisation_keeps_its_clamp():
    text = """test (float[40] x) => (float[] y) <float s = {0.00002}, uint16 z = {40000}> {
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }"""
    assert_matches_onnxruntime(parsed(text, 21), {"x": noise(40)})


def test_a_mean_scattered_at_run_time_counts_the_old_value_too():
    places = Live(np.array([[2], [0], [2]]))
    model, inputs = one_node("ScatterND", 29, floats(1, 5, 3), places, Live(floats(6, 7, 9)), reduction="mean")
    np.testing.assert_allclose(evaluate(imported(model), inputs)["out0"], [4, 5, 6])


@pytest.mark.parametrize(
    ("opset", "source", "rest"),
    [(15, "x", "m, v"), (15, "w", "m, v"), (12, "w", "m, v, saved_m, saved_v")],
    ids=["activations", "weights", "weights-before-the-flag"],
)
def test_batch_norm_in_training_mode_uses_its_inputs_statistics(opset, source, rest):
    text = f"""test (float[2,2,3] x) => (float[] y)
    <float[1,2,3] w = {{1, 5, 2, -3, 0, 9}}, float[2] gain = {{2, 3}}, float[2] bias = {{7, 8}},
    float[2] mean = {{4, 5}}, float[2] variance = {{6, 9}}> {{
        n, {rest} = BatchNormalization{"<training_mode = 1>" * (opset > 13)}({source}, gain, bias, mean, variance)
        y = Mul(x, n)
    }}"""
    assert_matches_onnxruntime(parsed(text, opset), {"x": noise(2, 2, 3)})


def masked_assignment(mask_shape):
    """`x[m > 0] = value`, as PyTorch's dynamo exporter writes it."""
    rest = [3, 3][len(mask_shape) :]
    return parsed(f"""test (float[3,3] x, float{mask_shape} m) => (float[] y)
    <float value = {{7}}, float zero = {{0}}, int64[{len(rest) + 1}] rows = {{{", ".join(map(str, [-1, *rest]))}}},
    int64[1] flat = {{-1}}, int64[1] width = {{{np.prod(rest, dtype=int)}}}> {{
        mask = Greater(m, zero)
        columns = NonZero(mask)
        places = Transpose<perm = [1, 0]>(columns)
        line = Reshape(mask, flat)
        ones = Cast<to = 7>(line)
        count = ReduceSum(ones)
        size = Mul(count, width)
        spread = Expand(value, size)
        updates = Reshape(spread, rows)
        y = ScatterND(x, places, updates)
    }}""")


@pytest.mark.parametrize("mask_shape", [[3, 3], [3], [1, 3]], ids=["elements", "rows", "smaller-mask"])
def test_assigning_a_number_through_a_mask(mask_shape):
    mask = floats(1, -1, 1, -1, -1, 1, 1, 1, -1)[: np.prod(mask_shape)].reshape(mask_shape)
    assert_matches_onnxruntime(masked_assignment(mask_shape), {"x": noise(3, 3), "m": mask})


def test_unpooling_by_a_pools_indices():
    model = parsed("""test (float[2,3,5,7] x) => (float[] y) {
        p, i = MaxPool<kernel_shape = [2, 3], strides = [2, 3]>(x)
        r = Neg(p)
        s = Shape(x)
        y = MaxUnpool<kernel_shape = [2, 3], strides = [2, 3]>(r, i, s)
    }""")
    assert_matches_onnxruntime(model, {"x": noise(2, 3, 5, 7)})


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (one_node("Relu", 13, X, slope=1.0), "attribute 'slope' is not known"),
        (one_node("Squeeze", 13, live(1, 3), axes=[0]), "'axes' is not known at opset 13"),
        (one_node("Squeeze", 11, live(1, 3), [0]), "needs opset 13"),
        (one_node("Shrink", 13, X, gain=1.0), "attribute 'gain' is not known"),
        (one_node("Elu", 13, X, alpha=1), "type float"),
        (one_node("Concat", 13, X, X), "lacks the attribute 'axis'"),
        (one_node("Resize", 13, X, None, floats(1, 1, 2, 2), mode="lanczos"), "'lanczos'"),
        (one_node("Reshape", 13, X, Live(np.array([-1]))), "computed at run time"),
        (one_node("Add", 13, X), "1 operand"),
        (one_node("Relu", 13, X, outputs=2), "output 'out1'"),
        (one_node("Mul", 14, BYTES, BYTES), "wrap round"),
        (one_node("Add", 14, Live(np.ones(3, np.int16)), np.int16(1)), "wrap round"),
        (one_node("Cast", 13, WHOLE, to=5), "wrap"),
        (one_node("Pow", 15, WHOLE, 0.5), "integer base"),
        (one_node("MaxPool", 12, X, kernel_shape=[1, 1], strides=[2**40, 1]), "at most"),
        (one_node("MaxPool", 12, X.data, kernel_shape=[9000, 9000], auto_pad="SAME_UPPER"), "limit"),
        (one_node("Cast", 13, X, to=8), "string"),
        (one_node("Dropout", 13, X, 0.5, True), "training mode"),
        (one_node("Gather", 13, X, [2]), "outside an axis"),
        (one_node("ConstantOfShape", 13, [2**17, 2**17]), "limit"),
        (one_node("Range", 13, np.int64(0), np.int64(2**50), np.int64(1)), "limit"),
        (one_node("Resize", 13, X, None, None, [1, 1, 2**40, 1]), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_understood_is_refused(model, words):
    with pytest.raises(UnsupportedError) as caught:
        imported(model[0])
    (refusal,) = caught.value.refusals
    assert refusal.node == "subject"
    assert words in refusal.reason
