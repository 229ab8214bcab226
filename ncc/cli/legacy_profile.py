"""The table that `mvNCProfile` prints."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

from ncc.backends.myriad.cost.throughput import predict
from ncc.backends.myriad.cost.work import count
from ncc.backends.myriad.format import read_outline
from ncc.blob import rereadable
from ncc.compiling import fitting
from ncc.options import Options
from ncc.pipeline import Pipeline
from ncc.reports import wording
from ncc.reports.estimate import Estimate, estimate_plan
from ncc.reports.layers import macs_of
from ncc.reports.profile import Subject, measure
from ncc.runtime import Device
from ncc.runtime.samples import sample_for


def profile(model: Path, keywords: dict[str, Any], device_name: str | None) -> tuple[str, Estimate]:
    """Return the table, measured on the device if one is named, and the estimate."""
    content, steps = rereadable(model), Pipeline(Options.of(keywords))
    planned = steps.plan(steps.optimize(steps.load(steps.open(content))))
    plan = planned.plan
    stages_ms = tuple(stage.ms for stage in predict(plan.executable, plan.target.chip, plan.target.streams).stages)
    source = "estimated, not measured"
    if device_name is not None:
        blob = bytes(steps.emit(fitting(planned, content, steps)).blob)
        with Device.open(device_name) as device:
            subject = Subject(blob, plan.executable, None, plan.target.streams)
            report = measure(device, subject, sample_for(read_outline(blob), None).inputs)
            if report.measured_on_device:
                stages_ms = tuple(stage.measured_ms or 0.0 for stage in report.stages)
                source = f"measured on {device.name}"

    flops: dict[str, int] = defaultdict(int)
    for node in planned.graph.nodes:
        flops[node.name] += 2 * macs_of(node, with_zeros=True)
    times_ms: dict[str, float] = defaultdict(float)
    ddr_bytes: dict[str, int] = defaultdict(int)
    for origin, ms, counts in zip(plan.origins, stages_ms, count(plan.executable).stages):
        times_ms[origin.host.name] += ms
        ddr_bytes[origin.host.name] += counts.ddr_bytes
    rows: list[tuple[object, ...]] = [("#", "Name", "MFLOPs", "Bandwidth MB/s", "time(ms)")]
    for index, (name, ms) in enumerate(times_ms.items()):
        bandwidth = f"{ddr_bytes[name] / ms / 1e3:.1f}" if ms else "-"
        rows.append((index, name, f"{flops[name] / 1e6:.3f}", bandwidth, f"{ms:.3f}"))
    rows.append(("", "Total inference time", "", "", f"{sum(stages_ms):.3f}"))
    table = "\n".join([f"Detailed Per Layer Profile ({source})", *wording.table(rows, "><>>>")])
    return table, estimate_plan(model.name, plan, planned.graph, planned.ddr)
