"""ONNX cases."""

import numpy as np
from onnx import TensorProto, numpy_helper

from tools.cases.recording import DATA, Onnx


def onnx_new_ops():
    with Onnx(
        "onnx_17_layer_norm", 17, "LayerNormalization over channels between two Transposes, as in ConvNeXt."
    ) as c:
        x = c.op("Transpose", c.conv(c.input("input", [1, 3, 6, 10]), 3, 8), perm=[0, 2, 3, 1])
        x = c.op("LayerNormalization", x, c.uniform(8, 0.5, 1.5), c.uniform(8), axis=-1, epsilon=1e-6)
        c.op("Transpose", c.op("HardSwish", c.linear(x, 8, 5)), perm=[0, 3, 1, 2], out="output")
        c.save({"output": [1, 5, 6, 10]})

    with Onnx(
        "onnx_18_axes_inputs",
        18,
        "Opset 18 forms: uneven Split by num_outputs, axes as an input of ReduceMean and Pad, and Mish.",
    ) as c:
        x = c.op("Mish", c.conv(c.input("input", [1, 3, 6, 10], low=-3, high=3), 3, 7))
        four, three = c.op("Split", x, count=2, axis=1, num_outputs=2)
        c.op("ReduceMean", four, [-1], keepdims=0, out="rows")
        c.op("Pad", three, [1, 2], "", [3], out="padded")
        c.save({"rows": [1, 4, 6], "padded": [1, 3, 6, 13]})

    with Onnx("onnx_19_pool_wrap", 19, "Opset 19 forms: Pad in wrap mode and AveragePool with dilations.") as c:
        x = c.op("Pad", c.input("input", [1, 3, 7, 10]), [0, 0, 0, 2, 0, 0, 1, 1], mode="wrap")
        c.op("AveragePool", x, kernel_shape=[2, 3], dilations=[2, 2], out="output")
        c.save({"output": [1, 3, 6, 9]})

    with Onnx("onnx_20_gelu", 20, "Gelu, exact and with the tanh approximation.") as c:
        x = c.op("Gelu", c.linear(c.input("input", [1, 5, 12], low=-3, high=3), 12, 16))
        c.op("Gelu", c.linear(x, 16, 7), approximate="tanh", out="output")
        c.save({"output": [1, 5, 7]})

    with Onnx("onnx_21_group_norm", 21, "GroupNormalization with per-channel scale and bias.") as c:
        x = c.conv(c.input("input", [1, 3, 5, 8]), 3, 6)
        c.op("GroupNormalization", x, c.uniform(6, 0.5, 1.5), c.uniform(6), num_groups=2, out="output")
        c.save({"output": [1, 6, 5, 8]})

    with Onnx(
        "onnx_attention_mask",
        14,
        "Two-head attention. The -1e9 mask before Softmax and the float32-limit bound of Clip exceed fp16 harmlessly.",
    ) as c:
        x = c.input("tokens", [1, 6, 8], low=-2, high=2)
        q, k, v = (
            c.op("Transpose", c.op("Reshape", c.linear(x, 8, 8), [0, 0, 2, -1]), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = c.op("Add", c.op("Div", c.op("MatMul", q, k), 2.0), np.triu(np.full((6, 6), -1e9), 1))
        mixed = c.op("Transpose", c.op("MatMul", c.op("Softmax", scores, axis=-1), v), perm=[0, 2, 1, 3])
        c.op("Clip", c.op("Reshape", mixed, [1, 6, 8]), -0.5, np.finfo(np.float32).max, out="output")
        c.save({"output": [1, 6, 8]})


def onnx_exports():
    def classifier(c, shape, declared=None):
        x = c.op("Relu", c.conv(c.input("frames", shape, declared), 3, 6, stride=2))
        x = c.op("GlobalMaxPool", c.conv(x, 6, 12))
        batch = c.op("Gather", c.op("Shape", x), c.op("Constant", value=numpy_helper.from_array(np.array(0))))
        flat = c.op("Reshape", x, c.op("Concat", c.op("Unsqueeze", batch, [0]), [-1], axis=0))
        c.op("Gemm", flat, c.kernel((5, 12), 12), c.uniform(5), transB=1, out="logits")
        return {"logits": [(declared or shape)[0], 5]}

    with Onnx(
        "onnx_dynamic_batch",
        13,
        "A named batch and no shape given: the batch is 1. Flattens through Shape, Gather, Unsqueeze and Concat.",
    ) as c:
        c.save(classifier(c, [1, 3, 10, 14], ["batch", 3, 10, 14]))
    with Onnx("onnx_dynamic_size_given", 13, "Named batch, height and width, supplied by --input-shape.") as c:
        c.save(classifier(c, [3, 3, 9, 12], ["batch", 3, "height", "width"]), "--input-shape frames=3,3,9,12")
    with Onnx("onnx_dynamic_size_missing", 13, "Named height and width and no shape given.") as c:
        c.save(classifier(c, [1, 3, 9, 12], ["batch", 3, "height", "width"]), error=["frames", "--input-shape"])
    with Onnx("onnx_external_data", 13, "The weights are in a second file beside the model.") as c:
        c.save(classifier(c, [1, 3, 10, 14]), external="onnx_external_data.bin")
    with Onnx("onnx_external_data_lost", 13, "The weights' file is absent. The error names it.") as c:
        c.save(classifier(c, [1, 3, 10, 14]), external="left_behind.bin", error=["left_behind.bin"])
        (DATA / "left_behind.bin").unlink()
    with Onnx("onnx_named_pb", 13, "An ONNX model in a file named .pb: the contents decide the format.") as c:
        c.save(classifier(c, [1, 3, 10, 14]), suffix=".pb")

    with Onnx("onnx_yolo_focus", 12, "Four step-2 Slices joined on channels, with one --scale for all channels.") as c:
        x = c.input("images", [1, 3, 12, 16])
        c.feeds[x] = np.round(c.uniform([1, 3, 12, 16], 0, 255))
        end = [2**63 - 1]
        parts = [
            c.op("Slice", c.op("Slice", x, [row], end, [2], [2]), [column], end, [3], [2])
            for column in (0, 1)
            for row in (0, 1)
        ]
        x = c.conv(c.op("Concat", *parts, axis=1), 12, 8)
        c.op("Mul", x, c.op("Sigmoid", x), out="output")
        c.save({"output": [1, 8, 6, 8]}, "--scale 255", prepare=lambda v: v / np.float32(255))

    with Onnx(
        "onnx_yolo_decode", 12, "A detection head in five dimensions: Transpose, Split, grid and anchor constants, Pow."
    ) as c:
        x = c.op("Reshape", c.conv(c.input("features", [1, 8, 4, 5], low=-2, high=2), 8, 21, size=1), [1, 3, 7, 4, 5])
        x = c.op("Sigmoid", c.op("Transpose", x, perm=[0, 1, 3, 4, 2]))
        centre, size, rest = c.op("Split", x, count=3, axis=4, split=[2, 2, 3])
        grid = np.stack(np.meshgrid(np.arange(5.0), np.arange(4.0)), -1)[None, None] - 0.5
        centre = c.op("Add", c.op("Mul", centre, 2.0), grid)
        size = c.op("Mul", c.op("Pow", c.op("Mul", size, 2.0), 2.0), c.uniform([1, 3, 1, 1, 2], 0.5, 2))
        c.op("Reshape", c.op("Concat", centre, size, rest, axis=4), [1, -1, 7], out="output")
        c.save({"output": [1, 60, 7]})

    with Onnx("onnx_cut_before_nms", 13, "-on names two inner tensors, leaving NonMaxSuppression behind.") as c:
        x = c.op("Relu", c.conv(c.input("input", [1, 3, 6, 10]), 3, 6, stride=2))
        boxes = c.op("Transpose", c.op("Reshape", c.conv(x, 6, 4), [1, 4, 15]), perm=[0, 2, 1], out="/head/boxes")
        scores = c.op("Sigmoid", c.op("Reshape", c.conv(x, 6, 2), [1, 2, 15]), out="/head/scores")
        c.op("NonMaxSuppression", boxes, scores, [5], [0.5], [0.3], out="kept")
        c.save({"kept": (TensorProto.INT64, ["count", 3])}, f"-on {boxes} -on {scores}", cut=[boxes, scores])

    with Onnx(
        "onnx_resize_modes",
        13,
        "Resize as PyTorch writes it: nearest with floor, and linear with half_pixel, "
        "pytorch_half_pixel and align_corners.",
    ) as c:
        x = c.input("input", [1, 3, 5, 8])
        c.op(
            "Resize",
            x,
            "",
            [1.0, 1.0, 2.0, 3.0],
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
            out="nearest",
        )
        sizes = {"half_pixel": [1, 3, 10, 16], "pytorch_half_pixel": [1, 3, 7, 5], "align_corners": [1, 3, 9, 13]}
        for mode, size in sizes.items():
            c.op("Resize", x, "", "", size, mode="linear", coordinate_transformation_mode=mode, out=mode)
        c.save({"nearest": [1, 3, 10, 24]} | sizes)

    with Onnx(
        "onnx_pads_and_deconv",
        13,
        "Pad with a non-zero value, Pad by reflection, and a grouped ConvTranspose with output_padding.",
    ) as c:
        x = c.op("Pad", c.input("input", [1, 4, 4, 5]), [0, 0, 1, 0, 0, 0, 0, 2], -0.75)
        x = c.op("Pad", x, [0, 0, 0, 2, 0, 0, 1, 0], mode="reflect")
        c.op(
            "ConvTranspose",
            x,
            c.kernel((4, 3, 3, 3), 6),
            c.uniform(6),
            group=2,
            strides=[2, 2],
            pads=[1, 1, 1, 1],
            output_padding=[1, 1],
            out="output",
        )
        c.save({"output": [1, 6, 12, 18]})

    with Onnx(
        "onnx_quantized_qdq",
        13,
        "int8 per-channel weights behind DequantizeLinear, and a QuantizeLinear pair that clamps the result.",
    ) as c:
        kernel = c.op(
            "DequantizeLinear",
            c.rng.integers(-127, 128, (5, 3, 3, 3), dtype=np.int8),
            c.uniform(5, 0.002, 0.005),
            np.zeros(5, np.int8),
            axis=0,
        )
        x = c.op("Conv", c.input("input", [1, 3, 6, 9]), kernel, pads=[1] * 4)
        c.op("DequantizeLinear", c.op("QuantizeLinear", x, 0.008, np.uint8(60)), 0.008, np.uint8(60), out="output")
        c.save({"output": [1, 5, 6, 9]})

    with Onnx(
        "onnx_two_unsupported", 13, "A standard op with no lowering and an op from a custom domain, listed together."
    ) as c:
        x = c.conv(c.input("input", [1, 3, 8, 8]), 3, 2)
        c.op("Det", x, node="/pose/volume", out="/pose/volume_output_0")
        c.op("DeformableAttention", x, node="/neck/mix", out="/neck/mix_output_0", domain="example.custom")
        c.save(
            {"/pose/volume_output_0": [1, 2], "/neck/mix_output_0": [1, 2, 8, 8]},
            domains=["example.custom"],
            error=["/pose/volume", "Det", "/neck/mix", "DeformableAttention"],
        )
