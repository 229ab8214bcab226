from ncc.compiler import ops
from ncc.compiler.printer import format_graph
from tests.passes.graphs import Model


def test_a_graph_reads_as_one_line_a_node_with_hostile_names_spelt_out():
    m = Model()
    x = m.feed(1, 2, 4, 4)
    x = m.named("conv\x1b[2J").emit(
        ops.Conv((2, 2), activation=ops.RELU), x, m.random(3, 2, 1, 1), m.constant([0, 1, 2.5])
    )
    assert format_graph(m.finish(m.named("pick").slice(x, 1, None, None, -2))).splitlines() == [
        "input %0: float32[1,2,4,4] = 'x0'",
        "%1: float32[1,3,2,2] = Conv<strides=(2,2) activation=Unary<fn=relu>>"
        "(%0, float32[3,2,1,1]{...}, float32[3]{0, 1, 2.5})  # conv\\x1b[2J",
        "%2: float32[1,2,2,2] = Slice<ranges=(0:1,2:-1:-2,0:2,0:2)>(%1)  # pick",
        "output 'y0' = %2",
    ]
