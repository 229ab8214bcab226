"""YOLOs whose tensors and constants have 8 bits, those of the decoding included."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ncc
from ncc.runtime import Device
from tests.ncc.heads.yolos import Yolo, blocks
from tests.onnx_reference import run_onnxruntime

SIZE = (128, 128)
PICTURE = blocks(SIZE)
PIXELS = PICTURE.transpose(2, 0, 1)[None].astype(np.float32) / 255
ARITHMETIC = ("Conv", "Sigmoid", "Add", "Sub", "Mul", "Div", "Pow", "MatMul")


def quantised(model, op_types, pixels=PIXELS):
    """Calibrate on `pixels`. The input and each result of these ops become bytes, and their constants too."""
    graph = model.graph
    chosen = [node for node in graph.node if node.op_type in op_types]
    for tensor in graph.initializer:
        array = numpy_helper.to_array(tensor)
        if array.dtype.kind == "f" and array.any() and any(tensor.name in node.input for node in chosen):
            step = np.abs(array).max() / 255
            tensor.CopyFrom(numpy_helper.from_array(np.float32(np.round(array / step) * step), tensor.name))

    graph.output.extend(helper.make_empty_tensor_value_info(node.output[0]) for node in chosen)
    seen = {"images": pixels, **run_onnxruntime(model, {"images": pixels})}
    del graph.output[1:], seen["output0"]

    def rounding(name):
        low, high = min(seen[name].min(), 0), max(seen[name].max(), 0)
        step, grid = np.float32((high - low) / 255), [f"{name}/step", f"{name}/zero"]
        graph.initializer.extend(map(numpy_helper.from_array, map(np.array, (step, np.uint8(-low / step))), grid))
        yield helper.make_node("QuantizeLinear", [name, *grid], [f"{name}/codes"])
        yield helper.make_node("DequantizeLinear", [f"{name}/codes", *grid], [f"{name}/real"])

    nodes = [*rounding("images")]
    for node in graph.node:
        node.input[:] = [f"{name}/real" if name in seen else name for name in node.input]
        nodes += [node, *(rounding(node.output[0]) if node.output[0] in seen else ())]
    return helper.make_model(
        helper.make_graph(nodes, "quantised", graph.input, graph.output, graph.initializer),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
    )


@pytest.mark.parametrize("op_types", [(), ARITHMETIC], ids=["input", "all"])
@pytest.mark.parametrize("family", ["distances", "v5"])
def test_it_decodes_to_its_own_boxes(family, op_types, tmp_path):
    yolo = Yolo(family, SIZE, fractions=True)
    model = quantised(yolo.model(), op_types)
    boxes, scores = yolo.table(run_onnxruntime(model, {"images": PIXELS}))
    onnx.save(model, tmp_path / "model.onnx")

    with Device.open("sim") as device:
        found = device.load(ncc.compile(tmp_path / "model.onnx", head="auto")).predict(PICTURE).detections

    assert found[0].score == pytest.approx(scores.max(), abs=0.02)
    for each in found:
        assert ((np.abs(boxes - each.box).max(1) <= 3) & (np.abs(scores[:, each.label] - each.score) <= 0.02)).any()


@pytest.mark.parametrize("family", ["distances", "v5"])
def test_one_that_decodes_otherwise_is_still_refused(family, tmp_path):
    onnx.save(quantised(Yolo(family, SIZE, middle=0.0).model(), ARITHMETIC), tmp_path / "model.onnx")
    with pytest.raises(ncc.ModelError, match="is built like a YOLO's, but no form"):
        ncc.compile(tmp_path / "model.onnx", head="auto")


def test_one_calibrated_on_dark_pictures_keeps_its_familys_scale():
    model = quantised(Yolo("v5", SIZE).model(), (), PIXELS / 2)
    assert ncc.compile(model, head="auto").description.input("images").scale == (255,)


def test_one_whose_bins_are_numbered_in_8_bits_is_recognised():
    model = Yolo("distances", SIZE).model()
    for tensor in model.graph.initializer:
        if np.array_equal(bins := numpy_helper.to_array(tensor), [np.arange(16)]):
            tensor.CopyFrom(numpy_helper.from_array(np.float32(np.round(bins * 127 / 15) * 15 / 127), tensor.name))

    assert ncc.compile(model, head="auto").outputs[0].name == "output1_yolov6r2"
