"""Cases for the ops that work on images."""

import functools

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from tensorflow import raw_ops as raw

from tools.tensorflow_references.recording import FLAGS, each, integers, record, seed, uniform


def resizes(rng, x):
    size = rng.integers(1, 24, 2).tolist()
    grids = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    results = [
        each("ResizeNearestNeighbor ResizeBilinear ResizeBicubic", images=x, size=size, **grid) for grid in grids
    ]
    return results + [raw.ResizeArea(images=x, size=size, align_corners=flag) for flag in FLAGS]


def windows(rng, x):
    kernel, strides = rng.integers(1, 4, (2, 2)).tolist()
    padding, steps = str(rng.choice(["SAME", "VALID"])), [1, *strides, 1]
    y = tf.nn.conv2d(x, uniform(*kernel, 4, 2), steps, padding)
    return [
        y,
        tf.nn.conv2d(x, uniform(*kernel, 2, 4), 1, padding, dilations=strides),
        tf.nn.conv2d(x, uniform(*kernel, 4, 1), steps, [[0, 0], *rng.integers(0, 3, (2, 2)).tolist(), [0, 0]]),
        tf.nn.depthwise_conv2d(x, uniform(*kernel, 4, 2), [1, strides[0], strides[0], 1], padding),
        tf.nn.conv2d_transpose(y, uniform(*kernel, 3, 2), [*x.shape[:3], 3], steps, padding),
        each("MaxPool", input=x, ksize=[1, *kernel, 1], strides=steps, padding=padding),
        tf.nn.avg_pool(x, kernel, strides, padding),
    ]


def spatial():
    record(
        "conv_1d",
        lambda x: [
            tf.nn.conv1d(x, uniform(3, 2, 4), 2, "SAME"),
            tf2.nn.conv1d_transpose(x, uniform(3, 3, 2), [1, 18, 3], 2),
            tf2.nn.max_pool1d(x, 2, 2, "SAME"),
        ],
        uniform(1, 9, 2),
    )
    steps = [1, 2, 1, 2, 1]
    record(
        "conv_3d",
        lambda x: [
            tf.nn.conv3d(x, uniform(2, 3, 2, 2, 3), steps, "SAME"),
            tf.nn.conv3d_transpose(x, uniform(3, 2, 2, 1, 2), [1, 6, 4, 9, 1], steps),
            each("MaxPool3D AvgPool3D", input=x, ksize=[1, 2, 2, 3, 1], strides=steps, padding="SAME"),
        ],
        uniform(1, 3, 4, 5, 2),
    )
    record(
        "depthwise_transposed",
        lambda x: tf.nn.depthwise_conv2d_backprop_input([1, 6, 7, 2], uniform(3, 3, 2, 2), x, [1, 2, 2, 1], "SAME"),
        uniform(1, 3, 4, 4),
    )
    record(
        "other_pools",
        lambda x: [
            raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="SAME"),
            tf.nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
            tf.nn.lrn(x, 2, 1.5, 0.3, 0.75),
        ],
        uniform(1, 5, 4, 6),
    )
    record(
        "batch_norm",
        lambda x: [
            tf.nn.fused_batch_norm(x, uniform(3), uniform(3), uniform(3), uniform(3) + 1.5, 0.01, order, training)[0]
            for order in ("NHWC", "NCHW")
            for training in FLAGS
        ],
        uniform(2, 3, 4, 3),
    )
    record(
        "oversized_pools",
        lambda x: [
            pool(x, (9, k), s, "SAME")
            for pool in (tf.nn.max_pool, tf.nn.avg_pool)
            for k in (7, 8, 20)
            for s in (1, 2, 3)
        ],
        uniform(1, 3, 4, 1),
    )
    kernels = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")
    record(
        "scale_and_translate",
        lambda x: [
            raw.ScaleAndTranslate(
                images=x, size=[4, 11], scale=[0.4, 1.5], translation=[0.25, -1.0], kernel_type=kernel, antialias=flag
            )
            for kernel in kernels
            for flag in FLAGS
        ],
        uniform(1, 10, 7, 1),
    )
    record(
        "resize_integers",
        lambda x, y: [each("ResizeNearestNeighbor ResizeBilinear", images=z, size=[5, 3]) for z in (x, y)],
        integers(1, 3, 4, 1, high=999),
        integers(1, 3, 4, 1, high=256, dtype=np.uint8),
    )


def dilation():
    def between(x, middle, paddings=((2, 3), (3, 4)), crops=((0, 1), (0, 1))):
        blocks = tf.space_to_batch_nd(x, [2, 3], paddings)
        return tf.batch_to_space_nd(middle(blocks), [2, 3], crops)

    def conv(x, padding="VALID"):
        return tf.nn.conv2d(x, uniform(3, 3, 2, 2), 1, padding)

    def norm(x):
        return tf.nn.fused_batch_norm(x, uniform(2), uniform(2), uniform(2), uniform(2) + 1.5, is_training=False)[0]

    x = uniform(2, 7, 8, 2)
    record("dilated_plain", lambda x: between(x, conv), x)
    record(
        "dilated_with_bias_and_norm",
        lambda x: between(x, lambda y: tf.nn.relu(norm(tf.nn.bias_add(conv(y), uniform(2))))),
        x,
    )
    record("dilated_wide_crops", lambda x: between(x, conv, ((1, 0), (0, 1)), ((0, 1), (1, 0))), x)
    record(
        "dilated_depthwise", lambda x: tf.nn.depthwise_conv2d(x, uniform(3, 3, 2, 2), [1] * 4, "SAME", rate=[3, 3]), x
    )
    record("dilated_1d", lambda x: tf.nn.convolution(x, uniform(3, 2, 3), "SAME", dilation_rate=[2]), uniform(1, 9, 2))
    record("blocks_two_convs", lambda x: between(x, lambda y: conv(conv(y), "SAME")), x)
    record("blocks_shifted_first", lambda x: between(x, lambda y: conv(y + 1)), x)
    record("blocks_uneven_bias", lambda x: between(x, lambda y: conv(y) + uniform(12, 1, 1, 1)), x)
    record("blocks_transposed", lambda x: between(x, lambda y: tf.transpose(conv(y), [0, 2, 1, 3])), x)


def image_ops():
    def crops(x):
        boxes = [[0, 0, 1, 1], [0.1, 0.8, 0.7, 0.2], [-0.3, 0.4, 0.5, 1.2]]
        return [
            tf.image.crop_and_resize(x, boxes, [0, 1, 1], size, method=method, extrapolation_value=outside)
            for size, method, outside in (((4, 5), "bilinear", 0.5), ((3, 6), "nearest", 0), ((1, 2), "bilinear", 0))
        ]

    def morphology(x):
        flat = np.broadcast_to(uniform(2), (2, 3, 2))
        return [
            tf.nn.dilation2d(x, flat, [1, 2, 1, 1], [1] * 4, "SAME"),
            tf.nn.erosion2d(x, flat, [1] * 4, [1, 2, 2, 1], "VALID"),
        ]

    record("crop_and_resize", crops, uniform(2, 7, 8, 2))
    record("morphology", morphology, uniform(1, 7, 8, 2))
    record("contrast", lambda x: tf.image.adjust_contrast(x, 1.5), uniform(2, 4, 5, 3))


def unpooling():
    def by_flat_index(x):
        maxima, index = tf.nn.max_pool_with_argmax(x, [1, 3, 3, 1], [1, 3, 3, 1], "VALID", include_batch_in_index=True)
        return index, tf.scatter_nd(tf.reshape(index, [-1, 1]), tf.reshape(maxima - 2, [-1]), [x.shape.num_elements()])

    def by_coordinates(x):
        maxima, index = tf.nn.max_pool_with_argmax(x, [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
        index, (batch, _, width, channels) = tf.cast(index, tf.int32), x.shape.as_list()
        ones = tf.ones_like(index)
        images, features = ones * tf.reshape(tf.range(batch), [-1, 1, 1, 1]), ones * tf.range(channels)
        stacked = tf.stack([images, index // (width * channels), index // channels % width, features])
        coordinates = tf.transpose(tf.reshape(stacked, [4, -1]))
        return index, tf.scatter_nd(coordinates, tf.reshape(maxima - 2, [-1]), tf.shape(x))

    x = np.maximum(uniform(2, 6, 12, 3), 0)  # with ties
    record("unpool_flat", by_flat_index, x)
    record("unpool_coordinates", by_coordinates, x)


def record_all(random_count):
    for group in (spatial, dilation, image_ops, unpooling):
        seed(group.__name__)
        group()
    for index in range(random_count):
        rng = seed(f"random image {index}")
        record(f"resize_{index}", functools.partial(resizes, rng), uniform(1, *rng.integers(2, 30, 2), 1))
        record(f"windows_{index}", functools.partial(windows, rng), uniform(1, *rng.integers(7, 10, 2), 4))
