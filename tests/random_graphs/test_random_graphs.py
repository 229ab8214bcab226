"""The quick part of the random-graph test. `tools/random_graphs.py` runs any range of seeds."""

import pytest

from tests.random_graphs import judge
from tests.random_graphs.families import blocks, calibrated, gains, large, mixed, pixels


@pytest.mark.parametrize("seed", range(60))
def test_small_graph_matches_onnxruntime(seed):
    assert judge.fault(mixed(seed)) is None


@pytest.mark.parametrize("seed", range(6))
def test_tiled_chain_matches_onnxruntime(seed):
    assert judge.fault(large(seed)) is None


@pytest.mark.parametrize("seed", range(20))
def test_blocks_of_well_known_networks_match_onnxruntime(seed):
    assert judge.fault(blocks(seed)) is None


@pytest.mark.parametrize("family", [pixels, gains, calibrated])
@pytest.mark.parametrize("seed", range(15))
def test_values_far_from_one_match_onnxruntime(family, seed):
    assert judge.fault(family(seed)) is None


def test_a_seed_always_gives_the_same_case():
    first, second = mixed(5), mixed(5)
    assert (first.model()[0], first.options) == (second.model()[0], second.options)


def test_one_wrong_element_is_a_fault_and_shrinks_to_one_node(monkeypatch):
    run = judge.run_onnxruntime

    def with_one_element_changed(model, inputs):
        results = run(model, inputs)
        first = next(iter(results.values()))
        first.flat[-1] += 0.2 * abs(first).max()
        return results

    monkeypatch.setattr(judge, "run_onnxruntime", with_one_element_changed)
    case = mixed(1)
    assert judge.fault(case).startswith("wrong: 1 of")
    assert len(judge.shrink(case).model()[0].graph.node) == 1
