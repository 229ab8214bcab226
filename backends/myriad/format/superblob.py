"""DepthAI's superblob: one network for 1 to 16 SHAVEs, as the blob for 8 and a patch for each of the others."""

import struct
from collections.abc import Callable

from ncc.backends.myriad.format.bsdiff import Bytes, Differ, apply_patch
from ncc.backends.myriad.format.container import PREAMBLE
from ncc.compiler.errors import BlobError, UsageError

SHAVE_COUNTS = range(1, 17)
BASE_SHAVES = 8  # also the blob that DepthAI takes unless it is told another

_SIZES = struct.Struct(f">{1 + len(SHAVE_COUNTS)}Q")  # of the base, then of each patch; 0 for the base as it is
_MOST_GROWTH_BYTES = 2**26  # by which a patch may enlarge the base


def is_superblob(start: Bytes) -> bool:
    return not any(start[:4]) and start[_SIZES.size : _SIZES.size + 4] == PREAMBLE[:4]


def encode_superblob(blob_for: Callable[[int], bytes]) -> bytes:
    """`blob_for` is asked for each count of SHAVEs in turn, so that only two blobs exist at a time."""
    base = blob_for(BASE_SHAVES)
    differ = Differ(base)
    patches = [b"" if shaves == BASE_SHAVES else differ.patch(blob_for(shaves)) for shaves in SHAVE_COUNTS]
    return b"".join([_SIZES.pack(len(base), *map(len, patches)), base, *patches])


def blob_of_superblob(data: bytes, shaves: int = BASE_SHAVES) -> bytes:
    if shaves not in SHAVE_COUNTS:
        raise UsageError(f"a superblob holds blobs for 1 to {SHAVE_COUNTS[-1]} SHAVEs, and none for {shaves}")
    sizes = _SIZES.unpack_from(data)
    if (total := _SIZES.size + sum(sizes)) != len(data):
        raise BlobError(f"the superblob is damaged or cut short: it has {len(data):,} bytes, and should have {total:,}")
    parts = memoryview(data)[_SIZES.size :]
    base, patch = parts[: sizes[0]], parts[sum(sizes[:shaves]) :][: sizes[shaves]]
    return apply_patch(base, patch, len(base) + _MOST_GROWTH_BYTES) if patch else bytes(base)
