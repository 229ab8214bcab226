"""What is uncertain about a detector's tail: the bounds of its suppression, and its time on a device."""

from __future__ import annotations

from collections.abc import Sequence

from ncc.backends.myriad.format import Code, Executable, Stage
from ncc.backends.myriad.lowering.suppression import Shortcut
from ncc.compiler.errors import quoted

# Nobody has published a timing of any of these.
_UNTIMED = {
    *(Code.DETECTION_OUTPUT, Code.STATIC_SHAPE_NMS, Code.REGION_YOLO, Code.ROI_ALIGN, Code.GRN, Code.ONE_HOT),
    *(Code.GATHER_ELEMENTS, Code.GATHER_ND, Code.SCATTER_UPDATE, Code.SCATTER_ELEMENTS_UPDATE, Code.NON_ZERO),
    *(Code.CTC_GREEDY_DECODER, Code.CTC_DECODER, Code.LSTM_CELL, Code.OUT_SHAPE_OF_RESHAPE),
}


def shortcut_lines(shortcuts: Sequence[Shortcut]) -> list[str]:
    """Return a line for each pair of bounds, named after the first node that has it."""
    nodes: dict[tuple[int | None, int | None], list[str]] = {}
    for origin, candidates, rounds in shortcuts:
        nodes.setdefault((candidates, rounds), []).append(origin.name)
    lines = []
    for (candidates, rounds), (first, *others) in nodes.items():
        losses = [
            *[f"loses the weakest detections past {candidates} candidates (--nms-candidates)"] * bool(candidates),
            *[f"keeps extra boxes in overlaps that {rounds} rounds do not settle (--nms-rounds)"] * bool(rounds),
        ]
        where = quoted(first) + f" and {len(others)} more" * bool(others)
        lines.append(f"suppression in {where} {', and '.join(losses)}; run and check say when an input does that")
    return lines


def untimed_notes(executable: Executable) -> list[str]:
    names = sorted({part.name for stage in executable.stages for part in stage.parts if _is_untimed(part)})
    counted = "it is counted as one pass over the data, which is probably too little"
    return [f"the time of {', '.join(names)} on a device is unknown: {counted}"] if names else []


def _is_untimed(stage: Stage) -> bool:
    """A TopK that sorts, as suppression by a matrix needs, does more than look for one maximum."""
    if stage.code == Code.TOP_K and stage.is_described:
        return any(size > 1 for result in stage.writes for size in result.dims[stage.params.axis :][:1])
    return stage.code in _UNTIMED
