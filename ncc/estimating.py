"""The steps of `estimate`: plan a model, and then plan it in other ways in search of one that fits."""

from __future__ import annotations

import gc
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ncc.blob import is_blob_file
from ncc.compiler.errors import DoesNotFitError, ModelError, UsageError
from ncc.compiler.frontends.model_file import ModelFile
from ncc.keywords import option_name
from ncc.options import Options
from ncc.pipeline import Model, Pipeline, Planned, Progress, Source, collector_paused, quietly
from ncc.reports.estimate import Estimate, estimate_blob, estimate_plan
from ncc.reports.suggestions import Trial, suggest
from ncc.runtime.blob_files import read_blob

_BLOB_KEYWORDS = ("target", "streams", "memory", "shaves")  # the last chooses among the blobs of a superblob
_PLANNING_KEYWORDS = {"shaves", "slices", "streams", "memory"}  # no earlier step depends on these


class Planner:
    """Plans one model under changing options. It reads the file once, and optimises again only where it must."""

    def __init__(self, source: Source, steps: Pipeline) -> None:
        self.name = source.name if isinstance(source, Path) else "model"
        self.steps = steps
        self._source = source

    @cached_property
    def _file(self) -> ModelFile:
        return self.steps.open(self._source)

    @cached_property
    def _optimized(self) -> Model:
        return self.steps.optimize(self.steps.load(self._file))

    def plan(self) -> Planned:
        return self.steps.plan(self._optimized)

    def trial(self, changes: dict[str, Any]) -> Trial | None:
        gc.collect()  # the collector is paused, and any cycle in the last trial would hold its weights
        steps = Pipeline(self.steps.options.changed(changes))
        try:
            is_reusable = changes.keys() <= _PLANNING_KEYWORDS
            planned = steps.plan(self._optimized if is_reusable else steps.optimize(steps.load(self._file)))
        except (ModelError, DoesNotFitError):
            return None
        return Trial(planned.ddr, len(planned.plan.executable.stages))


@collector_paused()
def estimate_source(source: Path | bytes, options: Options, progress: Progress = quietly) -> Estimate:
    if isinstance(source, Path) and not is_blob_file(source):
        planner = Planner(source, Pipeline(options, progress))
        return estimate_planned(planner.plan(), planner)
    if late := [keyword for keyword in options.given if keyword not in _BLOB_KEYWORDS]:
        raise UsageError(
            f"a blob is already compiled, so {option_name(late[0])} cannot change it",
            fix="estimate the model instead, or give only --target, --streams and --memory",
        )
    name = source.name if isinstance(source, Path) else "blob"
    blob = read_blob(source, options.given.get("shaves"))
    return estimate_blob(name, blob.data, options.target, options.given.get("streams"))


def estimate_planned(planned: Planned, planner: Planner) -> Estimate:
    estimate = estimate_plan(planner.name, planned.plan, planned.graph, planned.ddr)
    if estimate.fits:
        return estimate
    planner.steps.progress("Looking for what would fit")
    return replace(estimate, suggestions=suggest(estimate, planned, planner.trial, planner.steps.options.request))
