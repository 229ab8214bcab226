"""An estimate in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ncc.backends.myriad.ddr import Ddr
from ncc.backends.myriad.format.container import SIZE_LIMIT_BYTES
from ncc.compiler.errors import counted, printable, quoted
from ncc.reports.layers import Layer
from ncc.reports.wording import dims, megabytes, paragraphs, percent, rate, size, table

if TYPE_CHECKING:
    from ncc.reports.estimate import Estimate

_SHOWN = 5


def verdict(ddr: Ddr, target_name: str) -> str:
    """Say in one line what is needed, what is available, and the difference."""
    needs = f"needs {megabytes(ddr.used_bytes)} of the {megabytes(ddr.limit_bytes)} available on {target_name}"
    gap = f"{megabytes(abs(ddr.excess_bytes))} ({percent(abs(ddr.excess_bytes) / ddr.limit_bytes)})"
    if ddr.fits:
        return f"Fits: {needs}, with {gap} of headroom"
    if ddr.excess_bytes > 0:
        return f"Does not fit: {needs}, {gap} too much"
    return (
        f"Does not fit: {needs}, but one area takes {megabytes(ddr.largest_area_bytes)} "
        f"and a blob can address only {megabytes(SIZE_LIMIT_BYTES)}"
    )


def speed_verdict(fps: float, wanted_fps: float) -> str:
    """Say how the estimated rate stands to the one that the user wants."""
    if fps >= wanted_fps:
        return f"an estimated {rate(fps)} reaches the {wanted_fps:g} wanted"
    short = f"{rate(wanted_fps - fps)} ({percent(1 - fps / wanted_fps)}) short"
    return f"an estimated {rate(fps)} is {short} of the {wanted_fps:g} wanted"


def advice_title(estimate: Estimate) -> str:
    aims = [] if estimate.fits else ["fit"]
    aims += [f"reach {estimate.wanted_fps:g} fps"] if estimate.wanted_fps else []
    return f"What would {' and '.join(aims)}"


def link_remark(estimate: Estimate) -> str:
    if estimate.target.name == "oak":
        return "all on the chip: frames come from the camera, and sending results to the host is not counted"
    return f"{estimate.device_ms:,.1f} on the chip, {estimate.usb_ms:,.1f} on USB"


def kernel(layer: Layer) -> str:
    """Write a window as 3x3, or as 3x3/2 if it has a stride."""
    if not layer.kernel:
        return ""
    strides = layer.strides[:1] if len(set(layer.strides)) == 1 else layer.strides
    return "x".join(map(str, layer.kernel)) + ("" if strides == (1,) else "/" + "x".join(map(str, strides)))


def summary(estimate: Estimate) -> str:
    return paragraphs([estimate.verdict], _ddr(estimate), _suggestions(estimate))


def report(estimate: Estimate, every_layer: bool) -> str:
    if every_layer:
        layers = [_layers("Layers, in the order in which they start", estimate.layers, estimate)]
    else:
        slowest = sorted(estimate.layers, key=lambda layer: -layer.latency_ms)[:_SHOWN]
        heaviest = sorted(estimate.layers, key=lambda layer: -layer.weight_bytes)[:_SHOWN]
        layers = [_layers("Slowest layers", slowest, estimate)]
        if len(estimate.layers) > _SHOWN:
            layers.append(_layers("Heaviest layers", [layer for layer in heaviest if layer.weight_bytes], estimate))
    return paragraphs([summary(estimate)], _chip(estimate), _speed(estimate), *layers, _peak(estimate, every_layer))


def ddr_parts(estimate: Estimate) -> list[tuple[str, int, str]]:
    """Return the label, the bytes and a remark for each use of DDR."""
    ddr = estimate.ddr
    stages = counted(estimate.stages, "stage")
    ports = f"{size(ddr.input_bytes)} in + {size(ddr.output_bytes)} out"
    return [
        ("weights", ddr.weight_bytes, ""),
        ("program", ddr.blob_bytes - ddr.weight_bytes, f"{stages}; with the weights, a blob of {size(ddr.blob_bytes)}"),
        ("scratch", ddr.streams * ddr.scratch_bytes, f"{counted(ddr.streams, 'stream')} of {size(ddr.scratch_bytes)}"),
        ("queues", ddr.queue_bytes, f"{ddr.queue_depth} deep: {ports}"),
    ]


def allocation_remark(estimate: Estimate) -> str:
    assert estimate.scratch_peak
    bound = estimate.scratch_peak.live_bytes
    over = estimate.ddr.scratch_bytes - bound
    distance = f"{percent(over / max(bound, 1))} above" if over else "exactly"
    return f"The scratch is {distance} the {size(bound)} alive at its peak, below which no allocator can go."


def _ddr(estimate: Estimate) -> list[str]:
    ddr = estimate.ddr
    rows = [(label, size(size_bytes), remark) for label, size_bytes, remark in ddr_parts(estimate)]
    rows += [("needed", size(ddr.used_bytes), ""), ("available", megabytes(ddr.limit_bytes), ddr.limit_source)]
    return ["DDR", *table(rows, "<><")]


def _suggestions(estimate: Estimate) -> list[str]:
    lines = [f"  {printable(str(suggestion))}" for suggestion in estimate.suggestions]
    return [advice_title(estimate), *lines] if lines else []


def _chip(estimate: Estimate) -> list[str]:
    target = estimate.target
    rows = [
        ("SHAVEs", str(target.shaves)),
        (
            "CMX",
            f"{counted(target.slices, 'slice')}, {size(target.cmx_bytes)}; tensors use {size(target.cmx_used_bytes)}",
        ),
    ]
    if estimate.engine_mac_share is not None:
        rows.append(("engine", f"runs {percent(estimate.engine_mac_share)} of the MACs"))
    rows += [("note", note) for note in estimate.notes]
    return [f"{target.chip}, for each of {counted(target.streams, 'stream')}", *table(rows, "<<")]


def _speed(estimate: Estimate) -> list[str]:
    rows = [
        ("latency", f"{estimate.latency_ms:,.1f} ms", link_remark(estimate)),
        ("throughput", rate(estimate.fps), f"bound by {estimate.bound}"),
    ]
    return ["Speed (estimated, not measured)", *table(rows, "<><")]


def _layers(title: str, layers: Sequence[Layer], estimate: Estimate) -> list[str]:
    rows: list[tuple[str, ...]] = [("ms", "share", "bound", "weights", "scratch", "result", "kernel", "op", "layer")]
    for layer in layers:
        sizes = (size(size_bytes) if size_bytes else "-" for size_bytes in (layer.weight_bytes, layer.scratch_bytes))
        time = (f"{layer.latency_ms:,.2f}", percent(layer.latency_ms / (estimate.device_ms or 1)))
        form = ("x".join(map(str, layer.shape)) or "-", kernel(layer) or "-")
        rows.append((*time, layer.bound or "-", *sizes, *form, layer.op_type, layer.name))
    return [title, *table(rows, ">><>><<<<")] if layers else []


def _peak(estimate: Estimate, every_tensor: bool) -> list[str]:
    peak = estimate.scratch_peak
    if not peak:
        return []
    shown = peak.tensors if every_tensor else peak.tensors[:_SHOWN]
    rows = [(size(tensor.size_bytes), dims(tensor.shape), tensor.layer) for tensor in shown]
    if rest := peak.tensors[len(shown) :]:
        rows.append((size(sum(tensor.size_bytes for tensor in rest)), "", f"{len(rest)} more"))
    title = f"Alive at the scratch peak, in {quoted(peak.layer)}"
    return [title, *table(rows, "><<"), f"  {allocation_remark(estimate)}"]
