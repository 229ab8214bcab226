"""What a model file holds, whether or not it can be compiled."""

from __future__ import annotations

from dataclasses import field

from ncc.compiler.records import frozen

OpenShape = tuple[int | None, ...] | None
"""A shape as a file declares it. None stands for an open dimension, or for an unknown rank."""


@frozen
class TensorSummary:
    name: str
    shape: OpenShape
    dtype: str  # in NumPy's spelling where it has one, such as "float32"; "" if the file does not say
    size_names: tuple[str, ...] = field(default=(), compare=False, repr=False)  # of each dimension, or ""


@frozen
class ModelSummary:
    """`op_counts` and `unsupported` count nodes by op type. `weight_bytes` is the weights in fp16."""

    framework: str
    version: str
    inputs: tuple[TensorSummary, ...]
    outputs: tuple[TensorSummary, ...]
    op_counts: dict[str, int]
    unsupported: dict[str, int]
    weight_bytes: int
