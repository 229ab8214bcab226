from itertools import combinations
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from ncc.backends.myriad import allocator
from ncc.backends.myriad.allocator import Block, allocate_lowest, allocate_within_limits, live_bound

blocks = st.lists(
    st.builds(
        lambda size, first, length, limit: Block(size, first, first + length, limit),
        *(st.integers(1, 40), st.integers(0, 20), st.integers(0, 6), st.sampled_from([60, 100])),
    ),
    max_size=25,
)


def assert_disjoint(placed):
    for (a, at), (b, bt) in combinations(placed, 2):
        assert a.last < b.first or b.last < a.first or at + a.size <= bt or bt + b.size <= at


@given(blocks)
def test_live_blocks_never_share_a_byte(blocks):
    offsets = allocate_lowest(blocks)
    assert len(offsets) == len(blocks) and min(offsets, default=0) >= 0
    assert_disjoint(zip(blocks, offsets))
    assert live_bound(blocks) == max(sum(b.size for b in blocks if b.first <= t <= b.last) for t in range(30))


@given(blocks)
def test_placed_blocks_keep_their_limits(blocks):
    placed = [(block, offset) for block, offset in zip(blocks, allocate_within_limits(blocks)) if offset is not None]
    assert all(0 <= offset <= block.limit - block.size for block, offset in placed)
    assert_disjoint(placed)


@given(st.lists(st.integers(1, 100), min_size=2, max_size=30))
def test_a_chain_of_layers_reaches_the_bound(sizes):
    chain = [Block(size, step, step + 1) for step, size in enumerate(sizes)]
    assert max(offset + size for offset, size in zip(allocate_lowest(chain), sizes)) == live_bound(chain)


def test_only_the_block_with_no_room_is_left_out():
    offsets = allocate_within_limits([Block(6, 0, 1, 10), Block(4, 1, 2, 10), Block(5, 1, 1, 4)])
    assert [offset is None for offset in offsets] == [False, False, True]


@given(blocks)
def test_a_crowd_is_placed_as_safely(blocks):
    with mock.patch.object(allocator, "_MOST_OVERLAPS", 0):
        lowest, limited = allocate_lowest(blocks), allocate_within_limits(blocks)
    placed = [(block, offset) for block, offset in zip(blocks, limited) if offset is not None]

    assert all(0 <= offset <= block.limit - block.size for block, offset in placed)
    assert_disjoint(placed)
    assert_disjoint(zip(blocks, lowest))


def test_thousands_of_nested_lives_reuse_their_memory():
    nested = [Block(64 * (1 + depth % 7), depth, 10_000 - depth) for depth in range(5000)]
    twice = [*nested, *(Block(size, first + 10_001, last + 10_001) for size, first, last, _ in reversed(nested))]
    assert max(offset + block.size for offset, block in zip(allocate_lowest(twice), twice)) == live_bound(nested)
