"""Run a blob on arrays, laying out its port areas here rather than through the runtime."""

import numpy as np

from ncc.runtime.simulator import Simulator


def _port_view(area, port, batch):
    strides = (port.size_bytes, *port.strides[::-1])
    return np.ndarray((batch, *port.shape), port.dtype.numpy, area, port.offset, strides)


def simulate(blob, feeds):
    """Arrays are in stored order. Outputs have a leading axis for the header's batch."""
    simulator = Simulator(blob)
    executable = simulator.executable
    input_area = bytearray(executable.input_bytes)
    for port in executable.inputs:
        view = _port_view(input_area, port, executable.batch)
        view[...] = np.reshape(feeds[port.name], view.shape)
    output_area = simulator.run(bytes(input_area))
    return {port.name: _port_view(output_area, port, executable.batch) for port in executable.outputs}
