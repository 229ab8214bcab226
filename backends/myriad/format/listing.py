"""A blob's stages for people to read, and the same as data for JSON."""

import math
from enum import Enum
from typing import Any

from ncc.backends.myriad.format.container import Executable
from ncc.backends.myriad.format.engine import PLAIN_RELU, EngineDescriptor, EngineOp, EngineParams
from ncc.backends.myriad.format.params import Opaque
from ncc.backends.myriad.format.stages import Stage
from ncc.backends.myriad.format.tensors import Area, Buffer, order_name
from ncc.compiler.errors import counted

_PORT_AREAS = (Area.INPUT, Area.OUTPUT)


def list_stages(executable: Executable) -> list[str]:
    """Return the listing's lines. Shapes and strides are outermost first, and no text comes from the file."""
    lines = []
    for index, stage in enumerate(executable.stages):
        lines += _stage_lines(f"{index:>4}", stage)
        if stage.guest:
            lines += _stage_lines("   +", stage.guest)
    return lines


def describe_stages(executable: Executable) -> list[dict[str, Any]]:
    """Return the stages as plain data that strict JSON can hold. Shapes and strides are outermost first."""
    return [{"index": index, **_describe_stage(stage)} for index, stage in enumerate(executable.stages)]


def operands_text(stage: Stage) -> str:
    """Return a stage's buffers on one line, for a message."""
    return "; ".join(" ".join([role, *_buffer_text(buffer).split()]) for role, buffer in _operands(stage))


def _operands(stage: Stage) -> list[tuple[str, Buffer]]:
    roles = (*stage.roles, *["unknown"] * len(stage.buffers))
    return [(role, buffer) for role, buffer in zip(roles, stage.buffers) if buffer.area != Area.NONE]


def _stage_lines(label: str, stage: Stage) -> list[str]:
    shaves = counted(stage.shaves, "SHAVE") if stage.shaves else ""
    title = "  ".join(filter(None, (label, stage.name, _params_text(stage.params), shaves)))
    return [title, *(f"        {role:<9} {_buffer_text(buffer)}" for role, buffer in _operands(stage))]


def _buffer_text(buffer: Buffer) -> str:
    place = buffer.area.name + (f" {buffer.port}" if buffer.area in _PORT_AREAS else "")
    shape = "x".join(map(str, buffer.shape))
    if buffer.dims_at:
        shape = "x".join(["?", *(f"<={dim}" for dim in buffer.shape[1:])])
    text = f"{buffer.dtype.name:<4} {order_name(buffer.order):<4} {shape:<18} {place} +{buffer.offset}"
    if buffer.dims_at:
        text += f", dims at {buffer.dims_at[0].name} +{buffer.dims_at[1]}"
    return text if buffer.is_compact else f"{text}, strides {' '.join(map(str, buffer.strides[::-1]))}"


def _params_text(params: Any) -> str:
    if isinstance(params, Opaque):
        return f"({len(params.data)} bytes of parameters that ncc does not describe)"
    if isinstance(params, EngineParams):
        return _engine_text(params.descriptors)
    return " ".join(f"{name}={_value_text(value)}" for name, value in params._asdict().items())


def _value_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(int(value))


def _engine_text(descriptors: tuple[EngineDescriptor, ...]) -> str:
    d = descriptors[0]
    kind = f"{d.pool_type.name}_POOL" if d.op == EngineOp.POOL else d.op.name
    parts = [f"{kind} {d.kernel_y}x{d.kernel_x}", f"stride {d.stride}"]
    if d.pad is not None:
        parts.append("pads left {} right {} top {} bottom {}".format(*d.pads()))
    if d.relu is not None:
        parts.append("ReLU" if d.relu == PLAIN_RELU else f"leaky ReLU {d.relu[1]}/{d.relu[2]}")
    if d.clamp is not None:
        parts.append(f"clamp to {d.clamp:g}")
    return ", ".join([*parts, f"mode {d.mode}", counted(len(descriptors), "descriptor")])


def _describe_stage(stage: Stage) -> dict[str, Any]:
    return {
        "name": stage.name,
        "code": int(stage.code),
        "shaves": stage.shaves,
        "params": _plain(stage.params) if stage.is_described else None,
        "buffers": [
            {
                "role": role,
                "dtype": buffer.dtype.name,
                "order": order_name(buffer.order),
                "shape": [None] * len(buffer.dims) if buffer.dims_at else list(buffer.shape),
                "dims_at": buffer.dims_at and {"area": buffer.dims_at[0].name, "offset": buffer.dims_at[1]},
                "strides": list(buffer.strides[::-1]),
                "area": buffer.area.name,
                "port": buffer.port if buffer.area in _PORT_AREAS else None,
                "offset": buffer.offset,
            }
            for role, buffer in _operands(stage)
        ],
        "guest": stage.guest and _describe_stage(stage.guest),
    }


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(field) for name, field in value._asdict().items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, Enum):
        return value.name
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
