"""The two versions of the blob format. All that differs between them is data here."""

from collections.abc import Mapping
from dataclasses import field

from ncc.backends.myriad.format import detection_params as d
from ncc.backends.myriad.format import params as p
from ncc.backends.myriad.format.stages import ELTWISE_CODES, SPECS, Code, Stage
from ncc.backends.myriad.format.tensors import ABSENT, Area, Buffer, DataType, align
from ncc.compiler.records import frozen

Version = tuple[int, int]

_NAME_ALIGNMENT = 16
_FP16, _U8, _S32, _FP32, _ = DataType


@frozen(eq=False)
class Format:
    """A version, with the stages and types of the firmware that runs it."""

    version: Version
    releases: tuple[Version, ...] = field(repr=False)  # of OpenVINO; blobconverter writes one in the version's place
    families: Mapping[int, tuple[type, ...]] = field(repr=False)  # each stage's parameters; the first are written
    has_inline_shapes: bool = field(repr=False)  # or else dims and strides are tables among the constants
    terminates_names: bool = field(repr=False)
    temporary_type: DataType = field(repr=False)
    shaped_absences: frozenset[int] = field(repr=False)  # stages whose absent buffers have the output's rank
    integer_eltwise: frozenset[int] = field(repr=False)  # take S32 throughout
    integer_comparisons: frozenset[int] = field(repr=False)  # take FP16 and give S32
    conversions: frozenset[tuple[DataType, DataType]] = field(repr=False)

    def __str__(self) -> str:
        return "{}.{}".format(*self.version)

    def has(self, code: int) -> bool:
        return code in self.families

    def name_field(self, name: str) -> bytes:
        text = name.encode()
        return text.ljust(align(len(text) + self.terminates_names, _NAME_ALIGNMENT), b"\0")

    def absent(self, stage: Stage) -> Buffer:
        """Return what stands in the place of an operand that this stage does not use."""
        if stage.code not in self.shaped_absences:
            return ABSENT
        result = stage.buffers[1]
        return ABSENT._replace(order=result.order, dims=(1,) * len(result.dims), strides=(2,) * len(result.dims))

    def spelt(self, stage: Stage) -> Stage:
        """Give a stage that was made as `SPECS` describes it this format's parameters and absent buffers."""
        family, params = self.families[stage.code][0], stage.params
        if type(params) is not family:
            params = family(*(getattr(params, name) for name in family.__annotations__))
            assert all(getattr(params, name) == value for name, value in stage.params._asdict().items()), stage
        if isinstance(params, p.ShortResampleParams):
            params = params._replace(factor=stage.buffers[1].size("W") / stage.buffers[0].size("W"))
        buffers = tuple([self.absent(stage) if each.area == Area.NONE else each for each in stage.buffers])
        return stage._replace(params=params, buffers=buffers)


_FAMILIES = {code: (spec.params,) for code, spec in SPECS.items()}
_ONLY_IN_5 = (Code.GLOBAL_AVG_POOL, Code.ARG_MAX)
_ONLY_IN_6 = (Code.SCATTER_UPDATE, Code.NON_ZERO, Code.ROI_ALIGN, *range(125, 142))
_CONVERSIONS = frozenset({(_U8, _FP16), (_FP32, _FP16), (_S32, _FP16), (_FP16, _FP32), (_FP16, _S32)})
_INTEGER_ELTWISE = frozenset({Code.SUM, Code.PROD, Code.GREATER_EQUAL, Code.SELECT})

FORMAT_5 = Format(  # as OpenVINO 2020.3.2 writes it
    version=(5, 0),
    releases=((2020, 1), (2020, 2), (2020, 3)),
    families={
        **{code: families for code, families in _FAMILIES.items() if code not in _ONLY_IN_6},
        Code.MVN: (p.ShortMvnParams,),
        Code.INTERP: (p.ShortInterpParams,),
        Code.RESAMPLE: (p.ShortResampleParams,),
        Code.LSTM_CELL: (d.ShortLstmParams,),
    },
    has_inline_shapes=True,
    terminates_names=False,
    temporary_type=_FP16,
    shaped_absences=frozenset({*ELTWISE_CODES, Code.SCRELU}),
    integer_eltwise=_INTEGER_ELTWISE,
    integer_comparisons=frozenset(),
    conversions=_CONVERSIONS,
)
FORMAT_6 = Format(  # as OpenVINO 2021.4.2 writes it
    version=(6, 0),
    releases=((2020, 4), (2021, 1), (2021, 2), (2021, 3), (2021, 4), (2022, 1)),
    families={
        **{code: families for code, families in _FAMILIES.items() if code not in _ONLY_IN_5},
        Code.MVN: (p.MvnParams, p.ShortMvnParams),
    },
    has_inline_shapes=False,
    terminates_names=True,
    temporary_type=_U8,
    shaped_absences=frozenset(),
    integer_eltwise=_INTEGER_ELTWISE | {Code.MAX, Code.MIN, Code.DIV, Code.EQUAL, Code.LOGICAL_NOT, Code.LOGICAL_AND},
    integer_comparisons=frozenset({Code.EQUAL, Code.GREATER, Code.LESS}),
    conversions=_CONVERSIONS | {(_S32, _U8)},
)
FORMATS = {words: each for each in (FORMAT_5, FORMAT_6) for words in (each.version, *each.releases)}
