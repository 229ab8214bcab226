"""Compile ONNX or IR models with Intel's compiler, many to a process, with no stick attached."""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.vendor_oracle import environment

PLATFORMS = {"x": "VPU_MYRIAD_2480", "2": "VPU_MYRIAD_2450"}
_WORKER = Path(__file__).with_name("worker.py")

# The plugin looks for a stick for 5 s a model. faketime shortens that to 5 ms; without it, many processes wait at once.
_FAST_CLOCK = ("faketime", "-f", "+0 x1000")
_CLOCK_ATTEMPTS = 5
_WAITING_PROCESSES = 24


@dataclass(frozen=True)
class Job:
    """One compilation. `model` is a file, or the bytes of an ONNX model."""

    model: Path | bytes
    chip: str = "x"  # "x" for Myriad X, "2" for Myriad 2
    input_type: str = "FP16"  # of the model's float inputs: FP16, U8 or FP32
    output_type: str = "FP16"  # of its float outputs: FP16 or FP32
    config: Mapping[str, str] = field(default_factory=dict)  # plugin keys, such as MYRIAD_HW_DILATION
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """The blob, or else the vendor's reason for refusing the model."""

    blob: bytes | None
    error: str | None = None


@dataclass(frozen=True)
class Oracle:
    folder: Path

    @classmethod
    def setup(cls, folder: Path | None = None) -> Oracle:
        """Find or install the environment. Raises `OracleUnavailableError` where that cannot be done."""
        folder = (folder or environment.default_folder()).absolute()
        environment.prepare(folder)
        return cls(folder)

    @property
    def python(self) -> Path:
        """The interpreter that can import `openvino`."""
        return environment.python_of(self.folder)

    @property
    def libraries(self) -> Path:
        """The folder of `libmyriadPlugin.so` and the firmware."""
        return environment.libraries_of(self.folder)

    def compile(self, model: Path | bytes, **options: Any) -> bytes:
        """The blob of one model. `options` are the fields of `Job`; a refusal is a `ValueError`."""
        (outcome,) = self.compile_all([Job(model, **options)])
        if outcome.blob is None:
            raise ValueError(f"the vendor refuses the model: {outcome.error}")
        return outcome.blob

    def compile_all(self, jobs: Iterable[Job]) -> list[Outcome]:
        """An outcome for each job, in order. A crash of the vendor's compiler costs only the job that caused it."""
        clock = _FAST_CLOCK if shutil.which(_FAST_CLOCK[0]) else ()
        count = 1 if clock else _WAITING_PROCESSES
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(count) as pool:
            requests = [_request(job, Path(scratch, str(index))) for index, job in enumerate(jobs)]
            list(pool.map(lambda first: self._work_through(requests[first::count], clock), range(count)))
            return [_outcome(Path(request["result"])) for request in requests]

    def _work_through(self, requests: list[dict[str, Any]], clock: tuple[str, ...]) -> None:
        while requests:
            listing = Path(requests[0]["result"]).with_suffix(".json")
            listing.write_text(json.dumps(requests))
            done = _run_worker([*clock, self.python, "-I", _WORKER, listing])
            requests = [request for request in requests if not _is_finished(Path(request["result"]))]
            if requests:
                reason = f"crashed with status {done.returncode}: {done.stderr.decode(errors='replace')[-500:]}"
                Path(requests.pop(0)["result"]).with_suffix(".error").write_text(reason)


def _run_worker(command: Sequence[str | Path]) -> subprocess.CompletedProcess[bytes]:
    """faketime will not start if a killed one left a semaphore under its process id. A new attempt has another id."""
    for _ in range(_CLOCK_ATTEMPTS):
        done = subprocess.run(command, capture_output=True, check=False)
        if not (done.returncode and done.stderr.startswith(b"faketime: ")):
            break
    return done


def _request(job: Job, result: Path) -> dict[str, Any]:
    model = job.model
    if isinstance(model, bytes):
        result.with_suffix(".onnx").write_bytes(model)
        model = result.with_suffix(".onnx")
    return {
        "model": str(model),
        "result": str(result),
        "input_type": job.input_type,
        "output_type": job.output_type,
        "input_shapes": {name: [int(size) for size in shape] for name, shape in job.input_shapes.items()},
        "config": {"VPU_MYRIAD_PLATFORM": PLATFORMS[job.chip], "LOG_LEVEL": "LOG_NONE", **job.config},
    }


def _is_finished(result: Path) -> bool:
    return result.with_suffix(".blob").exists() or result.with_suffix(".error").exists()


def _outcome(result: Path) -> Outcome:
    if result.with_suffix(".blob").exists():
        return Outcome(result.with_suffix(".blob").read_bytes())
    return Outcome(None, result.with_suffix(".error").read_text())
