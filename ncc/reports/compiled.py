"""What `ncc compile` says of the blob that it wrote."""

from __future__ import annotations

from pathlib import Path

from ncc.compiler.errors import counted, printable
from ncc.compiler.frontends.model_file import NORMALIZATION_KEY
from ncc.compiler.graph import DType
from ncc.describing import is_order_assumed
from ncc.options import Options
from ncc.pipeline import Compiled, Exported
from ncc.reports.cameras import camera_threads
from ncc.reports.detectors import shortcut_lines
from ncc.reports.feeding import byte_warnings, feeding_lines
from ncc.reports.heads import head_lines
from ncc.reports.ports import port_lines
from ncc.reports.wording import megabytes, size

_USUAL = "  that is {}; --preprocess, --mean, --scale, --input-order and --resize change it"
_RAW = "  the model sees values from 0 to 255; if it was trained on others, give --preprocess, --mean or --scale"
_NO_HEAD = "  head: none recognised, so the outputs are the model's own"


def describe_exported(exported: Exported, output: Path) -> str:
    compiled, options = exported.compiled, exported.options
    target, ddr = compiled.target, compiled.ddr
    share = f"{counted(target.shaves, 'SHAVE')}, {counted(target.slices, 'CMX slice')}"
    needs = f"with {counted(ddr.streams, 'stream')}"
    if exported.is_superblob:
        share, needs = "1 to 16 SHAVEs", f"{needs} of {counted(target.shaves, 'SHAVE')}"
    written = f"{printable(str(output))}: {size(len(exported.content))}"
    return "\n".join(
        [
            f"Wrote {written} for {target.name} ({target.chip.name}, {share})",
            *port_lines(compiled.blob),
            *choice_lines(compiled, options),
            *_assumed_order(compiled, options),
            f"  {needs} it needs {megabytes(ddr.used_bytes)} of the {megabytes(ddr.limit_bytes)} available",
            *(f"  {call}" for call in camera_threads(target) if not exported.is_superblob),
            *_node_lines(compiled),
        ]
    )


def compile_warnings(compiled: Compiled) -> list[str]:
    return [*byte_warnings(compiled.blob), *shortcut_lines(compiled.facts.shortcuts)]


def choice_lines(compiled: Compiled, options: Options) -> list[str]:
    """Say which head and which preprocessing the blob has, and what of that the user did not choose."""
    description = compiled.blob.description
    lines = [*(head_lines(description) or [_NO_HEAD] * (options.head == "auto")), *feeding_lines(description)]
    if not description.head or options.given.keys() & {"preprocess", "mean", "scale"}:
        return lines
    facts = compiled.facts
    if facts.habits:
        source = "what its file records" if NORMALIZATION_KEY in facts.metadata else "usual for its family"
        return [*lines, _USUAL.format(source)]
    return [*lines, _RAW] if all(port.value.dtype is DType.FLOAT for port in facts.inputs) else lines


def _node_lines(compiled: Compiled) -> list[str]:
    if compiled.target.name != "oak" or not compiled.blob.description.head:
        return []
    from ncc.depthai.settings import node_settings

    node, *calls = node_settings(compiled.blob) or [""]
    return ["", f"In DepthAI 2, give a .blob to a {node}, and call", *(f"  {call}" for call in calls)] if node else []


def _assumed_order(compiled: Compiled, options: Options) -> list[str]:
    is_swapped = any(said.swap_rb for said in compiled.blob.description.inputs.values())
    if is_swapped and not compiled.facts.habits and is_order_assumed(compiled.facts.metadata, options):
        return ["  assumed: the host sends RGB and the model wants BGR; if it is the other way, add --input-order bgr"]
    return []
