import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.ops import ResizeMode
from tests.passes.graphs import Model, kinds, nodes_of, optimized, run_passes


def half_pixel(axis, old, new):
    position = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    rest = position % 1
    indices = np.clip(np.floor(position).astype(int) + np.arange(2), 0, old - 1)
    return ops.Taps(axis, indices, np.hstack([1 - rest, rest]))


def resized(taps, old, new, **options):
    m = Model()
    tables = tuple(taps(axis, *sizes) for axis, sizes in enumerate(zip(old, new), 2))
    return optimized(m.finish(m.emit(ops.Interpolate(tables), m.feed(1, 2, *old))), **options)


@pytest.mark.parametrize(
    ("mode", "old", "new", "chosen"),
    [
        (ResizeMode.NEAREST_FLOOR, 5, 10, ResizeMode.NEAREST_FLOOR),
        (ResizeMode.NEAREST_FLOOR, 5, 7, ResizeMode.NEAREST_FLOOR),
        (ResizeMode.NEAREST_FLOOR, 5, 15, ResizeMode.NEAREST_HALF_PIXEL),  # 3 * (1 / 3) might fall short of 1
        (ResizeMode.LINEAR_ASYMMETRIC, 5, 8, ResizeMode.LINEAR_ASYMMETRIC),
        (ResizeMode.LINEAR_ALIGN_CORNERS, 9, 4, ResizeMode.LINEAR_ALIGN_CORNERS),
    ],
)
def test_tested_modes_are_one_stage(mode, old, new, chosen):
    assert [node.op for node in resized(mode.taps, (old, old), (new, new)).nodes] == [ops.Resize(chosen, (new, new))]


def test_a_nearest_position_on_the_edge_of_a_pixel_is_not_left_to_the_firmware():
    assert kinds(resized(ResizeMode.NEAREST_FLOOR.taps, (6, 6), (14, 14))) == ["Gather", "Gather"]


@pytest.mark.parametrize("new", [(10, 12), (15, 18), (5, 24), (20, 18)])
def test_half_pixel_bilinear_by_a_whole_factor_is_a_convolution(new):
    assert kinds(resized(half_pixel, (5, 6), new)) == ["Pad", "Conv", "Transpose"]


def test_other_tables_are_matrix_products_while_those_are_cheaper():
    assert kinds(resized(half_pixel, (5, 6), (7, 11))).count("Conv") == 2
    assert "Conv" not in kinds(resized(half_pixel, (1, 1500), (1, 1700)))


def test_a_resize_to_the_same_size_vanishes():
    assert kinds(resized(half_pixel, (5, 6), (5, 6))) == []


@pytest.mark.parametrize(("shape", "axes"), [((6,), [0]), ((2, 4, 3, 3), [1]), ((1, 2, 3, 4, 5), [2, 3, 4])])
def test_any_axes_at_any_rank(shape, axes):
    m = Model()
    tables = tuple(ResizeMode.LINEAR_ASYMMETRIC.taps(axis, shape[axis], 7) for axis in axes)
    assert "Resize" in kinds(optimized(m.finish(m.emit(ops.Interpolate(tables), m.feed(*shape)))))


@pytest.mark.parametrize("new", [(160, 160), (150, 170)])
def test_a_large_factor_transposes_only_before_the_height_grows(new):
    after = resized(half_pixel, (10, 10), new)
    assert max(node.size for node in nodes_of(after, ops.Transpose)) == 2 * 10 * new[1]


def test_shrinking_a_huge_axis_builds_no_table_of_its_size():
    m = Model()
    graph = m.finish(m.emit(ops.Interpolate((half_pixel(3, 2**30, 3),)), m.feed(1, 1, 1, 2**30)))
    assert kinds(run_passes(graph)[0]["lower"]) == ["Slice", "MUL", "Slice", "MUL", "ADD"]
