"""Superblobs and their patches. DepthAI's reader is the judge of ours in tests/ncc/depthai."""

import bz2
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncc import BlobError
from ncc.backends.myriad.format.bsdiff import Differ, apply_patch

PIECES = [np.random.default_rng(size).bytes(size) for size in (64, 192, 1024, 4096, 7)] + [bytes(320)]
files = st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join)


def patch_of(triples, differences, extra, size):
    def number(value):
        return struct.pack("<Q", abs(value) + (2**63 if value < 0 else 0))

    blocks = [bz2.compress(each) for each in (b"".join(map(number, np.ravel(triples).tolist())), differences, extra)]
    return b"BSDIFF40" + number(len(blocks[0])) + number(len(blocks[1])) + number(size) + b"".join(blocks)


@settings(max_examples=40)
@given(files, files)
def test_a_patch_gives_the_wanted_bytes(base, wanted):
    base += PIECES[0]

    assert apply_patch(base, Differ(base).patch(wanted), len(wanted)) == wanted


def test_tensors_that_only_move_cost_almost_nothing():
    tensors = [np.random.default_rng(seed).bytes(64 * 100 + 16 * seed) for seed in range(40)]

    assert len(Differ(b"".join(tensors)).patch(b"".join(tensors[::-1]))) < 0.02 * len(b"".join(tensors))


@pytest.mark.parametrize("size", [0, 64, 2**18 - 64, 2**18, 2**18 + 64, 40 * 2**18 + 4096])
def test_the_differences_are_one_bzip2_stream_of_a_zero_for_each_copied_byte(size):
    base = np.random.default_rng(0).bytes(4096) * (size // 4096 + 1)
    patch = Differ(base).patch(base[:size])
    control_bytes, difference_bytes = struct.unpack_from("<2Q", patch, 8)
    unpacker = bz2.BZ2Decompressor()

    assert unpacker.decompress(patch[32 + control_bytes :][:difference_bytes]) == bytes(size)
    assert unpacker.eof and not unpacker.unused_data


def test_a_patch_adds_differences_modulo_256_and_seeks_both_ways():
    patch = patch_of([(2, 1, 2), (1, 0, -6), (3, 0, 0)], bytes([1, 250, 0, 7, 0, 0]), b"\x63", 7)

    assert list(apply_patch(bytes([10, 20, 30, 40, 50]), patch, 7)) == [11, 14, 99, 50, 7, 10, 20]


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (patch_of([(2, 0, 0)], bytes(2), b"", 5), "ends early"),
        (patch_of([(9, 0, 0)], bytes(2), b"", 9), "passes the end"),
        (patch_of([(-1, 3, 0)], b"", b"abc", 2), "passes the end"),
        (patch_of([(0, 0, 0)], b"", b"", 2**40), "the limit is 100"),
        (patch_of([(2, 0, 0)], bytes(2), b"", 2).replace(b"BZh", b"BZx"), "does not unpack"),
        (b"BSDIFF", "does not start as one"),
    ],
    ids=range(6),
)
def test_a_damaged_patch_is_refused(patch, message):
    with pytest.raises(BlobError, match=message):
        apply_patch(bytes(10), patch, 100)
