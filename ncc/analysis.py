"""The steps of `check`, `inspect` and `profile`, which a plain compile never loads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ncc.backends.myriad.format import decode
from ncc.blob import is_blob_file
from ncc.compiler.errors import BlobError, InputError, UsageError, printable
from ncc.compiler.frontends.formats import describe_model, open_model
from ncc.compiler.graph import Graph
from ncc.compiling import compile_model
from ncc.options import Options
from ncc.pipeline import Progress, quietly
from ncc.reports.check import Check, check_outputs
from ncc.reports.inspection import BlobInspection, ModelInspection, inspect_blob, inspect_model
from ncc.reports.profile import Subject
from ncc.reports.seeded_input import seeded_inputs
from ncc.runtime import Device
from ncc.runtime.blob_files import read_blob
from ncc.runtime.device import SIMULATOR
from ncc.runtime.ports import Inputs, only_input
from ncc.runtime.samples import Feed, read_sample


def inspect_file(path: Path, stages: bool) -> BlobInspection | ModelInspection:
    if is_blob_file(path):
        return inspect_blob(path.name, read_blob(path), stages)
    summary = describe_model(open_model(path))
    if stages:
        raise UsageError("--stages lists a blob, and this is a model", fix="compile it, and inspect the blob")
    return inspect_model(path.name, summary)


def check_model(
    path: Path,
    options: Options,
    given: str | os.PathLike[str] | Inputs | None,
    device_name: str,
    progress: Progress = quietly,
) -> Check:
    graphs: dict[str, Graph] = {}

    def keep(step: str, graph: Graph) -> None:
        graphs["model" if step == "preprocess" else "optimized"] = graph

    blob = compile_model(path, options, progress, keep).blob

    inputs: Inputs
    if given is None:
        inputs, source = seeded_inputs(blob.inputs, graphs["model"], options)
    elif isinstance(given, str | os.PathLike):
        inputs, source = read_sample(given, Feed(blob.inputs, blob.description)).inputs, printable(os.fspath(given))
    else:
        inputs, source = given, "the given input"
    if not isinstance(inputs, Mapping):
        inputs = {only_input(blob.inputs, "one array").name: inputs}

    progress("Running the blob")
    with Device.open(device_name) as device:
        found = device.load(blob).infer(inputs)
        place = "the simulator" if device.name == SIMULATOR else printable(device.name)

    progress("Running the model in float32")
    arrays = {port.name: np.reshape(inputs[port.name], port.value.shape) for port in graphs["model"].inputs}
    for name, array in arrays.items():
        if np.isnan(array).any():  # NaN would agree with NaN, and the check would pass on nothing
            raise InputError(f"input '{printable(name)}' holds NaN, which leaves nothing to compare")
    return check_outputs(graphs["model"], graphs["optimized"], arrays, found, place, source)


def profile_subject(path: Path, model: Path | None, options: dict[str, Any], progress: Progress) -> Subject:
    """`path` is a blob, which `model` may name the layers of, or it is a model to compile."""
    if model is None and path.is_file() and not is_blob_file(path):
        return _compiled_subject(path, options, progress)
    blob = read_blob(path)[0]
    executable = decode(blob)[0]
    if model is None:
        if unused := sorted(options.keys() - {"streams"}):
            raise UsageError(f"a blob is already compiled, so the option {unused[0]} needs --model")
        return Subject(blob, executable, None, options.get("streams"))
    compiled = _compiled_subject(model, options, progress)
    if compiled.executable.stages != executable.stages:
        raise BlobError(
            f"{printable(str(path))} does not have the stages that ncc makes of {printable(str(model))}",
            fix="give the options that it was compiled with, or profile the model itself",
        )
    return compiled._replace(blob=blob)


def _compiled_subject(model: Path, keywords: dict[str, Any], progress: Progress) -> Subject:
    compiled = compile_model(model, Options.of(keywords), progress)
    blob = bytes(compiled.blob)
    layers = tuple((origin.host.name, origin.host.op_type) for origin in compiled.origins)
    return Subject(blob, decode(blob)[0], layers, compiled.target.streams)
