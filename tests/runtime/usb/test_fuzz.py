"""Whole sessions in which the stick's transfers are damaged. NCC_FUZZ_SESSIONS sets how many."""

import os
import random
import struct
from collections import Counter

from ncc.compiler.errors import DeviceError
from ncc.runtime import Device
from ncc.runtime.virtual import VirtualStick
from tests.runtime.blobs import frame, relu_blob
from tests.runtime.standin import attach, fake_firmware
from tests.runtime.usb.deadlines import shorten

TRANSFERS = 130  # about as many as the stick sends in a session
FIELD_OFFSETS = (0, 4, 72, 76, 80)
ODD_WORDS = (0, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 0x40, 0x7FC00000, 0x7FFFFFFF, 0xDEADDEAD, 0xFFFFFFFF)


def damage(rng, transfer):
    """Return the transfers that go out in the place of this one."""
    changed = bytearray(transfer)
    match rng.randrange(8):
        case 0:
            return []
        case 1:
            return [transfer] * rng.choice([2, 70])
        case 2:
            return [transfer[: rng.randrange(len(transfer))] + rng.randbytes(rng.choice([0, 0, 100]))]
        case 3:
            changed[rng.randrange(len(changed))] ^= 1 << rng.randrange(8)
        case 4:
            event = rng.randrange(30), rng.randrange(18), rng.randbytes(64), rng.randrange(6), rng.choice(ODD_WORDS), 1
            return [struct.pack("<iI64sIII", *event), transfer]
        case _:
            offset = rng.choice(FIELD_OFFSETS) if len(changed) == 84 else rng.randrange(0, len(changed), 4)
            struct.pack_into("<I", changed, offset, rng.choice(ODD_WORDS))
    return [bytes(changed)]


class NoisyStick(VirtualStick):
    def __init__(self, rng):
        super().__init__()
        self.rng = rng
        self.countdown = rng.randrange(TRANSFERS)

    def transmit(self, transfer):
        self.countdown -= 1
        self.outgoing.extend(damage(self.rng, transfer) if self.countdown == -1 else [transfer])


def outcome_of_session(seed):
    rng = random.Random(seed)
    with attach(NoisyStick(rng), firmware=fake_firmware(rng.choice("AB")), allow_violations=True):
        try:
            with Device.open() as device:
                network = device.load(relu_blob())
                assert len(list(network.stream(map(frame, range(3))))) == 3
                network.timings()
                device.throttling()
        except DeviceError as error:
            assert error.message.isprintable()
            return type(error).__name__
    return "done"


def test_damaged_events_end_in_a_result_or_a_device_error(monkeypatch):
    shorten(monkeypatch, seconds=0.3)

    outcomes = Counter(map(outcome_of_session, range(int(os.environ.get("NCC_FUZZ_SESSIONS", "40")))))

    print(dict(outcomes))
    assert outcomes.keys() >= {"done", "ProtocolError", "DeviceTimeoutError"}
