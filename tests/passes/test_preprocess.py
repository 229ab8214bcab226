import math

import numpy as np
import pytest

from ncc.compiler.errors import ModelError, UsageError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType, PortType
from ncc.passes.input_steps import Preprocessing
from ncc.passes.preprocess import add_preprocessing
from tests.passes.graphs import SAME, TO_NCHW, TO_NHWC, Model, kinds, optimized

MEAN, SCALE = (120.0, 110.0, 100.0), (58.0, 57.0, 2.0)


def model(channels_last):
    m = Model()
    if channels_last:
        return m.finish(m.nhwc_conv(m.feed(1, 5, 6, 3, channels_last=True), 4, 3, pads=SAME))
    return m.finish(m.conv(m.feed(1, 3, 5, 6), 4, 3, pads=SAME))


@pytest.mark.parametrize("swap_rb", [False, True])
@pytest.mark.parametrize("layout", [None, "planar", "interleaved"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_the_model_sees_the_formula_up_to_its_borders(channels_last, layout, swap_rb):
    graph = model(channels_last)
    after = optimized(add_preprocessing(graph, Preprocessing(PortType.U8, layout, MEAN, SCALE, swap_rb)))
    picture = np.random.default_rng(0).integers(0, 256, (1, 5, 6, 3))
    seen = ((picture[..., ::-1] if swap_rb else picture) - MEAN) / SCALE
    (port,) = after.inputs
    assert (port.value.dtype, port.channels_last) == (DType.UINT8, layout == "interleaved" if layout else channels_last)
    actual = evaluate(after, {"x0": picture if port.channels_last else picture.transpose(TO_NCHW)})
    expected = evaluate(graph, {"x0": seen if channels_last else seen.transpose(TO_NCHW)})
    np.testing.assert_allclose(actual["y0"], expected["y0"], atol=1e-4)


def test_scale_swap_and_planar_input_cost_no_stage():
    after = optimized(add_preprocessing(model(True), Preprocessing(layout="planar", scale=SCALE, swap_rb=True)))
    assert kinds(after) == ["Conv", "Transpose"]


def test_camera_defaults_touch_only_pictures_and_yield_to_options():
    m = Model()
    graph = m.finish(m.transpose(m.feed(1, 4, 5, 3, channels_last=True), TO_NHWC), m.feed(1, 64, 2, 2), m.feed(1, 7))
    ports = add_preprocessing(graph, Preprocessing(image_defaults=True)).inputs
    assert [port.value.dtype for port in ports] == [DType.UINT8, DType.FLOAT, DType.FLOAT]
    assert ports[0].value.shape == (1, 3, 4, 5)
    ports = add_preprocessing(graph, Preprocessing(PortType.FP32, "interleaved", image_defaults=True)).inputs
    assert [(port.wire_type, port.value.shape) for port in ports] == [
        (PortType.FP32, p.value.shape) for p in graph.inputs
    ]


def test_a_model_without_a_picture_is_scaled_too():
    m = Model()
    after = add_preprocessing(m.finish(m.feed(2)), Preprocessing(mean=(1.0,), scale=(2.0,)))
    assert evaluate(after, {"x0": [3, 9]})["y0"].tolist() == [1, 4]


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((1, 3, 4, 4), DType.FLOAT, {"mean": (1.0, 2.0)}, "--mean has 2 values.*'x0'.*3 channels"),
        ((1, 1, 4, 4), DType.FLOAT, {"swap_rb": True}, "--swap-rb needs a picture with 3 channels"),
        ((1, 8), DType.FLOAT, {"layout": "planar"}, "--input-layout needs a picture"),
        ((1, 3, 4, 4), DType.UINT8, {"scale": (255.0,)}, "--scale needs a float input.*uint8"),
        ((1, 8), DType.INT, {"input_type": PortType.U8}, "--input-type needs"),
    ],
)
def test_an_option_that_suits_no_input_is_an_error(shape, dtype, options, message):
    m = Model()
    with pytest.raises(ModelError, match=message):
        add_preprocessing(m.finish(m.feed(*shape, dtype=dtype)), Preprocessing(**options))


@pytest.mark.parametrize("options", [{"scale": (0.0,)}, {"mean": (math.nan,)}, {"layout": "hwc"}])
def test_impossible_values_are_usage_errors(options):
    with pytest.raises(UsageError):
        Preprocessing(**options)
