import pytest

from ncc.compiler import ops
from tests.passes.graphs import SAME, Model, nodes_of, optimized


def only_conv(shape, outputs, kernel, has_engine=True, **attributes):
    m = Model()
    graph = m.finish(m.relu(m.conv(m.feed(*shape), outputs, kernel, **attributes)))
    (conv,) = nodes_of(optimized(graph, has_engine=has_engine), ops.Conv)
    return conv


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "pads"),
    [
        ((1, 32, 96, 96), 3, 3, SAME),
        ((2, 16, 93, 99), 1, 3, SAME),
        ((1, 32, 72, 72), 3, 9, ((0, 0), (0, 0))),
        ((1, 32, 96, 96), 2, (5, 3), ((2, 2), (1, 1))),
        ((1, 32, 97, 99), 1, (2, 4), ((0, 0), (0, 0))),
    ],
)
def test_few_output_channels_are_made_a_block_of_pixels_at_a_time(shape, outputs, kernel, pads):
    conv = only_conv(shape, outputs, kernel, pads=pads)
    factor = conv.op.strides[0]
    assert factor > 1
    assert conv.shape[1] == outputs * factor * factor


@pytest.mark.parametrize(
    ("shape", "outputs", "attributes"),
    [
        ((1, 32, 96, 96), 32, {"pads": SAME}),
        ((1, 32, 8, 8), 3, {"pads": SAME}),
        ((1, 32, 97, 97), 3, {"pads": SAME}),
        ((1, 32, 96, 96), 3, {"pads": ((2, 0), (1, 1))}),
        ((1, 32, 96, 96), 3, {"pads": SAME, "has_engine": False}),
    ],
    ids=["wide", "small", "prime size", "uneven pads", "no engine"],
)
def test_other_convolutions_keep_their_stride(shape, outputs, attributes):
    assert only_conv(shape, outputs, 3, **attributes).op.strides == (1, 1)
