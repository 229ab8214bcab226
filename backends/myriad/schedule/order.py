"""Which steps must keep their order, and which must not run side by side."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from ncc.backends.myriad.format import Area
from ncc.backends.myriad.program.layers import Span
from ncc.backends.myriad.program.steps import Step
from ncc.backends.myriad.program.views import Storage, View

REACH = 8  # how far a step may run ahead of its turn
_READ_ONLY = (Area.CONSTANT, Area.INPUT)


def order_of(steps: Sequence[Step]) -> list[set[int]]:
    """Return for each step the earlier ones within reach that it must follow."""
    after: list[set[int]] = [set() for _ in steps]
    accesses: dict[Storage, tuple[deque[tuple[int, View]], deque[tuple[int, View]]]] = {}
    for index, step in enumerate(steps):
        for position, view in enumerate(step.views):
            if view.storage not in accesses:
                if view.storage.area in _READ_ONLY:
                    continue
                accesses[view.storage] = deque(), deque()
            reads, writes = accesses[view.storage]
            is_write = position < len(step.outputs)
            for earlier in (reads, writes) if is_write else (writes,):
                while earlier and earlier[0][0] < index - REACH:
                    earlier.popleft()
                for other, touched in earlier:
                    if other != index and view.overlaps(touched):
                        after[index].add(other)
            (writes if is_write else reads).append((index, view))
    return after


def _meetings(step: Step, other: Step) -> Iterator[tuple[View, View]]:
    """Yield a view of each step, wherever both have the same storage and one of them writes it."""
    for views, others in ((step.outputs, other.views), (step.inputs, other.outputs)):
        for view in views:
            for theirs in others:
                if view.storage is theirs.storage:
                    yield view, theirs


def depends(step: Step, other: Step) -> bool:
    return any(view.overlaps(theirs) for view, theirs in _meetings(step, other))


def must_run_apart(step: Step, other: Step) -> bool:
    """The vendor lets neither of a pair write between rows that the other touches."""
    return any(view.interleaves(theirs) for view, theirs in _meetings(step, other))


def shared_channels(step: Step, other: Step) -> Span:
    """Return the range of a pointwise step's channels outside which it has nothing to do with the other step."""
    count = step.outputs[0].shape[1]
    first, stop = count, 0
    for view, theirs in _meetings(step, other):
        if view.overlaps(theirs):
            if view.start is None or theirs.start is None or view.shape[1] < count:
                return 0, count
            begin = theirs.start[1] - view.start[1]
            first, stop = min(first, max(begin, 0)), max(stop, min(begin + theirs.shape[1], count))
    return first, stop
