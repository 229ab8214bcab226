"""TensorFlow cases about whole graphs: their inputs, their clutter, and what must be refused."""

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf

from tools.cases.recording import Tf


def tf_inputs():
    with Tf(
        "tf_default_as_input", "The input is a PlaceholderWithDefault. A second one, not named, keeps its default."
    ) as c:
        x = tf.placeholder_with_default(tf.zeros([1, 8, 6, 3]), [None, 8, 6, 3], "image")
        c.feeds["image"] = c.uniform([1, 8, 6, 3])
        tf.multiply(c.conv(x, "conv", 3, 4), tf.placeholder_with_default(0.75, [], "gain"), "output")
        c.save("output", args="-in image -on output")

    tf.disable_control_flow_v2()
    with Tf(
        "tf_default_as_flag",
        "is_training, a PlaceholderWithDefault of False, selects batch norm and dropout through Switch and Merge.",
    ) as c:
        training = tf.placeholder_with_default(False, [], "is_training")
        x = c.conv(c.input("input", [1, 8, 6, 3]), "conv", 3, 5)
        weights = c.norm_weights("bn", 5)
        normed = tf.cond(
            training,
            lambda: tf.nn.fused_batch_norm(x, *weights[:2])[0],
            lambda: tf.nn.fused_batch_norm(x, *weights, is_training=False)[0],
            name="bn/cond",
        )
        active = tf.nn.relu(normed)
        kept = tf.cond(training, lambda: tf.nn.dropout(active, rate=0.5), lambda: tf.identity(active), name="drop/cond")
        tf.identity(c.conv(kept, "head", 5, 4, size=1), "output")
        c.save("output", args="-on output")
    tf.enable_control_flow_v2()

    def open_input(c, shape, declared):
        x = tf.nn.relu(c.conv(c.input("frames", shape, declared), "stem", 3, 4, stride=2))
        tf.identity(c.conv(x, "head", 4, 2), "output")

    with Tf("tf_unknown_batch", "Only the batch is unknown and no shape is given: the batch is 1.") as c:
        open_input(c, [1, 10, 14, 3], [None, 10, 14, 3])
        c.save("output")
    with Tf("tf_unknown_size_given", "Batch, height and width are unknown; --input-shape supplies them.") as c:
        open_input(c, [1, 21, 16, 3], [None, None, None, 3])
        c.save("output", args="--input-shape frames=1,21,16,3")
    with Tf("tf_unknown_size_missing", "Height and width are unknown and no shape is given.") as c:
        open_input(c, [1, 21, 16, 3], [None, None, None, 3])
        c.save(error=["frames", "--input-shape"])
    with Tf(
        "tf_shape_conflict", "The rank is unknown and the shape given is NCHW, which the first convolution cannot take."
    ) as c:
        open_input(c, [1, 21, 16, 3], None)
        c.save(args="--input-shape frames=1,3,21,16", error=["stem/Conv2D"])
    with Tf("tf_misspelt_node", "-in names no node. The error offers the real input.") as c:
        open_input(c, [1, 10, 14, 3], "same")
        c.save(args="-in farmes -on output", error=["farmes", "frames"])

    def jpeg_classifier(c):
        pixels = tf.image.decode_jpeg(tf.placeholder(tf.string, [], "photo_bytes"), channels=3)
        resized = tf.image.resize_bilinear(tf.expand_dims(tf.cast(pixels, tf.float32), 0), [12, 10])
        x = tf.nn.relu(c.conv(tf.multiply(resized - 128.0, 1 / 128, "Mul"), "conv", 3, 6))
        tf.nn.softmax(c.dense(tf.reshape(x, [1, -1]), "fc", 720, 5), name="final_result")

    with Tf(
        "tf_jpeg_whole", "The input is a string that DecodeJpeg reads. The error says to cut the graph with -in."
    ) as c:
        jpeg_classifier(c)
        c.save(error=["photo_bytes", "string", "-in"])
    with Tf("tf_jpeg_cut", "The same kind of graph, cut after the decoding.") as c:
        jpeg_classifier(c)
        c.feeds["Mul"] = c.uniform([1, 12, 10, 3])
        c.save("final_result", args="-in Mul -on final_result --input-shape Mul=1,12,10,3")

    with Tf(
        "tf_iterator_cut",
        "A tf.data iterator yields an image and a string label. The graph is cut at the image "
        "and ends in a 7x7x12 grid.",
    ) as c:
        iterator = tf.data.Iterator.from_structure((tf.float32, tf.string), ([None, 14, 14, 3], [None, 1]))
        image, _ = iterator.get_next()
        c.feeds["IteratorGetNext"] = c.uniform([1, 14, 14, 3])
        x = tf.nn.leaky_relu(c.conv(image, "conv", 3, 4, stride=2), 0.1)
        x = tf.nn.leaky_relu(c.dense(tf.reshape(x, [-1, 196]), "fc1", 196, 16), 0.1)
        tf.reshape(c.dense(x, "fc2", 16, 588), [-1, 7, 7, 12], "grid")
        c.save("grid", args="-in IteratorGetNext -on grid --input-shape IteratorGetNext=1,14,14,3")

    with Tf(
        "tf_mean_scale",
        "Per-channel --mean and --scale before a padded convolution, whose border must stay zero "
        "after the mean is taken off. Then a depthwise block with multiplier 2.",
    ) as c:
        x = tf.nn.relu6(c.conv(c.input("input", [1, 12, 16, 3]), "stem", 3, 4, stride=2) * 3.0)
        c.feeds["input"] = np.round(c.uniform([1, 12, 16, 3], 0, 255))
        x = tf.nn.depthwise_conv2d(x, c.filters("depthwise", 3, 3, 4, 2), [1, 1, 1, 1], "SAME")
        x = tf.nn.relu6(tf.nn.fused_batch_norm(x, *c.norm_weights("bn", 8), is_training=False)[0])
        tf.identity(c.conv(x, "project", 8, 5, size=1), "output")
        c.save(
            "output",
            args="-on output --mean 123.5,104,90 --scale 58,64,48",
            prepare=lambda v: (v - [123.5, 104, 90]) / [58, 64, 48],
        )

    with Tf("tf_uint8_argmax", "A uint8 image in, a class map out. No two top scores of a pixel are close.") as c:
        x = tf.cast(tf.placeholder(tf.uint8, [1, 6, 9, 3], "ImageTensor"), tf.float32) * (2 / 255) - 1.0
        kernel = c.kernel((3, 5), 1)
        pool = c.rng.integers(0, 256, (400, 3), dtype=np.uint8)
        top = np.sort((pool * (2 / 255) - 1) @ kernel)
        c.feeds["ImageTensor"] = pool[top[:, -1] - top[:, -2] > 0.1][:54].reshape(1, 6, 9, 3)
        tf.argmax(tf.nn.conv2d(x, kernel[None, None], [1, 1, 1, 1], "SAME"), 3, name="classes")
        c.save("classes")

    with Tf("tf_embedding_lookup", "int32 token ids index a frozen table.") as c:
        ids = tf.placeholder(tf.int32, [1, 7], "tokens")
        c.feeds["tokens"] = np.array([[3, 49, 0, 17, 3, 28, 41]], np.int32)
        vectors = tf.nn.embedding_lookup(c.frozen("table", c.uniform([50, 12])), ids)
        tf.tanh(c.dense(tf.reshape(vectors, [1, 84]), "fc", 84, 6), "output")
        c.save("output")


def tf_refusals():
    with Tf("tf_one_unsupported", "An op with no lowering. The error names the tensor and the op.") as c:
        x = tf.reshape(c.conv(c.input("input", [1, 4, 4, 3]), "conv", 3, 1), [1, 4, 4])
        tf.nn.relu(tf.linalg.inv(x, name="pose/solve"), "output")
        c.save(error=["pose/solve", "MatrixInverse"])

    with Tf("tf_three_unsupported", "Three such ops, one downstream of another. One error lists them all.") as c:
        x = tf.reshape(c.conv(c.input("input", [1, 4, 4, 3]), "conv", 3, 1), [1, 4, 4])
        factor = tf.linalg.cholesky(tf.matmul(x, x, transpose_b=True), name="cov/factor")
        tf.identity(tf.linalg.det(factor * 2.0, name="cov/volume"), "output")
        tf.identity(tf.unique(tf.reshape(x, [-1]), name="labels/distinct")[0], "labels_out")
        c.save(
            args="-on output -on labels_out",
            error=["cov/factor", "Cholesky", "cov/volume", "MatrixDeterminant", "labels/distinct", "Unique"],
        )

    with Tf("tf_too_large", "The output alone is 1 GiB in fp16. The error gives the need and the limit.") as c:
        tf.nn.relu(c.conv(tf.placeholder(tf.float32, [1, 2048, 2048, 3], "input"), "wide", 3, 128), "output")
        c.save(error=[" MB"])

    for label, resource in {"ref": False, "resource": True}.items():
        kind = "VarHandleOp" if resource else "VariableV2"
        with Tf(
            f"tf_{label}_variables", f"Saved without freezing: the weights are {kind} nodes with initializers."
        ) as c:
            kernel = tf.Variable(tf.truncated_normal([3, 3, 3, 4]), name="conv1/kernel", use_resource=resource)
            tf.nn.relu(tf.nn.conv2d(c.input("input", [1, 8, 6, 3]), kernel, [1, 1, 1, 1], "SAME"), "output")
            tf.global_variables_initializer()
            c.save(args="-in input -on output", error=["conv1/kernel", "freeze"])

    with Tf("tf_weight_overflow", "Weights, and the outputs they give, exceed the largest fp16 value.") as c:
        kernel = c.frozen("boost/kernel", c.kernel((3, 3, 3, 4), 27) * 2e6)
        tf.nn.conv2d(c.input("input", [1, 8, 6, 3]), kernel, [1, 1, 1, 1], "SAME", name="boost/Conv2D")
        c.save(error=["boost", "65504"])


def tf_clutter():
    with Tf(
        "tf_training_leftovers",
        "The weights are frozen, but the loss, gradients, optimizer, summary and saver "
        "remain. TensorFlow itself rejects the whole file, because Assign now takes a Const.",
    ) as c:
        values = {"conv/kernel": c.kernel((3, 3, 3, 4), 27), "fc/kernel": c.kernel((192, 5), 48)}
        conv, fc = (tf.Variable(v, name=k, use_resource=False) for k, v in values.items())
        x = tf.nn.relu(tf.nn.conv2d(c.input("input", [1, 8, 6, 3]), conv, [1, 1, 1, 1], "SAME"))
        logits = tf.matmul(tf.reshape(x, [1, 192]), fc, name="logits")
        loss = tf.losses.sparse_softmax_cross_entropy(tf.placeholder(tf.int32, [1], "labels"), logits)
        tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss, tf.train.get_or_create_global_step())
        tf.summary.scalar("loss", loss)
        tf.train.Saver()
        graph_def = c.graph.as_graph_def()
        for node in graph_def.node:
            if node.name in values:
                node.op = "Const"
                node.ClearField("attr")
                node.attr["dtype"].type = tf.float32.as_datatype_enum
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values[node.name]))
        c.save("logits", args="-on logits", graph_def=graph_def)

    with Tf(
        "tf_assert_print",
        "Assert, Print, PrintV2, CheckNumerics and NoOp, as control inputs and in the data path. "
        "One Assert would fail but nothing depends on it.",
    ) as c:
        x = c.input("input", [1, 8, 6, 3])
        tf.raw_ops.Assert(condition=tf.reduce_all(x > 0), data=["x is positive"], name="dangling")
        bounded = tf.raw_ops.Assert(condition=tf.reduce_all(x < 9), data=["x is small"])
        with tf.control_dependencies([bounded, tf.print("shape", tf.shape(x)), tf.no_op()]):
            x = tf.identity(x)
        x = tf.Print(c.conv(x, "conv", 3, 4), [tf.reduce_max(x)], "peak ")
        tf.nn.relu(tf.stop_gradient(tf.check_numerics(x, "conv")), "output")
        c.save("output")

    with Tf(
        "tf_function_calls",
        "StatefulPartitionedCall of a library function that asserts, calls another function "
        "twice through PartitionedCall, and returns two tensors.",
    ) as c:

        @tf2.function(autograph=False)
        def block(x, kernel):
            return tf.nn.relu(tf.nn.conv2d(x, kernel, [1, 1, 1, 1], "SAME"))

        @tf2.function(autograph=False)
        def body(x, first, second):
            tf.raw_ops.Assert(condition=tf.reduce_all(x < 9), data=["x is small"])
            low, high = tf.split(block(block(x, first), second), 2, axis=3)
            return low - high, tf.sigmoid(high)

        gap, gate = body(c.input("input", [1, 8, 6, 4]), c.filters("a", 3, 3, 4, 4), c.filters("b", 3, 3, 4, 4))
        tf.identity(gap, "Identity")
        tf.identity(gate, "Identity_1")
        c.save("Identity", "Identity_1")

    with Tf("tf_text_format", "A GraphDef in protobuf text, with escaped tensor_content and a one-value fill.") as c:
        x = c.conv(c.input("input", [1, 8, 6, 3]), "conv", 3, 4) + tf.constant(-0.25, shape=[1, 8, 6, 4])
        tf.nn.max_pool(tf.nn.relu(x), 2, 2, "VALID", name="output")
        c.save("output", suffix=".pbtxt")

    with Tf(
        "tf_fake_quant_args", "Constants summed, added to an image, then FakeQuantWithMinMaxArgs over 0 to 1."
    ) as c:
        x = c.input("img", [1, 64, 64, 3])
        c.feeds["img"] = np.round(c.uniform([1, 64, 64, 3], -0.2, 1.2) * 256) / 256 - np.float32([2, 6, 7])
        offset = tf.constant([1.0, 2.0, 3.0]) + tf.constant([1.0, 4.0, 4.0])
        tf.fake_quant_with_min_max_args(x + offset, 0.0, 1.0, name="output")
        c.save("output")

    with Tf(
        "tf_fake_quant_vars",
        "Quantization-aware training nodes: 3-bit per-channel weights, which must really be "
        "rounded, and an 8-bit activation that clamps.",
    ) as c:
        limit = c.uniform(4, 0.2, 0.5)
        kernel = tf.fake_quant_with_min_max_vars_per_channel(
            c.filters("conv", 3, 3, 3, 4), -limit, limit * 0.8, 3, True
        )
        x = tf.nn.conv2d(c.input("input", [1, 8, 6, 3]), kernel, [1, 1, 1, 1], "SAME")
        tf.fake_quant_with_min_max_vars(x, c.frozen("min", -0.4), c.frozen("max", 1.1), name="output")
        c.save("output")
