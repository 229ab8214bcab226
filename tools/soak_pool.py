"""Stream many inferences over two virtual sticks, check every result, and show the host's memory as it goes.

    python -m tools.soak_pool [--count N] [--unplug-at N]

The sticks run in another process, so the resident memory is the host's alone. Needs Linux.
"""

import argparse
import os
from pathlib import Path

from ncc.runtime import Pool
from ncc.runtime.virtual import Failure, Faults, VirtualStick
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.standin import attach

SHAPE = (1, 3, 64, 64)  # large enough that one frame kept in a hundred would show


def reporting_memory(results, every):
    for number, outputs in enumerate(results, 1):
        if number % every == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"{number:>7,} results, {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.2f} MB resident", flush=True)
        yield outputs


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.soak_pool", description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--unplug-at", type=int, metavar="N", help="unplug the first stick at its Nth result")
    arguments = parser.parse_args()

    failures = (Failure("unplug", "RESULT", arguments.unplug_at),) if arguments.unplug_at else ()
    sticks = VirtualStick(Faults(failures)), VirtualStick()
    with attach(*sticks, separate_process=True), Pool.open() as pool:
        results = pool.load(relu_blob(SHAPE)).stream(frame(number, SHAPE) for number in range(arguments.count))
        assert_relu_of_frames(reporting_memory(results, max(arguments.count // 10, 1)), arguments.count, SHAPE)
    shares = " and ".join(f"{stick.record.phases['RESULT']:,}" for stick in sticks)
    print(f"all {arguments.count:,} results are right and in order; the sticks computed {shares}")


if __name__ == "__main__":
    main()
