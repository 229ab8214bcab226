"""The steps of `check`. Each form of the network runs on all samples in turn, so that few are in memory together."""

from __future__ import annotations

import gc
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import repeat
from typing import IO, Generic, TypeVar

import numpy as np

from ncc.backends.myriad.format import read_outline
from ncc.backends.myriad.format.side_ports import NMS_REPORT
from ncc.blob import Blob, rereadable
from ncc.compiler.errors import InputError, printable
from ncc.compiler.graph import Array, Graph
from ncc.compiler.ranges import Excess
from ncc.compiling import compile_model
from ncc.options import Options
from ncc.pipeline import Pipeline, Progress, Source, quietly
from ncc.reports.check import Check
from ncc.reports.check_summary import Summary
from ncc.reports.judging import Judge, Results
from ncc.reports.precision import LayerTrouble, RoundedRun, Trouble
from ncc.reports.seeded_input import first_layer_excess, seeded_samples
from ncc.runtime import Device
from ncc.runtime.device import SIMULATOR
from ncc.runtime.ports import Outputs, input_area
from ncc.runtime.samples import Feed, Sample, Samples, SampleSources
from ncc.runtime.side_outputs import shortfalls, shortfalls_unlogged
from ncc.runtime.simulated import SimulatedDevice
from ncc.runtime.simulator import COARSE_ENGINE

_MOST_BYTES_IN_MEMORY = 8 * 2**20  # of each spool

_Item = TypeVar("_Item")


class _Spool(Generic[_Item]):
    """Keeps one result for each sample, in a private file without a name once they grow large."""

    def __init__(self, items: Iterable[_Item], files: ExitStack) -> None:
        self._file: IO[bytes] = files.enter_context(tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY))  # noqa: SIM115
        self._count = 0
        for item in items:
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._count += 1

    def __iter__(self) -> Iterator[_Item]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


class _Watcher:
    """Keeps the last graph of a compile, and what a seeded input needs to know of the first."""

    def __init__(self, is_seeded: bool) -> None:
        self.graphs: list[Graph] = []
        self.excess: Excess | None = None
        self._is_seeded = is_seeded

    def __call__(self, step: str, graph: Graph) -> None:
        self.graphs = [graph]
        if step == "preprocess" and self._is_seeded:
            self.excess = first_layer_excess(graph)


def check_model(
    source: Source, options: Options, given: SampleSources | None, device_name: str, progress: Progress = quietly
) -> Check:
    source = rereadable(source)  # it is loaded twice
    watcher = _Watcher(is_seeded=given is None)
    blob = compile_model(source, options, progress, watcher).blob
    feed = Feed(blob.inputs, blob.description, blob.outputs)
    sources = seeded_samples(blob, watcher.excess) if given is None else Samples(given, feed)

    def each(step: str, items: Iterable[_Item]) -> Iterator[_Item]:
        for number, item in enumerate(items, 1):
            progress(f"{step}: sample {number:,} of {len(sources):,}" if len(sources) > 1 else step)
            yield item

    with ExitStack() as files:
        samples = _Spool(_usable(each("Reading", sources), blob), files)
        rounded = _Spool(_rounded_runs(watcher.graphs.pop(), each("Rounding every layer", samples)), files)
        with Device.open(device_name) as device:
            found = _Spool(_inferences(device, blob, each("Running the blob", samples)), files)
            summary = Summary("the simulator" if device.name == SIMULATOR else printable(device.name), blob)
        coarse: Iterable[Outputs | None] = repeat(None)
        if read_outline(bytes(blob)).header.has_engine_stage:
            with Device(SimulatedDevice(COARSE_ENGINE)) as device:
                coarse = _Spool(_inferences(device, blob, each("Running on a coarse engine", samples)), files)
        del blob, device

        steps = Pipeline(options.changed({}), progress)
        model = steps.preprocess(steps.load(steps.open(source))).graph
        judge = Judge(model)
        runs = zip(each("Running in float32", samples), found, rounded, coarse)
        for sample, of_blob, (of_rounding, troubles), of_coarse in runs:
            results = Results(of_blob, of_rounding, of_coarse, sample.expected)
            try:
                verdict = judge.judge(_shaped(sample, model), results)
            except InputError as error:
                raise InputError(f"{sample.name}: {error.message}") from None
            summary.add(sample, verdict, troubles, shortfalls(of_blob))
    return summary.report(is_seeded=given is None)


def _usable(samples: Iterable[Sample], blob: Blob) -> Iterator[Sample]:
    area = input_area(read_outline(bytes(blob)))
    area.limits.clear()
    for sample in samples:
        try:
            area.pack(sample.inputs)
        except InputError as error:
            raise InputError(f"{sample.name}: {error.message}", fix=error.fix) from None
        for name, array in sample.inputs.items():
            if np.isnan(array).any():
                raise InputError(f"{sample.name}: input '{printable(name)}' holds NaN, which leaves nothing to compare")
        yield sample


def _rounded_runs(graph: Graph, samples: Iterable[Sample]) -> Iterator[tuple[Outputs, Mapping[Trouble, LayerTrouble]]]:
    for sample in samples:
        run = RoundedRun(graph, _shaped(sample, graph))
        yield {name: array for name, array in run.outputs.items() if name != NMS_REPORT}, run.first


def _inferences(device: Device, blob: Blob, samples: Iterable[Sample]) -> Iterator[Outputs]:
    with device.load(blob) as network, shortfalls_unlogged():
        network.input_limits.clear()  # what happens beyond them is for the report to say
        yield from network.stream(sample.inputs for sample in samples)
    del network
    gc.collect()  # a simulator's stages refer to each other, and would keep its copy of the weights


def _shaped(sample: Sample, graph: Graph) -> dict[str, Array]:
    return {port.name: sample.inputs[port.name].reshape(port.value.shape) for port in graph.inputs}
