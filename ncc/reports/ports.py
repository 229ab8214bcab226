"""A blob's ports in words."""

from __future__ import annotations

from ncc.blob import Blob
from ncc.reports.wording import dims, table

TYPE_NAMES = {"float16": "fp16", "float32": "fp32", "uint8": "u8", "int32": "s32", "int8": "i8"}
_LAYOUTS = {"NCHW": "planar (NCHW)", "NHWC": "interleaved (NHWC)", "HWC": "interleaved (HWC)"}


def port_lines(blob: Blob) -> list[str]:
    rows = [
        (role, port.name, dims(port.shape), TYPE_NAMES[port.dtype.name], _LAYOUTS.get(port.layout, "row-major"))
        for role, ports in (("input", blob.inputs), ("output", blob.outputs))
        for port in ports
    ]
    return table(rows, "<<<<<")
