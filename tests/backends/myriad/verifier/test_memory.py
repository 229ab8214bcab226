"""Rules for aliasing, SHAVE counts, guests, and bytes that hold no data."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncc.backends.myriad.format import MYRIAD_2, PAD_ZEROS, SLICE_BYTES, Code, EngineOp
from ncc.backends.myriad.format.params import AxisParams, PermuteParams, TileParams
from tests.backends.myriad.verifier.blobs import U8, Draft, window


@given(st.data())
def test_overlap_of_windows_is_exact(data):
    d = Draft()
    whole = d.filled(d.bss(3, 4, 6))
    sizes = [data.draw(st.integers(1, size)) for size in whole.dims]
    windows, cells = [], []
    for _ in range(2):
        part, ranges = whole, []
        for dim, size in enumerate(sizes):
            start = data.draw(st.integers(0, whole.dims[dim] - size))
            part = window(part, dim, start, size)
            ranges.append(range(start, start + size))
        windows.append(part)
        cells.append(set(itertools.product(*ranges)))
    d.add(Code.COPY, *windows)
    d.drain(whole)

    assert d.breaches() == (["in-place"] if cells[0] & cells[1] else [])


@pytest.mark.parametrize(
    ("code", "params", "allowed"),
    [
        (Code.COPY, None, {0}),
        (Code.TILE, TileParams(0, 1), {1}),
        (Code.RELU, None, {1, 2}),
        (Code.PERMUTE, PermuteParams.of([0, 1]), set(range(1, 8))),
        (Code.MISH, None, {7}),
    ],
    ids=["none", "one", "two", "flexible", "all"],
)
def test_shave_classes(code, params, allowed):
    for shaves in range(9):
        d = Draft()
        d.add(code, d.input(2, 4), d.output(2, 4), params=params, shaves=shaves)
        assert d.breaches() == ([] if shaves in allowed else ["shaves"])
        assert d.breaches(MYRIAD_2) == ([] if shaves == 7 else ["shaves"])


def host(width=8):
    """A draft that ends with a hardware stage, and that stage's input and output."""
    d = Draft()
    x, y = d.filled(d.bss(1, 8, 4, width, pitch=8)), d.cmx(1, 8, 4, width, pitch=8)
    d.engine(x, y)
    return d, x, y


@pytest.mark.parametrize(
    ("source", "result", "expected"),
    [("x", "other", []), ("y", "other", ["guest"]), ("other", "y", ["guest"]), ("other", "x", ["guest"])],
)
def test_a_guest_may_share_only_reads(source, result, expected):
    d, x, y = host()
    buffers = {"x": x, "y": y, "other": d.output(*x.shape)}
    d.add(Code.RELU, buffers[source], buffers[result])
    d.inject()
    assert d.breaches() == expected


def test_a_guest_keeps_off_the_padding_of_the_engines_rows():
    d, _, y = host(width=5)
    d.drain(window(y, 0, 5, 3))
    d.inject()
    assert d.breaches() == ["guest"]


@pytest.mark.parametrize(
    ("code", "params", "shaves", "rule"),
    [(Code.SOFTMAX, AxisParams(0), 7, "guest"), (Code.PERMUTE, PermuteParams.of(range(4)), 3, "shaves")],
)
def test_a_guest_takes_at_most_two_shaves(code, params, shaves, rule):
    d, x, _ = host()
    d.add(code, x, d.output(*x.shape), params=params, shaves=shaves)
    d.inject()
    assert d.breaches() == [rule]


def test_host_and_guest_carry_one_shave_count():
    d, x, _ = host()
    d.add(Code.RELU, x, d.output(*x.shape))
    d.inject()
    d.stages[-1] = d.stages[-1]._replace(shaves=0)
    assert d.breaches() == ["shaves"]


def test_the_engine_does_not_work_in_place():
    d = Draft()
    x = d.filled(d.cmx(1, 8, 4, 8))
    d.engine(x, x)
    d.drain(x)
    assert d.breaches() == ["in-place"]


@pytest.mark.parametrize(("offset", "expected"), [(2 * SLICE_BYTES, []), (2 * SLICE_BYTES - 64, ["cmx"])])
@pytest.mark.parametrize("waits", [False, True], ids=["own buffer", "waiting tensor"])
def test_shaves_destroy_their_slices(offset, expected, waits):
    d, x, _ = host()
    low = d.filled(d.cmx(*x.shape)._replace(offset=offset))
    d.add(Code.RELU, x if waits else low, d.output(*x.shape))
    d.drain(low)
    assert d.breaches() == expected


def test_cmx_needs_a_hardware_stage():
    d = Draft()
    d.drain(d.filled(d.cmx(8)))
    assert d.breaches() == ["cmx", "cmx"]


@pytest.mark.parametrize("code", [Code.COPY, Code.RELU, Code.SOFTMAX])
def test_a_result_may_not_depend_on_unwritten_scratch(code):
    d = Draft()
    x, y = d.bss(4, 8), d.bss(4, 8)
    d.filled(window(x, 0, 0, 7))
    d.add(code, x, y, params=AxisParams(0) if code == Code.SOFTMAX else None)
    d.drain(y)
    assert d.breaches() == ["unwritten"]


def test_single_bytes_are_followed():
    d = Draft()
    x = d.bss(4, dtype=U8)
    d.filled(window(x, 0, 0, 3))
    d.drain(x)
    assert d.breaches() == ["unwritten"]


@pytest.mark.parametrize(("kept", "expected"), [(5, []), (6, ["row-padding"])])
def test_an_activation_may_run_over_row_padding(kept, expected):
    d, _, y = host(width=5)
    z = d.cmx(1, 8, 4, kept, pitch=8)
    long_rows = {"dims": (32, 8, 1, 1), "strides": (2, 64, 512, 512)}
    d.add(Code.RELU, y._replace(**long_rows), z._replace(**long_rows))
    d.drain(z)
    assert d.breaches() == expected


@pytest.mark.parametrize(("width", "expected"), [(8, []), (5, ["row-padding"])])
def test_the_engine_may_spoil_a_zeroed_border(width, expected):
    d = Draft()
    bordered = d.filled(d.cmx(1, 8, 4, width + 1, pitch=16))
    d.engine(d.filled(d.bss(1, 8, 4, width, pitch=8)), window(bordered, 0, 0, width))
    d.drain(bordered)
    assert d.breaches() == expected


@pytest.mark.parametrize(("weighted", "expected"), [(3, []), (4, ["unwritten"])])
def test_padded_channels_need_zero_weights(weighted, expected):
    d = Draft()
    x, y = d.bss(1, 4, 4, 8), d.cmx(1, 8, 4, 8)
    d.filled(window(x, 2, 0, 3))
    weights = np.zeros((1, 4, 1, 8))
    weights[0, :weighted, 0, 5] = 1
    d.engine(x, y, weights, mode=2)
    d.drain(y)
    assert d.breaches() == expected


@pytest.mark.parametrize(
    ("options", "rows", "sound_rows"),
    [
        ({"kernel": 3, "pad": PAD_ZEROS}, 8, 6),
        ({"kernel": 3, "pad": PAD_ZEROS, "op": EngineOp.CONV_POOL}, 4, 3),
        ({"kernel": 2, "stride": 2, "op": EngineOp.POOL}, 4, 3),
    ],
    ids=["conv", "fused pool", "pool"],
)
def test_an_unwritten_row_spoils_only_the_rows_whose_windows_reach_it(options, rows, sound_rows):
    for kept, expected in ((sound_rows, []), (sound_rows + 1, ["unwritten"])):
        d = Draft()
        x, y = d.bss(1, 8, 8, 8), d.cmx(1, 8, rows, rows, pitch=8)
        d.filled(window(x, 1, 0, 7))
        d.engine(x, y, **options)
        d.drain(window(y, 1, 0, kept))
        assert d.breaches() == expected


def test_every_element_of_every_output_is_written():
    d = Draft()
    d.filled(d.output(4))
    d.filled(window(d.output(2, 4), 0, 1, 3))
    assert d.breaches() == ["output"]
