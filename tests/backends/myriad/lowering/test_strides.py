import pytest

from ncc.compiler import ops
from tests.passes.graphs import SAME, Model, kinds, nodes_of, optimized


@pytest.mark.parametrize("size", [(14, 14), (13, 16), (1, 9)])
@pytest.mark.parametrize(("reader", "hoists"), [(None, True), ("output", False), ("3x3", False)])
def test_only_the_pixels_that_a_strided_1x1_reads_are_made(size, reader, hoists):
    m = Model()
    x = m.feed(1, 32, *size)
    y = m.relu(m.add(x, m.conv(m.relu(m.conv(m.relu(m.conv(x, 8)), 8, 3, pads=SAME)), 32)))
    outputs = [m.conv(y, 16, strides=(2, 2)), m.relu(m.conv(y, 4, strides=(2, 2)))]
    outputs += {None: [], "output": [y], "3x3": [m.conv(y, 4, 3, strides=(2, 2), pads=SAME)]}[reader]
    first = next(conv for conv in nodes_of(optimized(m.finish(*outputs)), ops.Conv) if conv.inputs[1].shape[3] == 3)
    assert first.op.strides == ((2, 2) if hoists else (1, 1))


@pytest.mark.parametrize("size", [27, 28])
def test_a_strided_shortcut_joins_the_convolution_that_it_is_added_to(size):
    m = Model()
    x = m.relu(m.conv(m.feed(1, 8, size, size), 64))
    y = m.conv(m.relu(m.conv(x, 32, 3, strides=(2, 2), pads=SAME)), 256)
    assert "ADD" not in kinds(optimized(m.finish(m.relu(m.add(y, m.conv(x, 256, strides=(2, 2)))))))
