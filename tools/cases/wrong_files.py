"""Files that are no usable model, and the frozen form of the Keras model among them."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf

from tools.cases.recording import DATA, Tf, wrong_file


def keras_files():
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    c = Tf(
        "tf_keras_frozen",
        "A Keras model frozen the TensorFlow 2 way, with an unknown batch, FusedBatchNormV3, "
        "UpSampling2D, Conv2DTranspose and Dropout.",
    )
    layers = tf2.keras.layers
    tf2.keras.backend.clear_session()
    model = tf2.keras.Sequential(
        [
            layers.InputLayer((8, 12, 3)),
            layers.Conv2D(6, 3, 2, "same"),
            layers.BatchNormalization(),
            layers.Activation("swish"),
            layers.UpSampling2D(),
            layers.SeparableConv2D(4, 3, activation="relu"),
            layers.Dropout(0.3),
            layers.Conv2DTranspose(2, 3, 2, "same"),
            layers.Flatten(),
            layers.Dense(5),
        ],
        name="net",
    )
    model.set_weights(
        [
            c.uniform(w.shape, 0.3, 1) if w.ndim == 1 else c.kernel(w.shape, np.prod(w.shape[:-1]) / 4)
            for w in model.get_weights()
        ]
    )
    function = tf2.function(lambda x: model(x), autograph=False).get_concrete_function(tf2.TensorSpec([None, 8, 12, 3]))
    c.feeds["x"] = c.uniform([1, 8, 12, 3])
    c.save("Identity", graph_def=convert_variables_to_constants_v2(function).graph.as_graph_def())

    with tempfile.TemporaryDirectory() as folder:
        module = tf2.Module()
        module.kernel = tf2.Variable(c.kernel((3, 3, 3, 4), 27))
        module.run = tf2.function(
            lambda x: tf.nn.conv2d(x, module.kernel, [1, 1, 1, 1], "SAME"),
            autograph=False,
            input_signature=[tf2.TensorSpec([1, 8, 6, 3])],
        )
        tf2.saved_model.save(module, f"{folder}/saved", module.run)
        wrong_file(
            "wrong_saved_model",
            "saved_model.pb",
            Path(folder, "saved/saved_model.pb").read_bytes(),
            ["SavedModel", "variables"],
            "The saved_model.pb of a SavedModel, without the folder that holds its weights.",
        )


def damaged_files():
    wrong_file(
        "wrong_empty",
        "wrong_zero_bytes.pb",
        b"",
        ["empty"],
        "No bytes, which protobuf accepts as a graph with no nodes.",
    )
    for label, source in {"tf": "tf_flatten_dense.pb", "onnx": "onnx_yolo_focus.onnx"}.items():
        data = (DATA / source).read_bytes()
        wrong_file(
            f"wrong_truncated_{label}",
            "wrong_cut_short" + Path(source).suffix,
            data[: len(data) * 3 // 5],
            ["truncated"],
            f"The first three fifths of {source}.",
        )
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'5e' * 32}\nsize 13978564\n"
    wrong_file(
        "wrong_lfs_pointer", "wrong_pointer.onnx", pointer.encode(), ["LFS"], "A Git LFS pointer in place of the model."
    )
    page = '\n\n<!DOCTYPE html>\n<html lang="en"><head><title>model.pb</title></head>'
    page += "<body>Sign in to download</body></html>\n"
    wrong_file(
        "wrong_html", "wrong_web_page.pb", page.encode(), ["HTML"], "A download page saved in place of the model."
    )
