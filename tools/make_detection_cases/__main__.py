"""Write the models in tests/cases/detection, their reference tensors and cases.json. See the README there."""

import json
import warnings

import tensorflow.compat.v1 as tf

from tools.make_detection_cases.drawing import (
    HERE,
    ROWS,
)
from tools.make_detection_cases.onnx_cases import onnx_selected_indices, onnx_yolov7_end2end, onnx_yolov8_nms
from tools.make_detection_cases.tails import tf_tails
from tools.make_detection_cases.tensorflow_cases import (
    tf_combined_nms,
    tf_decaying_scores,
    tf_lite_postprocess,
    tf_object_detection_api,
)

CASES = [
    tf_object_detection_api,
    tf_lite_postprocess,
    tf_combined_nms,
    tf_decaying_scores,
    onnx_yolov8_nms,
    onnx_yolov7_end2end,
    onnx_selected_indices,
    tf_tails,
]


def main():
    warnings.simplefilter("ignore")
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_control_flow_v2()
    for make in CASES:
        with tf.Graph().as_default():
            make()
    (HERE / "cases.json").write_text("[\n" + ",\n".join(" " + json.dumps(row) for row in ROWS) + "\n]\n")
    print(f"{len(ROWS)} cases")


if __name__ == "__main__":
    main()
