"""`ncc estimate`: whether a network fits, where its memory goes, and how fast it should run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ncc.backends.myriad.cost.throughput import Prediction, predict
from ncc.backends.myriad.cost.work import engine_share
from ncc.backends.myriad.ddr import Ddr
from ncc.backends.myriad.format import Area, Executable, decode
from ncc.backends.myriad.plan import Plan, PlannedTensor
from ncc.backends.myriad.targets import Target, resolve_target
from ncc.compiler.errors import BlobError
from ncc.compiler.graph import Graph
from ncc.reports import estimate_text, layers
from ncc.reports.layers import Layer, ScratchPeak
from ncc.reports.report import Report
from ncc.reports.suggestions import Suggestion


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


def estimate_plan(source: str, plan: Plan, graph: Graph, ddr: Ddr) -> Estimate:
    prediction = predict(plan.executable, plan.target.chip, plan.target.streams)
    details = _Details(
        layers.planned_layers(plan, prediction),
        layers.planned_engine_share(plan, graph),
        layers.scratch_peak(plan),
        Timeline(plan.bss, plan.cmx, lifetimes=True),
    )
    return _estimate(source, plan.executable, plan.target, ddr, prediction, details)


def estimate_blob(source: str, blob: bytes, wanted: Target, streams: int | None) -> Estimate:
    """A blob fixes its SHAVEs and slices. Its chip, its streams and the memory are the user's to say."""
    executable, constants = decode(blob)
    if executable.stage_kinds[0] and not wanted.chip.has_engine:
        raise BlobError(f"the blob uses the neural engine, which {wanted.chip.name} lacks", fix="leave out --target")
    shaves, slices = executable.shaves, executable.slices
    if not 1 <= shaves <= min(slices, wanted.chip.shaves) or slices > wanted.chip.slices:
        raise BlobError(
            f"the blob asks for {shaves} SHAVEs and {slices} CMX slices, which {wanted.chip.name} cannot give"
        )
    target = resolve_target(wanted.name, shaves, slices, streams, wanted.ddr_bytes)
    prediction = predict(executable, target.chip, target.streams)
    bss, cmx = (layers.touched_memory(executable, area) for area in (Area.BSS, Area.CMX))
    details = _Details(
        layers.stage_layers(executable, prediction),
        engine_share(executable, constants),
        None,
        Timeline(bss, cmx, lifetimes=False),
    )
    return _estimate(source, executable, target, Ddr.of(executable, len(blob), target), prediction, details)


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
        **details._asdict(),
    )
