"""Cases for whole graphs: control flow, fused ops, and Keras layers as freezing leaves them."""

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from tensorflow import raw_ops as raw
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tools.tensorflow_references.recording import ARRAYS, integers, record, record_graph, seed, uniform


def control_flow(style):
    def branches(x):
        on, off = tf.placeholder_with_default(True, []), tf.placeholder_with_default(False, [])
        nested = tf.cond(on, lambda: tf.cond(off, lambda: tf.linalg.inv(x), lambda: x * 2), lambda: tf.linalg.inv(x))
        return nested, x * tf.cond(off, lambda: tf.constant(2.0), lambda: tf.constant(3.0))

    def loops(x):
        def outer(i, y):
            inner = tf.while_loop(lambda j, z: j <= i, lambda j, z: (j + 1, z * 0.5 + x), (0, y))[1]
            return i + 1, tf.cond(i > 0, lambda: tf.tanh(inner), lambda: -inner)

        return tf.while_loop(lambda i, y: i < 3, outer, (0, x))[1]

    record(f"branches_{style}", branches, uniform(2, 2))
    record(f"loops_{style}", loops, uniform(3))
    record(f"map_and_scan_{style}", lambda x: [tf.map_fn(tf.nn.softmax, x), tf.scan(tf.multiply, x)], uniform(3, 4))
    record(
        f"case_{style}", lambda x: tf.switch_case(tf.size(x[:1]), [lambda: x, lambda: -x, lambda: x * x]), uniform(3)
    )


def dropout():
    def both_spellings(x):
        keep = tf.placeholder_with_default(1.0, [])
        return x / keep * tf.floor(keep + tf.random_uniform(tf.shape(x))), tf.nn.dropout(x, keep_prob=keep)

    record("dropout_that_keeps_all", both_spellings, uniform(2, 3))


def fused():
    def fuse(op_type, steps):
        """Turn the node `main` into a fused op that also takes the constants named `extra`."""

        def edit(graph_def):
            main = next(node for node in graph_def.node if node.name == "main")
            extra = [node.name for node in graph_def.node if node.name.startswith("extra")]
            main.op = op_type
            main.input.extend(extra)
            main.attr["fused_ops"].list.s.extend(step.encode() for step in steps)
            main.attr["num_args"].i = len(extra)
            if op_type == "_FusedConv2D":
                main.attr["TArgs"].list.type.extend([tf.float32.as_datatype_enum] * len(extra))

        return edit

    def with_extra(count, build):
        return lambda x: ([tf.constant(uniform(4) + 1, name="extra") for _ in range(count)], build(x))[1]

    def conv(x):
        return tf.nn.conv2d(x, uniform(3, 3, 2, 4), 1, "SAME", name="main")

    x, pads = uniform(1, 4, 5, 2), [[0, 0], [1, 2], [2, 1], [0, 0]]
    record("fused_conv_bias", with_extra(1, conv), x, edit=fuse("_FusedConv2D", ["BiasAdd", "LeakyRelu"]))
    record("fused_conv_norm", with_extra(4, conv), x, edit=fuse("_FusedConv2D", ["FusedBatchNorm", "Relu6"]))
    dense = with_extra(1, lambda x: tf.matmul(x, uniform(4, 3), transpose_b=True, name="main"))
    record("fused_matmul", dense, uniform(2, 3), edit=fuse("_FusedMatMul", ["BiasAdd", "Elu"]))
    rest = {"paddings": pads, "filter": uniform(3, 3, 2, 2), "strides": [1, 1, 1, 1], "padding": "VALID"}
    record("fused_pad_conv", lambda x: raw.FusedPadConv2D(input=x, mode="REFLECT", **rest), x)
    record(
        "fused_resize_conv", lambda x: raw.FusedResizeAndPadConv2D(input=x, size=[6, 7], mode="SYMMETRIC", **rest), x
    )


def channels_first():
    """TensorFlow runs these only as NHWC on a CPU, so the results are those of the NHWC graph, transposed."""

    def build(x, order):
        def axes(n, h, w, c):
            return [n, h, w, c] if order == "NHWC" else [n, c, h, w]

        seed("channels_first")
        y = tf.nn.conv2d(
            x, uniform(3, 2, 3, 8), axes(1, 2, 1, 1), axes([0, 0], [1, 2], [0, 1], [0, 0]), data_format=order
        )
        y = tf.nn.depthwise_conv2d(y, uniform(3, 3, 8, 1), [1] * 4, "SAME", data_format=order)
        y = tf.depth_to_space(
            tf.nn.max_pool(y, axes(1, 2, 3, 1), axes(1, 1, 2, 1), "SAME", order), 2, data_format=order
        )
        return tf.nn.conv2d_transpose(y, uniform(2, 2, 3, 2), axes(1, 16, 8, 3), axes(1, 2, 1, 1), data_format=order)

    x = uniform(1, 7, 8, 3)
    record(
        "channels_first",
        lambda x: tf.transpose(build(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2]),
        x.transpose(0, 3, 1, 2),
    )
    with tf.Graph().as_default() as graph:
        tf.identity(build(tf.placeholder(tf.float32, (1, 3, 7, 8), "x0"), "NCHW"), "y0")
    ARRAYS["channels_first/graph"] = np.frombuffer(graph.as_graph_def().SerializeToString(deterministic=True), np.uint8)


def record_keras(name, build, x, lower_control_flow=True):
    tf2.keras.backend.clear_session()
    source = tf2.keras.Input(x.shape[1:], dtype=x.dtype)
    model = tf2.keras.Model(source, build(source))
    model.set_weights(
        [uniform(*w.shape, low=0.3) if w.ndim == 1 else uniform(*w.shape) / 2 for w in model.get_weights()]
    )
    function = tf2.function(lambda x: model(x, training=False), autograph=False)
    concrete = function.get_concrete_function(tf2.TensorSpec((None, *x.shape[1:]), x.dtype))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow)
    record_graph(f"keras_{name}", frozen.graph.as_graph_def(), {"x": x}, [y.op.name for y in frozen.outputs])


def keras():
    layers = tf2.keras.layers
    steps, image = uniform(1, 4, 3), uniform(1, 6, 6, 4)
    record_keras("lstm_unrolled", lambda x: layers.LSTM(3, unroll=True, return_sequences=True)(x), steps)
    record_keras("lstm_loop", lambda x: layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x), steps)
    record_keras("gru_while", lambda x: layers.GRU(3)(x), steps, lower_control_flow=False)
    record_keras("attention", lambda x: layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True), steps)
    record_keras("dot_attention", lambda x: [layers.Attention()([x, x]), layers.AdditiveAttention()([x, x])], steps)
    record_keras(
        "causal_conv", lambda x: layers.Conv1D(2, 2, padding="causal", dilation_rate=2, activation="gelu")(x), steps
    )
    record_keras("embedding", lambda x: layers.Dense(2)(layers.Embedding(10, 3)(x)), integers(1, 5))
    norms = (
        layers.LayerNormalization,
        lambda: layers.LayerNormalization(epsilon=1e-6),
        lambda: layers.GroupNormalization(2),
        layers.UnitNormalization,
    )
    record_keras("normalizations", lambda x: [norm()(x) for norm in norms], image)
    record_keras(
        "images",
        lambda x: [
            layers.UpSampling2D(interpolation="bilinear")(x),
            layers.CenterCrop(4, 2)(x),
            layers.PReLU()(x),
            layers.Conv2D(4, 3, groups=2)(x),
            layers.Activation("hard_sigmoid")(x),
        ],
        image,
    )


def record_all():
    seed("graphs")
    tf.disable_control_flow_v2()
    control_flow("v1")
    tf.enable_control_flow_v2()
    control_flow("v2")
    dropout()
    fused()
    channels_first()
    keras()
