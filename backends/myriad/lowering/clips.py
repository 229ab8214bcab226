"""Three-dimensional convolutions that read their frames where they lie."""

from __future__ import annotations

from itertools import product

from ncc.compiler import ops
from ncc.compiler.graph import Value
from ncc.passes.driver import Rewriter, rule

_MOST_FRAMES = 256


@rule(ops.Conv)
def read_frames_in_place(b: Rewriter, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """With frames outermost, those that one output frame meets lie in a row, and are its channels without a copy."""
    match x:
        case Value(ops.Reshape(), [Value(ops.Concat(2), [Value(ops.Slice(ranges), [clip]), *_] as taps) as stack]):
            pass
        case _:
            return None
    if clip.rank != 5 or op.groups > 1 or x.shape[1:] != stack.shape[2:] or not b.used_once(x, stack):
        return None
    batch, _, channels, height, width = clip.shape
    starts = ranges[1]
    for offset, tap in enumerate(taps):
        shifted = range(starts.start + offset, starts.stop + offset, starts.step)
        expected = ops.Slice((range(batch), shifted, *map(range, clip.shape[2:])))
        if (tap.op, tap.inputs) != (expected, (clip,)):
            return None
    if x.shape[0] > _MOST_FRAMES or b.prices.copy(x.size // x.shape[0]) < 1.5 * b.prices.stage:
        return None
    lead = 0
    match clip:
        case Value(ops.Pad([(0, 0), (before, after), (0, 0), (0, 0), (0, 0)], ops.PadMode.CONSTANT, 0), [real]):
            if max(before, after) < len(taps):
                clip, lead = real, before
    frames = []
    for item, start in product(range(batch), starts):
        first, stop = max(start - lead, 0), min(start - lead + len(taps), clip.shape[1])
        met = b.reshape(b.slice(b.slice(clip, 0, item, item + 1), 1, first, stop), (1, -1, height, width))
        skipped = (first + lead - start) * channels
        frames.append(b.emit(op, met, b.slice(weights, 1, skipped, skipped + met.shape[1]), bias))
    return b.concat(frames, 0)
