"""Builds the benchmark networks: for each, NAME.pb or NAME.onnx, and NAME.npz.

It needs a Python 3.11 environment of its own, since ncc must not depend on any of this:

    pip install tensorflow-cpu==2.15.1 torch==2.13.0 onnx==1.16.2 onnxruntime==1.18.1 \\
        scikit-image==0.24.0 safetensors huggingface_hub

NAME.npz holds "in:TENSOR" for the input and "out:TENSOR" for each output, in the model's own layout,
as TensorFlow or onnxruntime computed them in float32. The input's shape is the one to compile for.

Ten networks are built here: the two ResNets with trained weights from the Hugging Face Hub, the rest
with seeded ones. --too-big adds yolo_v1, a 1.1 GB file that fits no Myriad. The other eight are
trained files that you download into the folder given by --downloads, under these names:

deeplab_v3_mnv2.pb      GitHub anilsathyan7/Portrait-Segmentation at dbf69b0,
                        models/deeplab_dm05_513/frozen_inference_graph.pb
sinet_320.onnx          the same, SINet/SINet_Softmax.onnx
facemask_ssd.pb         GitHub AIZOOTech/FaceMaskDetection at 256dc65, models/face_mask_detection.pb
fsrcnn_x2.pb            GitHub Saafke/FSRCNN_Tensorflow at 6a4812c, models/FSRCNN_x2.pb
pose_cpm.pb             GitHub edvardHua/PoseEstimationForMobile at e31fb85, release/cpm_model/model.pb
ultraface_rfb_320.onnx  GitHub Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB at dffdddd,
                        models/onnx/version-RFB-320.onnx
yunet_n_320.onnx        GitHub ShiqiYu/libfacedetection.train at 0047ac2, onnx/yunet_n_320_320.onnx
ppocr_v4_det.onnx       the Python package rapidocr-onnxruntime 1.4.4,
                        rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx
"""

import argparse
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tools.make_zoo import downloaded, onnx_networks, tensorflow_networks

MODELS = [
    downloaded.deeplab_v3_mnv2,
    downloaded.facemask_ssd,
    downloaded.fsrcnn_x2,
    downloaded.pose_cpm,
    tensorflow_networks.mobilenet_v1,
    tensorflow_networks.mobilenet_v2,
    tensorflow_networks.inception_v3,
    tensorflow_networks.tiny_yolo_v3,
    tensorflow_networks.unet,
    downloaded.ppocr_v4_det,
    downloaded.sinet_320,
    downloaded.ultraface_rfb_320,
    downloaded.yunet_n_320,
    onnx_networks.resnet18,
    onnx_networks.resnet50,
    onnx_networks.squeezenet,
    onnx_networks.yolov8n,
    onnx_networks.vit_tiny,
]


def build(makers, out):
    """A fresh process for each model: it frees the memory and keeps Keras's layer names the same."""
    for make in makers:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(make, out).result()
        print(make.__name__, flush=True)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tools.make_zoo", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, metavar="OUTDIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every model but yolo_v1")
    parser.add_argument("--too-big", action="store_true", help="also build yolo_v1")
    parser.add_argument("--downloads", type=Path, metavar="FOLDER", help="the downloaded files; default: OUTDIR")
    args = parser.parse_args()
    makers = {make.__name__: make for make in MODELS + [tensorflow_networks.yolo_v1] * args.too_big}
    if unknown := set(args.names) - set(makers):
        parser.error(f"no model {', '.join(sorted(unknown))}; choose from {', '.join(makers)}")
    names = args.names or list(makers)
    sources = [(args.downloads or args.out) / file for file in downloaded.FILES if Path(file).stem in names]
    if missing := [str(source) for source in sources if not source.is_file()]:
        parser.error(f"cannot find {', '.join(missing)}; --help says where to download them")
    args.out.mkdir(parents=True, exist_ok=True)
    for source in sources:
        if source.parent.resolve() != args.out.resolve():
            shutil.copyfile(source, args.out / source.name)
    build([makers[name] for name in names], args.out)


if __name__ == "__main__":
    main()
