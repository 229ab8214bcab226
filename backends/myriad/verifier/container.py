"""Rules for the file around the stages: its layout, its ports and the resources that it asks for."""

from __future__ import annotations

from ncc.backends.myriad.format import HEADER_BYTES, BlobPort, DataType, Format, Header, align, compact_strides
from ncc.backends.myriad.format.container import PREAMBLE
from ncc.backends.myriad.format.side_ports import SHAPE_SUFFIX, shape_ports
from ncc.backends.myriad.verifier.findings import Audit

_PORT_RECORD_BYTES = 24  # without the name and the shape


def check(audit: Audit, blob: bytes, header: Header) -> None:
    executable, chip = audit.executable, audit.chip
    audit.require(blob.startswith(PREAMBLE), "container", "the preamble is not the constant one")
    for end, start in (
        (HEADER_BYTES, header.inputs_offset),
        (header.inputs_offset + _list_bytes(executable.inputs, header.format), header.outputs_offset),
        (header.outputs_offset + _list_bytes(executable.outputs, header.format), header.stages_offset),
    ):
        padded = start == align(end) and not any(blob[end:start])
        audit.require(padded, "container", "each section must follow the last at a multiple of 64, after zeros")
    sizes = (header.constants_offset, header.file_bytes, header.bss_bytes)
    audit.require(all(size == align(size) for size in sizes), "container", "a size is not a multiple of 64")
    flags = (header.has_engine_stage, header.has_shave_stage, header.has_dma_stage)
    audit.require(flags == executable.stage_kinds, "container", "the header's flags do not match the stages")

    audit.require(
        1 <= header.shaves <= min(header.slices, chip.shaves) and header.slices <= chip.slices,
        "resources",
        f"{chip.name} cannot give {header.shaves} SHAVEs and {header.slices} CMX slices, with a slice for each SHAVE",
    )
    audit.require(chip.has_engine or not header.has_engine_stage, "resources", f"{chip.name} has no neural engine")

    audit.require(executable.outputs, "ports", "there is no output")
    audit.note(not executable.inputs, "ports", "there is no input, so a stick has nothing to start an inference")
    for ports in (executable.inputs, executable.outputs):
        end = 0
        for port in ports:
            audit.require(port.offset == align(end), "ports", "each port must follow the last at a multiple of 64")
            audit.require(port.strides == compact_strides(port.dtype, port.dims), "ports", "a port is not compact")
            audit.require(port.dtype != DataType.I8, "ports", "no stage computes on I8")
            is_stray = SHAPE_SUFFIX in port.name and port not in shape_ports(executable.outputs).values()
            audit.note(is_stray, "ports", "OpenVINO takes a port named with @shape for a dynamic shape")
            end = port.offset + port.size_bytes * executable.batch


def _list_bytes(ports: tuple[BlobPort, ...], version: Format) -> int:
    shapes = sum(8 * len(port.dims) if version.has_inline_shapes else 16 for port in ports)
    return shapes + sum(_PORT_RECORD_BYTES + len(version.name_field(port.name)) for port in ports)
