"""How long the host waits for each thing, in seconds. With these, any stall ends in an error within 30 s."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

_POLL_SECONDS = 0.02


@dataclass
class Deadlines:
    discovery: float = 2.0  # for a stick that is still on its way back from a reset
    boot_lock: float = 4.0  # for another process to finish booting a stick
    transfer: float = 8.0  # for a bulk transfer of up to 1 MiB
    reappearance: float = 15.0  # of the stick, once it has its firmware, and of the right to open it
    permission: float = 15.0  # for udev to apply its rule to a boot ROM, or for Windows to bind its driver
    settling: float = 1.0  # after the first ping, while the firmware opens its streams
    response: float = 8.0  # to an XLink request
    command: float = 10.0  # for a command's reply
    inference: float = 15.0
    ping_period: float = 1.0
    read_poll: float = 1.5  # above `ping_period`, so that a healthy link never has a read cancelled
    reset_response: float = 1.0
    boot_rom: float = 10.0  # to reappear after a reset
    boot_rom_after_failure: float = 2.0
    watchdog: float = 20.0  # for a stick that ignores a reset to reboot itself; only the self-test waits for that


DEADLINES = Deadlines()


def polls(seconds: float) -> Iterator[None]:
    """Yield at once, then at short intervals, and last when the time is up, however long this thread was held back."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield
        time.sleep(_POLL_SECONDS)
    yield
