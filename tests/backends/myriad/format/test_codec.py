"""Encoding and decoding. tests/runtime/simulator re-encodes hundreds of the vendor's blobs as well."""

import json
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncc.backends.myriad.format import (
    Code,
    EngineDescriptor,
    EngineOp,
    EngineParams,
    Opaque,
    PoolType,
    Stage,
    decode,
    encode,
    lay_out,
    read_outline,
)
from ncc.backends.myriad.format.listing import describe_stages, list_stages
from ncc.backends.myriad.format.params import ClampParams, EltwiseParams, LrnParams, PadParams, TileParams
from ncc.compiler.errors import DoesNotFitError, ModelError
from tests.backends.myriad.verifier.blobs import S32, Draft, engine_layer
from tests.runtime.simulator.sketch import Sketch


def words(*values):
    return struct.pack(f"<{len(values)}I", *values)


def relu():
    d = Draft()
    d.add(Code.RELU, d.input(1, 3, 4, 5), d.output(1, 3, 4, 5))
    executable = d.executable()
    (source,), (result,) = executable.inputs, executable.outputs
    return executable._replace(inputs=(source._replace(name="in0"),), outputs=(result._replace(name="t0_0"),))


def test_a_relu_word_for_word():
    """The vendor's blob differs only in writing the strides twice."""
    tensor = words(0, 0x4321, 4, 3, 0, 3, 16)
    sections = {
        0: b"\x7felf",
        16: words(0x20001, 2),
        40: words(0x1A0),
        52: words(9709, 512, 6, 0, 1, 1, 1, 120, 120, 1, 0, 9, 7, 0, 1, 0, 192, 256, 320, 448),
        192: words(0, 0, 16) + b"in0".ljust(16, b"\0") + tensor,
        256: words(0, 0, 16) + b"t0_0".ljust(16, b"\0") + tensor,
        320: words(120, 6, 2, 12, 0, 0) + tensor + words(1, 0, 120, 0) + tensor + words(2, 0, 120, 0, 6, 0x7F83FF19),
        448: words(5, 4, 3, 1, 2, 10, 40, 120),
    }
    expected = bytearray(512)
    for offset, data in sections.items():
        expected[offset : offset + len(data)] = data

    assert encode(relu(), []) == expected
    assert decode(expected)[0] == relu()
    assert read_outline(expected).inputs[0].shape == (1, 3, 4, 5)


def test_eltwise_parameters_follow_the_first_inputs_type():
    d = Draft()
    x = d.input(4, dtype=S32)
    d.add(Code.SUM, x, d.output(4, dtype=S32), x, params=EltwiseParams(1, -1))
    assert struct.pack("<6i", 1, -1, -1, 0, 0, 1) in d.blob()
    assert decode(d.blob())[0].stages == tuple(d.stages)


word = st.integers(0, 2**32 - 1)


@st.composite
def descriptors(draw):
    op = draw(st.sampled_from(EngineOp))
    window = (1, 1, 1) if op == EngineOp.FC else draw(st.tuples(word, word, word))
    optional = {
        EngineOp.POOL: {"pool_type": st.sampled_from(PoolType)},
        EngineOp.CONV_POOL: {"pool_size": st.tuples(word, word)},
        EngineOp.FC: {"fc": st.tuples(word, word, word)},
    }.get(op, {})
    fields = {
        "pad": st.none() | word,
        "relu": st.none() | st.tuples(word, word, word),
        "clamp": st.none() | st.floats(width=32, allow_nan=False),
        "biases": st.integers(-1, 2),
        **optional,
    }
    return EngineDescriptor(op, *draw(st.tuples(word, word, word)), *window, **draw(st.fixed_dictionaries(fields)))


@given(
    st.lists(descriptors(), min_size=1, max_size=3),
    st.booleans(),
    st.text("a/ é出", max_size=40),
)
def test_descriptors_guests_and_names_survive(some, has_guest, name):
    d = engine_layer()
    d.stages[1] = d.stages[1]._replace(params=EngineParams(tuple(some)))
    if has_guest:
        d.inject()
    executable = d.executable()
    executable = executable._replace(inputs=(executable.inputs[0]._replace(name=name),), batch=3)

    blob = encode(executable, [])

    assert decode(blob)[0] == executable
    assert len(blob) == lay_out(executable).header.file_bytes


def test_constants_land_at_their_offsets_whatever_their_memory_layout():
    values = np.arange(12, dtype=">i4").reshape(3, 4).T
    constants = decode(encode(relu()._replace(constants_bytes=128), [(64, values)]))[1]
    assert constants[:128] == bytes(64) + words(*values.ravel()) + bytes(16)


def test_encoding_holds_the_blob_once():
    size = 8_000_000
    tracemalloc.start()
    pieces = ((offset, np.ones(size // 20, np.uint8)) for offset in range(0, size, size // 20))
    blob = encode(relu()._replace(constants_bytes=size), pieces)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert blob.count(1) >= size
    assert peak < 1.25 * size


def test_a_blob_past_2_gib_has_a_size_and_no_bytes():
    d = Draft()
    d.drain(d.filled(d.bss(1, 4096, 4096, 4096)))
    executable = d.executable()._replace(constants_bytes=2**33)
    assert (
        lay_out(executable).header.file_bytes
        == 2**33 + lay_out(executable._replace(constants_bytes=0)).header.file_bytes
    )
    with pytest.raises(DoesNotFitError, match="2 GiB"):
        encode(executable, [])


@pytest.mark.parametrize(
    ("code", "sound", "change"),
    [
        (Code.TILE, TileParams(0, 2**31 - 1), {"repeats": 2**31}),
        (Code.PAD, PadParams((0,) * 8), {"widths": (-1,) * 8}),
        (Code.CLAMP, ClampParams(0, float("inf")), {"maximum": 1e39}),
        (Code.LRN, LrnParams(3, 1, 65504, 1), {"alpha": 1e5}),
        (Code.SUM, EltwiseParams(), {"coeff1": float("nan")}),
    ],
)
def test_a_parameter_beyond_its_field_is_sized_and_then_refused(code, sound, change):
    d = Draft()
    d.add(code, d.input(4, dtype=S32), d.output(4, dtype=S32), params=sound)
    size = len(d.blob())
    d.stages[0] = d.stages[0]._replace(params=sound._replace(**change))
    assert lay_out(d.executable()).header.file_bytes == size
    with pytest.raises(ModelError, match=f"{code.name} stage does not fit .*{next(iter(change))}="):
        d.blob()


def test_a_stride_beyond_a_word_is_sized_and_then_refused():
    d = Draft()
    d.drain(d.input(1, 4)._replace(strides=(2, 2**32)))
    assert lay_out(d.executable()).header.file_bytes % 64 == 0
    with pytest.raises(ModelError, match="32-bit field"):
        d.blob()


@pytest.mark.parametrize(("code", "name"), [(Code.MVN, "MVN"), (Code.CUSTOM, "CUSTOM"), (999, "STAGE_999")])
def test_unknown_codes_and_parameter_layouts_decode_as_opaque(code, name):
    stage = Stage(code, Opaque(words(1, 2)), relu().stages[0].buffers, 1)
    executable, _ = decode(encode(relu()._replace(stages=(stage,)), []))
    assert executable.stages == (stage,)
    assert name in list_stages(executable)[0]


def test_the_vendors_blob_with_run_time_shapes_decodes(vendor):
    s = Sketch("dynamic")
    executable, _ = decode(vendor.compile(s.model(s.op("Transpose", s.op("NonZero", s.input([3, 4]))))))

    assert executable.inputs[0].shape == (3, 4)
    assert Code.NON_ZERO in [stage.code for stage in executable.stages]
    assert any(stage.has_run_time_dims for stage in executable.stages)
    assert len(describe_stages(executable)) == len(executable.stages)


def test_listing():
    d = engine_layer((3, 5, 5), (8, 3, 3), kernel=3, relu=(0, 0, 1))
    d.add(Code.CLAMP, d.input(4), d.output(4), params=ClampParams(0.5, float("inf")))
    d.stages[2:] = d.stages[:1:-1]
    d.stages[1:3] = [d.stages[1]._replace(guest=d.stages[2], shaves=2)]

    lines = [" ".join(line.split()) for line in list_stages(d.executable())]
    _, engine, _ = json.loads(json.dumps(describe_stages(d.executable()), allow_nan=False))

    assert lines[3:6] == [
        "1 ENGINE CONV 3x3, stride 1, ReLU, mode 0, 1 descriptor 2 SHAVEs",
        "input FP16 NCHW 1x3x5x5 BSS +0, strides 240 80 16 2",
        "weights FP16 NCHW 1x3x9x8 CONSTANT +0",
    ]
    assert "+ CLAMP minimum=0.5 maximum=inf 2 SHAVEs" in lines
    assert engine["params"]["descriptors"][0]["op"] == "CONV"
    assert engine["guest"]["params"] == {"minimum": 0.5, "maximum": "inf"}
    assert [buffer["role"] for buffer in engine["buffers"]] == ["input", "weights", "output"]


def test_the_three_word_mvn_of_older_releases_keeps_its_bytes():
    blob = encode(relu()._replace(stages=(Stage(Code.MVN, Opaque(words(1, 0, 0)), relu().stages[0].buffers, 1),)), [])
    executable, _ = decode(blob)

    assert executable.stages[0].params._asdict() == {"normalize_variance": 1, "across_channels": 0, "eps": 0}
    assert encode(executable, []) == blob


@pytest.mark.parametrize("release", [(2020, 4), (2021, 2), (2022, 1)])
def test_blobconverters_version_words_stand_for_format_6(release):
    blob = encode(relu(), [])
    assert decode(blob[:60] + words(*release) + blob[68:])[0] == decode(blob)[0]
