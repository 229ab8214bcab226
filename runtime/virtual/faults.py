"""What a virtual stick can be told to do differently: legal quirks, and outright failures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ncc.runtime.simulator import EXACT_ENGINE, EngineModel

# In the order that a session first reaches them. A command's phase is its arrival.
PHASES = (
    "FIRMWARE",  # each transfer of the image
    "BOOT",  # the image is complete, and the stick has yet to reappear
    "PING",
    "CREATE_STREAM",
    "GET_CAPABILITIES",
    "VERIFY",
    "ALLOCATE",
    "BLOB",  # the whole blob has arrived
    "ALLOCATION_VERIFY",
    "BUFFER_ALLOCATE",
    "INPUT",
    "TRIGGER",
    "RESULT",  # an inference is done, and its output is not yet sent
    "GET_TIMING_DATA",
    "GET_THERMAL_STATS",
    "BUFFER_DEALLOCATE",
    "CLOSE_STREAM",
    "DEALLOCATE",
    "RESET",
)


@dataclass(frozen=True)
class Failure:
    """Something that goes wrong once, the `occurrence`-th time that the stick reaches phase `at`.

    unplug: the stick leaves the bus.
    reboot: it leaves, and comes back as the boot ROM.
    stall:  both endpoints stop for good, so that reads and writes time out.
    hang:   XLink still answers, and nothing behind it does.
    garble: it sends a header that is no event, and hangs.
    refuse: the graph command ends with `status`; at CREATE_STREAM, the stream is refused as too big.
    """

    kind: Literal["unplug", "reboot", "stall", "hang", "garble", "refuse"]
    at: str
    occurrence: int = 1
    status: int = 3

    def __post_init__(self) -> None:
        if self.at not in PHASES:
            raise ValueError(f"unknown phase {self.at!r}; the phases are {', '.join(PHASES)}")


@dataclass(frozen=True)
class Faults:
    """The defaults are a healthy stick. A host must work whatever the quirks; only `failures` and access end it."""

    failures: tuple[Failure, ...] = ()

    # Access
    no_permission: bool = False
    no_permission_once_booted: bool = False  # a udev rule that lacks the booted product id
    access_s: float = 0.0  # the boot ROM is listed for this long before it can be opened, from the first attempt
    access_once_booted_s: float = 0.0
    busy: bool = False  # another program holds the interface

    # USB quirks
    usb2: bool = False  # the booted stick keeps its port and its 512-byte packets
    vanishes_during_upload: bool = False  # the image's last transfer ends in "no device"
    zero_length_packets: Literal["never", "after_full_packet", "after_every_transfer"] = "never"
    transfer_bytes: int = 2**20  # payloads leave in pieces of this size
    port_reset_reboots: bool = False

    # Quirks of the firmware. "late" opens each stream only just before the first write to it.
    opens_streams: Literal["at_ping", "at_boot", "reversed", "late"] = "at_ping"
    closes_streams: Literal["before_status", "after_host", "never"] = "before_status"
    tight_streams: bool = False  # an output FIFO's stream has room for one result
    releases: Literal["usual", "early", "late"] = "usual"
    descriptor_dims: tuple[int, int, int, int] = (1, 1, 1, 1)
    describes_refused_blob: bool = True  # the three packets come even when ALLOCATE fails
    answers_reset: bool = True
    watchdog_s: float = 10.0
    watchdog_when_unpatched: bool = True
    inference_s: float = 0.0  # the least that an inference takes
    engine: EngineModel = EXACT_ENGINE  # how it rounds, overflows and reads scales

    # What the stick reports
    max_graphs: int = 10
    max_fifos: int = 20
    max_executors: int = 3
    memory_bytes: int = 500 * 2**20
    temperature_c: float = 41.5
    throttling_level: int = 0
