"""An estimate as one web page, with its styles, pictures and script inside."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ncc._version import VERSION
from ncc.backends.myriad.plan import PlannedTensor
from ncc.compiler.errors import counted, printable
from ncc.reports import estimate_text, wording

if TYPE_CHECKING:
    from ncc.reports.estimate import Estimate

_MOST_BLOCKS = 4000  # in one picture; the smallest beyond these would be less than a pixel


class _Block(NamedTuple):
    """A tensor in a memory map. Its place and size are in percent of the picture."""

    x: float
    y: float
    width: float
    height: float
    label: str
    at_peak: bool


class _MemoryMap(NamedTuple):
    title: str
    size_bytes: int
    blocks: list[_Block]
    peak_x: float | None


def render(estimate: Estimate) -> str:
    pages = Environment(
        loader=PackageLoader("ncc.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_without_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (counted, wording.dims, wording.megabytes, wording.percent, wording.size, estimate_text.kernel)
    pages.filters.update({function.__name__: function for function in filters})
    peak = estimate.scratch_peak
    maps = [
        _map(
            "Scratch in DDR", estimate.timeline.bss, estimate.ddr.scratch_bytes, estimate, peak.stage if peak else None
        ),
        _map("CMX, on the chip", estimate.timeline.cmx, estimate.target.cmx_bytes, estimate, None),
    ]
    return pages.get_template("estimate.html").render(
        report=estimate,
        advice_title=estimate_text.advice_title(estimate),
        link_remark=estimate_text.link_remark(estimate),
        ddr_parts=estimate_text.ddr_parts(estimate),
        allocation_remark=estimate_text.allocation_remark(estimate) if peak else "",
        maps=[memory_map for memory_map in maps if memory_map.blocks],
        version=VERSION,
    )


def _without_controls(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _map(
    title: str, tensors: Sequence[PlannedTensor], size_bytes: int, estimate: Estimate, peak: int | None
) -> _MemoryMap:
    across, up = 100 / max(estimate.stages, 1), 100 / max(size_bytes, 1)
    largest = sorted(tensors, key=lambda tensor: -tensor.size_bytes * (tensor.last - tensor.first + 1))[:_MOST_BLOCKS]
    blocks = [
        _Block(
            round(tensor.first * across, 3),
            round(100 - (tensor.offset + tensor.size_bytes) * up, 3),
            round((tensor.last - tensor.first + 1) * across, 3),
            round(tensor.size_bytes * up, 3),
            f"{tensor.origin.name} {wording.dims(tensor.shape)}: {wording.size(tensor.size_bytes)}",
            peak is not None and tensor.first <= peak <= tensor.last,
        )
        for tensor in largest
    ]
    return _MemoryMap(title, size_bytes, blocks, None if peak is None else round((peak + 0.5) * across, 3))
