"""Views against NumPy's own strided arrays."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ncc.backends.myriad.format import DataType
from ncc.backends.myriad.program.views import Storage, aligned_pitch, merge_axes
from ncc.compiler.graph import Origin

shapes = st.lists(st.integers(1, 6), min_size=1, max_size=5).map(tuple)


def addresses(view):
    """Return the byte offset of each element, after checking the format's stride rules."""
    assert view.strides[-1] == 2
    assert all(outer >= dim * inner for outer, dim, inner in zip(view.strides, view.shape[1:], view.strides[1:]))
    return view.offset + np.tensordot(view.strides, np.indices(view.shape), 1)


def storage_of(shape, pitched):
    return Storage.of(shape, DataType.FP16, Origin("x", ""), pitch=aligned_pitch(shape[-1]) if pitched else 0)


def window_of(data, view):
    for axis, size in enumerate(view.shape):
        first = data.draw(st.integers(0, size - 1))
        if data.draw(st.booleans()):
            view = view.window(axis, first, data.draw(st.integers(first + 1, size)))
    return view


@given(st.data(), shapes, st.booleans())
def test_a_reshaped_view_holds_the_same_elements_in_order(data, shape, pitched):
    view = window_of(data, storage_of(shape, pitched).view())
    new, left = [], view.size
    for _ in range(data.draw(st.integers(0, 4))):
        new.append(data.draw(st.sampled_from([d for d in range(1, left + 1) if left % d == 0])))
        left //= new[-1]
    reshaped = view.reshaped((*new, left))

    assert view.is_compact == bool((np.diff(addresses(view).ravel()) == 2).all())
    assert reshaped is not None or not view.is_compact
    if reshaped:
        assert addresses(reshaped).ravel().tolist() == addresses(view).ravel().tolist()


def test_padded_rows_survive_a_reshape_that_keeps_them():
    view = storage_of((1, 6, 5, 7), pitched=True).view()
    assert view.reshaped((2, 3, 5, 7)).strides == (240, 80, 16, 2)
    assert view.reshaped((6, 35)) is None


@given(st.data(), shapes, st.integers(2, 3))
def test_a_stepped_view_takes_every_nth_index(data, shape, step):
    view = window_of(data, storage_of(shape, True).view())
    axis = data.draw(st.integers(0, len(shape) - 1))
    if stepped := view.stepped(axis, step):
        assert np.array_equal(addresses(stepped), addresses(view).take(range(0, view.shape[axis], step), axis))


@given(st.data(), shapes)
def test_views_that_share_a_byte_overlap(data, shape):
    whole = storage_of(shape, False).view()
    first, second = window_of(data, whole), window_of(data, whole)
    second = second.reshaped((second.size,)) or second
    if np.intersect1d(addresses(first), addresses(second)).size:
        assert first.overlaps(second) and second.overlaps(first)


@given(st.data(), shapes)
def test_merging_axes_keeps_the_pairs_of_a_broadcast(data, shape):
    thin = tuple(data.draw(st.sampled_from([1, dim])) for dim in shape)
    views = [storage_of(each, data.draw(st.booleans())).view() for each in (shape, thin)]
    merged = merge_axes(views)

    assert math.prod(merged[0].shape) == math.prod(shape)
    for before, after in zip(views, merged):
        expected = np.broadcast_to(addresses(before), shape).ravel()
        assert np.array_equal(np.broadcast_to(addresses(after), merged[0].shape).ravel(), expected)
