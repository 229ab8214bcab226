"""Dynamic quantisation, slices and branches that depend on the data, and sizes that are left open."""

import numpy as np
import pytest
from onnx import numpy_helper

from ncc.compiler.errors import ModelError, UnsupportedError
from ncc.compiler.evaluator import evaluate
from tests.compiler.frontends.onnx.models import assert_matches_onnxruntime, imported, noise, parsed
from tests.onnx_reference import run_onnxruntime

RNG = np.random.default_rng(0)
QUANTISED = "q, s, z = DynamicQuantizeLinear(x) "
DYNAMIC = {
    "scales in turn": QUANTISED
    + "n = MatMulInteger(q, w, z, zeros) f = Cast<to=1>(n) g = Mul(scales, f) y = Mul(g, s)",
    "both sides": QUANTISED
    + """t = Transpose(x) p, r, o = DynamicQuantizeLinear(t) n = MatMulInteger(q, p, z, o)
        f = Cast<to=1>(n) both = Mul(r, s) y = Mul(f, both)""",
    "counted bias": QUANTISED
    + """n = MatMulInteger(q, w, z, zeros) both = Mul(s, scales) d = Div(bias, both)
        e = Floor(d) c = Cast<to=6>(e) m = Add(n, c) f = Cast<to=1>(m) y = Mul(f, both)""",
    "fused": "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, bias)",
    "half fused": QUANTISED + "y = com.microsoft.MatMulIntegerToFloat(q, w, s, scales, z, zeros, bias)",
    "lstm": """steps = Unsqueeze(x, first) y = com.microsoft.DynamicQuantizeLSTM<hidden_size=2>(
        steps, lw, lr, "", "", "", "", "", scale, zero, scale, zero)""",
}
WEIGHTS = {
    "w": RNG.integers(0, 256, (24, 5), np.uint8),
    "zeros": RNG.integers(100, 150, 5, np.uint8),
    "scales": RNG.uniform(0.001, 0.004, 5).astype(np.float32),
    "bias": noise(5),
    "first": np.array([1]),
    "lw": RNG.integers(0, 256, (1, 24, 8), np.uint8),
    "lr": RNG.integers(0, 256, (1, 2, 8), np.uint8),
    "scale": np.float32([0.001]),
    "zero": np.uint8([128]),
}


def with_weights(body):
    model = parsed(f"test (float[3,24] x) => (float[] y) {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in WEIGHTS.items())
    return model


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_quantisation_runs_as_the_float_model(name):
    model, inputs, peaks = with_weights(DYNAMIC[name]), {"x": noise(3, 24)}, []
    want = run_onnxruntime(model, inputs)["y"]

    got = evaluate(imported(model), inputs, lambda node, result: peaks.append(np.abs(result).max()) or result)["y"]

    np.testing.assert_allclose(got, want, atol=0.02 * np.abs(want).max())  # onnxruntime rounds x to 8 bits
    assert max(peaks) < 100


@pytest.mark.parametrize("ending", ["y = Cast<to=1>(n)", "f = Cast<to=1>(n) y = Relu(f)"])
def test_integer_sums_that_are_never_scaled_are_refused(ending):
    with pytest.raises(UnsupportedError, match="before they are scaled"):
        imported(with_weights(f"{QUANTISED} n = MatMulInteger(q, w, z, zeros) {ending}"))


def test_zeros_are_quantised_with_a_scale_of_one():
    model = parsed("test (float[2,3] x) => (uint8[] q, float s, uint8 z) { q, s, z = DynamicQuantizeLinear(x) }")
    assert_matches_onnxruntime(model, {"x": np.zeros((2, 3), np.float32)})


def slicing(ends):
    return parsed(f"""test (float[6,9] x, int64[1] at) => (float[] y) <int64[1] one = {{1}}, int64[1] four = {{4}}> {{
        starts = Concat<axis=0>(one, at) {ends} ends = Concat<axis=0>(four, end) y = Slice(x, starts, ends) }}""")


@pytest.mark.parametrize("at", [0, 4, -7])
def test_a_slice_of_fixed_size_may_start_anywhere(at):
    model = slicing("further = Add(four, at) end = Add(further, one)")
    assert_matches_onnxruntime(model, {"x": noise(6, 9), "at": np.array([at])})


def test_a_slice_whose_size_varies_names_the_input_to_set():
    with pytest.raises(UnsupportedError, match="--set at="):
        imported(slicing("end = Add(at, at)"))


@pytest.mark.parametrize("row", [1, 7])
def test_the_branch_not_taken_reads_nothing_out_of_range(row):
    model = parsed("""test (float[3,2] x, int64 row) => (float[] y) <int64 rows = {3}, int64 zero = {0}> {
        inside = Less(row, rows)
        y = If(inside) <then_branch = yes () => (float[] t) { t = Gather(x, row) },
                        else_branch = no () => (float[] e) { e = Gather(x, zero) }> }""")
    assert_matches_onnxruntime(model, {"x": noise(3, 2), "row": np.array(row)})


def shapes(first, second, **request):
    model = parsed(f"test (float[{first}] a, float[{second}] b) => (float[] y, float[] z) {{ y = Neg(a) z = Neg(b) }}")
    return [port.value.shape for port in imported(model, **request).inputs]


def test_sizes_with_one_name_are_one_size():
    assert shapes("n,t,4", "2,n,t", input_shapes={"a": (3, 7, 4)}) == [(3, 7, 4), (2, 3, 7)]
    assert shapes("n,3,h,w", "n,h,w", image_size=(5, 6)) == [(1, 3, 6, 5), (1, 6, 5)]


def test_a_name_for_all_that_is_open_is_no_batch():
    with pytest.raises(ModelError, match=r"--input-shape a=1,3,224,224 --input-shape b=1,128"):
        shapes("N,3,N,N", "N,N")
