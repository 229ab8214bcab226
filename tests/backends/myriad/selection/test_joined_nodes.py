"""Nodes that one stage computes together."""

import pytest

from ncc.backends.myriad.format import Code
from ncc.compiler import ops
from tests.backends.myriad.nets import Net, codes


def top_k(net, x, axis, k, largest=True):
    return [net.emit(ops.TopK(axis, k, largest, indices), x) for indices in (False, True)]


@pytest.mark.parametrize("target", ["ncs2", "ncs"])
@pytest.mark.parametrize("shape", [(9,), (3, 9), (2, 3, 9), (2, 1, 3, 9), (2, 1, 2, 3, 9)])
@pytest.mark.parametrize("order", [1, -1], ids=["values first", "indices first"])
def test_the_values_and_indices_of_top_k_take_one_stage(shape, order, target):
    net = Net()
    results = top_k(net, net.feed(*shape), len(shape) - 1, 4)
    assert codes(net.check(*results[::order], target=target)).count(Code.TOP_K) == 1


def test_rankings_that_differ_keep_their_own_stages():
    net = Net()
    x = net.feed(3, 9)
    results = top_k(net, x, 1, 4)[0], top_k(net, x, 1, 3)[1], top_k(net, x, 1, 4, largest=False)[1]
    assert codes(net.check(*results)).count(Code.TOP_K) == 3


def test_both_results_outlive_the_hardware_stages_that_run_before_their_readers():
    net = Net()
    x = net.feed(1, 8, 16, 16)
    values, indices = top_k(net, x, 1, 4)
    y = net.conv(net.conv(values, 16), 4)
    planned = net.check(net.emit(ops.Gather(0), net.reshape(y, [-1]), indices), net.concat([indices, indices], 1))
    assert codes(planned).count(Code.TOP_K) == 1
