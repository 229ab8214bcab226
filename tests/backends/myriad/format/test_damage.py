"""Whatever a file holds, everything that reads blobs gives a result or a `BlobError`."""

import json
import random
import struct

import numpy as np
import pytest

from ncc.backends.myriad.cost.throughput import predict
from ncc.backends.myriad.cost.work import engine_share
from ncc.backends.myriad.format import MYRIAD_X, Code, decode, looks_like_blob
from ncc.backends.myriad.format.listing import describe_stages, list_stages
from ncc.backends.myriad.verifier import verify
from ncc.compiler.errors import BlobError
from tests.backends.myriad.verifier.blobs import Draft, engine_layer
from tests.backends.myriad.verifier.test_software import CASES


def sound_blobs():
    d = engine_layer((4, 6, 6), (24, 6, 6), kernel=3, pad=0, relu=(0, 0, 1), mode=2)
    d.add(Code.RELU, d.input(4), d.output(4))
    d.stages[1:] = [d.stages[1]._replace(guest=d.stages[3], shaves=2), d.stages[2]]
    blobs = [d.blob()] * 10
    for code, params, makers, rule in CASES:
        if rule is None:
            d = Draft()
            d.drain(d.input(1))
            d.add(code, *(make(d) for make in makers), params=params)
            blobs.append(d.blob())
    return blobs


def with_word(blob, offset, word):
    return blob[:offset] + struct.pack("<I", word) + blob[offset + 4 :]


def test_records_that_openvino_2022_appends_are_ignored():
    blob = sound_blobs()[0]
    assert decode(blob + b"names and shapes") == decode(blob)


def test_every_cut_is_refused():
    blob = sound_blobs()[0]
    for size in range(len(blob)):
        with pytest.raises(BlobError, match="cut short" if size >= 4 else "not a Myriad blob"):
            decode(blob[:size])


def test_damaged_words_give_a_result_or_a_clean_error():
    trials = 4000
    rng, blobs, decoded = random.Random(6), sound_blobs(), 0
    for _ in range(trials):
        blob = rng.choice(blobs)
        for _ in range(rng.choice((1, 1, 2))):
            offset = rng.choice(np.flatnonzero(np.frombuffer(blob, "<u4")).tolist()) * 4 + rng.choice((0, 0, 4))
            (old,) = struct.unpack_from("<I", blob.ljust(offset + 4), offset)
            blob = with_word(blob, offset, rng.choice((old ^ 1 << rng.randrange(32), rng.randrange(6), 2**32 - 1)))
        findings = verify(blob, MYRIAD_X)
        try:
            executable, constants = decode(blob)
        except BlobError:
            assert [finding.rule for finding in findings] == ["container"]
            continue
        decoded += 1
        assert len(list_stages(executable)) >= len(executable.stages)
        json.dumps(describe_stages(executable), allow_nan=False)
        assert predict(executable, MYRIAD_X, 2).fps > 0
        assert 0 <= (engine_share(executable, constants) or 0) <= 1
    assert trials / 10 < decoded < trials * 9 / 10


@pytest.mark.parametrize(
    ("offset", "word", "message"),
    [
        (52, 1234, "magic number is 1234"),
        (60, 4, "format 4.0"),
        (68, 2**30, "in input 2"),
        (76, 2**30, "in stage 3"),
        (76, 1, "more stages"),
        (88, 0, "impossible size"),
        (128, 2**30, "past its end"),
    ],
)
def test_header_faults_are_named(offset, word, message):
    with pytest.raises(BlobError, match=message):
        decode(with_word(sound_blobs()[0], offset, word))


@pytest.mark.parametrize(
    ("data", "release"),
    [
        ((bytes(32) + struct.pack("<2I", 512, 2) + b"MyriadNet").ljust(512, b"\0"), 1),
        ((b"\x7fELF".ljust(52, b"\0") + struct.pack("<4I", 8708, 512, 2, 1)).ljust(512, b"\0"), 2),
        ((b"\x7fELF".ljust(34, b"\0") + struct.pack("<4I", 8708, 512, 2, 3)).ljust(512, b"\0"), 2),
    ],
    ids=["1", "2", "2 with a short preamble"],
)
def test_an_old_graph_file_must_be_recompiled(data, release):
    assert looks_like_blob(data[:132])
    with pytest.raises(BlobError, match=rf"(?s)NCSDK {release}.*recompile"):
        decode(data)


@pytest.mark.parametrize(
    "data", [bytes(512), b"\x7fELF" + bytes(508), b"\x08\x07" * 256], ids=["zeros", "ELF", "other"]
)
def test_other_files_are_not_blobs(data):
    assert not looks_like_blob(data)
    with pytest.raises(BlobError, match="not a Myriad blob"):
        decode(data)
