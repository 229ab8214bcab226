"""Named arrays to the bytes of an area and back, against offsets worked out element by element."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncc.backends.myriad.format import NHWC, DataType, align
from ncc.compiler.errors import InputError
from ncc.runtime.ports import PortArea
from tests.runtime.blobs import port


def area_of(dtype=DataType.FP16, shape=(1, 2, 3)):
    return PortArea((port("x", shape, dtype),), 1)


@st.composite
def stored_ports(draw):
    batch, ports, offset = draw(st.integers(1, 3)), [], 0
    for index in range(draw(st.integers(1, 3))):
        dtype = draw(st.sampled_from(DataType))
        shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=5))
        strides = [dtype.itemsize]
        for dim in shape[:0:-1]:
            strides.append(strides[-1] * (dim + draw(st.integers(0, 2))))
        ports.append(port(f"p{index}", shape, dtype, offset, strides=tuple(strides)))
        offset = align(offset + batch * ports[-1].size_bytes)
    return tuple(ports), batch


@given(stored_ports())
def test_every_element_lies_at_its_offset(case):
    stored, batch = case
    area, rng = PortArea(stored, batch), np.random.default_rng(0)
    arrays = {port.name: rng.integers(1, 100, port.shape).astype(port.dtype) for port in area.ports}
    expected = bytearray(stored[-1].offset + batch * stored[-1].size_bytes)
    for item in stored:
        for (b, *index), value in np.ndenumerate(arrays[item.name].reshape(batch, *item.shape)):
            at = item.offset + b * item.size_bytes + sum(i * s for i, s in zip(index[::-1], item.strides))
            expected[at : at + item.dtype.itemsize] = value.tobytes()

    assert area.pack(arrays).tobytes() == expected
    for name, array in area.unpack(expected).items():
        assert array.flags.c_contiguous and array.flags.writeable
        wanted = np.float32 if arrays[name].dtype.kind == "f" else arrays[name].dtype
        np.testing.assert_array_equal(array, arrays[name].astype(wanted), strict=True)


def test_a_port_has_its_stored_dims_and_the_headers_batch():
    stored = port("image", (1, 5, 7, 3), DataType.U8, order=NHWC), port("row", (6,), offset=448)

    assert PortArea(stored, 4).ports == (("image", (4, 5, 7, 3), np.uint8, "NHWC"), ("row", (4, 6), np.float16, "NC"))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, ">f4", np.int64, np.uint8, bool])
def test_any_number_is_cast_for_a_float_port(dtype):
    values = np.array([[1, 0], [0, 1], [1, 1]], dtype).T

    assert area_of().pack(values).tobytes() == np.array([1, 0, 1, 0, 1, 1], "<f2").tobytes()


def test_scalars_lists_and_values_that_are_not_finite_pass():
    assert area_of(DataType.S32, (1,)).pack({"x": -7}).tobytes() == (-7).to_bytes(4, "little", signed=True)
    assert area_of(DataType.FP16, (1, 1)).pack(0.5).tobytes() == b"\x00\x38"
    assert area_of(DataType.U8, (1, 3)).pack([0, 7, 255]).tobytes() == b"\x00\x07\xff"
    assert area_of(shape=(4,)).pack([np.inf, -np.inf, 65519.0, 1e-30]).tobytes() == bytes.fromhex("007c00fcff7b0000")


@pytest.mark.parametrize(
    ("dtype", "inputs", "message"),
    [
        ("FP16", {"y": 0}, r"no input 'y', and input 'x' is missing; the network expects 'x' float16 \[1, 2, 3\]"),
        ("FP16", {"x": np.zeros((2, 3)), "\x1b": 0}, r"no input '\\x1b'"),
        ("FP16", np.zeros((1, 3, 2)), r"expects the shape \[1, 2, 3\], and got \[1, 3, 2\]\n  fix: transpose"),
        ("FP16", np.zeros(6), r"and got \[6\]"),
        ("FP16", 1.0, r"and got \[\]"),
        ("FP16", np.full((2, 3), "1"), "expects float16, and got strings"),
        ("FP16", np.zeros((2, 3), complex), "got complex128"),
        ("FP16", None, "got Python objects"),
        ("FP16", [[1, 2, 3], [4]], "is not an array"),
        ("FP16", [[0, np.inf, 0], [0, -65520.0, 0]], "holds -65520, which is outside the range of float16"),
        ("FP16", np.full((2, 3), 70000), "holds 70000"),
        ("FP32", np.full((2, 3), 1e39), "outside the range of float32"),
        ("U8", np.zeros((2, 3)), "expects uint8, and got float64"),
        ("U8", np.full((2, 3), 256), "holds 256, which is outside the range of uint8, 0 to 255"),
        ("U8", np.full((2, 3), -1, np.int8), "holds -1"),
        ("S32", np.full((2, 3), 2**31), "holds 2147483648"),
    ],
)
def test_a_wrong_input_is_put_into_words(dtype, inputs, message):
    with pytest.raises(InputError, match=message):
        area_of(DataType[dtype]).pack(inputs)


def test_a_bare_array_needs_a_network_with_one_input():
    with pytest.raises(InputError, match=r"has 2 inputs: 'a' float16 \[2\], 'b'"):
        PortArea((port("a", (2,)), port("b", (2,), offset=64)), 1).pack(np.zeros(2))
