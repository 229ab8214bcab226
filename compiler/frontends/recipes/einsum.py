"""Einstein summation, spelt out in transposes, sums and matrix products."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError, printable
from ncc.compiler.graph import Value
from ncc.compiler.records import NamedTuple

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    value: Value
    labels: list[str]  # one for each axis; those under an ellipsis are numbered from the right


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """Return `numpy.einsum(equation, *operands)`, contracting from left to right."""
    inputs, output = _parse(equation, [operand.rank for operand in operands])
    sizes: dict[str, int] = {}
    for operand, labels in zip(operands, inputs):
        for label, size in zip(labels, operand.shape):
            if size != 1 and sizes.setdefault(label, size) != size:
                raise NodeError(f"an axis of its equation has the sizes {sizes[label]} and {size}")
    result, *rest = (_plain(b, operand, labels) for operand, labels in zip(operands, inputs))
    for position, term in enumerate(rest):
        later = {*output, *(label for other in rest[position + 1 :] for label in other.labels)}
        result = _contract(b, result, term, later)
    result = _summed(b, result, output)
    ordered = _grouped(b, result, *([label] for label in output if label in result.labels))
    return b.reshape(ordered, [sizes.get(label, 1) for label in output])


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    unsuited = NodeError(f"its equation '{printable(equation)}' does not suit operands of rank {list(ranks)}")
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [match for text in left.split(",") if (match := _TERM.fullmatch(text))]
    result = _TERM.fullmatch(right)
    if result is None or not len(terms) == len(ranks) == left.count(",") + 1:
        raise unsuited

    def spelt(term: re.Match[str], hidden: int) -> list[str]:
        return [*term[1], *(map(str, range(hidden, 0, -1)) if term[2] else ()), *term[3]]

    hidden = [rank - len(term[1] + term[3]) for term, rank in zip(terms, ranks)]
    inputs = [spelt(term, count) for term, count in zip(terms, hidden)]
    everything = [label for labels in inputs for label in labels]
    once = sorted(label for label in everything if label.isalpha() and everything.count(label) == 1)
    output = spelt(result, max(hidden)) if arrow else [*map(str, range(max(hidden), 0, -1)), *once]
    if list(map(len, inputs)) != list(ranks) or len(set(output) & set(everything)) != len(output):
        raise unsuited
    return inputs, output


def _plain(b: Builder, x: Value, labels: list[str]) -> _Term:
    """Drop the axes of size 1, which broadcast, and take the diagonal of each label that repeats."""
    labels = [label for label, size in zip(labels, x.shape) if size != 1]
    x = b.reshape(x, [size for size in x.shape if size != 1])
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        size = x.shape[pair[0]]
        square = b.reshape(b.transpose(x, others + pair), [*(x.shape[axis] for axis in others), size * size])
        x, labels = b.slice(square, -1, 0, None, size + 1), [*(labels[axis] for axis in others), repeated]
    return _Term(x, labels)


def _summed(b: Builder, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    labels = [label for label in term.labels if label in kept]
    return _Term(b.reduce(ops.ReduceFn.SUM, term.value, axes, keep_dims=False), labels)


def _grouped(b: Builder, term: _Term, *groups: list[str]) -> Value:
    """Order the axes as the groups list them, and merge each group into one."""
    axes = [[term.labels.index(label) for label in group] for group in groups]
    moved = b.transpose(term.value, [axis for group in axes for axis in group])
    return b.reshape(moved, [math.prod(term.value.shape[axis] for axis in group) for group in axes])


def _contract(b: Builder, left: _Term, right: _Term, later: set[str]) -> _Term:
    left, right = _summed(b, left, later | set(right.labels)), _summed(b, right, later | set(left.labels))
    batch = [label for label in left.labels if label in right.labels and label in later]
    inner = [label for label in left.labels if label not in later]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    outer = [batch] if batch else []
    a, c = _grouped(b, left, *outer, rows, inner), _grouped(b, right, *outer, inner, columns)
    sizes = dict(zip(left.labels + right.labels, left.value.shape + right.value.shape))
    labels = batch + rows + columns
    return _Term(b.reshape(b.matmul(a, c) if inner else b.mul(a, c), [sizes[label] for label in labels]), labels)
