"""A blob's ports in words."""

from __future__ import annotations

from ncc.backends.myriad.format import read_outline
from ncc.backends.myriad.format.side_ports import NMS_REPORT
from ncc.blob import Blob
from ncc.reports.wording import dims, table
from ncc.runtime.ports import Port, output_area

TYPE_NAMES = {"float16": "fp16", "float32": "fp32", "uint8": "u8", "int32": "s32", "int8": "i8"}
_LAYOUTS = {"NCHW": "planar (NCHW)", "NHWC": "interleaved (NHWC)", "HWC": "interleaved (HWC)"}


def port_lines(blob: Blob) -> list[str]:
    side_ports = output_area(read_outline(bytes(blob))).side_ports
    rows = [
        (role, port.name, dims(port.shape), TYPE_NAMES[port.dtype.name], _content(port, port in side_ports))
        for role, ports in (("input", blob.inputs), ("output", (*blob.outputs, *side_ports)))
        for port in ports
    ]
    return table(rows, "<<<<<")


def _content(port: Port, is_side_port: bool) -> str:
    if not is_side_port:
        return _LAYOUTS.get(port.layout, "row-major")
    return "whether suppression reached a bound" if port.name == NMS_REPORT else "how much of that output is in use"
