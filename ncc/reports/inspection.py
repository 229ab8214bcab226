"""`ncc inspect`: what a model or a blob holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ncc.backends.myriad.format import MYRIAD_2, MYRIAD_X, Executable, decode
from ncc.backends.myriad.format.description import Description
from ncc.backends.myriad.format.listing import describe_stages, list_stages
from ncc.blob import Blob
from ncc.compiler.errors import counted, printable
from ncc.compiler.frontends.formats import FORMATS
from ncc.compiler.frontends.summary import ModelSummary, TensorSummary
from ncc.reports.feeding import feeding_lines
from ncc.reports.heads import head_lines
from ncc.reports.ports import port_lines
from ncc.reports.report import Report
from ncc.reports.wording import dims, megabytes, paragraphs, size, table
from ncc.runtime.blob_files import BlobFile
from ncc.runtime.ports import Port

_FORMATS = {each.name: each for each in FORMATS}


@dataclass(frozen=True)
class ModelInspection(Report):
    kind: str
    source: str
    framework: str
    version: str
    inputs: tuple[TensorSummary, ...]
    outputs: tuple[TensorSummary, ...]
    op_counts: dict[str, int]
    unsupported: dict[str, int]
    weight_bytes: int

    def __str__(self) -> str:
        kind = _FORMATS[self.framework]
        what = kind.title + (f" ({self.version})" if self.version else "")
        nodes = counted(sum(self.op_counts.values()), "node")
        blocks = [[printable(f"{self.source}: {what}, {nodes}, {megabytes(self.weight_bytes)} of weights in fp16")]]
        outputs = "Outputs" if kind.names_outputs else "Likely outputs (nothing reads them; choose with -on)"
        for title, tensors in (("Inputs", self.inputs), (outputs, self.outputs)):
            rows = [(tensor.name, dims(tensor.shape), tensor.dtype) for tensor in tensors]
            blocks.append([title, *(table(rows, "<<<") or ["  none"])])
        remarks = dict.fromkeys(self.unsupported, "not supported, unless it is cut off with -in or -on")
        return paragraphs(*blocks, ["Ops", *_count_lines(self.op_counts, remarks)])


@dataclass(frozen=True)
class BlobPortFacts:
    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str


@dataclass(frozen=True)
class BlobInspection(Report):
    """`stage_counts` includes the stages that run beside an engine stage, which `stage_count` leaves out."""

    kind: str
    source: str
    version: str
    inputs: tuple[BlobPortFacts, ...]
    outputs: tuple[BlobPortFacts, ...]
    shaves: int
    slices: int
    blob_bytes: int
    weight_bytes: int
    scratch_bytes: int
    stage_count: int
    stage_counts: dict[str, int]
    description: Description
    blob: Blob = field(repr=False)
    listed: Executable | None = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | ({"stages": describe_stages(self.listed)} if self.listed else {})

    def __str__(self) -> str:
        resources = [
            ("chip", self._chip()),
            ("SHAVEs", self.shaves),
            ("CMX slices", self.slices),
            ("weights", size(self.weight_bytes)),
            ("scratch", f"{size(self.scratch_bytes)} for each stream"),
        ]
        guests = sum(self.stage_counts.values()) - self.stage_count
        stages = counted(self.stage_count, "stage") + (f", and {guests:,} beside the engine's" if guests else "")
        return paragraphs(
            [printable(f"{self.source}: blob of format {self.version}, {size(self.blob_bytes)}")],
            ["Ports", *port_lines(self.blob)],
            _description_lines(self.description),
            ["Resources", *table(resources, "<<")],
            [stages, *_count_lines(self.stage_counts, {})],
            ["Listing", *list_stages(self.listed)] if self.listed else [],
        )

    def _chip(self) -> str:
        has_engine_stage = "ENGINE" in self.stage_counts
        if self.version == str(MYRIAD_X.format):
            return MYRIAD_X.name + ("" if has_engine_stage else " (it does not use the neural engine)")
        return f"{MYRIAD_X.name}, under the firmware of OpenVINO 2020" if has_engine_stage else MYRIAD_2.name


def inspect_model(source: str, summary: ModelSummary) -> ModelInspection:
    return ModelInspection("model", source, **vars(summary))


def inspect_blob(source: str, file: BlobFile, with_stages: bool) -> BlobInspection:
    data = file.data
    blob = Blob(data)
    executable, _ = decode(data)
    return BlobInspection(
        kind="blob",
        source=source,
        version=str(executable.format),
        inputs=tuple(map(_facts, blob.inputs)),
        outputs=tuple(map(_facts, blob.outputs)),
        shaves=executable.shaves,
        slices=executable.slices,
        blob_bytes=len(data),
        weight_bytes=executable.constants_bytes,
        scratch_bytes=executable.bss_bytes,
        stage_count=len(executable.stages),
        stage_counts=dict(Counter(part.name for stage in executable.stages for part in stage.parts)),
        description=file.outline.description,
        blob=blob,
        listed=executable if with_stages else None,
    )


def _description_lines(description: Description) -> list[str]:
    if description == Description():
        return ["It does not describe itself, so pictures are fed as RGB, stretched; see --input-order and --resize"]
    streams = f", with {counted(description.streams, 'stream')}" if description.streams else ""
    lines = [
        printable(f"Compiled for {description.target}{streams}"),
        *head_lines(description),
        *feeding_lines(description),
    ]
    if facts := description.extras:
        lines.append(printable(f"  also: {', '.join(f'{key} {value}' for key, value in facts.items())}"))
    return lines


def _facts(port: Port) -> BlobPortFacts:
    return BlobPortFacts(port.name, port.shape, port.dtype.name, port.layout)


def _count_lines(counts: Mapping[str, int], remarks: Mapping[str, str]) -> list[str]:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return table([(f"{number:,}", name, remarks.get(name, "")) for name, number in ranked], "><<")
