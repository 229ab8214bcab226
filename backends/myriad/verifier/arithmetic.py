"""Rules for the software stages that work element by element: eltwise, activations and per-channel stages."""

from __future__ import annotations

from ncc.backends.myriad.format import ELTWISE_CODES, SPECS, Area, Buffer, Code, DataType, ShaveClass, Stage
from ncc.backends.myriad.format.params import NO_POST_OP
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.operands import (
    Rule,
    broadcasts,
    fp16_pair,
    is_plain,
    is_tight,
    require_axis,
    require_constant,
    require_dims,
    same_shape_pair,
)

FP16, S32 = DataType.FP16, DataType.S32

ACTIVATION_CODES = frozenset(
    {code for code, spec in SPECS.items() if spec.shaves == ShaveClass.TWO} - {Code.UPSAMPLING, Code.HW_FC_RELAYOUT}
    | {Code.MISH}
)

_INPUT_COUNTS: dict[int, int] = {Code.LOGICAL_NOT: 1, Code.SELECT: 3}
_POST_OPS = (Code.RELU, Code.LEAKY_RELU, Code.CLAMP)


def _eltwise(audit: Audit, stage: Stage) -> None:
    first, result, *rest = stage.buffers
    code, params = stage.code, stage.params
    count = _INPUT_COUNTS.get(code, 2)
    slots = (first, *rest)
    used = all((buffer.area != Area.NONE) == (slot < count) for slot, buffer in enumerate(slots))
    audit.require(used, "operands", "it has the wrong number of inputs")
    inputs = slots[:count]

    types = (*(buffer.dtype for buffer in inputs), result.dtype)
    all_fp16 = set(types) == {FP16}
    audit.require(
        all_fp16
        or (set(types) == {S32} and code in audit.executable.format.integer_eltwise)
        or (types == (FP16, FP16, S32) and code in audit.executable.format.integer_comparisons)
        or types == (S32, FP16, FP16, FP16),
        "types",
        "it does not take this mix of types",
    )
    _check_broadcast(audit, inputs, result)

    coefficients = (params.coeff1, params.coeff2)
    audit.require(code == Code.SUM or coefficients == (1, 1), "params", "only Sum takes coefficients")
    audit.note(max(map(abs, coefficients)) > 2, "untested", "device tests cover coefficients from -2 to 2")
    audit.note(not all_fp16 and coefficients != (1, 1), "untested", "device tests cover coefficients only on FP16")
    if params.post_op != NO_POST_OP:
        fusable = params.post_op in _POST_OPS and all_fp16 and code != Code.SELECT
        audit.require(fusable, "params", "Relu, LeakyRelu and Clamp ride on FP16 stages other than Select")


def _check_broadcast(audit: Audit, inputs: tuple[Buffer, ...], result: Buffer) -> None:
    rank = len(result.dims)
    for buffer in inputs:
        if len(buffer.dims) == rank:
            audit.require(buffer.order == result.order, "orders", "its inputs must have its output's order")
        else:
            audit.require(len(buffer.dims) < rank, "shapes", "an input has a higher rank than its output")
            lined_up = buffer.elements == 1 or (is_plain(buffer) and is_plain(result))
            audit.require(lined_up, "orders", "an input of lower rank lines up with the wrong dims")
            audit.avoid(True, "shapes", "how the firmware lines up an input of lower rank is only inferred")
    fits = broadcasts(result.dims, *(buffer.dims for buffer in inputs))
    audit.require(fits, "shapes", "its inputs do not broadcast to its output's shape")


def _activation(audit: Audit, stage: Stage) -> None:
    source, result = same_shape_pair(audit, stage)
    audit.require(is_tight(source, 2) and is_tight(result, 2), "gaps", "no gap may come before its stored dim 2")
    for vector in stage.buffers[2:]:
        require_constant(audit, vector)
        require_dims(audit, vector, (source.size("C"),))

    params = stage.params
    match stage.code:
        case Code.RELU | Code.LEAKY_RELU | Code.BIAS_RELU | Code.BIAS_LEAKY_RELU:
            is_leaky = stage.code in (Code.LEAKY_RELU, Code.BIAS_LEAKY_RELU)
            agrees = params.has_bias == len(stage.buffers) - 2 and (is_leaky or params.slope == 0)
            audit.require(agrees, "params", "its bias flag and slope must agree with its code")
        case Code.ROUND:
            audit.require(params.ties_away in (0, 1), "params", "there is no such rule for ties")
        case Code.POWER:
            audit.note(not -8 <= params.exponent <= 10.5, "untested", "device tests cover exponents from -8 to 10.5")
        case Code.SOFT_PLUS:
            audit.note(True, "untested", "its device test is switched off")


def _screlu(audit: Audit, stage: Stage) -> None:
    source, result = fp16_pair(audit, stage)
    require_axis(audit, stage.params.axis, source)
    require_dims(audit, result, tuple(size << (dim == stage.params.axis) for dim, size in enumerate(source.dims)))
    for vector in stage.reads[1:]:
        require_constant(audit, vector)


RULES: dict[int, Rule] = {
    **dict.fromkeys(ELTWISE_CODES, _eltwise),
    **dict.fromkeys(ACTIVATION_CODES, _activation),
    Code.SCRELU: _screlu,
}
