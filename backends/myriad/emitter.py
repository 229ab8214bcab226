"""From a plan to the bytes of its blob. Equal plans give equal bytes."""

from __future__ import annotations

from ncc.backends.myriad.format import encode
from ncc.backends.myriad.plan import Plan


def emit(plan: Plan) -> bytes:
    return encode(plan.executable, ((constant.offset, constant.make()) for constant in plan.constants))
