import pytest

from ncc.backends.myriad.lowering import Lowered
from ncc.backends.myriad.planner import plan
from ncc.backends.myriad.targets import resolve_target
from ncc.compiler import ops
from ncc.compiler.errors import InternalError
from tests.passes.graphs import SAME, Model, kinds, run_passes


def test_the_last_observed_graph_is_the_one_that_is_selected():
    m = Model()
    seen, lowered = run_passes(m.finish(m.conv(m.feed(1, 512, 14, 14), 512, 3, pads=SAME)))
    assert list(seen.values())[-1] is lowered.graph
    assert kinds(seen["fuse"]) == ["Conv"]
    assert kinds(lowered.graph).count("Conv") > kinds(lowered.graph).count("ADD") > 0


UNLOWERED = {
    "too many channels": lambda m: m.conv(m.feed(1, 512, 14, 14), 8, 3),
    "padding that the engine lacks": lambda m: m.conv(m.feed(1, 4, 8, 8), 8, 3, pads=((0, 1), (0, 1))),
    "a dilation": lambda m: m.conv(m.feed(1, 4, 8, 8), 8, 3, dilations=(2, 2)),
    "a rank without tests": lambda m: m.emit(ops.Softmax(1), m.feed(2, 2, 2, 2, 2, 2)),
    "a function without a stage": lambda m: m.unary(ops.UnaryFn.SIN, m.feed(4)),
    "a wrapping pad": lambda m: m.emit(ops.Pad(((0, 0), (0, 0), *SAME), ops.PadMode.WRAP), m.feed(1, 2, 4, 4)),
}


@pytest.mark.parametrize("name", UNLOWERED)
def test_selection_refuses_a_graph_that_is_not_lowered(name):
    m = Model()
    with pytest.raises(InternalError, match="has no stage"):
        plan(Lowered(m.finish(UNLOWERED[name](m)), resolve_target(), on_engine=True))
