"""The path from a model to a blob, in four steps whose results can be used again: load, optimise, plan, emit."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Unpack

from ncc.backends.myriad.ddr import Ddr
from ncc.backends.myriad.emitter import emit
from ncc.backends.myriad.format.description import Description
from ncc.backends.myriad.lowering import Lowered, lower, uses_engine
from ncc.backends.myriad.lowering.suppression import Shortcut, shortcuts
from ncc.backends.myriad.plan import Plan, StageOrigin
from ncc.backends.myriad.planner import plan
from ncc.backends.myriad.targets import Target
from ncc.backends.myriad.verifier import verify
from ncc.blob import Blob, rereadable
from ncc.compiler.errors import (
    DoesNotFitError,
    InternalError,
    ModelError,
    NccError,
    UnsupportedError,
    printable,
    quoted,
)
from ncc.compiler.frontends.formats import load_model, open_model
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.graph import Graph, Port
from ncc.compiler.ranges import Calibration, Evidence, first_norm
from ncc.compiler.records import NamedTuple, frozen
from ncc.describing import describe_inputs, suited_to, with_input_limits
from ncc.keywords import Keywords
from ncc.options import Options
from ncc.passes import optimize
from ncc.passes.preprocess import add_preprocessing, with_byte_outputs
from ncc.presets import Preset
from ncc.runtime.blob_files import is_archive, is_compiled, start_of
from ncc.runtime.files import write_atomically

Source = Path | bytes  # a model's file, or its content
Progress = Callable[[str], None]  # is told each step as it starts
Observer = Callable[[str, Graph], None]  # is shown the graph after each step, with the step's name

_BREACHES_SHOWN = 5
# Where a size that was fixed at export meets the new one.
_SIZE_BOUND = frozenset({"Reshape", "Concat", "ConcatV2", "Add", "AddV2", "Sub", "Mul"})
_FIXED_SIZE = "the model may suit only the input shape that it was exported with: give that one, or export it again"


@frozen
class Facts:
    """What is known of a model beside its graph. It holds no weights to speak of, and every step hands it on."""

    metadata: Mapping[str, str]  # as the model's file has it
    inputs: tuple[Port, ...]  # the model's own, before preprocessing
    weight_bytes: int
    description: Description  # what the blob will say of itself
    habits: Preset | None = None  # how the family of its head is usually fed
    shortcuts: tuple[Shortcut, ...] = ()  # where suppression can differ from the model's; known once it is planned
    first_norm: Graph | None = None  # the first layer alone, whose statistics show the range of the inputs
    reference: Graph | None = None  # the whole model before any rewrite, kept only to calibrate


class Model(NamedTuple):
    """A model as loaded or as optimised. Whoever keeps one keeps its weights alive."""

    graph: Graph
    facts: Facts

    @classmethod
    def of(cls, graph: Graph, metadata: Mapping[str, str]) -> Model:
        weight_bytes = sum(2 * value.size for value in graph.readers if value.data is not None)
        return cls(graph, Facts(metadata, graph.inputs, weight_bytes, Description()))


class Planned(NamedTuple):
    """All that `estimate` reports and `compile` encodes. It may overflow the device."""

    graph: Graph
    facts: Facts
    plan: Plan
    ddr: Ddr


class Compiled(NamedTuple):
    blob: Blob
    facts: Facts
    target: Target
    ddr: Ddr
    origins: tuple[StageOrigin, ...]  # one for each stage


class Exported(NamedTuple):
    """`compiled` is the blob in `content`, or of a superblob the one that DepthAI takes by default."""

    content: bytes
    compiled: Compiled
    options: Options
    is_superblob: bool


def quietly(*_: object) -> None:
    """The progress or the observer of a caller who wants none."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """A compile makes many small objects that live to its end. Scanning them makes time grow faster than the model."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Pipeline:
    """The steps, under one set of options. No step changes its argument, so any result can be used many times.

    A step lets go of its argument early. Nested calls therefore free the weights that a pass replaces.
    """

    def __init__(self, options: Options, progress: Progress = quietly, observe: Observer = quietly) -> None:
        self.options = options
        self.progress = progress
        folder = options.given.get("dump_passes")
        self._observe = _dumping(folder, observe) if folder else observe

    def open(self, source: Source) -> ModelFile:
        self.progress("Reading the model")
        source = rereadable(source)
        start, shown = (start_of(source), quoted(source)) if isinstance(source, Path) else (source, "the model")
        if is_compiled(start) and not is_archive(start):
            raise ModelError(f"{shown} is a compiled blob", fix="give the model that it was compiled from")
        return open_model(source, self.options.given.get("weights"))

    def load(self, file: ModelFile) -> Model:
        """Import the cut, the shapes and the head that the options ask for."""
        request = self.options.request
        try:
            loaded = load_model(file, request)
        except UnsupportedError as error:
            if not (request.input_shapes or request.image_size):
                raise
            refusals = (one._replace(fix=_FIXED_SIZE) if one.op_type in _SIZE_BOUND else one for one in error.refusals)
            raise UnsupportedError(refusals, error.weight_bytes) from None
        self._observe("import", loaded.graph)
        return self._with_head(Model.of(loaded.graph, loaded.metadata))

    def _with_head(self, model: Model) -> Model:
        choice, labels = self.options.head, self.options.given.get("labels", ())
        if choice == "none":
            return model
        from ncc.heads import find_head
        from ncc.runtime.results.port_heads import with_head

        found = find_head(model.graph, model.facts.metadata, choice, labels)
        if found is None:
            return model
        self._observe("head", found.graph)
        description = with_head(model.facts.description, found.head)
        return Model(found.graph, replace(model.facts, description=description, habits=found.habits))

    def preprocess(self, model: Model) -> Model:
        """Build the preprocessing in, which gives the graph the blob's ports and its meaning."""
        options, facts = suited_to(model.graph, self.options, model.facts.habits), model.facts
        description = replace(
            facts.description,
            target=options.target.name,
            inputs=describe_inputs(model.graph, facts.metadata, options),
        )
        graph = add_preprocessing(model.graph, options.preprocessing)
        if "output_type" in options.given:
            graph = with_byte_outputs(graph, options.given["output_type"])
        reference = graph if "calibrate" in options.given else None
        return Model(graph, replace(facts, description=description, first_norm=first_norm(graph), reference=reference))

    def optimize(self, model: Model) -> Model:
        """Preprocess, and run the passes. The result suits any share of the target's chip."""
        model = self.preprocess(model)
        handed, facts = [model.graph], model.facts  # through a list, so that no name holds the graph
        del model
        self._observe("preprocess", handed[0])
        self.progress("Optimising the graph")
        with _weighed(facts):
            return Model(optimize(handed.pop(), self.options.passes, self._observe), facts)

    def plan(self, optimized: Model, target: Target | None = None, kept: dict[bool, Lowered] | None = None) -> Planned:
        """Lower, and do all but pack the weights. `target` is another share of the same chip than the options'.

        Plans of one model that are given the same `kept` lower it, run its samples and round its weights only once.
        """
        target, is_shared = target or self.options.target, kept is not None
        kept = {} if kept is None else kept
        self.progress("Planning tiles and memory")
        with _weighed(optimized.facts):
            if (on_engine := uses_engine(optimized.graph, target)) not in kept:
                lowered = lower(optimized.graph, target, self._observe, self._evidence(optimized))
                kept[on_engine] = lowered._replace(rounded={} if is_shared else None)
            planned = plan(kept[on_engine]._replace(target=target))
        description = with_input_limits(optimized.facts.description, kept[on_engine].graph)
        description = replace(description, streams=self.options.given.get("streams"))
        planned = replace(planned, executable=planned.executable._replace(description=description))
        ddr = Ddr.of(planned.executable, planned.layout.header.file_bytes, target)
        facts = replace(optimized.facts, shortcuts=shortcuts(optimized.graph, target.chip))
        return Planned(optimized.graph, facts, planned, ddr)

    def _evidence(self, model: Model) -> Evidence:
        if "calibrate" not in self.options.given or model.facts.reference is None:
            return Evidence(model.facts.first_norm)
        from ncc.calibrating import calibration_inputs

        given = self.options.given["calibrate"]
        samples = calibration_inputs(given, model.graph, model.facts.description, self.progress)
        return Evidence(calibration=Calibration(samples, model.facts.reference))

    def emit(self, planned: Planned) -> Compiled:
        facts, target, ddr, origins = planned.facts, planned.plan.target, planned.ddr, planned.plan.origins
        if not ddr.fits:
            raise DoesNotFitError(f"the network needs {ddr.used_bytes:,} bytes, and does not fit {target.name}")
        self.progress("Packing the weights")
        data = emit(planned.plan)
        del planned

        self.progress("Verifying the blob")
        if breaches := [finding for finding in verify(data, target.chip) if finding.severity == "breach"]:
            title = f"the blob breaks {len(breaches)} of the firmware's rules, so it was not written"
            raise InternalError("\n  ".join([title, *map(str, breaches[:_BREACHES_SHOWN])]))
        return Compiled(Blob(data), facts, target, ddr, origins)


@collector_paused()
def compile_graph(graph: Graph, **options: Unpack[Keywords]) -> Blob:
    """Compile a graph that was built in memory. The options that choose a cut of a model have no effect."""
    steps = Pipeline(Options.of(options))
    return steps.emit(steps.plan(steps.optimize(Model.of(graph, {})))).blob


@contextmanager
def _weighed(facts: Facts) -> Iterator[None]:
    """Let a refusal say how heavy the model is, which is all that `estimate` can then report."""
    try:
        yield
    except UnsupportedError as error:
        error.weight_bytes = error.weight_bytes or facts.weight_bytes
        raise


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
