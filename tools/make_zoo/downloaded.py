"""The trained networks that are downloaded. Only their inputs and outputs are made here."""

import numpy as np

from tools.make_zoo.pictures import luma, nchw, picture
from tools.make_zoo.recording import record_onnx, record_tf

FILES = (
    *("deeplab_v3_mnv2.pb", "facemask_ssd.pb", "fsrcnn_x2.pb", "pose_cpm.pb"),
    *("ppocr_v4_det.onnx", "sinet_320.onnx", "ultraface_rfb_320.onnx", "yunet_n_320.onnx"),
)


def deeplab_v3_mnv2(out):
    feed = {"ImageTensor": picture("astronaut", 513, 513).astype(np.uint8)}
    record_tf(out / "deeplab_v3_mnv2.pb", feed, ["SemanticProbabilities", "SemanticPredictions"])


def facemask_ssd(out):
    outputs = ["loc_branch_concat_1/concat", "cls_branch_concat_1/concat"]
    record_tf(out / "facemask_ssd.pb", {"data_1": picture("astronaut", 260, 260) / 255}, outputs)


def fsrcnn_x2(out):
    feed = {"IteratorGetNext": luma(picture("astronaut", 180, 320))}
    record_tf(out / "fsrcnn_x2.pb", feed, ["NCHW_output"])


def pose_cpm(out):
    outputs = ["Convolutional_Pose_Machine/stage_5_out"]
    record_tf(out / "pose_cpm.pb", {"image": picture("astronaut", 192, 192)}, outputs)


def ppocr_v4_det(out):
    record_onnx(out / "ppocr_v4_det.onnx", nchw(picture("page", 320, 640) / 127.5 - 1))


def sinet_320(out):
    record_onnx(out / "sinet_320.onnx", nchw((picture("astronaut", 320, 320)[..., ::-1] - 112) / 64 / 255))


def ultraface_rfb_320(out):
    record_onnx(out / "ultraface_rfb_320.onnx", nchw((picture("astronaut", 240, 320) - 127) / 128))


def yunet_n_320(out):
    record_onnx(out / "yunet_n_320.onnx", nchw(picture("astronaut", 320, 320)[..., ::-1]))
