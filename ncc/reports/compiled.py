"""What `ncc compile` says of the blob that it wrote."""

from __future__ import annotations

from pathlib import Path

from ncc.compiler.errors import printable
from ncc.describing import is_order_assumed
from ncc.options import Options
from ncc.pipeline import Compiled
from ncc.reports.feeding import feeding_lines
from ncc.reports.ports import port_lines
from ncc.reports.wording import counted, megabytes, size


def describe_compiled(compiled: Compiled, options: Options, output: Path) -> str:
    target, ddr = compiled.target, compiled.ddr
    share = f"{counted(target.shaves, 'SHAVE')}, {counted(target.slices, 'CMX slice')}"
    return "\n".join(
        [
            f"Wrote {printable(str(output))}: {size(ddr.blob_bytes)} for {target.name} ({target.chip.name}, {share})",
            *port_lines(compiled.blob),
            *feeding_lines(compiled.blob.description),
            *_assumed_order(compiled, options),
            f"  with {counted(ddr.streams, 'stream')} it needs {megabytes(ddr.used_bytes)} "
            f"of the {megabytes(ddr.limit_bytes)} available",
        ]
    )


def _assumed_order(compiled: Compiled, options: Options) -> list[str]:
    is_swapped = any(said.swap_rb for said in compiled.blob.description.inputs.values())
    if is_swapped and is_order_assumed(compiled.facts.metadata, options):
        return ["  assumed: the host sends RGB and the model wants BGR; if it is the other way, add --input-order bgr"]
    return []
