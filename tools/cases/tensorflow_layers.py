"""TensorFlow cases about single layers and the ways they are spelt."""

import tensorflow.compat.v1 as tf

from tools.cases.recording import Tf


def upsample_by_doubling(x, double):
    """Nearest-neighbour 2x upsampling: `double` repeats axis 2, first per pixel and then per row."""
    n, h, w, depth = x.shape.as_list()
    pixels = double(tf.reshape(x, [n, h * w, 1, depth]))
    rows = double(tf.reshape(pixels, [n, h, 2 * w, depth]))
    return tf.reshape(rows, [n, 2 * h, 2 * w, depth])


def double_by_concat(x):
    return tf.concat([x, x], 2)


def double_by_pad_add(x):
    width = x.shape.as_list()[2]
    left, right = (tf.pad(x, [[0, 0], [0, 0], side, [0, 0]]) for side in ([0, width], [width, 0]))
    return tf.raw_ops.Add(x=left, y=right, name="Add")  # TensorFlow 1 wrote Add where 2 writes AddV2


def tf_upsampling():
    imported = "-in import/Placeholder -on import/Reshape_2"
    with Tf(
        "tf_upsample_concat",
        "2x upsampling by Reshape and ConcatV2 on axis 2. The names on the command line "
        "carry an import/ prefix that the file's nodes lack.",
    ) as c:
        upsample_by_doubling(c.input(None, [1, 16, 16, 3]), double_by_concat)
        c.save("Reshape_2", args=imported)

    with Tf("tf_upsample_pad_add", "2x upsampling by adding two Pads, named with the import/ prefix.") as c:
        upsample_by_doubling(c.input(None, [1, 16, 16, 3]), double_by_pad_add)
        c.save("Reshape_2", args=imported)

    with Tf(
        "tf_upsample_pad_add_conv", "The Pad and Add upsampling, then tf.layers.conv2d, frozen by TensorFlow."
    ) as c:
        x = upsample_by_doubling(c.input("input", [1, 16, 16, 3]), double_by_pad_add)
        start = tf.constant_initializer(c.kernel((3, 3, 3, 32), 27))
        with tf.variable_scope("", use_resource=False):
            tf.identity(tf.layers.conv2d(x, 32, 3, padding="same", kernel_initializer=start), "output")
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            frozen = tf.graph_util.convert_variables_to_constants(session, c.graph.as_graph_def(), ["output"])
        c.save("output", args="-in input -on output", graph_def=frozen)

    flags = {"plain": {}, "align_corners": {"align_corners": True}, "half_pixel": {"half_pixel_centers": True}}
    for mode, resize in {"nearest": tf.raw_ops.ResizeNearestNeighbor, "bilinear": tf.raw_ops.ResizeBilinear}.items():
        for label, flag in flags.items():
            about = f"{resize.__name__} with {next(iter(flag), 'neither flag')}: 2x, a fractional ratio, and shrinking."
            with Tf(f"tf_resize_{mode}_{label}", about) as c:
                x = c.input("input", [1, 6, 8, 3])
                sizes = {"doubled": [12, 16], "stretched": [10, 14], "shrunk": [4, 6]}
                for name, size in sizes.items():
                    resize(images=x, size=size, name=name, **flag)
                c.save(*sizes)


def tf_joins():
    for label, axis in {"batch": 0, "height": 1, "width": 2, "channel": 3, "negative": -2}.items():
        with Tf(
            f"tf_concat_{label}", f"ConcatV2 on axis {axis} of three parts, one of them twice, between convolutions."
        ) as c:
            shape, other = [1, 6, 10, 3], [1, 6, 10, 5]
            other[axis] = 2
            a = c.conv(c.input("a", shape), "first", 3, 5)
            joined = tf.concat([a, c.input("b", other), a], axis)
            tf.identity(c.conv(joined, "second", joined.shape.as_list()[3], 4), "output")
            c.save("output")

    for count in (3, 7):
        with Tf(f"tf_add_n_{count}", f"AddN of {count} tensors: the input and {count - 1} convolutions of it.") as c:
            x = c.input("input", [1, 7, 9, 4])
            tf.add_n([x] + [c.conv(x, f"branch{i}", 4, 4, size=1 + 2 * (i % 2)) for i in range(count - 1)], "output")
            c.save("output")

    with Tf("tf_pad_add", "Uneven Pads on height, width and channels feed an Add; one also feeds a convolution.") as c:
        x = c.input("input", [1, 6, 9, 3])
        padded = tf.pad(x, [[0, 0], [2, 0], [1, 2], [1, 1]])
        other = tf.pad(c.conv(padded, "conv", 5, 5, padding="VALID"), [[0, 0], [0, 2], [1, 1], [0, 0]])
        tf.raw_ops.Add(x=padded, y=other, name="output")
        c.save("output")

    with Tf(
        "tf_two_inputs_three_outputs",
        "Repeated -in and -on. One output is a node's second tensor, and one also feeds later nodes.",
    ) as c:
        left, right = c.input("left", [1, 8, 6, 3]), c.input("right", [1, 8, 6, 1])
        trunk = tf.nn.relu(c.conv(left, "a", 3, 6) - c.conv(right, "b", 1, 6), "trunk")
        low, _ = tf.split(trunk, 2, axis=3, name="halves")
        tf.nn.softmax(c.dense(tf.reduce_mean(low, [1, 2]), "fc", 3, 5), name="scores")
        c.save("trunk", "halves:1", "scores", args="-in right -in left:0 -on trunk -on halves:1 -on scores")


def tf_layers():
    with Tf("tf_elu", "Elu after a convolution and after a dense layer.") as c:
        x = tf.nn.elu(c.conv(c.input("input", [1, 6, 8, 3], low=-3, high=3), "conv", 3, 4), "map")
        tf.nn.elu(c.dense(tf.reshape(x, [1, 192]), "fc", 192, 10), "vector")
        c.save("map", "vector", args="-on map -on vector")

    with Tf(
        "tf_same_stride_2",
        "SAME with stride 2 on an even height and an odd width: the extra row goes at the "
        "bottom, MaxPool ignores the padding, AvgPool does not count it.",
    ) as c:
        x = c.input("input", [1, 12, 9, 3], low=-2, high=0.5)
        tf.identity(c.conv(x, "k3", 3, 6, stride=2), "conv3")
        tf.identity(c.conv(x, "k4", 3, 8, size=4, stride=2), "conv4")
        tf.nn.max_pool(x, 3, 2, "SAME", name="largest")
        tf.nn.avg_pool(x, 3, 2, "SAME", name="average")
        c.save("conv3", "conv4", "largest", "average")

    with Tf("tf_one_filter", "Convolutions with a single filter: SAME with stride 2, then 1x1.") as c:
        x = c.conv(c.input("imgs", [1, 32, 24, 3]), "e1", 3, 1, stride=2)
        tf.sigmoid(c.conv(x * 4.0, "logits", 1, 1, size=1), "output")
        c.save("output")

    with Tf(
        "tf_conv_transpose",
        "Conv2DBackpropInput: SAME to both sizes that stride 2 allows, a 4x4 kernel, and VALID "
        "with a spare last row and one channel.",
    ) as c:
        x = c.input("input", [1, 5, 7, 4])
        layers = {
            "same_even": (3, 10, 14, 3, "SAME"),
            "same_odd": (3, 9, 13, 3, "SAME"),
            "same_k4": (4, 10, 14, 6, "SAME"),
            "valid": (3, 12, 15, 1, "VALID"),
        }
        for name, (size, height, width, out, padding) in layers.items():
            kernel = c.filters(name + "_w", size, size, out, 4)
            tf.nn.conv2d_transpose(x, kernel, [1, height, width, out], [1, 2, 2, 1], padding, name=name)
        c.save(*layers)

    with Tf(
        "tf_space_to_batch",
        "A rate-2 convolution as SpaceToBatchND, Conv2D, BatchToSpaceND with uneven crops, "
        "then one with a dilations attribute.",
    ) as c:
        x = tf.space_to_batch_nd(c.input("input", [1, 9, 12, 3]), [2, 2], [[2, 3], [2, 2]])
        x = tf.nn.conv2d(x, c.filters("atrous", 3, 3, 3, 5), [1, 1, 1, 1], "VALID")
        x = tf.nn.relu(c.bias(tf.batch_to_space_nd(x, [2, 2], [[0, 1], [0, 0]]), "atrous", 5))
        tf.nn.conv2d(x, c.filters("dilated", 3, 3, 5, 4), [1, 1, 1, 1], "SAME", dilations=[1, 3, 2, 1], name="output")
        c.save("output")

    with Tf("tf_flatten_dense", "Convolution, pooling, flatten in NHWC order, dense, softmax.") as c:
        x = tf.nn.max_pool(tf.nn.relu(c.conv(c.input("input", [1, 14, 10, 3]), "conv", 3, 6)), 2, 2, "VALID")
        tf.nn.softmax(c.dense(tf.reshape(x, [-1, 210]), "fc", 210, 10), name="output")
        c.save("output")

    with Tf(
        "tf_shape_arithmetic",
        "Reshape and resize targets computed by Shape, StridedSlice, Mul, Prod and Pack, with a batch of 2.",
    ) as c:
        x = c.conv(c.input("input", [2, 4, 6, 3], [None, None, None, 3]), "conv", 3, 8)
        x = tf.image.resize_nearest_neighbor(x, tf.shape(x)[1:3] * 2)
        shape = tf.shape(x)
        tf.reshape(x, tf.stack([shape[0], tf.reduce_prod(shape[1:3]) * 2, 4]), "boxes")
        c.save("boxes", args="--input-shape input=2,4,6,3")

    with Tf("tf_leaky_maximum", "Leaky ReLU as Maximum(0.1 x, x), then a per-channel PReLU from Relu and Neg.") as c:
        x = c.conv(c.input("input", [1, 8, 6, 3], low=-3, high=3), "a", 3, 5)
        x = c.conv(tf.maximum(0.1 * x, x), "b", 5, 4)
        tf.add(tf.nn.relu(x), c.frozen("alpha", c.uniform(4, 0.1, 0.9)) * -tf.nn.relu(-x), "output")
        c.save("output")

    with Tf(
        "tf_overflow_folds_away",
        "The convolution's output and the variance exceed fp16, but batch norm brings them "
        "back, so folding in float32 is needed. Ends in l2_normalize, whose 1e-12 is zero in fp16.",
    ) as c:
        kernel = c.frozen("conv/kernel", c.kernel((3, 3, 3, 6), 27) * 2e5)
        x = tf.nn.conv2d(c.input("input", [1, 8, 5, 3]), kernel, [1, 1, 1, 1], "SAME")
        statistics = [c.uniform(6, 0.5, 1.5), c.uniform(6), c.uniform(6) * 3e4, c.uniform(6, 0.5, 2) * 1e10]
        tf.nn.l2_normalize(tf.nn.fused_batch_norm(x, *statistics, is_training=False)[0], 3, name="output")
        c.save("output")
