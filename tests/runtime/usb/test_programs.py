"""What programs do with a stick: fork, drop networks, use callbacks, and run an event loop."""

import asyncio
import gc
import threading

import pytest

from ncc.compiler.errors import DeviceError, InputError
from ncc.runtime import Device, Pool
from ncc.runtime.errors import DeviceLostError
from ncc.runtime.virtual import Failure, Faults, VirtualStick
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.standin import attach
from tests.runtime.usb.deadlines import PATIENCE_S, hold_inferences, start

FORKING = """if True:
    import os, sys
    import ncc
    from ncc.runtime import Device, Pool
    from tests.runtime.blobs import frame, relu_blob

    with Device.open("1.5") as device, Pool.open(["1.6"]) as pool, Device.open("sim") as simulator:
        network, spread, simulated = (each.load(relu_blob()) for each in (device, pool, simulator))
        future = network.submit(frame(0))
        if not (child := os.fork()):
            calls = [lambda: network.infer(frame(0)), lambda: spread.infer(frame(0)), lambda: device.load(relu_blob())]
            for call in (*calls, future.result, network.timings, device.temperature):
                try:
                    call()
                    sys.exit("no error")
                except ncc.DeviceError as error:
                    assert "spawn" in str(error)
            simulated.infer(frame(0))
            with Device.open("1.7") as own:
                own.load(relu_blob()).infer(frame(0))
            sys.exit()  # through `with` and the exit hooks, which must leave the parent's sticks alone
        assert os.waitpid(child, 0)[1] == 0
        assert network.infer(frame(5))["y"].flat[1] == spread.infer(frame(5))["y"].flat[1] == 5
"""


def test_a_forked_child_is_told_to_spawn_and_can_open_its_own_stick():
    sticks = [VirtualStick() for _ in range(3)]
    with attach(*sticks), start("import warnings; warnings.simplefilter('ignore')\n" + FORKING) as child:
        assert (child.communicate(timeout=PATIENCE_S)[1], child.returncode) == ("", 0)
    assert [stick.record.phases["RESET"] for stick in sticks] == [1, 1, 1]


@pytest.mark.parametrize("kind", [Device, Pool])
def test_a_dropped_network_makes_room_for_the_next(kind):
    with attach(VirtualStick(Faults(max_graphs=1))), kind.open() as device:
        assert_relu_of_frames([device.load(relu_blob()).infer(frame(number)) for number in range(12)], 12)
        futures = [device.load(relu_blob()).submit(frame(number)) for number in range(3)]
        assert_relu_of_frames([future.result() for future in futures], 3)


def test_a_network_that_only_garbage_refers_to_makes_room():
    with attach(VirtualStick(Faults(max_graphs=1))), Device.open() as device:
        cycle = [device.load(relu_blob())]
        cycle.append(cycle)
        gc.collect()  # it becomes old, and no small collection will find it
        del cycle
        assert_relu_of_frames([device.load(relu_blob()).infer(frame(0))], 1)


def test_a_stream_keeps_its_network():
    with attach(VirtualStick()), Device.open() as device:
        assert_relu_of_frames(device.load(relu_blob()).stream(map(frame, range(9))), 9)


def test_closing_does_not_repeat_a_failure_of_a_dropped_network():
    with attach(VirtualStick(Faults((Failure("unplug", "DEALLOCATE"),)))):
        device = Device.open()
        device.load(relu_blob())
        with pytest.raises(DeviceLostError):
            device.temperature()
        device.close()


@pytest.mark.parametrize("kind", [Device, Pool])
def test_callbacks_call_the_device_in_order_and_end_before_it_closes(kind):
    stick, results = VirtualStick(), []

    def again(future):
        results.append(network.infer(future.result()["y"]))
        device.load(relu_blob()).close()
        if len(results) == 4:
            device.close()

    with attach(stick), hold_inferences(stick) as go_on, kind.open() as device:
        network = device.load(relu_blob())
        for number in range(4):
            network.submit(frame(number)).add_done_callback(again)
        go_on()
        network._callbacks.finish()
    assert_relu_of_frames(results, 4)


def test_closing_waits_for_the_callbacks_of_a_dropped_network(caplog):
    stick, results = VirtualStick(), []

    def slowly(future):
        threading.Event().wait(0.1)
        results.append(future.result())

    with attach(stick), hold_inferences(stick) as go_on, Device.open() as device:
        future = device.load(relu_blob()).submit(frame(0))
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(slowly)
        go_on()
    assert_relu_of_frames(results, 1)
    assert "ZeroDivisionError" in caplog.text


def test_the_event_loop_runs_while_the_queue_is_full():
    stick = VirtualStick()

    async def program(network):
        buffer, tasks = frame(0), []
        for number in range(12):
            buffer[...] = frame(number)
            tasks.append(asyncio.create_task(network.infer_async(buffer)))
        cancelled = asyncio.create_task(network.infer_async(buffer))
        while stick.record.phases["TRIGGER"] < 4:
            await asyncio.sleep(0.002)
        cancelled.cancel()
        await asyncio.sleep(0.01)
        go_on()  # a loop that waited for the stick would never get here
        return await asyncio.gather(*tasks)

    with attach(stick), hold_inferences(stick) as go_on, Device.open() as device:
        assert_relu_of_frames(asyncio.run(program(device.load(relu_blob()))), 12)
    assert stick.record.phases["TRIGGER"] == 12


def test_errors_reach_the_coroutine():
    with attach(VirtualStick(Faults((Failure("unplug", "RESULT"),)))), Device.open() as device:
        network = device.load(relu_blob())
        with pytest.raises(InputError):
            network.infer_async(frame(0)[..., :1])
        with pytest.raises(DeviceLostError):
            asyncio.run(network.infer_async(frame(0)))
    with pytest.raises(DeviceError, match="closed"):
        network.infer_async(frame(0))
