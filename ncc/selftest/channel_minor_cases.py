"""Graphs that Myriad 2 runs channel-minor: a convolution for each of its kernels, and what follows one."""

from __future__ import annotations

from collections.abc import Callable

from ncc.compiler import ops
from ncc.compiler.graph import Op, Value
from ncc.compiler.ops import PoolFn, ReduceFn, ResizeMode
from ncc.selftest.case import Case, Sketch

_CHANNELS = 5


def _conv(name: str, inputs: int, outputs: int, kernel: int) -> Case:
    return Case(f"{name} conv", lambda s: s.conv(s.floats(1, inputs, 7, 11), outputs, kernel, pad=kernel // 2))


def _between(name: str, layer: Callable[[Sketch, Value], Value]) -> Case:
    def build(s: Sketch) -> Value:
        return s.conv(layer(s, s.conv(s.floats(1, 3, 7, 11), _CHANNELS, 1, then=ops.Elu())), 4, pad=1)

    return Case(f"{name} between convs", build)


def _op_between(name: str, op: Op) -> Case:
    return _between(name, lambda s, x: s.emit(op, x))


CASES = (
    _conv("1x1", 19, 21, 1),
    _conv("wide 3x3", 19, 21, 3),
    _conv("narrow 5x5", 3, 6, 5),
    _conv("wide 5x5", 19, 21, 5),
    *(_op_between(f"{fn.name} pool", ops.Pool(fn, (3, 3), (2, 2), ((1, 1), (1, 1)))) for fn in PoolFn),
    _op_between("global average", ops.Reduce(ReduceFn.MEAN, (2, 3))),
    _op_between("nearest enlargement", ops.Resize(ResizeMode.NEAREST_FLOOR, (21, 33))),
    _op_between("bilinear enlargement", ops.Resize(ResizeMode.LINEAR_ALIGN_CORNERS, (14, 22))),
    _op_between("lrn", ops.Lrn(3, 0.5, 0.75, 1)),
    _op_between("instance norm", ops.Standardize((2, 3), 1e-5)),
    _between("prelu", lambda s, x: s.emit(ops.PRelu(), x, s.weights(1, _CHANNELS, 1, 1))),
    _between("gate", lambda s, x: s.mul(x, s.floats(1, _CHANNELS, 1, 1))),
)
