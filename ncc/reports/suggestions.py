"""What would make a network fit, or reach a rate. Every option offered here has been planned, and found to do so."""

from __future__ import annotations

import shlex
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from ncc.backends.myriad.ddr import Ddr
from ncc.backends.myriad.format import DataType
from ncc.backends.myriad.format.container import SIZE_LIMIT_BYTES
from ncc.compiler.errors import quoted
from ncc.compiler.graph import Port
from ncc.compiler.numerics import ceil_div
from ncc.options import Options
from ncc.pipeline import Planned
from ncc.reports.changes import AS_BYTES, Change, Sizes, one_item, other_shares
from ncc.reports.feeding import constant_warnings
from ncc.reports.wording import dims, megabytes, percent, rate, size

if TYPE_CHECKING:
    from ncc.reports.estimate import Estimate


class Trial(NamedTuple):
    ddr: Ddr
    stages: int
    fps: float


# Plans the network again with some options changed. None if it then cannot be compiled.
Replan = Callable[[dict[str, Any]], Trial | None]

_MOST_SIZES_PLANNED = 10
_MOST_SIZES_INTERPOLATED = 4
_MOST_SIZES_REFUSED = 3
_ENOUGH_STAGES_PLANNED = 25_000  # planning takes time in step with them
_LEAST_GAIN = 0.01  # for which one more change is worth making


@dataclass(frozen=True)
class Suggestion:
    """`flags` go on the command line, and `options` to `ncc.compile`. Advice to change the model has neither."""

    text: str
    flags: tuple[str, ...] = ()
    options: dict[str, Any] | None = None
    used_bytes: int | None = None
    fps: float | None = None

    @property
    def outcome(self) -> str:
        if self.used_bytes is None or self.fps is None:
            return self.text
        return f"{self.text}; needs {megabytes(self.used_bytes)}, gives {rate(self.fps)}"

    def __str__(self) -> str:
        return f"{shlex.join(self.flags)}: {self.outcome}" if self.flags else self.text


class _Tried(NamedTuple):
    """`load` is how many times too large or too slow the network then is. Up to 1, it will do."""

    change: Change
    trial: Trial
    load: float


class _Search:
    """Plans trials. Once one will do and the work passes a bound it plans no more, so an answer comes in seconds."""

    def __init__(self, estimate: Estimate, replan: Replan, options: Options) -> None:
        self._replan, self._given = replan, options.given
        self._wanted_fps = estimate.wanted_fps or 0
        self._stages = 0
        self._has_answer = False
        self.unchanged = self._judged(Change(), Trial(estimate.ddr, estimate.stages, estimate.fps))

    @property
    def is_over(self) -> bool:
        return self._has_answer and self._stages > _ENOUGH_STAGES_PLANNED

    def start_afresh(self) -> None:
        self._stages, self._has_answer = 0, False

    def plan(self, change: Change) -> _Tried | None:
        trial = None if self.is_over else self._replan(change.spelt(self._given)[1])
        return trial and self._judged(change, trial)

    def suggestion(self, tried: _Tried) -> Suggestion:
        flags, options = tried.change.spelt(self._given)
        return Suggestion(", ".join(tried.change.texts), flags, options, tried.trial.ddr.used_bytes, tried.trial.fps)

    def _judged(self, change: Change, trial: Trial) -> _Tried:
        ddr = trial.ddr
        sizes = ddr.used_bytes / ddr.limit_bytes, ddr.largest_area_bytes / (SIZE_LIMIT_BYTES - 1)
        tried = _Tried(change, trial, max(*sizes, self._wanted_fps / trial.fps))
        self._stages += trial.stages
        self._has_answer |= tried.load <= 1
        return tried


def suggest(estimate: Estimate, planned: Planned, replan: Replan, options: Options) -> tuple[Suggestion, ...]:
    """Changes that keep the model's results come first, alone or else combined, and then smaller pictures."""
    ports = (*planned.facts.inputs, *planned.graph.outputs)
    if estimate.ddr.weight_bytes >= min(estimate.ddr.limit_bytes, SIZE_LIMIT_BYTES):  # no option makes them smaller
        return (_what_to_shrink(estimate, ports),)
    search = _Search(estimate, replan, options)
    found, nearest = _at_full_size(_levers(estimate, planned, options), search)
    if images := [port for port in planned.facts.inputs if port.value.rank == 4]:
        if not any(tried.change.shapes for tried in found):  # a batch is better made smaller than its pictures
            search.start_afresh()
        sizes = Sizes(images, by_size_flag="input_size" in options.given)
        combined = None if found or not nearest.change.texts else _largest_size(nearest, sizes, search)
        alone = _largest_size(search.unchanged, sizes, search)
        is_larger = combined and (not alone or _size_of(combined.change) != _size_of(alone.change))
        found += filter(None, [combined if is_larger else None, alone])
    suggestions = [search.suggestion(tried) for tried in found]
    if not estimate.fits:
        suggestions.append(_what_to_shrink(estimate, ports))
    if estimate.fast_enough is False and not found:
        suggestions.append(_what_to_speed_up(estimate, search.suggestion(nearest)))
    return tuple(suggestions)


def _levers(estimate: Estimate, planned: Planned, options: Options) -> list[list[Change]]:
    """Return each kind of change that may help, with its alternatives. The cheapest to plan again comes last."""
    batch, facts = one_item(planned.facts.inputs), planned.facts
    pictures = [port for port in planned.plan.executable.inputs if len(port.dims) == 4]
    floats = [port.name for port in pictures if port.dtype in (DataType.FP16, DataType.FP32)]
    takes_bytes = floats and not constant_warnings(facts.description, floats)
    shares = list(other_shares(options, for_speed=estimate.wanted_fps is not None))
    return [lever for lever in ([batch] if batch else [], [AS_BYTES] if takes_bytes else [], shares) if lever]


def _at_full_size(levers: Sequence[Sequence[Change]], search: _Search) -> tuple[list[_Tried], _Tried]:
    """Return the single changes that will do, or else the shortest such combination, and the nearest trial of all."""
    nearest = search.unchanged
    choices = [list(filter(None, choice)) for choice in product(*([None, *lever] for lever in levers))]
    for count in range(1, len(levers) + 1):
        changes = [sum(choice, Change()) for choice in choices if len(choice) == count]
        tried = list(filter(None, map(search.plan, changes)))
        if enough := [each for each in tried if each.load <= 1]:
            return _best_of_each_kind(enough), nearest
        best = min(tried, key=lambda each: each.load, default=nearest)
        nearest = best if best.load < nearest.load * (1 - _LEAST_GAIN) else nearest
    return [], nearest


def _best_of_each_kind(enough: Sequence[_Tried]) -> list[_Tried]:
    """Of trials that differ only in their share of the chip, keep the fastest."""
    kinds: dict[tuple[bool, bool], list[_Tried]] = {}
    for tried in enough:
        kinds.setdefault((not tried.change.shapes, "input_type" in tried.change.keywords), []).append(tried)
    return [max(kinds[kind], key=lambda tried: tried.trial.fps) for kind in sorted(kinds)]


def _largest_size(start: _Tried, sizes: Sizes, search: _Search) -> _Tried | None:
    """Search the sizes of the picture's proportions. The load grows nearly in step with area, so few are planned."""
    left, ddr = sizes.smaller(), start.trial.ddr
    low, high = (0, ddr.weight_bytes / ddr.limit_bytes), (sizes.height * sizes.width, start.load)
    best = None
    refused = 0
    for attempt in range(_MOST_SIZES_PLANNED):
        if not left or refused == _MOST_SIZES_REFUSED or search.is_over:
            break
        area = low[0] + (high[0] - low[0]) * (1 - low[1]) / max(high[1] - low[1], 1e-9)
        index = max(bisect_right(left, area, key=lambda size: size[0] * size[1]) - 1, 0)
        if attempt >= _MOST_SIZES_INTERPOLATED:  # the schedule changes somewhere here, and the load jumps with it
            index = len(left) // 2
        height, width = left[index]
        tried = search.plan(sizes.resized(start.change, height, width))
        if tried is None:
            refused += 1
            del left[index]
        elif tried.load <= 1:
            best, low, left = tried, (height * width, tried.load), left[index + 1 :]
        else:
            high, left = (height * width, tried.load), left[:index]
    return best


def _size_of(change: Change) -> object:
    return change.size or change.shapes


def _what_to_speed_up(estimate: Estimate, nearest: Suggestion) -> Suggestion:
    text = "no option was found to be enough"
    if nearest.flags:
        text += f"; the nearest is {shlex.join(nearest.flags)}, with {rate(nearest.fps or 0)}"
    if estimate.bound == "USB":
        sent = estimate.ddr.input_bytes + estimate.ddr.output_bytes
        return Suggestion(f"{text}; each inference waits for USB, over which it sends {size(sent)}")
    layer = max(estimate.layers, key=lambda layer: layer.latency_ms)
    share = percent(layer.latency_ms / estimate.device_ms)
    return Suggestion(f"{text}; the slowest layer is {quoted(layer.name, layer.op_type)}, with {share} of the time")


def _what_to_shrink(estimate: Estimate, ports: Sequence[Port]) -> Suggestion:
    """Blame the largest of the weights, the scratch and the queues."""
    ddr = estimate.ddr
    scratch_bytes = ddr.streams * ddr.scratch_bytes
    if ddr.blob_bytes >= max(scratch_bytes, ddr.queue_bytes) or ddr.blob_bytes >= ddr.limit_bytes:
        excess = max(ddr.excess_bytes, ddr.blob_bytes - SIZE_LIMIT_BYTES + 1)
        if heavy := [layer for layer in estimate.layers if layer.weight_bytes]:
            layer = max(heavy, key=lambda layer: layer.weight_bytes)
            name, weight = quoted(layer.name, layer.op_type), megabytes(layer.weight_bytes)
            if excess < layer.weight_bytes:
                return Suggestion(f"shrink {name} by {_part(excess, layer.weight_bytes)} of its {weight} of weights")
            return Suggestion(f"shrink the network by {_part(excess, ddr.used_bytes)}; {name} is heaviest, at {weight}")
    if scratch_bytes >= ddr.queue_bytes and estimate.scratch_peak:
        excess = max(ceil_div(ddr.excess_bytes, ddr.streams), ddr.scratch_bytes - SIZE_LIMIT_BYTES + 1)
        tensor = estimate.scratch_peak.tensors[0]
        cut = _part(excess, ddr.scratch_bytes) if excess < ddr.scratch_bytes else "as much as you can"
        return Suggestion(
            f"shrink each stream's scratch by {cut}, starting with {quoted(tensor.layer, tensor.op_type)}: "
            f"its {dims(tensor.shape)} result takes {megabytes(tensor.size_bytes)}"
        )
    excess = max(ddr.excess_bytes, ddr.largest_area_bytes - SIZE_LIMIT_BYTES + 1)
    port = max(ports, key=lambda port: port.value.size)
    return Suggestion(
        f"shrink the network by {_part(excess, ddr.used_bytes)}, starting with its port {quoted(port.name)} "
        f"{dims(port.value.shape)}: the queues hold every port {ddr.queue_depth} times"
    )


def _part(part_bytes: int, whole_bytes: int) -> str:
    return f"{megabytes(part_bytes)} ({percent(part_bytes / whole_bytes)})"
