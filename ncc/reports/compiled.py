"""What `ncc compile` says of the blob that it wrote."""

from __future__ import annotations

from pathlib import Path

from ncc.compiler.errors import printable
from ncc.pipeline import Compiled
from ncc.reports.ports import port_lines
from ncc.reports.wording import counted, megabytes, quoted, size


def describe_compiled(compiled: Compiled, output: Path) -> str:
    target, ddr = compiled.target, compiled.ddr
    share = f"{counted(target.shaves, 'SHAVE')}, {counted(target.slices, 'CMX slice')}"
    return "\n".join(
        [
            f"Wrote {printable(str(output))}: {size(ddr.blob_bytes)} for {target.name} ({target.chip.name}, {share})",
            *port_lines(compiled.blob),
            *(f"  of {quoted(name)}, {formula}" for name, formula in compiled.facts.formulas.items()),
            f"  with {counted(ddr.streams, 'stream')} it needs {megabytes(ddr.used_bytes)} "
            f"of the {megabytes(ddr.limit_bytes)} available",
        ]
    )
