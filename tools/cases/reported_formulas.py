"""Formulas from public reports, which fp16 gets wrong as they are written."""

from functools import partial

import numpy as np
import tensorflow.compat.v1 as tf
from onnx import TensorProto

from tools.cases.recording import Onnx, Tf


def whole_numbers(c, name, shape, low, high):
    x = c.input(name, shape)
    c.feeds[name] = c.rng.integers(low, high, shape).astype(np.float32)
    return x


def part(c, x, axis, start, end):
    return c.op("Slice", x, [start], [end], [axis])


def squares_beyond_fp16():
    with Onnx(
        "onnx_cosine_similarity",
        13,
        "Cosine similarity as PyTorch exports it, of embeddings about 22 long. "
        "The product of the two sums of squares is beyond fp16.",
    ) as c:
        a, b = (c.input(name, [4, 128], low=-2.0, high=4.0) for name in ("probe", "gallery"))

        def dot(u, v):
            return c.op("ReduceSum", c.op("Mul", u, v), [1], keepdims=0)

        lengths = c.op("Sqrt", c.op("Mul", dot(a, a), dot(b, b)))
        c.op("Div", dot(a, b), c.op("Max", lengths, 1e-8), out="similarity")
        c.save({"similarity": [4]})

    with Onnx(
        "onnx_edge_magnitude", 13, "Sobel magnitude of 8-bit pixels. It stays below 1,500, and its squares do not."
    ) as c:
        x = whole_numbers(c, "frame", [1, 1, 12, 16], 0, 256)
        across = np.outer([1.0, 2.0, 1.0], [-1.0, 0.0, 1.0])
        gx, gy = (c.op("Conv", x, taps[None, None]) for taps in (across, across.T))
        power = c.op("Add", c.op("Mul", gx, gx), c.op("Mul", gy, gy))
        c.op("Sqrt", c.op("Add", power, 1e-6), out="edges")
        c.save({"edges": [1, 1, 10, 14]}, "--input-type u8")

    with Tf("tf_norm", "tf.norm, which is Mul, Sum and Sqrt, of vectors about 600 long.") as c:
        tf.identity(tf.norm(c.input("features", [5, 96], low=-100, high=100), axis=1), "length")
        c.save("length")

    with Onnx("onnx_masked_mean", 13, "The mean colour under a mask: a ratio of two sums, the first beyond fp16.") as c:
        x, mask = whole_numbers(c, "frame", [1, 3, 40, 48], 0, 256), whole_numbers(c, "mask", [1, 1, 40, 48], 0, 2)

        def total(t):
            return c.op("ReduceSum", t, [2, 3], keepdims=0)

        c.op("Div", total(c.op("Mul", x, mask)), c.op("Add", total(mask), 1e-6), out="colour")
        c.save({"colour": [1, 3]})

    with Onnx(
        "onnx_linear_attention",
        13,
        "ReLU linear attention over 256 tokens. A row of ones under the values gives "
        "the divisor. The second product is beyond fp16, and the ratio stays below 20.",
    ) as c:
        x = c.op("Conv", c.input("features", [1, 3, 16, 16]), c.kernel((24, 3, 1, 1), 3) * 14, c.uniform(24, 2, 6))
        q, k, v = c.op("Split", c.op("Reshape", x, [1, 24, 256]), axis=1, count=3)
        keys = c.op("Transpose", c.op("Relu", k), perm=[0, 2, 1])
        sums = c.op("MatMul", c.op("MatMul", c.op("Pad", v, [0, 0, 0, 0, 1, 0], 1.0), keys), c.op("Relu", q))
        c.op("Div", part(c, sums, 1, 0, 8), c.op("Add", part(c, sums, 1, 8, 9), 1e-15), out="attended")
        c.save({"attended": [1, 8, 256]})


def logarithms_and_exponentials():
    with Onnx("onnx_softmax_spelt_out", 13, "Softmax written as exp / (sum + epsilon), with logits up to 15.") as c:
        powers = c.op("Exp", c.input("logits", [1, 17, 4, 6], low=-15, high=15))
        c.op("Div", powers, c.op("Add", c.op("ReduceSum", powers, [1]), 1e-5), out="heat")
        c.save({"heat": [1, 17, 4, 6]})

    with Onnx("onnx_log_of_softmax", 13, "Softmax, then Log. The unlikely classes round to 0 in between.") as c:
        c.op("Log", c.op("Softmax", c.input("logits", [3, 40], low=-12, high=12), axis=1), out="scores")
        c.save({"scores": [3, 40]})

    with Onnx("onnx_log_of_gain", 13, "log(1 + 2^20 x), which compresses a spectrum in a voice detector.") as c:
        x = c.input("magnitude", [1, 33, 8], low=0, high=4)
        c.op("Log", c.op("Add", c.op("Mul", x, 2.0**20), 1.0), out="compressed")
        c.save({"compressed": [1, 33, 8]})

    with Onnx(
        "onnx_log_mel_of_integers",
        13,
        "Band powers in decibels from 16-bit samples of up to 2,000. The "
        "powers reach 1e9, and the decibels stay below 100.",
    ) as c:
        x = whole_numbers(c, "samples", [1, 1, 320], -2000, 2000)
        angles = 2 * np.pi * np.outer(np.arange(1, 33), np.arange(64)) / 64
        real, imaginary = (
            c.op("Conv", x, (wave(angles) * np.hanning(64))[:, None], strides=[32]) for wave in (np.cos, np.sin)
        )
        power = c.op("Add", c.op("Pow", real, 2.0), c.op("Pow", imaginary, 2.0))
        bands = c.op("MatMul", c.op("Transpose", power, perm=[0, 2, 1]), np.kron(np.eye(8), np.ones((4, 1))))
        c.op("Mul", c.op("Log", c.op("Clip", bands, 1e-10)), 10 / np.log(10), out="decibels")
        c.save({"decibels": [1, 9, 8]})

    with Onnx(
        "onnx_gain_between_layers", 13, "Weights beyond fp16, then Relu and weights small enough to undo them."
    ) as c:
        x = c.op("Conv", c.input("input", [1, 3, 10, 12]), c.kernel((8, 3, 3, 3), 27) * 1e6, c.uniform(8) * 1e5)
        c.op("Conv", c.op("Relu", x), c.kernel((4, 8, 3, 3), 72) * 1e-6, out="output")
        c.save({"output": [1, 4, 6, 8]})


def indices_in_floats():
    with Onnx(
        "onnx_keypoints_float_index",
        13,
        "The peak of each 64x48 heat map, cast to float and split into column "
        "and row. fp16 holds no odd index above 2,048.",
    ) as c:
        x = whole_numbers(c, "heat", [1, 4, 64, 48], 0, 4)
        for channel, (row, column) in enumerate([(5, 7), (43, 47), (60, 13), (51, 47)]):
            c.feeds["heat"][0, channel, row, column] = 9
        index = c.op("Cast", c.op("ArgMax", c.op("Reshape", x, [1, 4, -1]), axis=2), to=TensorProto.FLOAT)
        row = c.op("Floor", c.op("Div", index, 48.0))
        c.op("Concat", c.op("Sub", index, c.op("Mul", row, 48.0)), row, axis=2, out="points")
        c.save({"points": [1, 4, 2]})

    with Tf(
        "tf_embedding_float_ids",
        "An Embedding behind Keras's default float input, which is only cast to int32. "
        "The ids pass 2,048, so the port must hold integers.",
    ) as c:
        ids = tf.cast(whole_numbers(c, "tokens", [1, 24], 0, 5000), tf.int32)
        tf.gather(c.frozen("embeddings", c.uniform((5000, 4))), ids, name="vectors")
        c.save("vectors")


def large_terms_that_cancel():
    with Onnx(
        "onnx_box_filter_by_cumsum",
        13,
        "A 3x3 box filter from running sums, as in a guided filter. Along a row "
        "of 640 the sums reach 1,000, where fp16 has steps of 0.5.",
    ) as c:
        x = c.input("guide", [1, 1, 4, 640], low=0)
        for axis, size in ((2, 4), (3, 640)):
            total = c.op("CumSum", x, axis)
            cut = partial(part, c, total, axis)
            inner, last = c.op("Sub", cut(3, size), cut(0, -3)), c.op("Sub", cut(-1, size), cut(-3, -2))
            x = c.op("Concat", cut(1, 3), inner, last, axis=axis)
        c.op("Div", x, 9.0, out="smooth")
        c.save({"smooth": [1, 1, 4, 640]})

    with Onnx(
        "onnx_local_variance",
        13,
        "mean(x * x) - mean(x) * mean(x) in 5x5 windows of a bright, nearly flat "
        "picture, as in SSIM. The terms are near 40,000, and their difference is below 50.",
    ) as c:
        x = whole_numbers(c, "frame", [1, 1, 12, 16], 192, 208)
        bell = np.array([1, 4, 6, 4, 1]) / 16

        def blur(t):
            return c.op("Conv", t, np.outer(bell, bell)[None, None])

        mean = blur(x)
        c.op("Sub", blur(c.op("Mul", x, x)), c.op("Mul", mean, mean), out="variance")
        c.save({"variance": [1, 1, 8, 12]}, "--input-type u8")


def sampling_positions():
    with Onnx(
        "onnx_flow_warp",
        16,
        "GridSample at each pixel's own position plus a flow, in rows of 640. fp16 holds "
        "the flow exactly, and the sum only to half a pixel.",
    ) as c:
        x, flow = c.input("frame", [1, 1, 2, 640], low=0), c.input("flow", [1, 2, 2, 640], low=-3, high=3)
        pixels = np.stack(np.meshgrid(np.arange(640.0), np.arange(2.0)))[None]
        moved = c.op("Transpose", c.op("Add", flow, pixels), perm=[0, 2, 3, 1])
        grid = c.op("Sub", c.op("Mul", moved, [2 / 639, 2.0]), 1.0)
        c.op("GridSample", x, grid, align_corners=1, padding_mode="border", out="warped")
        c.save({"warped": [1, 1, 2, 640]})

    with Onnx(
        "onnx_wide_constant_grid", 16, "GridSample of rows of 1,280 at constant positions, as in lens correction."
    ) as c:
        across, down = np.meshgrid(np.linspace(-1, 1, 96), [-0.5, 0.5])
        grid = np.stack([across, down], -1) * (1 - 0.08 * (across**2 + down**2))[..., None]
        c.op(
            "GridSample",
            whole_numbers(c, "frame", [1, 1, 3, 1280], 0, 256),
            grid[None],
            align_corners=1,
            out="straight",
        )
        c.save({"straight": [1, 1, 2, 96]}, "--input-type u8")
