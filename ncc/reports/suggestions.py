"""What would make a network fit. Every option offered here has been planned, and found to fit."""

from __future__ import annotations

import shlex
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ncc.backends.myriad.ddr import Ddr
from ncc.backends.myriad.format.container import SIZE_LIMIT_BYTES
from ncc.backends.myriad.targets import MYRIAD_X, SLICE_BYTES
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.graph import DType, Port, Shape
from ncc.compiler.numerics import ceil_div
from ncc.keywords import flag_of
from ncc.reports.wording import counted, dims, megabytes, percent, quoted

if TYPE_CHECKING:
    from ncc.pipeline import Planned
    from ncc.reports.estimate import Estimate


class Trial(NamedTuple):
    ddr: Ddr
    stages: int


# Plans the network again with some options changed. None if it then cannot be compiled.
Replan = Callable[[dict[str, Any]], Trial | None]

_ALL_CMX_BYTES = MYRIAD_X.slices * SLICE_BYTES
_MOST_SIZES_PLANNED = 10
_MOST_SIZES_INTERPOLATED = 4
_MOST_SIZES_REFUSED = 3
_ENOUGH_STAGES_PLANNED = 25_000  # planning takes time in step with them


@dataclass(frozen=True)
class Suggestion:
    """`flags` go on the command line, and `options` to `ncc.compile`. Advice to change the model has neither."""

    text: str
    flags: tuple[str, ...] = ()
    options: dict[str, Any] | None = None
    used_bytes: int | None = None

    def __str__(self) -> str:
        if self.used_bytes is None:
            return self.text
        return f"{shlex.join(self.flags)}: {self.text}; needs {megabytes(self.used_bytes)}"


class _Search:
    """Plans trials. Once one has fitted and the work passes a bound it plans no more, so an answer comes in seconds."""

    def __init__(self, replan: Replan, stages_planned: int) -> None:
        self._replan = replan
        self._stages = stages_planned
        self._has_answer = False

    @property
    def is_over(self) -> bool:
        return self._has_answer and self._stages > _ENOUGH_STAGES_PLANNED

    def plan(self, changes: dict[str, Any]) -> Ddr | None:
        trial = None if self.is_over else self._replan(changes)
        if trial is None:
            return None
        self._stages += trial.stages
        self._has_answer |= trial.ddr.fits
        return trial.ddr


def suggest(estimate: Estimate, planned: Planned, replan: Replan, request: ImportRequest) -> tuple[Suggestion, ...]:
    """New shapes are spelt as the user's `request` has the old ones, so that they can be added to the same command."""
    ddr = estimate.ddr
    images = [port for port in planned.facts.inputs if port.value.rank == 4]
    found: list[Suggestion] = []
    if ddr.weight_bytes < min(ddr.limit_bytes, SIZE_LIMIT_BYTES):  # no option makes the weights smaller
        search = _Search(replan, estimate.stages)
        smaller_batch = list(_one_item(planned.facts.inputs, search, request))
        found += smaller_batch
        found += _thriftier_options(ddr, any(port.value.dtype is DType.FLOAT for port in images), search)
        if images:
            # A size is worth its own search, unless it would be for a batch that is better made smaller.
            found += _largest_size(ddr, images, search if smaller_batch else _Search(replan, 0), request)
    return (*found, _what_to_shrink(estimate, (*planned.facts.inputs, *planned.graph.outputs)))


def _one_item(inputs: Sequence[Port], search: _Search, request: ImportRequest) -> Iterator[Suggestion]:
    """Try a batch of 1, where the inputs agree on a larger one."""
    batched = [port for port in inputs if port.value.rank > 1]
    batches = {port.value.shape[0] for port in batched}
    if len(batches) != 1 or batches == {1}:
        return
    flags, options = _reshaped({port.name: (1, *port.value.shape[1:]) for port in batched}, request)
    result = search.plan(options)
    if result and result.fits:
        yield Suggestion(f"send a batch of 1, not {max(batches):,}", flags, options, result.used_bytes)


def _thriftier_options(ddr: Ddr, has_float_image: bool, search: _Search) -> list[Suggestion]:
    def planned(text: str, **options: Any) -> list[Suggestion]:
        if _least_hoped_for(ddr, options.get("streams", ddr.streams), "input_type" in options) > ddr.limit_bytes:
            return []
        result = search.plan(options)
        flags = tuple(word for name, value in options.items() for word in (flag_of(name), str(value)))
        return [Suggestion(text, flags, options, result.used_bytes)] if result and result.fits else []

    found: list[Suggestion] = []
    for streams in range(ddr.streams - 1, 0, -1):
        found = found or planned(f"run {counted(streams, 'inference')} at a time", streams=streams)
    if has_float_image:
        found += planned("send pixels as bytes", input_type="u8")
    if has_float_image and not found and ddr.streams > 1:
        found += planned("run 1 inference at a time, and send pixels as bytes", streams=1, input_type="u8")
    return found


def _least_hoped_for(ddr: Ddr, streams: int, as_bytes: bool) -> int:
    """Guess low at what a change would need, so that hopeless ones cost no plan. Fewer streams get more CMX each."""
    scratch_bytes = ddr.scratch_bytes
    if streams < ddr.streams:
        scratch_bytes = max(0, scratch_bytes // 2 - _ALL_CMX_BYTES)
    port_bytes = ddr.input_bytes // (4 if as_bytes else 1) + ddr.output_bytes
    return ddr.weight_bytes + streams * (scratch_bytes + 2 * port_bytes)


def _largest_size(ddr: Ddr, images: Sequence[Port], search: _Search, request: ImportRequest) -> Iterator[Suggestion]:
    """Search the sizes of the image's proportions. Memory grows nearly in step with area, so few plans are needed."""
    height, width = max(map(_image_size, images))
    images = [port for port in images if _image_size(port) == (height, width)]
    sizes = _smaller_sizes(height, width)
    low, high = (0, ddr.weight_bytes / ddr.limit_bytes), (height * width, _load(ddr))
    best = None
    refused = 0
    for attempt in range(_MOST_SIZES_PLANNED):
        if not sizes or refused == _MOST_SIZES_REFUSED or search.is_over:
            break
        area = low[0] + (high[0] - low[0]) * (1 - low[1]) / max(high[1] - low[1], 1e-9)
        index = max(bisect_right(sizes, area, key=lambda size: size[0] * size[1]) - 1, 0)
        if attempt >= _MOST_SIZES_INTERPOLATED:  # the schedule changes somewhere here, and memory jumps with it
            index = len(sizes) // 2
        h, w = sizes[index]
        flags, options = _resized(images, h, w, request)
        result = search.plan(options)
        if result is None:
            refused += 1
            del sizes[index]
        elif result.fits:
            best = Suggestion(
                f"{w}x{h} is the largest input of this shape found to fit", flags, options, result.used_bytes
            )
            low, sizes = (h * w, _load(result)), sizes[index + 1 :]
        else:
            high, sizes = (h * w, _load(result)), sizes[:index]
    if best:
        yield best


def _load(ddr: Ddr) -> float:
    return max(ddr.used_bytes / ddr.limit_bytes, ddr.largest_area_bytes / SIZE_LIMIT_BYTES)


def _image_size(port: Port) -> tuple[int, ...]:
    return port.value.shape[1:3] if port.channels_last else port.value.shape[2:]


def _smaller_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """Return sizes in rising order. Sides shrink by whole steps, so that a network's strides still divide them."""
    longer = max(height, width)
    step = 32 if longer >= 256 else 8 if longer >= 64 else 2
    stride = step * max(1, longer // (1000 * step))
    sizes = []
    for cut in range(stride, longer, stride):
        h, w = (side - step * min(round(cut * side / longer / step), (side - 1) // step) for side in (height, width))
        sizes.append((h, w))
    return sizes[::-1]


def _resized(
    images: Sequence[Port], height: int, width: int, request: ImportRequest
) -> tuple[tuple[str, ...], dict[str, Any]]:
    if request.image_size:
        return ("-is", str(width), str(height)), {"input_size": (width, height)}
    shapes = {}
    for port in images:
        batch, first, _, last = port.value.shape
        shapes[port.name] = (batch, height, width, last) if port.channels_last else (batch, first, height, width)
    return _reshaped(shapes, request)


def _reshaped(shapes: Mapping[str, Shape], request: ImportRequest) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Flags add to the user's, while the keyword replaces theirs and so must keep the other inputs' shapes."""
    old = {typed: shape for typed, shape in request.input_shapes.items() if typed}
    spellings = {name: typed for typed in old for name in (typed.removeprefix("import/").removesuffix(":0"), typed)}
    new = {spellings.get(name, name): shape for name, shape in shapes.items()}
    flags: list[str] = []
    for name, shape in new.items():
        value = f"{name}={','.join(map(str, shape))}"
        flags += [f"--input-shape={value}"] if name.startswith("-") else ["--input-shape", value]
    return tuple(flags), {"input_shapes": old | new}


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
