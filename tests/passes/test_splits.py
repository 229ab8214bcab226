import pytest

from ncc.compiler import ops
from ncc.compiler.graph import DType
from ncc.compiler.ops import UnaryFn
from tests.passes.graphs import Model, kinds, optimized


def split(m, x, axis, count):
    size = x.shape[axis] // count
    return [m.slice(x, axis, start, start + size) for start in range(0, x.shape[axis], size)]


@pytest.mark.parametrize(("dtype", "stage"), [(DType.FLOAT, "Resize"), (DType.INT, "Gather")])
def test_slices_that_are_each_repeated_are_one_stage(dtype, stage):
    m = Model()
    pieces = split(m, m.feed(1, 20, 6, dtype=dtype), 1, 20)
    assert kinds(optimized(m.finish(m.concat([piece for piece in pieces for _ in range(2)], 1)))) == [stage]


def test_slices_in_any_order_are_a_gather():
    m = Model()
    pieces = split(m, m.slice(m.feed(4, 30), 0, 1, 3), 1, 15)
    found = kinds(optimized(m.finish(m.concat([pieces[index] for index in (3, 9, 1, 1, 12, 5, 7)], 1))))
    assert (found.count("Gather"), found.count("Concat")) == (1, 0)


@pytest.mark.parametrize("squeezed", [True, False])
@pytest.mark.parametrize(("cut", "joined"), [(1, 2), (1, 0), (2, 0), (0, 2)])
def test_slices_joined_on_another_axis_are_a_transpose(cut, joined, squeezed):
    m = Model()
    pieces = split(m, m.feed(8, 8, 8, 3), cut, 8)
    if squeezed:
        pieces = [m.reshape(piece, (8, 8, 3)) for piece in pieces]
    assert kinds(optimized(m.finish(m.concat(pieces, joined)))) in (["Transpose"], [])


def test_slices_out_of_order_on_another_axis_stay_a_concat():
    m = Model()
    assert "Concat" in kinds(optimized(m.finish(m.concat(split(m, m.feed(8, 4), 0, 8)[::-1], 1))))


def gates(m, units):
    return m.add(m.matmul(m.feed(1, 5), m.random(5, 4 * units)), m.random(4 * units))


@pytest.mark.parametrize(("units", "sigmoids"), [(16, 1), (8192, 3)])
def test_the_gates_of_a_small_cell_share_their_bias_and_their_sigmoid(units, sigmoids):
    m = Model()
    i, j, f, o = split(m, gates(m, units), 1, 4)
    outputs = [m.unary(UnaryFn.SIGMOID, gate) for gate in (i, m.add(f, 1), o)]
    found = kinds(optimized(m.finish(*outputs, m.unary(UnaryFn.TANH, j))))
    assert (found.count("SIGMOID"), found.count("Power")) == (sigmoids, 0)


@pytest.mark.parametrize("shared", ["overlap", "output", "whole"])
def test_a_shift_stays_on_a_part_that_is_also_needed_without_it(shared):
    m = Model()
    x = gates(m, 4)
    part, rest = m.slice(x, 1, 0, 8), m.slice(x, 1, 6 if shared == "overlap" else 8, None)
    also = {"overlap": [], "output": [part], "whole": [x]}[shared]
    assert "Power" in kinds(optimized(m.finish(m.add(part, 1), m.emit(ops.RELU, rest), *also)))
