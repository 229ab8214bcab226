"""Stage codes, and the table that gives each described stage its parameters, buffers and SHAVE class."""

from collections.abc import Callable
from enum import Enum, IntEnum
from functools import lru_cache
from operator import attrgetter
from typing import Any

from ncc.backends.myriad.format import detection_params as d
from ncc.backends.myriad.format import params as p
from ncc.backends.myriad.format.engine import EngineParams
from ncc.backends.myriad.format.tensors import Area, Buffer, DataType
from ncc.compiler.records import NamedTuple


class Code(IntEnum):
    CONV = 0
    MAX_POOL = 1
    AVG_POOL = 2
    SOFTMAX = 3
    FC = 4
    NONE = 5
    RELU = 6
    DEPTH_CONV = 8
    BIAS = 9
    PRELU = 10
    LRN = 11
    SUM = 12
    PROD = 13
    MAX = 14
    SCALE = 15
    INNER_LRN = 18
    COPY = 19
    SIGMOID = 20
    TANH = 21
    DECONV = 22
    ELU = 23
    POWER = 26
    TILE = 28
    REGION_YOLO = 29
    REORG_YOLO = 30
    PERMUTE = 34
    NORMALIZE = 35
    DETECTION_OUTPUT = 37
    ENGINE = 38
    CTC_DECODER = 43
    LEAKY_RELU = 44
    BIAS_RELU = 45
    BIAS_LEAKY_RELU = 46
    SCALE_SHIFT = 47
    IM2COL_CONV = 49
    HW_FC_RELAYOUT = 56
    CLAMP = 57
    GLOBAL_AVG_POOL = 59
    GLOBAL_MAX_POOL = 60
    GRN = 61
    MVN = 62
    DEPTH_DECONV = 63
    INTERP = 67
    LSTM_CELL = 70
    PAD = 71
    RESAMPLE = 72
    UPSAMPLING = 73
    ARG_MAX = 74
    DIV = 75
    MIN = 76
    SQUARED_DIFF = 77
    EQUAL = 78
    NOT_EQUAL = 79
    GREATER = 80
    GREATER_EQUAL = 81
    LESS = 82
    LESS_EQUAL = 83
    LOGICAL_NOT = 84
    LOGICAL_AND = 85
    LOGICAL_OR = 86
    LOGICAL_XOR = 87
    POW = 88
    FLOOR_MOD = 89
    SELECT = 90
    GEMM = 91
    LOG = 92
    REDUCE_AND = 93
    GATHER = 100
    EXP = 101
    FLOOR = 102
    SCATTER_UPDATE = 103
    TOP_K = 104
    REDUCE_MIN = 105
    SCRELU = 109
    ERF = 110
    CONVERT = 111
    REDUCE_MAX = 112
    REDUCE_SUM = 113
    REDUCE_MEAN = 114
    ONE_HOT = 117
    NON_ZERO = 122
    ROI_ALIGN = 123
    SCATTER_ELEMENTS_UPDATE = 126
    OUT_SHAPE_OF_RESHAPE = 127
    CONCAT = 128
    BROADCAST = 129
    STATIC_SHAPE_NMS = 130
    MISH = 131
    GELU = 132
    STRIDED_SLICE = 133
    SOFT_PLUS = 134
    SWISH = 135
    GATHER_ND = 136
    HSWISH = 137
    CEILING = 138
    GATHER_ELEMENTS = 139
    ROUND = 140
    CTC_GREEDY_DECODER = 141

    # The firmware has these too. They are not in `SPECS`, and serve only to name a stage in a message.
    REF_CONV = 58
    PROPOSAL = 64
    ROI_POOLING = 65
    PSROI_POOLING = 66
    MTCNN = 69
    REVERSE_SEQUENCE = 94
    DETECTRON_OUTPUT = 106
    DETECTRON_ROI_FEATURES = 108
    CUSTOM = 115
    CONV_ND = 116
    POOL_ND = 118
    LOOP_START = 119
    LOOP_END = 120
    DETECTRON_PRIOR_GRID = 121
    DETECTRON_PROPOSALS = 124
    DETECTRON_TOP_K_ROIS = 125


class ShaveClass(Enum):
    """How many SHAVEs a stage takes on Myriad X. On Myriad 2 every stage takes the header's count."""

    NONE = "none"
    ONE = "one"
    TWO = "two"  # or 1, when only one is free
    FLEXIBLE = "flexible"  # 1 to the header's count
    ALL = "all"  # exactly the header's count; never a guest


WRITTEN_ROLES = frozenset(
    {"output", "output_indices", "output_shape", "output_counts", "output_hidden", "output_cell", "temporary"}
)


class StageSpec(NamedTuple):
    params: type
    roles: tuple[str, ...]  # every buffer that the stage can have, in wire order; see `Stage.roles`
    shaves: ShaveClass


ELTWISE_CODES = frozenset({Code.SUM, Code.PROD, Code.MAX, *map(Code, range(Code.DIV, Code.SELECT + 1))})
REDUCE_CODES = frozenset({Code.REDUCE_AND, Code.REDUCE_MIN, Code.REDUCE_MAX, Code.REDUCE_SUM, Code.REDUCE_MEAN})

_UNARY = ("input", "output")
_WEIGHTED = (*_UNARY, "weights")
_SCATTER = (*_UNARY, "indices", "updates", "axis")
_TOP_K = ("input", "k", "output", "output_indices")
_SSD = ("offsets", "scores", "priors", "objectness", "prior_offsets", "output", "temporary")
_NMS = ("boxes", "scores", "limit", "overlap", "threshold", "output", "output_shape", "temporary")
_LSTM = ("input", "hidden", "cell", "weights", "biases", "output", "output_hidden", "output_cell", "temporary")
_PLAIN_ACTIVATIONS = (
    *(Code.SIGMOID, Code.TANH, Code.EXP, Code.LOG, Code.ERF),
    *(Code.FLOOR, Code.CEILING, Code.SOFT_PLUS, Code.HSWISH, Code.GELU),
)
_NONE, _ONE, _TWO, _FLEXIBLE, _ALL = ShaveClass

SPECS: dict[int, StageSpec] = {
    Code.ENGINE: StageSpec(EngineParams, ("input", "weights", "biases", "scales", "output"), _NONE),
    # Data movement
    Code.NONE: StageSpec(p.NoParams, (), _NONE),
    Code.COPY: StageSpec(p.NoParams, _UNARY, _NONE),
    Code.PERMUTE: StageSpec(p.PermuteParams, _UNARY, _FLEXIBLE),
    Code.CONVERT: StageSpec(p.ConvertParams, _UNARY, _ALL),
    Code.PAD: StageSpec(p.PadParams, _UNARY, _FLEXIBLE),
    Code.TILE: StageSpec(p.TileParams, _UNARY, _ONE),
    Code.GATHER: StageSpec(p.AxisParams, (*_UNARY, "indices"), _NONE),
    Code.STRIDED_SLICE: StageSpec(p.StridedSliceParams, ("input", "begins", "ends", "steps", "output"), _ALL),
    Code.UPSAMPLING: StageSpec(p.UpsamplingParams, _UNARY, _TWO),
    Code.REORG_YOLO: StageSpec(p.ReorgYoloParams, _UNARY, _ALL),
    Code.HW_FC_RELAYOUT: StageSpec(p.NoParams, _UNARY, _TWO),
    Code.CONCAT: StageSpec(p.ConcatParams, _UNARY, _ALL),
    Code.BROADCAST: StageSpec(p.BroadcastParams, ("input", "shape", "axes", "output"), _NONE),
    # Eltwise stages always have four buffers. Those that they do not use are absent.
    **dict.fromkeys(ELTWISE_CODES, StageSpec(p.EltwiseParams, ("a", "output", "b", "c"), _FLEXIBLE)),
    # Activations and per-channel stages
    **dict.fromkeys(_PLAIN_ACTIVATIONS, StageSpec(p.NoParams, _UNARY, _TWO)),
    Code.RELU: StageSpec(p.ReluParams, _UNARY, _TWO),
    Code.LEAKY_RELU: StageSpec(p.ReluParams, _UNARY, _TWO),
    Code.BIAS_RELU: StageSpec(p.ReluParams, (*_UNARY, "biases"), _TWO),
    Code.BIAS_LEAKY_RELU: StageSpec(p.ReluParams, (*_UNARY, "biases"), _TWO),
    Code.BIAS: StageSpec(p.NoParams, (*_UNARY, "biases"), _TWO),
    Code.SCALE: StageSpec(p.NoParams, (*_UNARY, "scales"), _TWO),
    Code.SCALE_SHIFT: StageSpec(p.NoParams, (*_UNARY, "scales", "biases"), _TWO),
    Code.PRELU: StageSpec(p.NoParams, (*_UNARY, "slopes"), _TWO),
    Code.POWER: StageSpec(p.PowerParams, _UNARY, _TWO),
    Code.CLAMP: StageSpec(p.ClampParams, _UNARY, _TWO),
    Code.ELU: StageSpec(p.EluParams, _UNARY, _TWO),
    Code.ROUND: StageSpec(p.RoundParams, _UNARY, _TWO),
    Code.SWISH: StageSpec(p.SwishParams, _UNARY, _TWO),
    Code.MISH: StageSpec(p.NoParams, _UNARY, _ALL),
    Code.SCRELU: StageSpec(p.SCReluParams, (*_UNARY, "scales", "biases"), _ALL),
    # Convolution, pooling and dense products
    Code.CONV: StageSpec(p.ConvParams, _WEIGHTED, _ALL),
    Code.DEPTH_CONV: StageSpec(p.ConvParams, _WEIGHTED, _ALL),
    Code.IM2COL_CONV: StageSpec(p.ConvParams, (*_WEIGHTED, "temporary"), _ALL),
    Code.DECONV: StageSpec(p.DeconvParams, _WEIGHTED, _ALL),
    Code.DEPTH_DECONV: StageSpec(p.DeconvParams, _WEIGHTED, _ALL),
    Code.MAX_POOL: StageSpec(p.PoolParams, _UNARY, _ALL),
    Code.AVG_POOL: StageSpec(p.PoolParams, _UNARY, _ALL),
    Code.GLOBAL_AVG_POOL: StageSpec(p.PoolParams, _UNARY, _ALL),
    Code.GLOBAL_MAX_POOL: StageSpec(p.PoolParams, _UNARY, _ALL),
    Code.FC: StageSpec(p.NoParams, _WEIGHTED, _ALL),
    Code.GEMM: StageSpec(p.GemmParams, ("a", "b", "c", "output"), _ALL),
    # Normalisation, reduction and resizing
    Code.SOFTMAX: StageSpec(p.AxisParams, _UNARY, _ALL),
    Code.LRN: StageSpec(p.LrnParams, _UNARY, _ALL),
    Code.INNER_LRN: StageSpec(p.LrnParams, _UNARY, _ALL),
    Code.MVN: StageSpec(p.MvnParams, _UNARY, _ALL),
    Code.NORMALIZE: StageSpec(p.NormalizeParams, (*_UNARY, "scales"), _ALL),
    **dict.fromkeys(REDUCE_CODES, StageSpec(p.ReduceParams, (*_UNARY, "axes"), _FLEXIBLE)),
    **dict.fromkeys((Code.TOP_K, Code.ARG_MAX), StageSpec(p.TopKParams, _TOP_K, _FLEXIBLE)),
    Code.RESAMPLE: StageSpec(p.ResampleParams, _UNARY, _ALL),
    Code.INTERP: StageSpec(p.InterpParams, _UNARY, _ALL),
    # Detection. Among few boxes StaticShapeNMS takes one SHAVE.
    Code.DETECTION_OUTPUT: StageSpec(d.DetectionOutputParams, _SSD, _ALL),
    Code.STATIC_SHAPE_NMS: StageSpec(d.NmsParams, _NMS, _ALL),
    Code.REGION_YOLO: StageSpec(d.RegionYoloParams, _UNARY, _ALL),
    Code.ROI_ALIGN: StageSpec(d.RoiAlignParams, ("input", "boxes", "pictures", "output"), _ALL),
    Code.GRN: StageSpec(d.GrnParams, _UNARY, _ALL),
    # Indexing. On any axis but the last GatherElements takes no SHAVE.
    Code.GATHER_ELEMENTS: StageSpec(d.GatherElementsParams, (*_UNARY, "indices", "row_indices"), _ALL),
    Code.GATHER_ND: StageSpec(d.GatherNdParams, (*_UNARY, "indices"), _NONE),
    Code.SCATTER_UPDATE: StageSpec(p.NoParams, _SCATTER, _NONE),
    Code.SCATTER_ELEMENTS_UPDATE: StageSpec(p.NoParams, _SCATTER, _NONE),
    Code.ONE_HOT: StageSpec(d.OneHotParams, ("indices", "output"), _FLEXIBLE),
    Code.NON_ZERO: StageSpec(p.NoParams, (*_UNARY, "output_shape"), _ALL),
    Code.OUT_SHAPE_OF_RESHAPE: StageSpec(d.OutShapeParams, ("shape", "request", "output"), _ALL),
    # Sequences
    Code.CTC_GREEDY_DECODER: StageSpec(d.CtcParams, ("scores", "lengths", "output", "output_counts"), _ONE),
    Code.CTC_DECODER: StageSpec(p.NoParams, ("scores", "mask", "output"), _ONE),
    Code.LSTM_CELL: StageSpec(d.LstmParams, _LSTM, _ALL),
}

# Whether a stage with these parameters has each buffer that it can leave out.
_OPTIONAL_ROLES: dict[int, Callable[[Any], dict[str, Any]]] = {
    Code.GEMM: lambda params: {"c": params.has_c},
    Code.BROADCAST: lambda params: {"axes": params.mode == 1},
    **dict.fromkeys(
        (Code.TOP_K, Code.ARG_MAX), lambda params: {"output": params.has_values, "output_indices": params.has_indices}
    ),
    Code.DETECTION_OUTPUT: lambda params: {"objectness": params.refined, "prior_offsets": params.refined},
    Code.STATIC_SHAPE_NMS: lambda params: {"temporary": params.has_temporary},
    Code.ROI_ALIGN: lambda params: dict.fromkeys(("boxes", "pictures"), params.step != d.REPACKING_STEP),
    Code.GATHER_ELEMENTS: lambda params: {"row_indices": params.has_row_indices},
    Code.LSTM_CELL: lambda params: {
        "output_hidden": params.outputs == 3,
        "output_cell": params.outputs > 1,
        "temporary": params.steps > 1,
    },
}

_CODES = {code.value: code for code in Code}
_NOWHERE = Area.NONE  # Python 3.11 is slow to look a member up
_DIMS_AT = attrgetter("dims_at")
_ENGINE_INDICES = attrgetter(*SPECS[Code.ENGINE].roles)


def known_code(number: int) -> int:
    """Return the member of `Code` with this number, or the number if there is none."""
    return _CODES.get(number, number)


def stage_name(code: int) -> str:
    return _CODES[code].name if code in _CODES else f"STAGE_{code}"


def has_integer_params(code: int, buffers: tuple[Buffer, ...]) -> bool:
    return code in ELTWISE_CODES and bool(buffers) and buffers[0].dtype == DataType.S32


@lru_cache(maxsize=64)
def _engine_roles(indices: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(role for role, index in zip(SPECS[Code.ENGINE].roles, indices) if index >= 0)


class Stage(NamedTuple):
    """One step of a blob. Only a hardware stage has a `guest`, which runs at the same time."""

    code: int  # a `Code`, unless the blob has a stage that ncc has never heard of
    params: Any  # of one of the families that its format gives the code, or `Opaque`
    buffers: tuple[Buffer, ...]
    shaves: int
    guest: "Stage | None" = None

    @property
    def name(self) -> str:
        return stage_name(self.code)

    @property
    def is_described(self) -> bool:
        return not isinstance(self.params, p.Opaque)

    @property
    def has_run_time_dims(self) -> bool:
        return any(map(_DIMS_AT, self.buffers))

    @property
    def roles(self) -> tuple[str, ...]:
        """What each buffer is for. Some stages leave buffers out, as their parameters say."""
        code, params = self.code, self.params
        if isinstance(params, EngineParams):
            return _engine_roles(_ENGINE_INDICES(params.descriptors[0]))
        if isinstance(params, p.Opaque):
            return ("unknown",) * len(self.buffers)
        if isinstance(params, p.ConcatParams):
            return ("input",) * min(params.input_count, len(self.buffers)) + ("output",)
        if code not in _OPTIONAL_ROLES:
            return SPECS[code].roles
        wanted = _OPTIONAL_ROLES[code](params)
        return tuple(role for role in SPECS[code].roles if wanted.get(role, True))

    def operand(self, role: str) -> Buffer | None:
        """Return the first buffer with this role, or None if it is left out or absent."""
        for name, buffer in zip(self.roles, self.buffers):
            if name == role:
                return None if buffer.area == _NOWHERE else buffer
        return None

    @property
    def reads(self) -> list[Buffer]:
        return [b for role, b in zip(self.roles, self.buffers) if role not in WRITTEN_ROLES and b.area != _NOWHERE]

    @property
    def writes(self) -> list[Buffer]:
        return [b for role, b in zip(self.roles, self.buffers) if role in WRITTEN_ROLES and b.area != _NOWHERE]

    @property
    def parts(self) -> "tuple[Stage, ...]":
        """The stage, and its guest if it has one."""
        return (self,) if self.guest is None else (self, self.guest)
