"""Telling when two values are one, as when a model spells the same mask or the same boxes out several times."""

from __future__ import annotations

from collections.abc import Hashable

from ncc.compiler.builder import Builder
from ncc.compiler.graph import Value, ancestors

_MOST_COMPARED = 2**16  # elements of a constant; a larger one is equal only to itself


def first_twin(b: Builder, x: Value) -> Value:
    """Return the first value asked about that is built by the same ops from the same inputs and equal constants."""
    firsts: dict[Value, Value] = b.notes.setdefault("first twins", {})
    by_key: dict[Hashable, Value] = b.notes.setdefault("twins by key", {})
    for value in ancestors([x], lambda value: () if value in firsts else value.inputs):
        if value not in firsts:
            key: Hashable = value
            if value.op:
                key = value.op, *(firsts[operand] for operand in value.inputs)
            elif value.data is not None and value.size <= _MOST_COMPARED:
                key = value.dtype, value.shape, value.data.tobytes()
            firsts[value] = by_key.setdefault(key, value)
    return firsts[x]
