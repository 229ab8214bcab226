"""Published timings, each beside the vendor's blob of the same topology."""

from __future__ import annotations

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ncc.backends.myriad.cost.throughput import Workload
from ncc.backends.myriad.format import decode
from tools.fit_latency import topologies as t
from tools.image_sketch import Image, Sketch
from tools.vendor_oracle import Oracle

TIMINGS = Path(__file__).resolve().parents[1] / "data" / "published-timings.csv"


class Network(NamedTuple):
    """`device` and `model` name a row of the published timings. Networks that share a `build` are a family."""

    device: str
    model: str
    build: Callable[..., Image]
    arguments: tuple[Any, ...] = ()
    side: int = 224
    same: bool = False  # pads as TensorFlow does


NETWORKS = (
    Network("NCS2", "densenet-121", t.densenet, ((6, 12, 24, 16), 32)),
    Network("NCS2", "densenet-161", t.densenet, ((6, 12, 36, 24), 48)),
    Network("NCS2", "densenet-169", t.densenet, ((6, 12, 32, 32), 32)),
    Network("NCS2", "densenet-201", t.densenet, ((6, 12, 48, 32), 32)),
    Network("NCS2", "efficientnet-b0", t.efficientnet, (1, 1), same=True),
    Network("NCS2", "efficientnet-b0-pytorch", t.efficientnet, (1, 1)),
    Network("NCS2", "efficientnet-b5", t.efficientnet, (1.6, 2.2), 456, same=True),
    Network("NCS2", "googlenet-v1", t.googlenet, (False,)),
    Network("NCS2", "googlenet-v1-tf", t.googlenet, (True,), same=True),
    Network("NCS2", "googlenet-v3", t.inception_v3, (), 299),
    Network("NCS2", "googlenet-v4-tf", t.inception_v4, (), 299),
    Network("NCS2", "mobilenet-v1-0.25-128", t.mobilenet_v1, (0.25,), 128, same=True),
    Network("NCS2", "mobilenet-v1-0.50-160", t.mobilenet_v1, (0.5,), 160, same=True),
    Network("NCS2", "mobilenet-v1-0.50-224", t.mobilenet_v1, (0.5,), same=True),
    Network("NCS2", "mobilenet-v1-1.0-224", t.mobilenet_v1, (1, "Relu")),
    Network("NCS2", "mobilenet-v1-1.0-224-tf", t.mobilenet_v1, (1,), same=True),
    Network("NCS2", "mobilenet-v2-pytorch", t.mobilenet_v2, (1,)),
    Network("NCS2", "mobilenet-v2-1.0-224", t.mobilenet_v2, (1,), same=True),
    Network("NCS2", "mobilenet-v2-1.4-224", t.mobilenet_v2, (1.4,), same=True),
    Network("NCS2", "mobilenet-v3-large-1.0-224-tf", t.mobilenet_v3_large, same=True),
    Network("NCS2", "resnet-18-pytorch", t.resnet, ((2, 2, 2, 2), "basic")),
    Network("NCS2", "resnet-50-pytorch", t.resnet, ((3, 4, 6, 3), "bottleneck")),
    Network("NCS2", "se-resnet-101", t.resnet, ((3, 4, 23, 3), "excited")),
    Network("NCS2", "squeezenet1.0", t.squeezenet, (False,), 227),
    Network("NCS2", "squeezenet1.1", t.squeezenet, (True,), 227),
    Network("NCS2", "vgg16", t.vgg, (3,)),
    Network("NCS2", "vgg19", t.vgg, (4,)),
    Network("NCS2", "yolo-v2-tf", t.yolo_v2, (425,), 608),
    Network("NCS2", "yolo-v2-ava-0001", t.yolo_v2, (125,), 416),
    Network("NCS2", "resnet_v1_50 (TF-Slim)", t.resnet, ((3, 4, 6, 3), "slim")),
    Network("NCS2", "inception_v1 (TF-Slim)", t.googlenet, (True,), same=True),
    Network("NCS2", "inception_v3 (Caffe)", t.inception_v3, (), 299),
    Network("NCS2", "inception_v4 (Caffe)", t.inception_v4, (), 299),
    Network("NCS", "GoogLeNet (Caffe)", t.googlenet, (False,)),
    Network("NCS", "VGG16 (Keras)", t.vgg, (3,)),
    Network("NCS", "SqueezeNet v1.1 (Caffe)", t.squeezenet, (True,), 227),
    Network("NCS", "mobilenetv2-7 (ONNX model zoo)", t.mobilenet_v2, (1,)),
)


# Left out of the rates that this tool fits.
HELD_OUT = (
    Network("NCS2", "inception-resnet-v2-tf", t.inception_resnet_v2, (), 299),
    Network("RVC2", "Resnet18", t.resnet, ((2, 2, 2, 2), "basic")),
    Network("RVC2", "ResNet-50", t.resnet, ((3, 4, 6, 3), "bottleneck")),
    *(Network("RVC2", "YOLOv8s", t.yolo_v8, (32, 512, 1), side) for side in (416, 640)),
    *(Network("RVC2", "YOLOv8l", t.yolo_v8, (64, 512, 3), side) for side in (416, 640)),
)

# The sources do not give the ports' types. FP32 is OpenVINO's default, and a camera's pictures are U8.
_FP32_PORTS = {"input_type": "FP32", "output_type": "FP32"}
_CAMERA_SHARE = {
    "MYRIAD_NUMBER_OF_SHAVES": "8",
    "MYRIAD_NUMBER_OF_CMX_SLICES": "8",
    "MYRIAD_THROUGHPUT_STREAMS": "1",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "NCS": {"chip": "2", **_FP32_PORTS},
    "NCS2": _FP32_PORTS,
    "RVC2": {"input_type": "U8", "config": _CAMERA_SHARE},
}


class Sample(NamedTuple):
    network: Network
    mode: str  # throughput, latency or counters
    published: float  # frames a second for throughput, else milliseconds
    workload: Workload


def load_sample(network: Network, oracle: Oracle, cache: Path | None = None) -> Sample:
    with TIMINGS.open(newline="", encoding="utf-8") as file:
        (row,) = (
            row
            for row in csv.DictReader(file)
            if (row["kind"], row["device"], row["model"]) == ("network", network.device, network.model)
            and row["input"] in ("", f"1x3x{network.side}x{network.side}")
        )
    path = cache and cache / f"{network.device} {network.model} {network.side}.blob"
    if path and path.exists():
        blob = path.read_bytes()
    else:
        sketch = Sketch(network.side, same=network.same)
        model = sketch.serialize(network.build(sketch, *network.arguments))
        blob = oracle.compile(model, **_OPTIONS[network.device])
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(blob)
    return Sample(network, row["mode"], float(row["fps"] or row["latency_ms"]), Workload.of(decode(blob)[0]))
