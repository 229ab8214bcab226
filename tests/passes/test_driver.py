import pytest

from ncc.compiler import ops
from ncc.compiler.errors import NodeError, UnsupportedError
from ncc.compiler.graph import DType
from ncc.passes.driver import rewrite, rule
from tests.passes.graphs import Model, assert_same_outputs, kinds, optimized, run_passes


@rule(ops.Swish)
def spell_out_swish(b, op, x):
    return b.mul(x, b.unary(ops.UnaryFn.SIGMOID, x))


@rule(ops.Unary)
def sigmoid_by_tanh(b, op, x):
    if op.fn is ops.UnaryFn.SIGMOID:
        return b.emit(ops.Power(0.5, 0.5), b.unary(ops.UnaryFn.TANH, b.emit(ops.Power(0.5), x)))
    return None


def test_rules_apply_to_what_other_rules_build_and_keep_the_origin():
    m = Model()
    before = m.finish(m.named("act").emit(ops.Swish(), m.feed(5)))
    after = rewrite(before, [spell_out_swish, sigmoid_by_tanh])
    assert kinds(after) == ["Power", "TANH", "Power", "MUL"]
    assert {node.name for node in after.nodes} == {"act"}
    assert_same_outputs(before, after)


def test_equal_nodes_are_merged():
    m = Model()
    x = m.feed(5)
    before = m.finish(m.emit(ops.Swish(), x), m.unary(ops.UnaryFn.SIGMOID, x))
    assert kinds(rewrite(before, [spell_out_swish])) == ["SIGMOID", "MUL"]


def test_use_counts_include_outputs_and_follow_replacements():
    m = Model()
    x = m.feed(5)
    only_read, also_output = m.emit(ops.Swish(), x), m.emit(ops.Swish(), m.relu(x))
    graph = m.finish(m.emit(ops.Elu(), only_read), m.emit(ops.Elu(), also_output), also_output)
    seen = []
    rewrite(graph, [spell_out_swish, rule(ops.Elu)(lambda b, op, x: seen.append(b.used_once(x)))])
    assert seen == [True, False]


def test_all_refusals_come_at_once_under_the_users_names():
    @rule(ops.Elu)
    def refuse(b, op, x):
        raise NodeError("no", fix="do without")

    m = Model()
    first = m.named("one", "Elu").emit(ops.Elu(), m.feed(5))
    with pytest.raises(UnsupportedError) as caught:
        rewrite(m.finish(m.named("two", "Selu").emit(ops.Elu(2), first)), [refuse])
    assert caught.value.refusals == (("one", "Elu", "no", "do without"), ("two", "Selu", "no", "do without"))


def test_a_chain_far_deeper_than_the_recursion_limit():
    m = Model()
    x = m.feed(2, 3)
    for _ in range(1500):
        x = m.transpose(m.add(x, 0.25), (1, 0))
    assert kinds(optimized(m.finish(x))) == ["Power"]


def test_every_pass_is_observed_once_and_in_order():
    m = Model()
    seen, (result, *_) = run_passes(m.finish(m.relu(m.conv(m.feed(1, 2, 4, 4), 3))))
    assert kinds(seen["simplify"]) == ["Conv", "RELU"]
    assert list(seen.values())[-1] is result
    assert kinds(result) == ["Conv"]


@pytest.mark.parametrize(
    "op",
    [
        ops.TopK(2, 1, largest=True, indices=True),
        ops.Pad(((0, 1), (0, 0), (0, 0))),
        ops.Pad(((0, 0), (0, 0), (1, 1)), ops.PadMode.EDGE),
    ],
)
def test_a_lowering_that_needs_a_vast_constant_is_refused_before_it_is_made(op):
    m = Model()
    graph = m.finish(m.named("vast").emit(op, m.feed(1, 1, 2**34, dtype=DType.INT)))
    with pytest.raises(UnsupportedError, match=r"'vast'.*the limit is"):
        run_passes(graph)
