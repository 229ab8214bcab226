"""`ncc estimate`: whether a network fits, where its memory goes, and how fast it should run."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ncc.backends.myriad.cost.throughput import Prediction, predict
from ncc.backends.myriad.cost.work import engine_share
from ncc.backends.myriad.ddr import Ddr
from ncc.backends.myriad.format import Area, Executable, decode
from ncc.backends.myriad.plan import Plan, PlannedTensor
from ncc.backends.myriad.targets import TARGETS, Target, resolve_target
from ncc.compiler.errors import BlobError
from ncc.compiler.graph import Graph
from ncc.options import Options
from ncc.reports import estimate_text, layers
from ncc.reports.cameras import camera_threads
from ncc.reports.detectors import untimed_notes
from ncc.reports.layers import Layer, ScratchPeak
from ncc.reports.report import Report
from ncc.reports.suggestions import Suggestion
from ncc.runtime.blob_files import BlobFile


@dataclass(frozen=True)
class Resources:
    """SHAVEs, slices and CMX bytes are each stream's."""

    name: str
    chip: str
    streams: int
    shaves: int
    slices: int
    cmx_bytes: int
    cmx_used_bytes: int


class Timeline(NamedTuple):
    """Where tensors lie, and when. `lifetimes` is off for a blob, which shows only what each stage touches."""

    bss: tuple[PlannedTensor, ...]
    cmx: tuple[PlannedTensor, ...]
    lifetimes: bool


@dataclass(frozen=True)
class Estimate(Report):
    """Memory figures are exact for the blob. Times come from a model, and are not measurements."""

    fits: bool
    verdict: str
    source: str
    target: Resources
    ddr: Ddr
    latency_ms: float
    fps: float
    bound: str
    device_ms: float
    usb_ms: float
    stages: int
    engine_mac_share: float | None
    scratch_peak: ScratchPeak | None
    suggestions: tuple[Suggestion, ...]
    layers: tuple[Layer, ...]
    timeline: Timeline = field(repr=False)
    notes: tuple[str, ...] = ()
    wanted_fps: float | None = None
    fast_enough: bool | None = None

    def __str__(self) -> str:
        return self.to_text()

    def to_text(self, *, layers: bool = False) -> str:
        """Word the report. With `layers` it lists every layer, and not only the costliest."""
        return estimate_text.report(self, every_layer=layers)

    def summary(self) -> str:
        """Word the verdict, the use of DDR and what would fit. `compile` refuses a network with this."""
        return estimate_text.summary(self)

    def to_html(self) -> str:
        """Return one page that needs no other file."""
        from ncc.reports.page import render

        return render(self)


def held_to(estimate: Estimate, fps: float | None) -> Estimate:
    """Return the report with a verdict on its speed too, if a rate is wanted."""
    if fps is None:
        return estimate
    speed = estimate_text.speed_verdict(estimate.fps, fps)
    verdict = (
        f"Too slow: {speed}. {estimate.verdict}"
        if estimate.fits and estimate.fps < fps
        else f"{estimate.verdict}; {speed}"
    )
    return replace(estimate, verdict=verdict, wanted_fps=float(fps), fast_enough=bool(estimate.fps >= fps))


def predicted(executable: Executable, target: Target) -> Prediction:
    """A camera's frames reach the network inside the chip."""
    return predict(executable, target.chip, target.streams, over_usb=target.name != "oak")


def estimate_plan(source: str, plan: Plan, graph: Graph, ddr: Ddr) -> Estimate:
    prediction = predicted(plan.executable, plan.target)
    details = _Details(
        layers.planned_layers(plan, graph, prediction),
        layers.planned_engine_share(plan, graph),
        layers.scratch_peak(plan),
        Timeline(plan.bss, plan.cmx, lifetimes=True),
    )
    return _estimate(source, plan.executable, plan.target, ddr, prediction, details)


def estimate_blob(source: str, blob: BlobFile, options: Options) -> Estimate:
    """A blob fixes its SHAVEs and slices. Its target and streams are the user's, or else those that it names."""
    executable, constants = decode(blob.data)
    said, given = blob.outline.description, options.given
    is_for_first_stick = executable.format is TARGETS["ncs"].chip.format and not executable.stage_kinds[0]
    likely = "ncs" if is_for_first_stick else options.target.name
    wanted = TARGETS[given.get("target", said.target if said.target in TARGETS else likely)]
    if executable.stage_kinds[0] and not wanted.chip.has_engine:
        raise BlobError(f"the blob uses the neural engine, which {wanted.chip.name} lacks", fix="leave out --target")
    shaves, slices = executable.shaves, executable.slices
    if not 1 <= shaves <= min(slices, wanted.chip.shaves) or slices > wanted.chip.slices:
        raise BlobError(
            f"the blob asks for {shaves} SHAVEs and {slices} CMX slices, which {wanted.chip.name} cannot give"
        )
    target = resolve_target(wanted.name, shaves, slices, given.get("streams", said.streams), given.get("memory"))
    prediction = predicted(executable, target)
    bss, cmx = (layers.touched_memory(executable, area) for area in (Area.BSS, Area.CMX))
    details = _Details(
        layers.stage_layers(executable, prediction),
        engine_share(executable, constants),
        None,
        Timeline(bss, cmx, lifetimes=False),
    )
    report = _estimate(source, executable, target, Ddr.of(executable, len(blob.data), target), prediction, details)
    notes = []
    if said.target not in TARGETS and "target" not in given:
        notes.append("the blob does not name its target; see --target and --streams")
    if executable.format is not wanted.chip.format:
        notes.append(f"the blob has format {executable.format}, and {wanted.name} runs {wanted.chip.format}")
    return replace(report, notes=(*notes, *report.notes))


class _Details(NamedTuple):
    layers: tuple[Layer, ...]
    engine_mac_share: float | None
    scratch_peak: ScratchPeak | None
    timeline: Timeline


def _estimate(
    source: str, executable: Executable, target: Target, ddr: Ddr, prediction: Prediction, details: _Details
) -> Estimate:
    cmx_used_bytes = layers.covered_bytes(details.timeline.cmx)
    return Estimate(
        fits=ddr.fits,
        verdict=estimate_text.verdict(ddr, target.name),
        source=source,
        target=Resources(
            target.name,
            target.chip.name,
            target.streams,
            target.shaves,
            target.slices,
            target.cmx_bytes,
            cmx_used_bytes,
        ),
        ddr=ddr,
        latency_ms=prediction.latency_ms,
        fps=prediction.fps,
        bound=prediction.bound,
        device_ms=prediction.device_ms,
        usb_ms=prediction.usb_ms,
        stages=len(executable.stages),
        suggestions=(),
        notes=(*camera_threads(target), *untimed_notes(executable)),
        **details._asdict(),
    )
