"""Pools and means in the forms that the engine runs fastest."""

from __future__ import annotations

from dataclasses import replace

from ncc.backends.myriad.cost.prices import engine_pool
from ncc.backends.myriad.engine.limits import MAX_KERNEL
from ncc.compiler import ops
from ncc.compiler.graph import DType, Value
from ncc.compiler.ops import PoolFn, ReduceFn
from ncc.passes.driver import Rewriter, rule


@rule(ops.Reduce)
def global_mean_on_engine(b: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    """The engine pools 16 channels a cycle. A map too large for one window is halved: no larger stride is proven."""
    if op != ops.Reduce(ReduceFn.MEAN, (2, 3)) or x.rank != 4 or x.dtype is not DType.FLOAT:
        return None
    height, width = x.shape[2:]
    if min(height, width) == 1 or b.prices.software(x.size) < 1.5 * b.prices.stage:
        return None
    if max(height, width) <= MAX_KERNEL and height % 2 == width % 2:
        return b.emit(ops.Pool(PoolFn.MEAN_WITH_PADS, (height, width)), x)
    if height % 2 or width % 2:
        return None
    return b.emit(op, b.emit(ops.Pool(PoolFn.MEAN_WITH_PADS, (2, 2), (2, 2)), x))


@rule(ops.Pool)
def pool_rows_then_columns(b: Rewriter, op: ops.Pool, x: Value) -> Value | None:
    """The engine takes a cycle for each tap, and two passes have only the sum of the kernel's sides."""
    height, width = op.kernel
    if op.fn is not PoolFn.MAX or op.strides != (1, 1) or max(op.kernel) > MAX_KERNEL or not height * width % 2:
        return None
    apart = engine_pool(b.node.size, height) + engine_pool(b.node.size, width) + b.prices.copy(x.size) / 2
    if apart >= engine_pool(b.node.size, height * width):
        return None
    rows = b.emit(replace(op, kernel=(1, width), pads=((0, 0), op.pads[1])), x)
    return b.emit(replace(op, kernel=(height, 1), pads=(op.pads[0], (0, 0))), rows)
