"""The options of `compile`, `estimate` and `check`, each declared once: keyword, type, flags, form and help."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, TypedDict, TypeVar

from ncc import option_forms as forms
from ncc.compiler.errors import UsageError
from ncc.compiler.records import NamedTuple
from ncc.presets import PRESETS

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ncc.runtime.samples import SampleSources

_Value = TypeVar("_Value")
PerInput: TypeAlias = _Value | Mapping[str, _Value] | None
FilePath: TypeAlias = str | os.PathLike[str]

TargetName = Literal["ncs2", "oak", "ncs"]
InputType = Literal["fp16", "u8", "u16", "fp32"]
OutputType = Literal["u8"]
HeadChoice = Literal["auto", "yolo", "ssd", "classifier", "segmentation", "none"]
InputLayout = Literal["planar", "interleaved"]
InputOrder = Literal["rgb", "bgr"]
Resize = Literal["stretch", "crop", "letterbox"]


class Option(NamedTuple):
    """`flags` has spaces between them."""

    flags: str
    form: forms.Form
    metavar: str | tuple[str, ...] | None
    help: str


WEIGHTS = Option(
    "-w --weights",
    forms.path_of("the weights"),
    "FILE",
    "the .caffemodel, .bin or checkpoint, if it does not lie beside the model under the same name",
)


class GraphKeywords(TypedDict, total=False):
    weights: Annotated[FilePath | None, WEIGHTS]
    inputs: Annotated[
        str | Sequence[str] | None, Option("-in --input-node", forms.NAMES, "NODE", "start at this node; repeatable")
    ]
    outputs: Annotated[
        str | Sequence[str] | None, Option("-on --output-node", forms.NAMES, "NODE", "stop at this node; repeatable")
    ]
    input_shapes: Annotated[
        PerInput[Sequence[int]],
        Option(
            "--input-shape",
            forms.per_input(forms.SHAPE),
            "[NAME=]DIMS",
            "an input's shape in the model's own layout, such as image=1,224,224,3; repeatable",
        ),
    ]
    input_size: Annotated[
        tuple[int, int] | None,
        Option("-is --input-size", forms.WIDTH_AND_HEIGHT, ("W", "H"), "width and height of every image input"),
    ]
    set: Annotated[
        Mapping[str, "ArrayLike"] | None,
        Option(
            "--set",
            forms.by_name(forms.CONSTANT, '{"phase_train": False}'),
            "NAME=VALUE",
            "fix a placeholder, such as phase_train=false or keep_prob=1; repeatable",
        ),
    ]


class DeviceKeywords(TypedDict, total=False):
    target: Annotated[
        TargetName | None,
        Option(
            "--target",
            forms.one_of(TargetName),
            None,
            "ncs2: Neural Compute Stick 2 (default); oak: OAK camera, whose image inputs default to planar u8; "
            "ncs: the first stick (Myriad 2)",
        ),
    ]
    shaves: Annotated[int | None, Option("-s --shaves", forms.COUNT, "N", "SHAVE cores for each stream")]
    slices: Annotated[int | None, Option("--slices", forms.COUNT, "N", "CMX slices of 128 KiB for each stream")]
    streams: Annotated[int | None, Option("--streams", forms.COUNT, "N", "inferences that run side by side, 1 to 3")]
    memory: Annotated[
        int | str | None,
        Option("--memory", forms.SIZE_BYTES, "SIZE", "DDR available, such as 100MB or 341MiB; bytes if no unit"),
    ]


class PreprocessingKeywords(TypedDict, total=False):
    input_type: Annotated[
        PerInput[InputType],
        Option(
            "--input-type",
            forms.per_input(forms.one_of(InputType)),
            "[NAME=]TYPE",
            "element type that the host sends: fp16, u8, fp32, or u16 as two bytes; NAME= picks one input",
        ),
    ]
    output_type: Annotated[
        PerInput[OutputType],
        Option(
            "--output-type",
            forms.per_input(forms.one_of(OutputType)),
            "[NAME=]u8",
            "send whole numbers from 0 to 255 as bytes",
        ),
    ]
    input_layout: Annotated[
        InputLayout | None,
        Option(
            "--input-layout", forms.one_of(InputLayout), None, "order of the pixels sent (default: the model's own)"
        ),
    ]
    mean: Annotated[
        PerInput[float | Sequence[float]],
        Option("--mean", forms.per_input(forms.NUMBERS), "[NAME=]M[,M...]", "one value, or one for each channel"),
    ]
    scale: Annotated[
        PerInput[float | Sequence[float]],
        Option("--scale", forms.per_input(forms.NUMBERS), "[NAME=]S[,S...]", "the divisor, likewise"),
    ]
    swap_rb: Annotated[bool | None, Option("--swap-rb", forms.SWITCH, None, "exchange red and blue first")]
    input_order: Annotated[
        InputOrder | None,
        Option(
            "--input-order",
            forms.one_of(InputOrder),
            None,
            "order of the colours that the blob takes (default: bgr for Caffe, and for oak with --swap-rb; else rgb)",
        ),
    ]
    resize: Annotated[
        Resize | None,
        Option(
            "--resize",
            forms.one_of(Resize),
            None,
            "how the host fits a picture: stretch it (default), cut its middle out, or pad it with grey",
        ),
    ]
    preprocess: Annotated[
        FilePath | None,
        Option(
            "--preprocess",
            forms.PRESET,
            "NAME|FILE",
            f"set mean, scale, order and resizing: {', '.join(PRESETS)}, or a Hugging Face preprocessor_config.json",
        ),
    ]


class ResultKeywords(TypedDict, total=False):
    head: Annotated[
        HeadChoice | None,
        Option(
            "--head",
            forms.one_of(HeadChoice),
            None,
            "recognise the outputs, and give them the form that decoders take (default: auto for an archive or "
            "with --labels, else none)",
        ),
    ]
    labels: Annotated[
        FilePath | Sequence[str] | None,
        Option("--labels", forms.LABELS, "FILE", "the classes' names, one on each line (default: the model's own)"),
    ]


class CompilerKeywords(TypedDict, total=False):
    calibrate: Annotated[
        "SampleSources | None",
        Option(
            "--calibrate",
            forms.SAMPLES,
            "PATH",
            "fit fp16's range to typical inputs: a picture, an .npz or .npy file, or a folder of them; repeatable",
        ),
    ]
    nms_candidates: Annotated[
        int | None,
        Option(
            "--nms-candidates",
            forms.POSITIVE_COUNT,
            "K",
            "the best scores that enter non-maximum suppression, up to 2048 (default: 256, or all of up to 512)",
        ),
    ]
    nms_rounds: Annotated[
        int | None,
        Option(
            "--nms-rounds",
            forms.POSITIVE_COUNT,
            "R",
            "how long a chain of overlapping boxes suppression follows (default: 16, or all that a small model needs)",
        ),
    ]
    lower: Annotated[
        Mapping[str, str] | None,
        Option(
            "--lower",
            forms.by_name(forms.WORD, '{"upsample": "pad-add"}'),
            "OP=FORM",
            "upsample=pad-add builds every nearest upsample by a whole factor from pad and add",
        ),
    ]
    dump_passes: Annotated[
        FilePath | None,
        Option("--dump-passes", forms.path_of("a folder"), "DIR", "write the graph after each pass to DIR, as text"),
    ]


class Keywords(GraphKeywords, DeviceKeywords, PreprocessingKeywords, ResultKeywords, CompilerKeywords, total=False):
    """None stands for an option's default."""


def options_of(keywords: type) -> dict[str, Option]:
    return {keyword: annotation.__metadata__[0] for keyword, annotation in keywords.__annotations__.items()}


OPTIONS = options_of(Keywords)
# The sections of `--help`, with their titles and remarks.
GROUPS = (
    (GraphKeywords, "the graph", None),
    (DeviceKeywords, "the device", None),
    (PreprocessingKeywords, "preprocessing", "Built into the blob: the model sees (x - mean) / scale."),
    (ResultKeywords, "results", "A head brings its family's usual preprocessing, which the options above override."),
    (CompilerKeywords, "the compiler", None),
)


def flag_of(keyword: str) -> str:
    """Return the flag that is spelt as the keyword is, or else the first."""
    flags = OPTIONS[keyword].flags.split()
    return f"--{keyword}" if f"--{keyword}" in flags else flags[0]


def option_name(keyword: str) -> str:
    """Name an option so that users of both the command and the API know it."""
    flag = flag_of(keyword)
    return flag if flag == f"--{keyword}" else f"{flag} ({keyword})"


def refuse_for_blob(given: Iterable[str], allowed: Container[str], fix: str) -> None:
    for keyword in given:
        if keyword not in allowed:
            raise UsageError(f"a blob is already compiled, so {option_name(keyword)} cannot change it", fix=fix)
