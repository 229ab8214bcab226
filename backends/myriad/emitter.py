"""From a plan to the bytes of its blob. Equal plans give equal bytes."""

from __future__ import annotations

from ncc.backends.myriad.format.writer import encode_laid_out
from ncc.backends.myriad.plan import Plan


def emit(plan: Plan) -> bytes:
    return encode_laid_out(plan.layout, ((constant.offset, constant.make()) for constant in plan.constants))
