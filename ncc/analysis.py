"""The steps of `estimate`, `check` and `inspect`, which a plain compile never loads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ncc import pipeline
from ncc.blob import is_blob_file
from ncc.compiler.errors import InputError, UsageError, printable
from ncc.compiler.frontends.load import describe_model
from ncc.compiler.graph import Graph
from ncc.keywords import option_name
from ncc.options import Options
from ncc.pipeline import Progress, quietly
from ncc.reports.check import Check, check_outputs
from ncc.reports.estimate import Estimate, estimate_blob
from ncc.reports.inspection import BlobInspection, ModelInspection, inspect_blob, inspect_model
from ncc.reports.seeded_input import seeded_inputs
from ncc.runtime import Device
from ncc.runtime.device import SIMULATOR
from ncc.runtime.network import read_blob
from ncc.runtime.ports import Inputs, only_input
from ncc.runtime.tensor_files import read_inputs

_BLOB_KEYWORDS = ("target", "streams", "memory")


def estimate_source(source: Path | bytes, options: Options, progress: Progress = quietly) -> Estimate:
    if isinstance(source, Path) and not is_blob_file(source):
        return pipeline.estimate_model(source, options, progress)
    if late := [keyword for keyword in options.given if keyword not in _BLOB_KEYWORDS]:
        raise UsageError(
            f"a blob is already compiled, so {option_name(late[0])} cannot change it",
            fix="estimate the model instead, or give only --target, --streams and --memory",
        )
    name = source.name if isinstance(source, Path) else "blob"
    return estimate_blob(name, read_blob(source)[0], options.target, options.given.get("streams"))


def inspect_file(path: Path, stages: bool) -> BlobInspection | ModelInspection:
    if is_blob_file(path):
        return inspect_blob(path.name, read_blob(path)[0], stages)
    summary = describe_model(path)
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

    blob = pipeline.compile_model(path, options, progress, keep).blob

    inputs: Inputs
    if given is None:
        inputs, source = seeded_inputs(blob.inputs, graphs["model"], options)
    elif isinstance(given, str | os.PathLike):
        inputs, source = read_inputs(given, blob.inputs), printable(os.fspath(given))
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
