"""Runs one compiler as a child process, and prints the child's CPU seconds and peak memory as JSON.

The benchmark starts this small process for each measurement, since a child's peak counts its parent's memory too.
"""

import json
import resource
import subprocess
import sys
from pathlib import Path

from tools.vendor_oracle import Job, Oracle

_NCC = "from ncc.cli import run_and_exit; run_and_exit()"  # as the installed command does


def main(tool: str, model: str, blob: str, *options: str) -> int | str:
    if tool == "vendor":
        (folder,) = options
        (outcome,) = Oracle(Path(folder)).compile_all([Job(Path(model))])
        if outcome.blob is None:
            return outcome.error or 1
        Path(blob).write_bytes(outcome.blob)
    else:
        command = [sys.executable, "-c", _NCC, "compile", model, "-o", blob, *options]
        if status := subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            return status
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    rss_unit_bytes = 1 if sys.platform == "darwin" else 1024
    print(json.dumps({"cpu_s": usage.ru_utime + usage.ru_stime, "rss_mib": usage.ru_maxrss * rss_unit_bytes / 2**20}))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
