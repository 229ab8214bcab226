"""Running a model in its own framework, and saving its input and outputs beside it."""

import os

import numpy as np


def tensorflow():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    return tf


def onnx_session(model):
    """`model` is a path as a string, or a model's bytes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options)


def record(path, feed, outputs):
    arrays = {f"in:{name}": value for name, value in feed.items()}
    arrays.update({f"out:{name}": value for name, value in outputs.items()})
    assert all(np.isfinite(value).all() for value in arrays.values()), path
    np.savez(path.with_suffix(".npz"), **arrays)


def record_tf(path, feed, outputs):
    tf = tensorflow().compat.v1
    config = tf.ConfigProto()  # with its optimizers on, TensorFlow holds many more copies of the weights
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        fetches = {name: f"{name}:0" for name in outputs}
        record(path, feed, session.run(fetches, {f"{name}:0": value for name, value in feed.items()}))


def record_onnx(path, x):
    session = onnx_session(str(path))
    feed = {session.get_inputs()[0].name: x}
    record(path, feed, dict(zip((port.name for port in session.get_outputs()), session.run(None, feed))))
