"""Recognising a YOLO, whatever its exporter, and giving it the outputs that DepthAI decodes."""

from __future__ import annotations

from dataclasses import replace

from ncc.compiler.builder import Builder
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.graph import SHAPE_SUFFIX, Graph, Port, Value
from ncc.heads import habits
from ncc.heads.found import Found, input_size, is_planar, picture_input
from ncc.heads.proof import Probe
from ncc.heads.tail import Tail, find_tail
from ncc.heads.yolo_forms import Proposal, proposals

_FOCUS_CHANNELS = 12  # YOLOX starts by folding each 2×2 block of pixels into channels


def find_yolo(graph: Graph) -> Found | None:
    """Return None for another kind of model. One that is built like a YOLO and decodes otherwise is refused."""
    picture = picture_input(graph)
    tables = [
        port for port in graph.outputs if 0 < _long_axes(port.value) <= 2 and not port.name.endswith(SHAPE_SUFFIX)
    ]
    if not picture or not tables:
        return None
    results = [port.value for port in tables]
    tail = find_tail(graph, results, input_size(picture))
    if tail is None or tail.cells == 1:  # the last convolution of a classifier
        return None
    b = Builder()
    others = [_planar(b, port, picture) for port in graph.outputs if port.value.rank == 4 and port not in tables]
    guesses = list(proposals(b, tail, others))
    if not guesses:
        return None
    probe = Probe(tail, results, input_size(picture))
    for proposal, reading in filter(None, map(probe.prove, guesses)):
        is_yolox = proposal.head.subtype == "yolov6" and (reading.is_raw or _starts_with_focus(graph))
        head = replace(proposal.head, subtype=_subtype(proposal, reading.rest.shape[1], tail, is_yolox))
        outputs = tuple(Port(name, value) for name, value in proposal.outputs.items())
        usual = habits.adapted(habits.YOLOX if is_yolox else habits.YOLO, graph)
        return Found(Graph(graph.inputs, outputs), head, proposal.class_count, usual)
    if tail.has_sigmoid and any(map(probe.has_row_for_each_box, guesses)):
        raise ModelError(
            f"output '{printable(tables[0].name)}' is built like a YOLO's, but no form that DepthAI decodes gives the "
            "same boxes. There is none for rotated boxes, or for masks or keypoints beside anchors",
            fix="give --head none, and decode the model's own outputs yourself",
        )
    return None


def _long_axes(value: Value) -> int:
    return sum(size > 1 for size in value.shape)


def _planar(b: Builder, port: Port, picture: Port) -> Value:
    b.origins = port.value.origins
    return port.value if is_planar(port, picture) else b.transpose(port.value, (0, 3, 1, 2))


def _starts_with_focus(graph: Graph) -> bool:
    first = habits.first_convolution(graph)
    return first is not None and first.inputs[0].shape[1] == _FOCUS_CHANNELS


def _subtype(proposal: Proposal, columns: int, tail: Tail, is_yolox: bool) -> str:
    """Families that decode alike differ in name. YOLOv6 gives a constant objectness, where YOLOv8 gives none."""
    if is_yolox:
        return "yolov6r1"
    has_objectness = not tail.selects and columns == proposal.class_count + 1
    return "yolov6r2" if proposal.head.outputs[0].endswith("yolov6r2") and has_objectness else proposal.head.subtype
