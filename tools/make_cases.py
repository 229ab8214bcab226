"""Write the models in tests/cases/data, their reference tensors and cases.json. See the README there."""

import tensorflow.compat.v1 as tf

from tools.cases import (
    onnx_models,
    recording,
    reported_files,
    reported_formulas,
    tensorflow_graphs,
    tensorflow_layers,
    wrong_files,
)

GROUPS = (
    tensorflow_layers.tf_upsampling,
    tensorflow_layers.tf_joins,
    tensorflow_graphs.tf_inputs,
    tensorflow_graphs.tf_refusals,
    tensorflow_graphs.tf_clutter,
    tensorflow_layers.tf_layers,
    onnx_models.onnx_new_ops,
    onnx_models.onnx_exports,
    wrong_files.keras_files,
    wrong_files.damaged_files,  # cuts short the files that earlier groups wrote
    reported_formulas.squares_beyond_fp16,
    reported_formulas.logarithms_and_exponentials,
    reported_formulas.indices_in_floats,
    reported_formulas.large_terms_that_cancel,
    reported_formulas.sampling_positions,
    reported_files.camera_inputs,
    reported_files.unusual_onnx,
    reported_files.unusual_tensorflow,
    reported_files.messages,
)


def main():
    tf.logging.set_verbosity(tf.logging.ERROR)
    for group in GROUPS:
        group()
    recording.write_index()


if __name__ == "__main__":
    main()
