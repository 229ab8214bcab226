"""Ops on pictures, for a device that can also run them with the channels innermost."""

from __future__ import annotations

from ncc.compiler.graph import Array, DType, Op, Shape, Value
from ncc.compiler.records import frozen

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@frozen
class ChannelsLast(Op):
    """An op on an NCHW picture, whose first operand and result are NHWC instead. Other operands stay as they were."""

    op: Op

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        shape, dtype = self.op.infer(*_planar(*inputs))
        return tuple(shape[axis] for axis in TO_NHWC), dtype

    def evaluate(self, *inputs: Array) -> Array:
        return self.op.evaluate(inputs[0].transpose(TO_NCHW), *inputs[1:]).transpose(TO_NHWC)


@frozen
class EitherLayout(Op):
    """An op on an NCHW picture that the choice of layouts may turn into `ChannelsLast`."""

    op: Op

    def infer(self, *inputs: Value) -> tuple[Shape, DType]:
        return self.op.infer(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return self.op.evaluate(*inputs)


def as_planar(node: Value) -> Value:
    """Return what a `ChannelsLast` node would be on an NCHW picture, to ask it about its op. It is in no graph."""
    assert isinstance(node.op, ChannelsLast)
    operands = _planar(*node.inputs)
    return Value(*node.op.op.infer(*operands), node.op.op, operands, origins=node.origins)


def _planar(x: Value, *others: Value) -> tuple[Value, ...]:
    return Value(tuple(x.shape[axis] for axis in TO_NCHW), x.dtype), *others
