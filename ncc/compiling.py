"""One compile from end to end. A network that does not fit is refused with what would."""

from __future__ import annotations

from ncc.blob import rereadable
from ncc.compiler.errors import DoesNotFitError
from ncc.options import Options
from ncc.pipeline import Compiled, Observer, Pipeline, Planned, Progress, Source, collector_paused, quietly


@collector_paused()
def compile_model(
    source: Source, options: Options, progress: Progress = quietly, observe: Observer = quietly
) -> Compiled:
    source, steps = rereadable(source), Pipeline(options, progress, observe)
    return steps.emit(fitting(steps.plan(steps.optimize(steps.load(steps.open(source)))), source, steps))


def fitting(planned: Planned, source: Source, steps: Pipeline) -> Planned:
    """Return the plan if it fits. Only a refusal reads the model again, so that no compile holds its file."""
    if planned.ddr.fits:
        return planned
    from ncc.estimating import Planner, estimate_planned

    planner = Planner(source, Pipeline(steps.options.changed({}), steps.progress))
    raise DoesNotFitError(estimate_planned(planned, planner).summary())
