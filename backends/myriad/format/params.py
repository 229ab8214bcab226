"""The parameters of each family of software stages, in wire order.

A field's annotation carries its `struct` format, so the one definition serves both reading and writing.
An `axis` indexes the stored dims, where 0 is innermost. X is W and Y is H.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from itertools import islice
from typing import Annotated, Any

from ncc.compiler.records import NamedTuple

U32 = Annotated[int, "I"]
I32 = Annotated[int, "i"]
F32 = Annotated[float, "f"]
F16 = Annotated[float, "e"]

NO_POST_OP = -1


class PadMode(IntEnum):
    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3


class Coordinates(IntEnum):
    """Where a resized pixel lies in the input."""

    HALF_PIXEL = 0
    PYTORCH_HALF_PIXEL = 1
    ASYMMETRIC = 2
    TF_HALF_PIXEL = 3
    ALIGN_CORNERS = 4


class Rounding(IntEnum):
    """Which pixel a nearest resize takes."""

    TIES_DOWN = 0
    TIES_UP = 1
    FLOOR = 2
    CEIL = 3
    SIMPLE = 4  # ceil when shrinking, else truncate


class Opaque(NamedTuple):
    """Stands for the parameters of a stage that ncc does not describe.

    `buffer_data` holds the buffers too if they cannot be read, as when strides are computed at run time.
    """

    data: bytes
    buffer_data: bytes = b""


class NoParams(NamedTuple):
    pass


class AxisParams(NamedTuple):
    """Gather and SoftMax."""

    axis: I32


class PermuteParams(NamedTuple):
    sources: Annotated[tuple[int, ...], "8i"]  # the input dim that becomes each output dim, then -1

    @staticmethod
    def of(sources: Sequence[int]) -> "PermuteParams":
        return PermuteParams((*sources, *[-1] * (8 - len(sources))))


class ConvertParams(NamedTuple):
    scale: F32 = 1.0
    bias: F32 = 0.0
    from_detections: I32 = 0
    has_batch: I32 = 1


class PadParams(NamedTuple):
    widths: Annotated[tuple[int, ...], "8I"]  # before and after, for each of dims 0 to 3
    value: F32 = 0.0
    mode: U32 = PadMode.CONSTANT


class TileParams(NamedTuple):
    axis: I32
    repeats: I32


class StridedSliceParams(NamedTuple):
    """Bit k belongs to model axis k, outermost first. A set begin or end bit means that the value is used."""

    begin_mask: U32
    end_mask: U32
    new_axis_mask: U32 = 0
    shrink_axis_mask: U32 = 0
    ellipsis_mask: U32 = 0


class UpsamplingParams(NamedTuple):
    factor_x: I32
    factor_y: I32
    factor_z: I32 = 1
    pad_left: I32 = 0
    pad_right: I32 = 0
    pad_top: I32 = 0
    pad_bottom: I32 = 0
    pad_front: I32 = 0
    pad_back: I32 = 0


class ReorgYoloParams(NamedTuple):
    stride: I32


class ConcatParams(NamedTuple):
    axis: U32
    input_count: U32


class BroadcastParams(NamedTuple):
    mode: I32  # 0 numpy, 1 explicit, 2 bidirectional


class EltwiseParams(NamedTuple):
    """When the first input is S32, the floats are integers on the wire."""

    coeff1: F32 = 1
    coeff2: F32 = 1
    post_op: I32 = NO_POST_OP  # or the code of Relu, LeakyRelu or Clamp
    slope: F32 = 0
    minimum: F32 = 0
    maximum: F32 = 1


class ReluParams(NamedTuple):
    """Relu, LeakyRelu, BiasRelu and BiasLeakyRelu."""

    has_bias: U32 = 0
    slope: F32 = 0.0


class PowerParams(NamedTuple):
    """`(x * scale + bias) ** exponent`."""

    bias: F32 = 0.0
    scale: F32 = 1.0
    exponent: F32 = 1.0


class ClampParams(NamedTuple):
    minimum: F32
    maximum: F32


class EluParams(NamedTuple):
    alpha: F32 = 1.0


class RoundParams(NamedTuple):
    ties_away: I32 = 0


class SwishParams(NamedTuple):
    beta: F32 = 1.0


class SCReluParams(NamedTuple):
    slope: F32
    axis: I32


class ConvParams(NamedTuple):
    kernel_x: U32
    kernel_y: U32
    stride_x: U32 = 1
    stride_y: U32 = 1
    pad_left: U32 = 0
    pad_top: U32 = 0
    dilation_x: U32 = 1
    dilation_y: U32 = 1


class DeconvParams(NamedTuple):
    kernel_x: U32
    kernel_y: U32
    stride_x: U32 = 1
    stride_y: U32 = 1
    pad_left: U32 = 0
    pad_top: U32 = 0


class PoolParams(NamedTuple):
    kernel_x: U32
    kernel_y: U32
    stride_x: U32 = 1
    stride_y: U32 = 1
    pad_left: U32 = 0
    pad_top: U32 = 0
    exclude_pad: U32 = 1


class GemmParams(NamedTuple):
    alpha: F32 = 1.0
    beta: F32 = 1.0
    has_c: I32 = 0
    transpose_a: I32 = 0
    transpose_b: I32 = 0


class LrnParams(NamedTuple):
    size: U32
    k: F16
    alpha: F16
    beta: F16
    unused: F16 = 0.0


class MvnParams(NamedTuple):
    normalize_variance: I32
    across_channels: I32
    width_only: I32
    eps: F32


class ShortMvnParams(NamedTuple):
    """As OpenVINO wrote them before 2021.4.2."""

    normalize_variance: I32
    across_channels: I32
    eps: F32

    @property
    def width_only(self) -> int:
        return 0


class NormalizeParams(NamedTuple):
    across_spatial: I32
    shared_scale: I32
    eps: F32


class ReduceParams(NamedTuple):
    keep_dims: I32 = 1


class TopKParams(NamedTuple):
    axis: I32
    mode: I32  # 0 the largest, 1 the smallest
    sort: I32  # 1 by value, 2 by index
    has_values: I32
    has_indices: I32


class ResampleParams(NamedTuple):
    antialias: I32 = 0
    factor: F32 = -1.0
    kind: U32 = 0
    coordinates: U32 = Coordinates.ASYMMETRIC
    rounding: U32 = Rounding.FLOOR


class InterpParams(NamedTuple):
    align_corners: I32 = 0
    mode: U32 = 3
    coordinates: U32 = Coordinates.ASYMMETRIC


class ShortResampleParams(NamedTuple):
    """Format 5.0 has one nearest mode."""

    antialias: I32
    factor: F32  # or -1
    kind: U32

    @property
    def coordinates(self) -> int:
        return Coordinates.HALF_PIXEL

    @property
    def rounding(self) -> int:
        return Rounding.TIES_UP


class ShortInterpParams(NamedTuple):
    """Format 5.0 has two bilinear modes."""

    align_corners: I32

    @property
    def mode(self) -> int:
        return InterpParams().mode

    @property
    def coordinates(self) -> int:
        return Coordinates.ALIGN_CORNERS if self.align_corners else Coordinates.ASYMMETRIC


@cache
def _layout(family: type, integers: bool) -> tuple[struct.Struct, tuple[int, ...]]:
    """Return a family's wire format, and each field's length, which is 0 for a scalar."""
    formats = [annotation.__metadata__[0] for annotation in family.__annotations__.values()]
    wire = "<" + "".join(formats)
    return struct.Struct(wire.replace("f", "i") if integers else wire), tuple(int(f[:-1] or 0) for f in formats)


def params_bytes(family: type) -> int:
    return _layout(family, False)[0].size


def pack_params(params: tuple[Any, ...], integers: bool) -> bytes | None:
    """Return None if a value does not fit its field. `integers` writes the float fields as integers."""
    wire, lengths = _layout(type(params), integers)
    values = [value for field, length in zip(params, lengths) for value in (field if length else (field,))]
    try:
        return wire.pack(*(map(int, values) if integers else values))
    except (struct.error, OverflowError, ValueError):
        return None


def unpack_params(family: type, data: bytes, integers: bool) -> Any | None:
    """Return None if `data` has another length, as it may in a blob of another OpenVINO release."""
    wire, lengths = _layout(family, integers)
    if len(data) != wire.size:
        return None
    values = iter(wire.unpack(data))
    return family(*(tuple(islice(values, length)) if length else next(values) for length in lengths))
