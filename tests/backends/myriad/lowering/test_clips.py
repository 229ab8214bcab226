import pytest

from ncc.compiler import ops
from tests.passes.graphs import SAME, convolved, kinds, nodes_of


@pytest.mark.parametrize(
    ("batch", "stride", "pads", "channels"),
    [(1, 1, (1, 1), [32, 48, 48, 32]), (2, 2, (2, 1), [16, 48, 32] * 2), (1, 1, (0, 0), [48, 48])],
)
def test_large_frames_are_convolved_where_they_lie_and_padding_frames_are_skipped(batch, stride, pads, channels):
    after = convolved((batch, 16, 4, 32, 32), 16, 3, strides=(stride, 1, 1), pads=(pads, *SAME))
    assert [conv.inputs[0].shape[1] for conv in nodes_of(after, ops.Conv)] == channels
    assert (kinds(after).count("Concat"), kinds(after).count("Pad")) == (1, 0)
