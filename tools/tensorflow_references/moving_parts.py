"""Cases whose course or positions depend on the data, and the ops of sound and colour."""

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow import raw_ops as raw

from tools.tensorflow_references.recording import record, seed, uniform


def branches(x, row):
    def nested():
        return tf.cond(x[0, 1] > 0, lambda: x + 1, lambda: tf.ones_like(x))

    return [
        tf.cond(x[0, 0] > 0, nested, lambda: -x),
        tf.switch_case(row, [lambda: x, lambda: x * x, lambda: x + 3]),
        tf.cond(row < 2, lambda: tf.gather(x, row), lambda: x[0] * 2),
    ]


def windows(x, at, share):
    return [
        tf.slice(x, [0, at[0], at[1], 0], [-1, 4, 6, -1]),
        x[:, at[0] : at[0] + 4, at[1] - 2 : at[1] + 6 : 2, ::-1],
        x[..., at[0], None, 1:],
        x[0, -at[1] : 2 - at[1]],
        x[0, at[1] : at[1] - 3 : -1],
        x[:, tf.cast(share * 12 - 2, tf.int32) : tf.cast(share * 12 + 2, tf.int32)],
    ]


def warps(x):
    transforms = [[0.875, 0.25, -5.3, -0.25, 1.75, 2.1, 0, 0], [2.25, 0, -19.1, 0, 1, 0.3, 0, 0.01]]
    return [
        raw.ImageProjectiveTransformV3(
            images=x, transforms=transforms, output_shape=[5, 14], fill_value=0.7, interpolation=method, fill_mode=mode
        )
        for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
        for method in ("NEAREST", "BILINEAR")
    ]


def crops(x, boxes, pictures):
    sizes = {"bilinear": [3, 5], "nearest": [1, 5]}
    return [tf.image.crop_and_resize(x, boxes, pictures, size, method, 0.5) for method, size in sizes.items()]


def sound(x):
    power = raw.AudioSpectrogram(input=x, window_size=24, stride=10, magnitude_squared=True)
    return [
        raw.AudioSpectrogram(input=x, window_size=16, stride=16),
        raw.Mfcc(spectrogram=power, sample_rate=8000, filterbank_channel_count=5, dct_coefficient_count=4),
        tf.signal.mfccs_from_log_mel_spectrograms(tf.transpose(x[:12])),
    ]


def colours(x):
    return [
        tf.image.rgb_to_hsv(x),
        tf.image.hsv_to_rgb(x),
        tf.image.adjust_hue(x, -0.3),
        tf.image.adjust_saturation(x, 1.4),
    ]


def small_ops(x, ids):
    return [
        tf.math.unsorted_segment_sum(x, ids, 4),
        tf.linalg.cross(x[:, :3], x[:, 3:]),
        tf.math.xdivy(x, x + 2) + tf.math.xlog1py(x, x + 1.5),
        tf.math.cumulative_logsumexp(x, 1, reverse=True),
    ]


def record_all():
    seed("moving_parts")
    for name, switch in (("switches", tf.disable_control_flow_v2), ("functions", tf.enable_control_flow_v2)):
        switch()
        for row, signs in enumerate(([1, 1], [1, -1], [-1, 1])):
            record(
                f"data_branches_by_{name}_{row}",
                branches,
                uniform(2, 2, low=0.1) * np.float32(signs),
                np.int32(2 * row),
            )
    record("windows_at_run_time", windows, uniform(2, 12, 14, 3), np.int32([3, 5]), np.float32(0.375))
    record("projective_warps", warps, uniform(2, 6, 7, 2))
    boxes = np.float32([[1, 3, 13, 15], [-4, 14, 20, 2], [0, 0, 16, 16]]) / 16
    record("crops_at_run_time", crops, uniform(2, 8, 12, 2), boxes, np.int32([1, 0, 1]))
    record("sound_features", sound, uniform(64, 2))
    record("colour_spaces", colours, uniform(1, 4, 5, 3, low=0))
    record("small_ops", small_ops, uniform(4, 6), np.int32([2, 0, -1, 2]))
