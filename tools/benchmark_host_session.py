"""One host's part of benchmark_host.py. Intel's runs under Python 3.9, in the oracle's environment.

usage: benchmark_host_session.py ncc|intel BLOB DTYPE COUNT

Prints the CPU milliseconds of one inference, from an array in the program to an array in the program.
"""

import itertools
import json
import sys
import time

import numpy as np

IN_FLIGHT = 4


def ncc_host(blob, image):
    from ncc.runtime import Device

    network = Device.open().load(blob)

    def one_at_a_time(count):
        for _ in range(count):
            (result,) = network.infer(image).values()
        return result

    def streamed(count):
        for outputs in network.stream(itertools.repeat(image, count)):
            (result,) = outputs.values()
        return result

    return one_at_a_time, streamed


def intel_host(blob, image):
    from openvino.inference_engine import IECore

    network = IECore().import_network(blob, "MYRIAD", num_requests=IN_FLIGHT)
    port_type = np.uint8 if image.dtype == np.uint8 else np.float16
    # Looked up once, which spares Intel's Python binding the work that `infer(inputs)` and `output_blobs` repeat.
    inputs = [next(iter(request.input_blobs.values())).buffer.view(port_type) for request in network.requests]
    outputs = [
        request._get_blob_buffer(next(iter(network.outputs)).encode()).to_numpy() for request in network.requests
    ]

    def one_at_a_time(count):
        request = network.requests[0]
        for _ in range(count):
            inputs[0][...] = image
            request.infer()
            result = outputs[0].copy()
        return result.view(np.float16)

    def streamed(count):
        requests = network.requests
        for number in range(count + IN_FLIGHT):
            slot = number % IN_FLIGHT
            if number >= IN_FLIGHT:
                requests[slot].wait()
                result = outputs[slot].copy()
            if number < count:
                inputs[slot][...] = image
                requests[slot].async_infer()
        return result.view(np.float16)

    return one_at_a_time, streamed


def main(host, blob, dtype, count):
    image = np.random.RandomState(0).randint(0, 256, (1, 3, 224, 224)).astype(dtype)
    times_ms = {}
    for run in {"ncc": ncc_host, "intel": intel_host}[host](blob, image):
        run(20)
        start = time.process_time()
        result = run(int(count))
        times_ms[run.__name__.replace("_", " ")] = 1e3 * (time.process_time() - start) / int(count)
        assert np.array_equal(result, image[:, :1, :10, :100])
    print(json.dumps(times_ms))


if __name__ == "__main__":
    main(*sys.argv[1:])
