"""The path from a model to a blob: import, preprocess, optimise, plan, check the fit, emit, verify."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from ncc.backends.myriad.emitter import emit
from ncc.backends.myriad.format import encoded_size
from ncc.backends.myriad.plan import Plan, StageOrigin
from ncc.backends.myriad.planner import plan
from ncc.backends.myriad.targets import Target
from ncc.backends.myriad.verifier import verify
from ncc.blob import Blob, is_blob_file
from ncc.compiler.errors import DoesNotFitError, InternalError, ModelError, NccError, UnsupportedError, printable
from ncc.compiler.frontends.load import load_model
from ncc.compiler.graph import Graph, Port
from ncc.keywords import Keywords
from ncc.options import Options
from ncc.passes import optimize
from ncc.passes.preprocess import add_preprocessing
from ncc.reports.memory import Ddr
from ncc.runtime.files import write_atomically

if TYPE_CHECKING:
    from ncc.reports.estimate import Estimate

Progress = Callable[[str], None]  # is told each step as it starts
Observer = Callable[[str, Graph], None]  # is shown the graph after each step, with the step's name

_BREACHES_SHOWN = 5
# Where a size that was fixed at export meets the new one.
_SIZE_BOUND = frozenset({"Reshape", "Concat", "ConcatV2", "Add", "AddV2", "Sub", "Mul"})
_FIXED_SIZE = "the model may suit only the input shape that it was exported with: give that one, or export it again"


class Planned(NamedTuple):
    """All that `estimate` reports and `compile` encodes. `inputs` are the model's own, before preprocessing."""

    graph: Graph
    plan: Plan
    ddr: Ddr
    inputs: tuple[Port, ...]
    formulas: dict[str, str]  # what the model sees of each input that is preprocessed


class Compiled(NamedTuple):
    blob: Blob
    target: Target
    ddr: Ddr
    formulas: dict[str, str]
    origins: tuple[StageOrigin, ...]  # one for each stage


def quietly(*_: object) -> None:
    """The progress or the observer of a caller who wants none."""


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A compile makes many small objects that live to its end. Scanning them makes time grow faster than the model."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def plan_model(
    model: Path | Graph, options: Options, progress: Progress = quietly, observe: Observer = quietly
) -> Planned:
    """Do everything but pack the weights. The plan may overflow the device."""
    if options.dump_passes:
        observe = _dumping(options.dump_passes, observe)

    progress("Reading the model")
    graph = model if isinstance(model, Graph) else _load(model, options)
    observe("import", graph)
    inputs, formulas = graph.inputs, options.preprocessing.describe(graph)
    weight_bytes = sum(2 * value.size for value in graph.readers if value.data is not None)
    # Handed on through a list, so that no name here keeps the model's weights alive once a pass has replaced them.
    handed = [add_preprocessing(graph, options.preprocessing)]
    del graph
    observe("preprocess", handed[0])
    try:
        progress("Optimising the graph")
        graph = optimize(handed.pop(), options.passes, observe)
        progress("Planning tiles and memory")
        planned = plan(graph, options.target)
    except UnsupportedError as error:
        error.weight_bytes = error.weight_bytes or weight_bytes
        raise
    ddr = Ddr.of(planned.executable, encoded_size(planned.executable), options.target)
    return Planned(graph, planned, ddr, inputs, formulas)


@_collector_paused()
def compile_model(
    model: Path | Graph, options: Options, progress: Progress = quietly, observe: Observer = quietly
) -> Compiled:
    planned = plan_model(model, options, progress, observe)
    ddr, formulas, origins = planned.ddr, planned.formulas, planned.plan.origins
    if not ddr.fits:
        raise DoesNotFitError(_estimate(model, options, planned, progress).summary())

    progress("Packing the weights")
    data = emit(planned.plan)
    del planned

    progress("Verifying the blob")
    if breaches := [finding for finding in verify(data, options.target.chip) if finding.severity == "breach"]:
        title = f"the blob breaks {len(breaches)} of the firmware's rules, so it was not written"
        raise InternalError("\n  ".join([title, *map(str, breaches[:_BREACHES_SHOWN])]))
    return Compiled(Blob(data), options.target, ddr, formulas, origins)


def compile_graph(graph: Graph, **options: Unpack[Keywords]) -> Blob:
    """Compile a graph that was built in memory. The options that choose a cut of a model have no effect."""
    return compile_model(graph, Options.of(options)).blob


def estimate_model(model: Path | Graph, options: Options, progress: Progress = quietly) -> Estimate:
    return _estimate(model, options, plan_model(model, options, progress), progress)


def _load(path: Path, options: Options) -> Graph:
    if is_blob_file(path):
        raise ModelError(f"'{printable(str(path))}' is a compiled blob", fix="give the model that it was compiled from")
    try:
        return load_model(path, options.request).graph
    except UnsupportedError as error:
        if not (options.request.input_shapes or options.request.image_size):
            raise
        refusals = (each._replace(fix=_FIXED_SIZE) if each.op_type in _SIZE_BOUND else each for each in error.refusals)
        raise UnsupportedError(refusals, error.weight_bytes) from None


def _estimate(model: Path | Graph, options: Options, planned: Planned, progress: Progress) -> Estimate:
    from ncc.reports.estimate import estimate_plan
    from ncc.reports.suggestions import Trial, suggest

    def replan(changes: dict[str, Any]) -> Trial | None:
        gc.collect()  # the collector may be paused, and any cycle in the last trial would hold its weights
        try:
            trial = plan_model(model, options.changed(changes))
        except (ModelError, DoesNotFitError):
            return None
        return Trial(trial.ddr, len(trial.plan.executable.stages))

    name = model.name if isinstance(model, Path) else "graph"
    estimate = estimate_plan(name, planned.plan, planned.graph, planned.ddr)
    if estimate.fits:
        return estimate
    progress("Looking for what would fit")
    return replace(estimate, suggestions=suggest(estimate, planned, replan, options.request))


def _dumping(folder: Path, observe: Observer) -> Observer:
    from ncc.compiler.printer import format_graph

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NccError(f"cannot make the folder {printable(str(folder))}: {error.strerror}") from None
    numbers = count()

    def dump(name: str, graph: Graph) -> None:
        write_atomically(folder / f"{next(numbers):02}-{name}.txt", format_graph(graph).encode())
        observe(name, graph)

    return dump
