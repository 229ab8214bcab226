"""The record in which a blob describes itself."""

import json
import random
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ncc
from ncc.backends.myriad.format import decode, encode, lay_out, read_outline
from ncc.backends.myriad.format.description import Description, InputDescription
from ncc.backends.myriad.targets import MYRIAD_X
from ncc.backends.myriad.verifier import verify
from tests.runtime.blobs import relu_blob

NUMBERS = st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=3).map(tuple)
INPUTS = st.builds(
    InputDescription,
    st.sampled_from([None, "rgb", "bgr"]),
    st.sampled_from([None, "stretch", "crop", "letterbox"]),
    st.booleans(),
    NUMBERS,
    NUMBERS,
    st.booleans(),
)
OBJECTS = st.dictionaries(st.text(), st.none() | st.integers() | st.lists(st.text(), max_size=2), max_size=2)
DESCRIPTIONS = st.builds(
    Description,
    st.sampled_from(["ncs2", "oak"]),
    st.none() | st.integers(1, 3),
    st.dictionaries(st.text(), INPUTS, max_size=2),
    st.lists(st.text(), max_size=3).map(tuple),
    OBJECTS,
    OBJECTS,
)


def with_record(text, version=1):
    """Append a record by hand, as docs/blob-format.md has it."""
    record = text + struct.pack("<II", len(text), version) + b"ncc-desc"
    blob = bytearray(relu_blob() + record.rjust(-(-len(record) // 64) * 64, b"\0"))
    struct.pack_into("<I", blob, 56, len(blob))
    return bytes(blob)


@settings(max_examples=40)
@given(DESCRIPTIONS)
def test_a_record_comes_back_and_changes_nothing_before_it_but_the_size(description):
    plain = relu_blob()
    executable = decode(plain)[0]._replace(description=description)

    blob = encode(executable, [])

    assert read_outline(blob).description == description
    assert len(blob) == lay_out(executable).header.file_bytes == struct.unpack_from("<I", blob, 56)[0]
    assert blob[:56] + blob[60 : len(plain)] == plain[:56] + plain[60:]
    assert not [finding for finding in verify(blob, MYRIAD_X) if finding.severity == "breach"]


def test_version_1_is_read_as_released_and_unknown_keys_are_passed_over():
    fields = {"target": "oak", "later": 1, "inputs": {"x": {"order": "bgr", "scale": [255], "later": 2}}}

    found = ncc.Blob(with_record(json.dumps(fields).encode())).description

    assert found == Description("oak", inputs={"x": InputDescription("bgr", scale=(255,))})


def test_a_blob_without_a_record_has_the_empty_description():
    assert ncc.Blob(relu_blob()).description == Description()


@pytest.mark.parametrize(
    "text",
    [
        b"{",
        b"[]",
        b'{"inputs": {"x": {"order": "grb"}}}',
        b'{"labels": [1]}',
        b"[" * 100_000,
        b'{"inputs": {"x": {"mean": [1%s]}}}' % (b"0" * 400),
    ],
    ids=range(6),
)
def test_a_damaged_record_is_refused_rather_than_ignored(text):
    with pytest.raises(ncc.BlobError, match="description cannot be read"):
        ncc.Blob(with_record(text))


def test_a_later_version_asks_for_a_later_ncc():
    with pytest.raises(ncc.BlobError, match="upgrade ncc"):
        ncc.Blob(with_record(b"{}", version=2))


def test_any_damage_gives_a_description_or_a_clean_error():
    blob = with_record(b'{"target":"oak","streams":1,"inputs":{"x":{"order":"bgr","mean":[1,2]}},"head":{"a":[]}}')
    rng, errors = random.Random(0), 300
    for _ in range(300):
        damaged = bytearray(blob)
        damaged[-rng.randrange(1, 110)] ^= 1 << rng.randrange(8)
        with suppress(ncc.BlobError):
            ncc.Blob(damaged)
            errors -= 1
    assert 0 < errors < 300
