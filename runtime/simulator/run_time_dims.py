"""Stages whose shapes earlier stages compute. They can be prepared only when their turn comes."""

from ncc.backends.myriad.format import Area, Buffer, Code, Stage
from ncc.runtime.simulator.budget import require
from ncc.runtime.simulator.memory import Memory

_SHAPING_ROLES = frozenset({"begins", "ends", "steps", "shape", "axes", "axis", "k", "limit"})
_SIZED_AFTERWARDS = frozenset({(Code.STATIC_SHAPE_NMS, "output"), (Code.NON_ZERO, "output")})


def is_late(stage: Stage) -> bool:
    return any(
        _has_table(stage, role, buffer) or (role in _SHAPING_ROLES and buffer.area not in (Area.NONE, Area.CONSTANT))
        for role, buffer in zip(stage.roles, stage.buffers)
    )


def resolved(stage: Stage, memory: Memory) -> Stage:
    """Return the stage with the dims that its tables hold now."""
    buffers = list(stage.buffers)
    for position, (role, buffer) in enumerate(zip(stage.roles, stage.buffers)):
        if (table := buffer.dims_table) and _has_table(stage, role, buffer):
            dims = tuple(memory.view(table).tolist())
            require(min(dims) >= 0, f"the dims of its {role} buffer have not been computed")
            buffers[position] = buffer._replace(dims=dims)
    return stage._replace(buffers=tuple(buffers), guest=stage.guest and resolved(stage.guest, memory))


def _has_table(stage: Stage, role: str, buffer: Buffer) -> bool:
    return buffer.dims_at is not None and (stage.code, role) not in _SIZED_AFTERWARDS
