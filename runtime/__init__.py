"""Run blobs on Neural Compute Sticks, or on the simulator.

    with Device.open() as device:  # Device.open("sim") needs no hardware
        network = device.load("model.blob")
        outputs = network.infer({"input": image})

The names here load on first use, and USB and the simulator only when a device of that kind is opened.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ncc.runtime.device import Device
    from ncc.runtime.network import Network
    from ncc.runtime.pictures import PreparedPicture, prepare_picture
    from ncc.runtime.pool import Pool
    from ncc.runtime.ports import Port
    from ncc.runtime.results.decoding import decode_results
    from ncc.runtime.results.drawing import draw_results
    from ncc.runtime.results.results import ClassScore, Detection, Keypoint, Results

__all__ = [
    "ClassScore",
    "Detection",
    "Device",
    "Keypoint",
    "Network",
    "Pool",
    "Port",
    "PreparedPicture",
    "Results",
    "decode_results",
    "draw_results",
    "prepare_picture",
]

_HOMES = {
    "ClassScore": "results.results",
    "Detection": "results.results",
    "Device": "device",
    "Keypoint": "results.results",
    "Network": "network",
    "Pool": "pool",
    "Port": "ports",
    "PreparedPicture": "pictures",
    "Results": "results.results",
    "decode_results": "results.decoding",
    "draw_results": "results.drawing",
    "prepare_picture": "pictures",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ncc.runtime' has no attribute {name!r}")
    return getattr(import_module(f"ncc.runtime.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
