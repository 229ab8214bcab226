"""Compare the host CPU time of one inference with Intel's library, on the same virtual stick.

    python -m tools.benchmark_host [--count N] [--rounds N]

Each host runs in a process of its own, and the stick in a third, so the time is that of the host's threads alone:
user and system, including the stand-in for libusb. The input is 224x224x3, and the output 1,000 values.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ncc.runtime.virtual import VirtualStick
from tests.runtime.simulator.sketch import Sketch
from tests.runtime.standin import attach
from tools.vendor_oracle import Oracle

SESSION = Path(__file__).with_name("benchmark_host_session.py")
# The port's type, and that of the arrays that the program supplies.
CASES = (("U8", "uint8"), ("FP16", "float16"), ("FP16", "float32"))


def model():
    """The stick has little to do, so that it does not compete with the host for the processor."""
    sketch = Sketch("host")
    corner = sketch.op("Slice", sketch.input([1, 3, 224, 224]), [0, 0, 0], [1, 10, 100], [1, 2, 3])
    return sketch.model(sketch.op("Relu", corner))


def measure(python, host, blob, dtype, count):
    with attach(VirtualStick(), separate_process=True):
        command = [python, SESSION, host, blob, dtype, str(count)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark_host", description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=500, help="inferences in each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each host, of which the median counts")
    arguments = parser.parse_args()
    oracle = Oracle.setup()

    print("| Port | Arrays | Mode | ncc, ms | Intel, ms | Ratio |\n| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        blob = Path(folder, "model.blob")
        for port_type, dtype in CASES:
            blob.write_bytes(oracle.compile(model(), input_type=port_type))
            runs = {"ncc": [], "intel": []}
            for _ in range(arguments.rounds):
                for host, python in (("ncc", sys.executable), ("intel", oracle.python)):
                    runs[host].append(measure(python, host, blob, dtype, arguments.count))
            for mode in runs["ncc"][0]:
                ours, theirs = (statistics.median(run[mode] for run in runs[host]) for host in runs)
                print(
                    f"| {port_type} | {dtype} | {mode} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |", flush=True
                )


if __name__ == "__main__":
    main()
