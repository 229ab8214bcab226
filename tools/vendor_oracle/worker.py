"""Compile a list of jobs with OpenVINO. Runs under Python 3.9, in the oracle's environment.

The one argument is a JSON list of jobs. Each leaves `<result>.blob` or `<result>.error`.
"""

import json
import sys
import tempfile
from pathlib import Path

from openvino.inference_engine import IECore


def compile_blob(core: IECore, job: dict) -> bytes:
    """With no stick, `load_network` compiles the model and caches the blob, then fails to make an infer request."""
    with tempfile.TemporaryDirectory() as cache:
        core.set_config({"CACHE_DIR": cache}, "")
        network = core.read_network(job["model"])
        if job["input_shapes"]:
            network.reshape(job["input_shapes"])
        for port in network.input_info.values():
            if port.precision == "FP32":
                port.precision = job["input_type"]
        for port in network.outputs.values():
            if port.precision == "FP32":
                port.precision = job["output_type"]
        try:
            core.load_network(network, "MYRIAD", job["config"], num_requests=1)
        except RuntimeError as error:
            if "Can not create infer request" not in str(error):
                raise
        (entry,) = Path(cache).iterdir()
        cached = entry.read_bytes()
    return cached[cached.index(b"\x7felf") :]


def main() -> None:
    core = IECore()
    for job in json.loads(Path(sys.argv[1]).read_text()):
        result = Path(job["result"])
        try:
            result.write_bytes(compile_blob(core, job))
            result.rename(result.with_suffix(".blob"))
        except Exception as error:  # the bindings raise plain Exception too
            result.with_suffix(".error").write_text(str(error).strip() or repr(error))


if __name__ == "__main__":
    main()
