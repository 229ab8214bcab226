"""Faults of allocation and scheduling must show, and sound sharing of memory must not."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncc.backends.myriad.format import NHWC, PLAIN_RELU, Area, Code, Stage
from ncc.backends.myriad.format import params as p
from ncc.runtime.simulator import Simulator
from tests.runtime.simulator.ports import simulate
from tests.runtime.simulator.rig import SLICE_BYTES, Rig, copy, halves, rows, tensor

pytestmark = pytest.mark.filterwarnings("error")

X = halves(1, 1, 2, 8)
DOUBLE = np.full((1, 1, 1, 1), 2)
TOP = 5 * SLICE_BYTES


def image(area, offset=0):
    return tensor(X.shape, area, offset)


def test_scratch_and_outputs_start_as_nan():
    rig = Rig()
    rig.show(image(Area.BSS))
    rig.show(image(Area.CMX, TOP))
    rig.output((3,), np.float32)
    assert [np.isnan(output).all() for output in rig.run()] == [True] * 3


@pytest.mark.parametrize("area", [Area.BSS, Area.CMX])
def test_nothing_survives_from_an_earlier_item_or_run(area):
    rig = Rig()
    rig.show(image(area))
    rig.place(X, image(area))
    simulator = Simulator(rig.blob(batch=2))
    for _ in range(2):
        assert np.isnan(np.frombuffer(simulator.run(2 * X.tobytes()), np.float16)).all()


def test_batch_items_lie_end_to_end():
    x, rig = halves(3, 5), Rig()
    rig.add(Code.POWER, p.PowerParams(scale=2), rig.input(x[0]), rig.output((5,)))
    np.testing.assert_array_equal(simulate(rig.blob(batch=3), {"INPUT0": x})["OUTPUT0"], 2 * x)


@pytest.mark.parametrize("shaves", [1, 2, 4])
def test_a_stage_destroys_exactly_the_slices_of_its_shaves(shaves):
    rig = Rig()
    waiting = rig.place(X, image(Area.CMX, shaves * SLICE_BYTES - 16))
    rig.add(Code.TANH, p.NoParams(), rig.input(X), image(Area.BSS), shaves=shaves)
    rig.show(waiting)
    below, above = rig.run()[0][0, 0]
    assert np.isnan(below).all()
    np.testing.assert_array_equal(above, X[0, 0, 1])


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (image(Area.CMX), image(Area.BSS)),
        (image(Area.BSS), image(Area.CMX)),
        (image(Area.BSS), image(Area.BSS)),
    ],
    ids=["reads its own slice", "writes its own slice", "in place"],
)
def test_a_stage_spoils_its_own_misplaced_data(source, target):
    rig = Rig()
    rig.add(Code.RELU, p.ReluParams(), rig.place(X, source), target)
    rig.show(target)
    assert np.isnan(rig.run()[0]).all()


def test_interleaved_windows_of_one_tensor_are_sound():
    rig = Rig()
    left = image(Area.BSS)._replace(strides=(2, 32, 64, 64))
    right = left._replace(offset=16)
    rig.add(Code.RELU, p.ReluParams(), rig.place(X, left), right)
    rig.show(tensor((2, 2, 8), Area.BSS))
    np.testing.assert_array_equal(rig.run()[0], np.stack([X[0, 0], X[0, 0].clip(0)], axis=1))


def test_im2col_destroys_its_temporary_buffer():
    x, rig = halves(1, 2, 2, 2), Rig()
    waiting = rig.place(X, image(Area.BSS, 32))
    buffers = rig.input(x, NHWC), rig.output((1, 1, 1, 1), order=NHWC), rig.constant(halves(1, 2, 4))
    rig.add(Code.IM2COL_CONV, p.ConvParams(2, 2), *buffers, tensor((80,), Area.BSS, dtype=np.uint8))
    rig.show(waiting)
    assert [np.isnan(output).mean() for output in rig.run()] == [0, 1]


def test_the_engine_destroys_row_ends_and_nothing_else():
    rig = Rig()
    whole = rig.place(np.ones((1, 2, 2, 16), np.float16), tensor((1, 2, 2, 16), Area.CMX, TOP))
    rig.add_conv(rig.input(X)._replace(dims=(5, 2, 1, 1)), DOUBLE, whole._replace(dims=(5, 2, 1, 1)))
    rig.show(whole)
    expected = np.ones((1, 2, 2, 16))
    expected[0, 0, :, :5], expected[0, 0, :, 5:8] = 2 * X[0, 0, :, :5], np.nan
    np.testing.assert_array_equal(rig.run()[0], expected)


@given(st.data())
def test_on_the_engine_zero_times_anything_is_zero(data):
    def draw(shape, values):
        size = int(np.prod(shape))
        return np.float16(data.draw(st.lists(st.sampled_from(values), min_size=size, max_size=size))).reshape(shape)

    x, weights = draw((1, 3, 1, 8), [1, -2, np.nan, np.inf, -np.inf]), draw((2, 3, 1, 2), [0, 1, -3])
    rig, out = Rig(), rows((1, 2, 1, 7), Area.CMX, TOP)
    rig.add_conv(rig.input(x), weights, out)
    rig.show(out)
    expected = [
        [sum(float(w) * float(x[0, c, 0, at + j]) for (c, _, j), w in np.ndenumerate(kernel) if w) for at in range(7)]
        for kernel in weights
    ]
    np.testing.assert_array_equal(rig.run()[0][0, :, 0], expected)


def test_in_software_zero_times_nan_is_nan():
    rig = Rig()
    rig.add(Code.CONV, p.ConvParams(1, 1), image(Area.BSS), rig.output(X.shape), rig.constant(np.float16([[[0]]])))
    assert np.isnan(rig.run()[0]).all()


@pytest.mark.parametrize(("relu", "expected"), [(None, [128, np.inf, -np.inf]), (PLAIN_RELU, [128, np.inf, np.nan])])
def test_the_engines_sum_overflows_before_it_is_scaled(relu, expected):
    rig, out = Rig(), image(Area.CMX, TOP)
    x = np.resize(np.float16([128, 256, -256]), X.shape)
    rig.add_conv(rig.input(x), np.full((1, 1, 1, 1), 256), out, scales=1 / 256, relu=relu)
    rig.show(out)
    np.testing.assert_array_equal(rig.run()[0].ravel()[:3], expected)


HOST_IN, HOST_OUT = image(Area.CMX, 3 * SLICE_BYTES), image(Area.CMX, 2 * SLICE_BYTES)
GUEST_IN, GUEST_OUT = image(Area.BSS), image(Area.BSS, 64)


@pytest.mark.parametrize(
    ("guest", "host_is_sound", "guest_is_sound"),
    [
        (copy(GUEST_IN, GUEST_OUT), True, True),
        (copy(HOST_IN, GUEST_OUT), True, True),
        (copy(HOST_OUT, GUEST_OUT), True, False),
        (copy(GUEST_IN, HOST_IN), False, True),
        (copy(GUEST_IN, HOST_OUT), False, False),
        (copy(GUEST_IN, GUEST_OUT)._replace(shaves=2), True, True),
        (copy(GUEST_IN, GUEST_OUT)._replace(shaves=3), False, True),
    ],
    ids=["apart", "same input", "reads the result", "writes the input", "same output", "SHAVEs below", "SHAVEs on it"],
)
def test_host_and_guest_run_at_the_same_time(guest, host_is_sound, guest_is_sound):
    rig = Rig()
    for buffer in (HOST_IN, HOST_OUT, GUEST_IN):
        rig.place(X, buffer)
    rig.add_conv(HOST_IN, DOUBLE, HOST_OUT, guest=guest)
    rig.show(HOST_OUT)
    rig.show(guest.buffers[1])
    host_result, guest_result = rig.run()
    np.testing.assert_array_equal(host_result, 2 * X if host_is_sound else np.nan)
    np.testing.assert_array_equal(guest_result, X if guest_is_sound else np.nan)


def test_a_guests_shaves_destroy_the_hosts_input():
    rig = Rig()
    guest = Stage(Code.TANH, p.NoParams(), (rig.input(X), GUEST_OUT), 1)
    rig.add_conv(rig.place(X, image(Area.CMX)), DOUBLE, HOST_OUT, guest=guest)
    rig.show(HOST_OUT)
    assert np.isnan(rig.run()[0]).all()


def test_threads_may_share_a_simulator():
    inputs, rig = [halves(64, 256, seed=seed) for seed in range(40)], Rig()
    rig.show(rig.place(inputs[0], tensor((64, 256), Area.BSS)))
    areas = [x.tobytes() for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Simulator(rig.blob()).run, areas)) == areas
