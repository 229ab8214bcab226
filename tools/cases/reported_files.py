"""Kinds of input and of file from public reports."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow.compat.v1 as tf
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from tools.cases.recording import DATA, Onnx, Tf
from tools.cases.reported_formulas import whole_numbers


def integer_input(c, name, shape=()):
    c.inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, shape))
    return name


def unchecked_model(c, outputs):
    """For what today's onnx checker rejects."""
    infos = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in outputs.items()]
    weights = [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in c.weights]
    graph = helper.make_graph(c.nodes, "main_graph", c.inputs + weights, infos, c.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", c.opset)], ir_version=3)


def save_model(c, model, runnable=None, error=None):
    """Write `model`, and have onnxruntime compute the outputs from it, or from `runnable`."""
    onnx.save(model, DATA / f"{c.name}.onnx")
    values = None
    if error is None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession((runnable or model).SerializeToString(), options)
        values = dict(zip([info.name for info in model.graph.output], session.run(None, c.feeds)))
    c.record(f"{c.name}.onnx", "", values, error)


def branch(c, build, shape):
    """Move the nodes that `build` adds into a subgraph."""
    start = len(c.nodes)
    result = helper.make_tensor_value_info(build(), TensorProto.FLOAT, shape)
    nodes, c.nodes = c.nodes[start:], c.nodes[:start]
    return helper.make_graph(nodes, result.name, [], [result])


def camera_inputs():
    with Onnx(
        "onnx_picture_and_depth",
        13,
        "A colour picture in bytes, and a depth map in metres that must arrive "
        "unchanged. The options name the input that they are for.",
    ) as c:
        colour, depth = whole_numbers(c, "rgb", [1, 3, 8, 12], 0, 256), c.input("depth", [1, 1, 8, 12], low=0.3, high=4)
        c.op("Relu", c.op("Add", c.conv(colour, 3, 4), c.conv(depth, 1, 4)), out="fused")
        mean, scale = np.float32([[124, 116, 104], [58, 57, 59]])[..., None, None]
        c.save(
            {"fused": [1, 4, 8, 12]},
            "--input-type rgb=u8 --mean rgb=124,116,104 --scale rgb=58,57,59",
            prepare=lambda x: (x - mean) / scale if x.shape[1] == 3 else x,
        )

    with Onnx(
        "onnx_depth_16_bit",
        13,
        "uint16 millimetres, cast to float and scaled to metres. The farthest pixels hold 65535, which is beyond fp16.",
    ) as c:
        c.inputs.append(helper.make_tensor_value_info("millimetres", TensorProto.UINT16, [1, 1, 8, 12]))
        c.feeds["millimetres"] = np.minimum(c.rng.integers(300, 75000, [1, 1, 8, 12]), 65535).astype(np.uint16)
        c.op("Div", c.op("Cast", "millimetres", to=TensorProto.FLOAT), 1000.0, out="metres")
        c.save({"metres": [1, 1, 8, 12]})


def unusual_onnx():
    models = {}
    for opset in (7, 6):
        with Onnx(
            "onnx_opset_6",
            opset,
            "Opset 6: is_test, and the broadcast and axis attributes. onnxruntime lacks "
            "that opset, and ran the same network at opset 7.",
        ) as c:
            is_test, broadcast = ({name: 1} if opset == 6 else {} for name in ("is_test", "broadcast"))
            along_channels = broadcast and {**broadcast, "axis": 1}
            x = c.conv(c.input("input", [1, 3, 6, 8]), 3, 4)
            statistics = c.uniform(4, 0.5, 1.5), c.uniform(4), c.uniform(4), c.uniform(4, 0.5, 2)
            x = c.op("BatchNormalization", x, *statistics, **is_test)
            x = c.op("Relu", c.op("Add", x, c.uniform(4 if opset == 6 else (4, 1, 1)), **along_channels))
            x = c.op("Flatten", c.op("Dropout", x, ratio=0.5, **is_test))
            c.op("Gemm", x, c.kernel((5, 192), 192), c.uniform(5), transB=1, out="output", **broadcast)
            models[opset] = unchecked_model(c, {"output": [1, 5]})
    save_model(c, models[6], models[7])

    with Onnx("onnx_image_scaler", 8, "ImageScaler, with which models converted from Core ML begin.") as c:
        x = c.op(
            "ImageScaler", whole_numbers(c, "image", [1, 3, 8, 10], 0, 256), scale=1 / 255, bias=[-0.4, -0.5, -0.6]
        )
        c.op("LeakyRelu", c.conv(x, 3, 4), alpha=0.1, out="grid")
        save_model(c, unchecked_model(c, {"grid": [1, 4, 8, 10]}))

    with Onnx(
        "onnx_dynamic_quantized",
        13,
        "The output of onnxruntime's quantize_dynamic: ConvInteger and "
        "MatMulInteger, each between DynamicQuantizeLinear and its scales.",
    ) as c:
        x = c.op("Relu", c.conv(c.input("input", [1, 3, 6, 6], low=0), 3, 8))
        c.linear(c.op("Flatten", x), 288, 12, out="output")
        with tempfile.TemporaryDirectory() as folder:
            plain, quantized = Path(folder, "plain.onnx"), Path(folder, "quantized.onnx")
            onnx.save(c.model({"output": [1, 12]}), plain)
            quantize_dynamic(plain, quantized, weight_type=QuantType.QUInt8)
            save_model(c, onnx.load(quantized))

    with Onnx(
        "onnx_if_on_score",
        13,
        "A second opinion only where the first score is high, as in a wake-word model. "
        "Both branches have one shape. The first If takes its then branch, the second its else branch.",
    ) as c:
        x = c.input("features", [1, 24])
        first = c.op("Sigmoid", c.linear(x, 24, 3))
        for name, threshold in {"lenient": 0.05, "strict": 0.99}.items():
            sure = c.op("GreaterOrEqual", c.op("ReduceMax", first, keepdims=0), threshold)
            again = branch(c, lambda name=name: c.op("Sigmoid", c.linear(x, 24, 3), out=f"{name}_again"), [1, 3])
            as_is = branch(c, lambda name=name: c.op("Identity", first, out=f"{name}_as_is"), [1, 3])
            c.op("If", sure, then_branch=again, else_branch=as_is, out=name)
        c.save({"lenient": [1, 3], "strict": [1, 3]})

    with Onnx(
        "onnx_state_shares_batch",
        13,
        "A streaming model whose state is [2, batch, 8]. The input's first axis "
        "has the same name, so that size is known.",
    ) as c:
        x, state = c.input("chunk", [1, 16], ["batch", 16]), c.input("state", [2, 1, 8], [2, "batch", 8])
        c.op("Tanh", c.op("Add", c.linear(state, 8, 8), c.linear(x, 16, 8)), out="next_state")
        c.save({"next_state": [2, "batch", 8]})


def unusual_tensorflow():
    with Tf("tf_speech_front_end", "AudioSpectrogram and Mfcc, with which TensorFlow's keyword spotters begin.") as c:
        power = tf.raw_ops.AudioSpectrogram(
            input=c.input("samples", [1280, 1], low=-0.5, high=0.5), window_size=256, stride=128, magnitude_squared=True
        )
        tf.raw_ops.Mfcc(
            spectrogram=power, sample_rate=16000, filterbank_channel_count=16, dct_coefficient_count=10, name="Mfcc"
        )
        c.save("Mfcc")

    with Tf("tf_cumprod", "An exclusive Cumprod, as in alpha compositing.") as c:
        alpha = c.input("alpha", [6, 12], low=0, high=0.5)
        tf.multiply(alpha, tf.math.cumprod(1 - alpha, 1, exclusive=True), "weights")
        c.save("weights")

    with Tf("tf_projective_transform", "ImageProjectiveTransformV3 with a constant matrix.") as c:
        tf.raw_ops.ImageProjectiveTransformV3(
            images=c.input("image", [1, 10, 14, 3]),
            transforms=[[0.9, 0.2, 0.3, -0.2, 0.9, 2.1, 0.004, 0]],
            output_shape=[9, 12],
            fill_value=0.0,
            interpolation="BILINEAR",
            name="warped",
        )
        c.save("warped")

    with Tf(
        "tf_crop_boxes_from_input", "CropAndResize of two boxes that arrive as an input. Every shape is fixed."
    ) as c:
        x, boxes = c.input("image", [1, 17, 33, 3]), c.input("boxes", [2, 4])
        c.feeds["boxes"] = np.float32([[3, 5, 22, 27], [0, 16, 13, 31]]) / 32
        tf.identity(tf.image.crop_and_resize(x, boxes, [0, 0], [5, 9]), "crops")
        c.save("crops")


def messages():
    with Onnx("onnx_two_open_inputs", 13, "Two inputs have open sizes. One error names both.") as c:
        frames = c.input("frames", [1, 3, 8, 8], [1, 3, "height", "width"])
        words = c.input("prompt", [1, 5, 4], [1, "words", 4])
        pooled = c.op("Flatten", c.op("GlobalAveragePool", c.conv(frames, 3, 4)))
        c.op("Mul", pooled, c.op("ReduceMean", words, axes=[1], keepdims=0), out="match")
        c.save({"match": [1, 4]}, error=["frames", "prompt", "--input-shape"])

    with Onnx(
        "onnx_size_from_input", 13, "A Resize to sizes that are an input. The error names the input to set."
    ) as c:
        x = c.conv(c.input("image", [1, 3, 8, 8]), 3, 2)
        sizes = c.op("Concat", [1, 2], integer_input(c, "original_hw", [2]), axis=0)
        c.op("Resize", x, "", "", sizes, mode="linear", out="mask")
        c.save({"mask": [1, 2, "h", "w"]}, error=["--set original_hw"])

    with Onnx(
        "onnx_if_on_input",
        13,
        "An integer input chooses between branches of different shapes. The error names the input to set.",
    ) as c:
        x = c.input("chunk", [1, 32])
        is_wide = c.op("Equal", integer_input(c, "sample_rate"), 16000)
        halved = branch(c, lambda: c.op("Slice", x, [0], [32], [1], [2], out="halved"), [1, 16])
        whole = branch(c, lambda: c.op("Identity", x, out="whole"), [1, 32])
        c.op("Abs", c.op("If", is_wide, then_branch=halved, else_branch=whole), out="level")
        c.save({"level": [1, "samples"]}, error=["--set sample_rate"])

    with Onnx(
        "onnx_aten_node",
        9,
        "An ATen node, which PyTorch writes for an op that it cannot export. The error names that op.",
    ) as c:
        c.op("ATen", c.conv(c.input("input", [1, 3, 8, 8]), 3, 2), operator="linalg_matrix_exp", out="output")
        save_model(c, unchecked_model(c, {"output": [1, 2, 8, 8]}), error=["linalg_matrix_exp", "PyTorch"])
