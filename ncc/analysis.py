"""The steps of `inspect` and `profile`, which a plain compile never loads."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ncc.backends.myriad.format import Outline, decode
from ncc.blob import is_blob, is_model, rereadable, source_name
from ncc.compiler.errors import BlobError, UsageError, printable
from ncc.compiler.frontends.formats import describe_model, open_model
from ncc.compiling import compile_model
from ncc.keywords import refuse_for_blob
from ncc.options import Options
from ncc.pipeline import Progress, Source
from ncc.reports.inspection import BlobInspection, ModelInspection, inspect_blob, inspect_model
from ncc.reports.profile import Subject
from ncc.runtime.blob_files import read_blob


def inspect_source(source: Source, stages: bool, weights: Path | None = None) -> BlobInspection | ModelInspection:
    source = rereadable(source)
    if is_blob(source):
        if weights:
            raise UsageError("a blob holds its own weights", fix="leave out -w")
        return inspect_blob(source_name(source, "blob"), read_blob(source), stages)
    summary = describe_model(open_model(source, weights))
    if stages:
        raise UsageError("--stages lists a blob, and this is a model", fix="compile it, and inspect the blob")
    return inspect_model(source_name(source, "model"), summary)


def profile_subject(path: Path, model: Path | None, options: dict[str, Any], progress: Progress) -> Subject:
    """`path` is a blob, which `model` may name the layers of, or it is a model to compile."""
    source = rereadable(path)
    if model is None and is_model(source):
        return _compiled_subject(source, options, progress)
    blob, outline = read_blob(source, options.get("shaves"))
    executable = decode(blob)[0]
    if model is None:
        refuse_for_blob(options, ("streams", "shaves"), fix="leave it out: it needs --model")
        return Subject(blob, executable, None, options.get("streams"))
    compiled = _compiled_subject(model, _stated_options(outline) | options, progress)
    if compiled.executable.stages != executable.stages:
        raise BlobError(
            f"{printable(str(path))} does not have the stages that ncc makes of {printable(str(model))}",
            fix="give the options that it was compiled with, or profile the model itself",
        )
    return compiled._replace(blob=blob)


def _stated_options(outline: Outline) -> dict[str, Any]:
    """The name of an archive or a superblob chose these, so the user has never typed them."""
    said = outline.description
    camera = {"target": "oak", "shaves": outline.header.shaves} if said.target == "oak" else {}
    return camera | ({"head": "auto"} if said.head else {})


def _compiled_subject(model: Source, keywords: dict[str, Any], progress: Progress) -> Subject:
    compiled = compile_model(model, Options.of(keywords), progress)
    blob = bytes(compiled.blob)
    layers = tuple((origin.host.name, origin.host.op_type) for origin in compiled.origins)
    return Subject(blob, decode(blob)[0], layers, compiled.target.streams)
