"""Layers for elementwise nodes that stand alone, and for changes of type."""

from __future__ import annotations

from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.format.params import EltwiseParams
from ncc.backends.myriad.program.pointwise import Pointwise
from ncc.backends.myriad.program.views import View
from ncc.backends.myriad.selection.context import Context, convertible
from ncc.backends.myriad.selection.kernels import device_type, kernel_operands
from ncc.compiler import ops
from ncc.compiler.graph import DType, Value


def select_pointwise(c: Context, node: Value, kernel: Pointwise) -> None:
    operands = [c.view(operand) for operand in kernel_operands(node, kernel)]
    on_integers = operands[-1].dtype is not DataType.FP16
    if on_integers and kernel.code is Code.SELECT:  # the condition must have the type of the choices
        c.pointwise(kernel, c.result(node), _converted(c, operands[0], DataType.S32), *operands[1:])
    elif on_integers and node.dtype is DType.BOOL:  # integers compare into S32
        truth = c.pointwise(kernel, c.scratch(node.shape or (1,), DataType.S32), *operands)
        c.convert(c.result(node, convertible), truth)
    else:
        c.pointwise(kernel, c.result(node), *operands)


def select_cast(c: Context, node: Value, op: ops.Cast) -> None:
    (x,) = node.inputs
    source = c.view(x)
    if op.to is DType.BOOL:
        zero = c.constant([0], DataType.FP16, (1,) * len(source.shape))
        not_zero = Pointwise(Code.NOT_EQUAL, EltwiseParams(), c.origin)
        c.pointwise(not_zero, c.result(node), _converted(c, source, DataType.FP16), zero)
        return
    if (x.dtype, op.to) == (DType.FLOAT, DType.UINT8):
        source = _converted(c, source, DataType.S32)  # drops the fraction
    if source.dtype is device_type(node):
        c.views[node] = source
    else:
        c.convert(c.result(node, convertible), source)


def _converted(c: Context, view: View, dtype: DataType) -> View:
    return view if view.dtype is dtype else c.convert(c.scratch(view.shape, dtype), view)
