"""Format 5.0: its bytes, what it lacks, and other people's blobs, which NCC_PUBLIC_BLOBS names a folder of."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

import ncc
from ncc.backends.myriad.format import FORMAT_5, MYRIAD_2, NHWC, Code, decode, encode
from ncc.backends.myriad.format import params as p
from ncc.backends.myriad.format.description import Description
from ncc.compiler.errors import BlobError
from ncc.runtime import Device
from tests.backends.myriad.format.test_codec import relu, words
from tests.backends.myriad.verifier.blobs import S32, U8, Draft


class OldDraft(Draft):
    def __init__(self):
        super().__init__()
        self.header = {"shaves": 12, "slices": 12, "format": FORMAT_5}

    def add(self, code, *buffers, params=None):
        super().add(code, *buffers, params=params, shaves=12)
        self.stages[-1] = FORMAT_5.spelt(self.stages[-1])


def test_a_sum_word_for_word():
    d = OldDraft()
    x = d.input(4, 5)
    d.add(Code.SUM, x, d.output(4, 5), x)
    executable = d.executable()
    name = "sixteen_letters_"
    executable = executable._replace(inputs=(executable.inputs[0]._replace(name=name),))
    tensor, absent = words(0, 0x43, 2, 5, 4, 2, 10), words(0, 0x43, 2, 1, 1, 2, 2, 0, 0)
    source, result = tensor + words(1, 0, 40, 0), tensor + words(2, 0, 40, 0)
    params = struct.pack("<2fi3f", 1, 1, -1, 0, 0, 1)
    sections = [
        words(0, 0, 16) + name.encode() + tensor,
        words(0, 0, 16) + b"OUTPUT0".ljust(16, b"\0") + tensor,
        words(216, 12, 12, 28) + params + source + result + source + absent + words(12, 0x7F83FF19),
    ]

    blob = encode(executable, [])

    assert blob[52:132] == words(9709, 576, 5, 0, 1, 1, 1, 40, 40, 1, 0, 12, 12, 0, 1, 0, 192, 256, 320, 576)
    assert blob[192:] == b"".join(part.ljust(size, b"\0") for part, size in zip(sections, (64, 64, 256)))
    assert decode(blob)[0] == executable
    assert d.breaches(MYRIAD_2) == []


@pytest.mark.parametrize(
    ("code", "params", "expected"),
    [
        (Code.MVN, p.MvnParams(1, 0, 0, 0.5), struct.pack("<2if", 1, 0, 0.5)),
        (Code.INTERP, p.InterpParams(1, coordinates=p.Coordinates.ALIGN_CORNERS), words(1)),
        (Code.RESAMPLE, p.ResampleParams(coordinates=0, rounding=1), struct.pack("<ifI", 0, 1.0, 0)),
    ],
)
def test_the_older_parameters(code, params, expected):
    d = OldDraft()
    d.add(code, d.input(1, 2, 3, 4), d.output(1, 2, 3, 4), params=params)

    assert words(code, 12, 4 + len(expected)) + expected in d.blob()
    assert d.breaches(MYRIAD_2) == []


@pytest.mark.parametrize("release", [(2020, 1), (2020, 2), (2020, 3)])
def test_blobconverters_words_and_a_description(release):
    executable = relu()._replace(format=FORMAT_5, constants_bytes=128, description=Description(target="ncs"))
    blob = encode(executable, [])
    assert decode(blob[:60] + words(*release) + blob[68:])[0] == executable


def test_a_later_stage_is_a_breach_and_is_not_simulated():
    d = OldDraft()
    d.add(Code.SIGMOID, d.input(4), d.output(4))
    d.stages[0] = d.stages[0]._replace(code=Code.HSWISH, params=p.Opaque(b""))

    assert d.breaches(MYRIAD_2, strict=False) == ["format"]
    with pytest.raises(BlobError, match=r"HSWISH.*no such stage"):
        Device.open("sim").load(d.blob())


def conv(d, length, outputs=2, order=NHWC):
    shapes = [(1, 1, length, size) if order else (1, size, 1, length) for size in (2, outputs)]
    pictures = d.input(*shapes[0], order=order), d.output(*shapes[1], order=order)
    d.add(Code.CONV, *pictures, d.filters(outputs, 2, 1), params=p.ConvParams(1, 1))


def top_k(d, code):
    d.add(code, d.input(2, 5), d.constant([1]), d.output(2, 1), params=p.TopKParams(0, 0, 1, 1, 0))


def eltwise(d, code, shape, other, **options):
    d.add(code, d.input(*shape, **options), d.output(*shape, **options), d.input(*other, **options))


def product(d, rows, columns):
    d.add(Code.GEMM, d.input(rows, 2), d.input(2, columns), d.output(rows, columns))


def mean(d, order):
    d.add(Code.REDUCE_MEAN, d.input(1, 2, 3, 4, order=order), d.output(1, 2, 3, 1, order=order), d.constant([0]))


RULES = {
    "integer max": (lambda d: eltwise(d, Code.MAX, (4,), (4,), dtype=S32), "types"),
    "integer sum": (lambda d: eltwise(d, Code.SUM, (4,), (4,), dtype=S32), None),
    "comparison into S32": (lambda d: d.add(Code.LESS, d.input(4), d.output(4, dtype=S32), d.input(4)), "types"),
    "S32 to U8": (lambda d: d.add(Code.CONVERT, d.input(4, dtype=S32), d.output(4, dtype=U8)), "types"),
    "absent as in 6.0": (lambda d: Draft.add(d, Code.LOGICAL_NOT, d.input(2, 2), d.output(2, 2)), "operands"),
    "pad at rank 3": (
        lambda d: d.add(Code.PAD, d.input(1, 2, 2), d.output(1, 2, 2), params=p.PadParams((0,) * 8)),
        "orders",
    ),
    "channel-minor mean": (lambda d: mean(d, NHWC), "orders"),
    "plain mean": (lambda d: mean(d, None), None),
    "largest values by TopK": (lambda d: top_k(d, Code.TOP_K), "kernel-choice"),
    "largest values by ArgMax": (lambda d: top_k(d, Code.ARG_MAX), None),
    "planar convolution": (lambda d: conv(d, 8, order=None), "myriad2-layout"),
    "longest convolution": (lambda d: conv(d, 2048), None),
    "long convolution": (lambda d: conv(d, 2049), "myriad2-size"),
    "wide convolution": (lambda d: conv(d, 2, 10_001), "myriad2-size"),
    "largest product": (lambda d: product(d, 8, 10_000), None),
    "wide product": (lambda d: product(d, 1, 10_001), "myriad2-size"),
    "large product": (lambda d: product(d, 300, 300), "myriad2-size"),
    "broadcast at rank 3": (lambda d: eltwise(d, Code.SUM, (2, 3, 4), (2, 1, 4)), "myriad2-rank"),
    "broadcast at rank 4": (lambda d: eltwise(d, Code.SUM, (1, 2, 3, 4), (1, 2, 1, 4)), None),
    "innermost dim of 1": (
        lambda d: d.add(Code.PERMUTE, d.input(4, 1), d.output(1, 4), params=p.PermuteParams.of([1, 0])),
        "myriad2-rank",
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_the_verifier_holds_it_to_its_firmware(name):
    d, (build, rule) = OldDraft(), RULES[name]
    build(d)
    assert d.breaches(MYRIAD_2) == ([rule] if rule else [])


def test_a_stored_blob_of_format_6_for_the_first_stick_still_opens(tmp_path):
    """Release 0.1.0 compiled a Conv, a HardSwish and a Resize for `ncs`. The result is onnxruntime's."""
    arrays, path = np.load(Path(__file__).with_name("stored_for_ncs.npz")), tmp_path / "stored.blob"
    path.write_bytes(arrays["blob"].tobytes())

    found = Device.open("sim").load(path).infer({"x": arrays["x"]})["y"]

    np.testing.assert_allclose(found, arrays["y"], atol=0.005 * np.abs(arrays["y"]).max())
    assert (ncc.inspect(path).version, ncc.inspect(path).stage_counts["HSWISH"]) == ("6.0", 1)
    assert "the blob has format 6.0, and ncs runs 5.0" in ncc.estimate(path, target="ncs").notes


@pytest.mark.skipif("NCC_PUBLIC_BLOBS" not in os.environ, reason="other people's blobs cannot be kept here")
def test_other_peoples_blobs_encode_to_the_same_bytes_and_run():
    blobs = [path for path in Path(os.environ["NCC_PUBLIC_BLOBS"]).glob("*.blob") if ncc.inspect(path).version == "5.0"]
    assert blobs
    for path in blobs:
        executable, constants = decode(path.read_bytes())
        network = Device.open("sim").load(path)

        assert encode(executable, [(0, np.frombuffer(constants, np.uint8))]) == path.read_bytes()
        assert network.infer({port.name: np.ones(port.shape, port.dtype) for port in network.inputs})
        assert ncc.estimate(path).fits
