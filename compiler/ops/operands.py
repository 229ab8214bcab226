"""Rules for the shapes and types of operands, which many ops share."""

from __future__ import annotations

from functools import lru_cache
from itertools import zip_longest

from ncc.compiler.errors import NodeError
from ncc.compiler.graph import DType, Shape, Value


@lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    result = []
    for dims in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        sizes = set(dims) - {1}
        if len(sizes) > 1:
            raise NodeError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result[::-1])


def common_dtype(*values: Value) -> DType:
    dtype = values[0].dtype
    for value in values:
        if value.dtype is not dtype:
            raise NodeError(f"its operands have different types: {', '.join(each.dtype.value for each in values)}")
    return dtype


def require_float(*values: Value) -> DType:
    for value in values:
        if value.dtype is not DType.FLOAT:
            raise NodeError(f"it needs floating-point operands, and got {value.dtype.value}")
    return DType.FLOAT
