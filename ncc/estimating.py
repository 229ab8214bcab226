"""The steps of `estimate`: plan a model, and then search for other plans that fit or are fast enough."""

from __future__ import annotations

import gc
import math
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

from ncc.blob import is_blob, rereadable, source_name
from ncc.compiler.errors import InternalError, NccError, UsageError
from ncc.compiler.frontends.model_file import ModelFile
from ncc.keywords import refuse_for_blob
from ncc.options import Options
from ncc.pipeline import Model, Pipeline, Planned, Progress, Source, collector_paused, quietly
from ncc.reports.estimate import Estimate, estimate_blob, estimate_plan, held_to, predicted
from ncc.reports.suggestions import Trial, suggest
from ncc.runtime.blob_files import read_blob

_BLOB_KEYWORDS = ("target", "streams", "memory", "shaves")  # the last chooses among the blobs of a superblob
_PLANNING_KEYWORDS = {"shaves", "slices", "streams", "memory"}  # no earlier step depends on these


class Planner:
    """Plans one model under changing options. It reads the file once, and optimises again only where it must."""

    def __init__(self, source: Source, steps: Pipeline) -> None:
        self.name = source_name(source, "model")
        self.steps = steps
        self._source = source
        self._latest: tuple[dict[str, Any], Model] | None = None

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
        try:
            steps = Pipeline(self.steps.options.changed(changes | {"calibrate": None}))  # sizes may change
            planned = steps.plan(self._optimized_with(changes, steps))
        except InternalError:
            raise
        except NccError:
            return None
        executable = planned.plan.executable
        return Trial(planned.ddr, len(executable.stages), predicted(executable, planned.plan.target).fps)

    def _optimized_with(self, changes: dict[str, Any], steps: Pipeline) -> Model:
        """Keep only the latest, since each holds a copy of the weights."""
        earlier = {keyword: value for keyword, value in changes.items() if keyword not in _PLANNING_KEYWORDS}
        if not earlier:
            return self._optimized
        if self._latest is None or self._latest[0] != earlier:
            self._latest = None
            self._latest = earlier, steps.optimize(steps.load(self._file))
        return self._latest[1]


@collector_paused()
def estimate_source(
    source: Source, options: Options, progress: Progress = quietly, fps: float | None = None
) -> Estimate:
    if fps is not None and (isinstance(fps, bool) or not isinstance(fps, Real) or not 0 < fps < math.inf):
        raise UsageError(f"--fps must be a number above 0, not {fps!r}")
    source = rereadable(source)
    if not is_blob(source):
        planner = Planner(source, Pipeline(options, progress))
        return estimate_planned(planner.plan(), planner, fps)
    refuse_for_blob(
        options.given, _BLOB_KEYWORDS, "estimate the model instead, or give only --target, --streams and --memory"
    )
    blob = read_blob(source, options.given.get("shaves"))
    return held_to(estimate_blob(source_name(source, "blob"), blob, options), fps)


def estimate_planned(planned: Planned, planner: Planner, fps: float | None = None) -> Estimate:
    estimate = held_to(estimate_plan(planner.name, planned.plan, planned.graph, planned.ddr), fps)
    if estimate.fits and estimate.fast_enough is not False:
        return estimate
    planner.steps.progress("Looking for what would do")
    return replace(estimate, suggestions=suggest(estimate, planned, planner.trial, planner.steps.options))
