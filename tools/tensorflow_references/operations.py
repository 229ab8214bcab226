"""Cases for single ops, with each attribute that changes their results."""

import functools
import itertools

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from tensorflow import raw_ops as raw

from tools.tensorflow_references.recording import FLAGS, each, integers, record, seed, uniform


def arithmetic():
    anywhere = "Abs Neg Square Sigmoid Tanh Exp Expm1 Erf Erfc Sign Floor Ceil Round Rint Sin Cos Atan Sinh Cosh Asinh"
    record("unary", lambda x: each(anywhere, x=x), np.float32([-2.5, -1.5, -0.3, 0, 0.5, 0.75, 1.5, 2.5]))
    positive = "Log Log1p Sqrt Rsqrt Reciprocal Inv Tan Asin Acos Atanh"
    record("unary_positive", lambda x: [each(positive, x=x), tf.acosh(x + 1)], uniform(6, low=0.1, high=0.9))
    activations = "Relu Relu6 Elu Selu Softplus Softsign LeakyRelu"
    record("activations", lambda x: each(activations, features=x), uniform(12, low=-8, high=8))
    both = "Add AddV2 Sub Mul Div RealDiv FloorDiv TruncateDiv FloorMod Mod TruncateMod Maximum Minimum "
    both += "SquaredDifference Equal NotEqual Less LessEqual Greater GreaterEqual"
    record("binary", lambda x, y: each(both, x=x, y=y), uniform(2, 1, 3) * 4, np.float32([[0.5], [-1.5]]))
    record(
        "binary_integers",
        lambda x, y: each(both.replace("RealDiv", ""), x=x, y=y),
        integers(4, 3, low=-9),
        np.int32([2, -3, 5]),
    )
    record("power", lambda x: [x**2.0, x**-0.5, 2.0**x, x**x], uniform(5, low=0.2, high=2))
    record("no_nan", lambda x, y: each("DivNoNan MulNoNan", x=x, y=y), uniform(4), np.float32([0, 2, 0, -1]))
    record("logic", lambda x: [(x > 0) & (x < 0.5), (x > 0.5) | ~(x > -0.5)], uniform(9))
    record(
        "clip",
        lambda x: [raw.ClipByValue(t=x, clip_value_min=low, clip_value_max=0.5) for low in (-0.25, uniform(6) / 4)],
        uniform(6),
    )
    record(
        "select",
        lambda x, y: [tf.where(x[:, 0] > 0, x, y), tf2.where(x[0] > 0, x, 2.0), tf2.where(True, x[0], y)],
        uniform(3, 3),
        uniform(3, 3),
    )
    record("bias", lambda x: [tf.nn.bias_add(x, uniform(3), order) for order in ("NHWC", "NCHW")], uniform(1, 3, 2, 3))
    record(
        "cast", lambda x: [tf.cast(x, to) for to in (tf.int32, tf.bool, tf.float64)], np.float32([-2.75, 0, 0.5, 3.5])
    )
    record("cast_wraps", lambda x: [tf.cast(x, tf.uint8), tf.cast(x, tf.int8)], np.int32([-130, -1, 0, 127, 200, 300]))
    record(
        "constants_wrap",
        lambda x: [x + tf.cast(tf.constant([100, 120], kind) * 3, tf.float32) for kind in (tf.int8, tf.uint8)],
        uniform(2),
    )
    kinds = (tf.float16, tf.bfloat16, tf.float64, tf.int8, tf.int16, tf.uint16, tf.int64, tf.uint32, tf.uint64, tf.bool)
    lists = ([1], [1, 0, 1], [0, 1])
    record(
        "constant_types",
        lambda x: [
            x + tf.cast(tf.constant(np.array(v, k.as_numpy_dtype), shape=[3]), tf.float32) for k in kinds for v in lists
        ],
        uniform(3),
    )
    record(
        "ranges",
        lambda x: [
            x + tf.range(0.5, 2.1, 0.4),
            x + tf.cast(tf.range(9, -2, -3), tf.float32),
            x * raw.LinSpace(start=1.0, stop=2.0, num=4),
        ],
        uniform(4),
    )
    record(
        "fills",
        lambda x: [
            tf.fill(tf.shape_n([x])[0], x[0, 0]),
            x + raw.OnesLike(x=x) + raw.ZerosLike(x=x),
            x * tf.cast(raw.Size(input=x) + raw.Rank(input=x), tf.float32),
        ],
        uniform(2, 3),
    )


def reductions():
    choices = (([1], False), ([0, -1], True), ([], False))
    record(
        "reduce",
        lambda x: [
            each("Sum Mean Max Min Prod EuclideanNorm", input=x, axis=tf.constant(a, tf.int32), keep_dims=k)
            for a, k in choices
        ],
        uniform(2, 3, 4),
    )
    record(
        "reduce_other_types",
        lambda x: [each("Sum Mean Max", input=x, axis=1), each("Any All", input=x > -5, axis=0)],
        integers(3, 4, low=-9),
    )
    record(
        "top",
        lambda x: [tf.argmax(x, 1), tf.argmin(x, -1), tf.nn.top_k(x, 2), tf.cast(tf.argmax(x, 0), tf.uint8)],
        np.round(uniform(2, 4, 5) * 3),
    )
    record("cumsum", lambda x: [tf.cumsum(x, 1, *flags) for flags in itertools.product(FLAGS, FLAGS)], uniform(2, 5))
    record(
        "softmax",
        lambda x: [tf.nn.softmax(x), tf.nn.softmax(x, 1), tf.nn.log_softmax(x), tf.nn.l2_loss(x)],
        uniform(2, 3, 4) * 3,
    )
    record(
        "matmul",
        lambda x, y: [tf.matmul(x, y, *flags) for flags in itertools.product(FLAGS, FLAGS)],
        uniform(3, 3),
        uniform(3, 3),
    )
    record(
        "batch_matmul",
        lambda x, y: [
            tf.matmul(x, y, adjoint_b=True),
            tf.matmul(x, x, adjoint_a=True),
            tf.tensordot(x, uniform(4, 2), 1),
        ],
        uniform(2, 1, 3, 4),
        uniform(3, 2, 4),
    )
    record(
        "einsum",
        lambda x, y: [tf.einsum("...ij,jkl->...ikl", x, y), tf.einsum("abc,cba->b", x, y), tf.einsum("abc->ca", x)],
        uniform(2, 3, 4),
        uniform(4, 3, 2),
    )


def movement():
    record(
        "reshapes",
        lambda x: [
            tf.squeeze(x),
            tf.squeeze(x, [-2]),
            tf.expand_dims(x, -2),
            tf.transpose(x, [3, 0, 2, 1]),
            tf.reshape(x, [3, -1]),
        ],
        uniform(1, 2, 1, 3),
    )
    record(
        "joins",
        lambda x: [
            tf.stack([x, -x], -1),
            tf.stack([x]),
            tf.unstack(x, axis=1),
            tf.split(x, [1, -1, 2], 2),
            raw.Concat(concat_dim=1, values=[x, x[:, :0], x]),
        ],
        uniform(2, 3, 4),
    )
    widths = [[0, 1], [2, 1], [0, 3]]
    record(
        "pads",
        lambda x: [
            tf.pad(x, widths, constant_values=2.5),
            tf.pad(x, widths, "REFLECT"),
            tf.pad(x, widths, "SYMMETRIC"),
        ],
        uniform(2, 3, 4),
    )
    record(
        "repeats",
        lambda x: [tf.tile(x, [2, 1, 3]), tf.broadcast_to(x, [2, 2, 3, 4]), tf.repeat(x, 2, axis=2)],
        uniform(2, 1, 4),
    )
    record(
        "reorders",
        lambda x: [
            tf.reverse(x, [0, -1]),
            tf.roll(x, [1, -5], [1, 2]),
            tf.reverse_sequence(x, [4, 2], 2, 0),
            tf.slice(x, [1, 0, 1], [1, -1, 2]),
        ],
        uniform(2, 3, 4),
    )
    record(
        "gather",
        lambda x, i: [
            tf.gather(x, i, axis=1),
            tf.gather(x, [2, 0], axis=-1),
            raw.GatherV2(params=x, indices=i, axis=2, batch_dims=1),
            tf.gather_nd(x, [[1, 2], [0, 1]]),
            tf.gather_nd(x[0], i),
        ],
        uniform(2, 3, 4),
        integers(2, 2, high=3),
    )
    record("one_hot", lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, 2.0, -1.0, axis=1)], integers(2, 3, low=-1, high=4))
    record(
        "masks",
        lambda x: [
            tf.linalg.band_part(x, -1, 0),
            tf.linalg.band_part(x, 1, 2),
            tf.boolean_mask(x, [True, False, True]),
        ],
        uniform(3, 4, 5),
    )
    record("diagonals", lambda x: [tf.linalg.diag(x), x[:, None] + tf.eye(3)], uniform(2, 3))
    record("depth", lambda x: [tf.depth_to_space(x, 2), tf.space_to_depth(x, 2)], uniform(2, 4, 6, 8))
    record(
        "batch",
        lambda x: [
            tf.space_to_batch_nd(x, [2, 3], [[1, 0], [0, 2]]),
            tf.batch_to_space_nd(x, [2, 2], [[1, 0], [0, 2]]),
            tf.batch_to_space_nd(x, [2], [[0, 1]]),
            raw.SpaceToBatch(input=x, paddings=[[0, 1], [1, 1]], block_size=2),
        ],
        uniform(4, 3, 4, 2),
    )
    windows = ((2, 2, 1, "VALID"), (3, 2, 1, "SAME"), (2, 1, 2, "VALID"))
    record(
        "patches",
        lambda x: [tf.image.extract_patches(x, *([1, n, n, 1] for n in sizes), padding) for *sizes, padding in windows],
        uniform(1, 4, 6, 2),
    )


def strided_slices(rng, x):
    results = []
    while len(results) < 10:
        items = rng.integers(1, 5)
        begin, end = rng.integers(-5, 6, (2, items)).tolist()
        masks = (rng.integers(0, 16, 5) & rng.integers(0, 16, 5)) % 2**items
        try:
            y = tf.strided_slice(x, begin, end, rng.choice([1, 1, 2, -1, -2], items).tolist(), *masks.tolist())
        except ValueError:
            continue
        results += [y] * bool(y.shape.num_elements())
    return results


def quantization():
    ranges = ((-1.0, 1.0, 8, False), (-0.3, 1.1, 4, True), (0.2, 0.9, 3, False), (-2.0, -0.5, 8, True))
    record("fake_quant", lambda x: [tf.fake_quant_with_min_max_args(x, *r) for r in ranges], uniform(20) * 2)
    low, high = np.float32([-1, -0.2, 0.1]), np.float32([0.5, 1, 2])
    record(
        "fake_quant_channels", lambda x: tf.fake_quant_with_min_max_vars_per_channel(x, low, high, 4), uniform(6, 3) * 2
    )
    record(
        "quantize_and_dequantize",
        lambda x: [
            raw.QuantizeAndDequantizeV2(
                input=x,
                input_min=-0.7 * signed,
                input_max=1.3,
                signed_input=signed,
                num_bits=4,
                range_given=True,
                round_mode=mode,
                narrow_range=narrow,
            )
            for signed in FLAGS
            for narrow in FLAGS
            for mode in ("HALF_UP", "HALF_TO_EVEN")
        ],
        uniform(20) * 2,
    )

    def weights(kind):
        stored = np.dtype(kind.name[1:])
        return tf.constant(integers(4, 3, high=2**16).astype(stored).view(kind.as_numpy_dtype), kind)

    modes = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    record(
        "dequantize",
        lambda x: [
            x * tf.dequantize(weights(k), -0.7, 1.3, mode) for mode in modes for k in (tf.quint8, tf.qint8, tf.qint16)
        ],
        uniform(3),
    )
    record(
        "dequantize_channels",
        lambda x: x * tf.dequantize(weights(tf.qint8), low, high, "SCALED", axis=1, narrow_range=True),
        uniform(3),
    )


def special_values():
    record("log_sum_exp", lambda x: [tf.reduce_logsumexp(x, 1), each("IsNan IsInf IsFinite", x=x)], uniform(3, 5) * 20)
    record("atan2", tf.atan2, np.float32([[-2], [0], [0.001], [300]]), np.float32([-1, -0.001, 0, 3]))
    record("x_log_y", tf.math.xlogy, np.float32([0, 0, 2]), np.float32([0, -1, 3]))
    record(
        "buckets",
        lambda *operands: [raw.Bucketize(input=x, boundaries=[-1.5, 0, 2.5]) for x in operands],
        np.float32([-2, -1.5, 0, 1, 3]),
        np.int32([-2, -1, 0, 2, 3]),
    )


def lists_and_diagonals():
    def build(x):
        array = tf.TensorArray(x.dtype, 2, infer_shape=False).write(0, x[1:]).write(1, x[:1]).concat()
        items = raw.TensorListFromTensor(tensor=x, element_shape=[2, 2])
        return array, raw.TensorListConcatV2(
            input_handle=items, element_shape=[2, 2], leading_dims=np.int64([]), element_dtype=x.dtype
        )[0]

    def diagonals(x):
        return [tf.linalg.diag_part(y) for y in (x, tf.transpose(x))]

    record("joined_lists", build, uniform(3, 2, 2))
    record("diagonal_parts", diagonals, uniform(2, 3, 5))


def scatters():
    def build(x):
        return [
            tf.scatter_nd([[3], [0]], x[:2], (5, 4)),
            tf.tensor_scatter_nd_update(x, [[2, 1], [0, 3]], x[1, :2]),
            tf.tensor_scatter_nd_add(x, [[1]], x[:1]),
            raw.SparseToDense(sparse_indices=[0, 2], output_shape=[4], sparse_values=x[0, 0], default_value=2.0),
        ]

    record("scatter", build, uniform(3, 4))


def spectra():
    def build(x):
        spectrum = tf.signal.rfft(x, [15])
        return [tf.abs(tf.signal.stft(x, 12, 5)), tf.real(spectrum), tf.imag(spectrum)]

    record("spectrogram", build, uniform(2, 40) * np.float32([[1], [256]]))


def fused_cells():
    def build(x, state, hidden):
        peepholes = {name: uniform(3) for name in ("wci", "wcf", "wco")}
        common = {"cs_prev": state, "h_prev": hidden, "w": uniform(5, 12), "b": uniform(12), **peepholes}
        gru = {"w_ru": uniform(5, 6), "w_c": uniform(5, 3), "b_ru": uniform(6), "b_c": uniform(3)}
        return [
            list(raw.LSTMBlockCell(x=x[0], use_peephole=True, cell_clip=0.4, forget_bias=0.5, **common)),
            raw.BlockLSTM(seq_len_max=3, x=x, **common)[1::5],
            raw.BlockLSTMV2(seq_len_max=4, x=x, use_peephole=True, **common)[6],
            list(raw.GRUBlockCell(x=x[0], h_prev=hidden, **gru)),
        ]

    record("fused_cells", build, uniform(4, 2, 2), uniform(2, 3) * 6, uniform(2, 3))


def record_all(random_count):
    for group in (
        arithmetic,
        reductions,
        movement,
        quantization,
        special_values,
        lists_and_diagonals,
        scatters,
        spectra,
        fused_cells,
    ):
        seed(group.__name__)
        group()
    for index in range(random_count):
        rng = seed(f"random {index}")
        record(f"strided_slice_{index}", functools.partial(strided_slices, rng), uniform(3, 4, 5))
