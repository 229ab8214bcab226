"""The network that `ncc run` runs: a compiled one as it is, or a model compiled on the spot."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from ncc.blob import is_model, rereadable
from ncc.cli import terminal
from ncc.cli.model_options import model_options
from ncc.cli.run_outputs import RunOutput
from ncc.compiler.errors import UsageError
from ncc.keywords import OPTIONS, refuse_for_blob
from ncc.runtime.blob_files import BlobFile, read_blob
from ncc.runtime.ports import output_area
from ncc.runtime.results.port_heads import chosen_head, with_head

_FOR_BLOBS = ("head", "labels", "input_order", "resize", "shaves")


def blob_to_run(arguments: argparse.Namespace, files: list[Path], output: RunOutput | None) -> BlobFile:
    """A model gets a head for pictures, unless its own tensors are to be saved."""
    keywords = model_options(arguments)
    has_limits = (arguments.min_score, arguments.max_overlap) != (None, None)
    needs_head = "labels" in keywords or has_limits or bool(output and output.draws)
    if needs_head and keywords.get("head") == "none":
        raise UsageError("--head none leaves no results to name, to filter or to draw")
    source = rereadable(arguments.source)
    if is_model(source):
        has_pictures = any(file.suffix.lower() not in (".npz", ".npy") for file in files)
        wants_head = needs_head or (has_pictures and not (output and output.holds_tensors))
        blob = _compiled(source, {"head": "auto" if wants_head else None} | keywords)
        return _with_chosen_head(blob, {}) if needs_head else blob
    refuse_for_blob(keywords, _FOR_BLOBS, fix="run the model")
    blob = read_blob(source, keywords.get("shaves"))
    return _with_chosen_head(blob, keywords) if needs_head or "head" in keywords else blob


def _compiled(model: Path | bytes, keywords: dict[str, Any]) -> BlobFile:
    from ncc.compiling import compile_model
    from ncc.options import Options
    from ncc.reports.compiled import choice_lines

    options = Options.of(keywords)
    with terminal.progress() as progress:
        compiled = compile_model(model, options, progress)
    print("compiled the model", *choice_lines(compiled, options), sep="\n", file=sys.stderr)
    return read_blob(compiled.blob)


def _with_chosen_head(blob: BlobFile, keywords: dict[str, Any]) -> BlobFile:
    outline = blob.outline
    labels = OPTIONS["labels"].form.check(keywords["labels"]) if "labels" in keywords else ()
    head = chosen_head(outline.description, output_area(outline).ports, keywords.get("head", "auto"), labels)
    return blob._replace(outline=outline._replace(description=with_head(outline.description, head)))
