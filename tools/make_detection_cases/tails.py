"""Tails alone, in more of TensorFlow's spellings. Their inputs are exact in fp16, and no two scores that pass tie."""

from functools import partial

import numpy as np
import tensorflow.compat.v1 as tf

from tools.make_detection_cases.drawing import Case
from tools.make_detection_cases.tensorflow_cases import (
    tf_clip_to_window,
    tf_pad_or_clip,
    tf_run,
    tf_sort_by_score,
    tf_write,
)

BOXES, CLASSES, OVERLAP, THRESHOLD, ROWS = 40, 9, 0.29, 0.6, 12
WINDOW = [0.0, 0.0, 1.0, 1.0]


def first(fields, count):
    return [tf.gather(field, tf.range(count)) for field in fields]


def pad_or_clip_by_a_branch(x):
    def pad():
        return tf.concat([x, tf.zeros(tf.concat([[ROWS - tf.shape(x)[0]], tf.shape(x)[1:]], 0), x.dtype)], 0)

    return tf.cond(tf.shape(x)[0] > ROWS, lambda: first([x], ROWS)[0], pad)


def filter_each_class(boxes, scores):
    """The Object Detection API of 2018: each class is filtered and clipped before its suppression."""
    parts = []
    for label, column in enumerate(tf.unstack(scores, axis=1)):
        passing = tf.reshape(tf.where(column > THRESHOLD), [-1])
        own, column = tf_clip_to_window(tf.gather(boxes, passing), WINDOW, tf.gather(column, passing))
        kept = tf.image.non_max_suppression(own, column, tf.minimum(ROWS, tf.shape(own)[0]), OVERLAP)
        column = tf.gather(column, kept)
        parts.append((tf.gather(own, kept), column, tf.zeros_like(column) + label))
    fields = tf_sort_by_score(*(tf.concat(field, 0) for field in zip(*parts)))
    return list(map(pad_or_clip_by_a_branch, fields))


def pad_each_class(boxes, scores):
    """The Object Detection API from 2019 on: each class is padded with scores of -1, and the counts are summed."""
    parts, total = [], 0
    for label, column in enumerate(tf.unstack(scores, axis=1)):
        kept, column = tf.image.non_max_suppression_with_scores(boxes, column, ROWS, OVERLAP, THRESHOLD)
        count = tf.shape(kept)[0]
        kept, column = (tf.concat([x, tf.zeros(ROWS - count, x.dtype)], 0) for x in (kept, column))
        column = tf.where(tf.range(ROWS) < count, column, -tf.ones(ROWS))
        parts.append((tf.gather(boxes, kept), column, tf.zeros_like(column) + label))
        total += count
    fields = tf_sort_by_score(*(tf.concat(field, 0) for field in zip(*parts)))
    return [tf_pad_or_clip(field, 3 * ROWS) for field in first(fields, tf.where(total < 30, total, 30))]


def boxes_for_each_class(boxes, scores):
    own = tf.stack([boxes + label / 4 for label in range(CLASSES)], 1)
    *fields, count = tf.image.combined_non_max_suppression(own[None], scores[None], 2, 99, OVERLAP, 0.9, True, False)
    return [tf_pad_or_clip(field[0, : count[0]], ROWS) for field in fields]


def masked_and_guarded(boxes, scores):
    """As the Keras ports of YOLO have it, with a branch for a picture in which nothing passes."""
    best = tf.reduce_max(scores, 1)
    fields = [tf.boolean_mask(x, best >= THRESHOLD) for x in (boxes, best, tf.cast(tf.argmax(scores, 1), tf.float32))]
    suppress = partial(tf.image.non_max_suppression, *fields[:2], 2 * ROWS, OVERLAP)
    kept = tf.cond(tf.size(fields[1]) > 0, suppress, lambda: tf.zeros([0], tf.int32))
    return [pad_or_clip_by_a_branch(tf.gather(field, kept)) for field in fields]


def padded_in_a_batch(boxes, scores):
    """As in KerasCV, then on sorted boxes with zeros among them, as in the Model Garden, and then without padding."""
    best, suppress = tf.reduce_max(scores, 2), tf.image.non_max_suppression_padded
    ranked, order = tf.nn.top_k(best, 30)
    holed = tf.gather(boxes, order, batch_dims=1) * np.float32(np.arange(30) % 3 > 0)[:, None]
    results = (
        suppress(boxes, best, 50, OVERLAP, THRESHOLD, pad_to_max_output_size=True),
        suppress(holed, -ranked, ROWS, OVERLAP, pad_to_max_output_size=True, sorted_input=True),
        suppress(boxes[0], best[0], 30, OVERLAP, 0.9),
    )
    return [field for result in results for field in result]


def record(case, feeds, build, variable=()):
    with tf.Graph().as_default():
        results = build(**{name: tf.placeholder(array.dtype, array.shape, name) for name, array in feeds.items()})
        names = [tf.identity(result, f"out{index}").op.name for index, result in enumerate(results)]
        path = tf_write(case, names)
    case.record(path.name, "", feeds, tf_run(path, feeds, names), [names[index] for index in variable], variable=True)


def in_a_loop(tail, boxes, scores):
    return tf.map_fn(lambda picture: tail(*picture), [boxes, scores], [tf.float32] * 3)


def read_text(scores, lengths):
    (labels,), totals = tf.nn.ctc_greedy_decoder(scores, lengths)
    return tf.sparse.to_dense(labels, -1), labels.indices, totals


def drawn(case):
    low = case.rng.integers(0, 12, (2, BOXES, 2))
    boxes = np.concatenate([low, low + case.rng.choice([2, 4], low.shape)], 2) / 16
    scores = case.rng.permutation(2 * BOXES * CLASSES).reshape(2, BOXES, CLASSES) / 1024 * [[[1]], [[0.5]]]
    return {"boxes": np.float32(boxes), "scores": np.float32(scores + 0.25)}


def tf_tails():
    tails = (filter_each_class, pad_each_class, boxes_for_each_class, masked_and_guarded)
    for tail, in_functions in zip(tails, (False, True, True, True)):
        (tf.enable_control_flow_v2 if in_functions else tf.disable_control_flow_v2)()
        case = Case(f"tf_{tail.__name__}", tail.__doc__ or "CombinedNonMaxSuppression, with boxes for each class.")
        record(case, drawn(case), partial(in_a_loop, tail))
    case = Case("tf_padded_suppression", "tf.image.non_max_suppression_padded, which is a function of loops.")
    record(case, drawn(case), padded_in_a_batch, variable=(4,))
    tf.disable_control_flow_v2()
    case = Case("tf_ctc", "CTCGreedyDecoder, whose sparse result is made dense.")
    feeds = {"scores": np.float32(case.rng.permutation(240).reshape(24, 2, 5) / 256), "lengths": np.int32([24, 15])}
    record(case, feeds, read_text, variable=(0, 1))
