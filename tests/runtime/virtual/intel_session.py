"""Drive a stick with Intel's host library. Runs under Python 3.9, in the oracle's environment.

usage: intel_session.py BLOB INPUTS.npz OUTPUTS.npz

Each array holds four frames. The steps are those of the recorded transcript.
"""

import sys

import numpy as np
from openvino.inference_engine import IECore


def main(blob, inputs_file, outputs_file):
    inputs = np.load(inputs_file)
    frames = [{name: inputs[name][index] for name in inputs} for index in range(4)]
    core = IECore()
    network = core.import_network(blob, "MYRIAD", num_requests=4)
    first, *others = network.requests

    def load(request, frame):
        for name, array in frame.items():
            buffer = request.input_blobs[name].buffer
            buffer.view(array.dtype)[...] = array.reshape(buffer.shape)

    load(first, frames[0])
    first.infer()
    first.get_perf_counts()
    temperature = network.get_metric("DEVICE_THERMAL")
    for request, frame in zip(others, frames[1:]):
        load(request, frame)
        request.async_infer()
    for request in others:
        request.wait()
    outputs = {name: [request.output_blobs[name].buffer for request in network.requests] for name in network.outputs}
    np.savez(
        outputs_file, temperature=temperature, **{name: np.stack(a).view(np.float16) for name, a in outputs.items()}
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
