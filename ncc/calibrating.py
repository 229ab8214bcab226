"""Reading the samples of `--calibrate` for a graph that has the blob's ports."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ncc.backends.myriad.format.description import Description
from ncc.compiler.errors import InputError, printable
from ncc.compiler.graph import Array, DType, Graph, Port
from ncc.compiler.ranges import Inputs
from ncc.describing import host_port
from ncc.runtime.ports import as_described
from ncc.runtime.samples import Feed, Sample, Samples, SampleSources


def calibration_inputs(
    given: SampleSources, graph: Graph, description: Description, progress: Callable[[str], None]
) -> Callable[[], Iterator[Inputs]]:
    """Return a function that reads the samples one at a time, whenever it is called."""
    samples = Samples(
        given, Feed([as_described(host_port(port), description.input(port.name)) for port in graph.inputs], description)
    )

    def read() -> Iterator[Inputs]:
        is_blank = True
        for number, sample in enumerate(samples, 1):
            progress(f"Calibrating: sample {number:,} of {len(samples):,}")
            inputs = {port.name: _checked(sample, port) for port in graph.inputs}
            is_blank = is_blank and not any(x.any() for x in inputs.values())
            yield inputs
        if is_blank and graph.inputs:
            raise InputError(
                "the samples of --calibrate hold only zeros, which show no range",
                fix="give inputs like those that the network will meet",
            )

    return read


def _checked(sample: Sample, port: Port) -> Array:
    array, value = np.asarray(sample.inputs[port.name]), port.value
    subject = f"{sample.name}: input '{printable(port.name)}'"
    if not np.isfinite(array).all():
        raise InputError(f"{subject} holds NaN or infinity, which shows no range")
    if value.dtype is DType.UINT8 and not 0 <= array.min() <= array.max() <= 255:
        raise InputError(f"{subject} holds {array.min():g} to {array.max():g}, and takes bytes")
    return array.astype(value.dtype.numpy).reshape(value.shape)
