"""Report the error of `ncc estimate` against published timings, and fit the rates of USB and of Myriad 2 to them.

Each network is rebuilt in ONNX and compiled by Intel's compiler, as the timed one was. That takes several minutes;
--cache keeps the 2.3 GB of blobs for the next run.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from ncc.backends.myriad.cost.throughput import DeviceRates
from tools.fit_latency.fitting import START, fit, left_out, predicted
from tools.fit_latency.samples import HELD_OUT, NETWORKS, Sample, load_sample
from tools.vendor_oracle import Oracle, OracleUnavailableError

# The formula's own constants are fitted to layer timers, and stay as they are. Myriad 2 borrows most of them.
_FREE_ON_MYRIAD_X = ("usb_seconds", "usb_bytes_per_second")
_FREE_ON_MYRIAD_2 = ("macs_per_second",)
_MYRIAD_2_DDR_BYTES_PER_SECOND = 2.6e9  # its published dense layers
_TOLERANCE = 0.2


def _report(title: str, samples: Sequence[Sample], columns: dict[str, list[float]]) -> None:
    errors = {name: [p / s.published - 1 for p, s in zip(figures, samples)] for name, figures in columns.items()}
    print(f"\n| {title} | Published | {' | '.join(columns)} |\n| --- | --: |{' --: |' * len(columns)}")
    for index, sample in enumerate(samples):
        unit = "fps" if sample.mode == "throughput" else "ms"
        cells = " | ".join(f"{column[index]:+.0%}" for column in errors.values())
        network = sample.network
        print(f"| {network.device} {network.model}, {network.side} | {sample.published:.4g} {unit} | {cells} |")
    print()
    for name, column in errors.items():
        sizes = [abs(error) for error in column]
        within = sum(size <= _TOLERANCE for size in sizes)
        print(f"{name}: mean {mean(sizes):.1%}, worst {max(sizes):.1%}, {within} of {len(sizes)} within 20%")


def _fit_chip(name: str, samples: Sequence[Sample], start: DeviceRates, free: Sequence[str]) -> DeviceRates:
    rates = fit(samples, start, free)
    columns = {
        "Network left out": left_out(samples, start, free, lambda s: (s.network.build, s.network.arguments)),
        "Family left out": left_out(samples, start, free, lambda s: s.network.build),
    }
    _report("Fitted", samples, columns)
    print(f"{name} = DeviceRates({', '.join(f'{key}={value:.3g}' for key, value in rates._asdict().items())})")
    return rates


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fit_latency", description=__doc__)
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep the vendor's blobs here")
    args = parser.parse_args(argv)
    try:
        oracle = Oracle.setup()
    except OracleUnavailableError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    samples = {}
    for network in (*NETWORKS, *HELD_OUT):
        print(network.device, network.model, file=sys.stderr)
        samples[network] = load_sample(network, oracle, args.cache)

    def on(device: str) -> list[Sample]:
        return [samples[network] for network in NETWORKS if network.device == device]

    rates = _fit_chip("MYRIAD_X_RATES", on("NCS2"), START, _FREE_ON_MYRIAD_X)
    held_out = [samples[network] for network in HELD_OUT]
    _report("Held out", held_out, {"Error": [predicted(sample, rates) for sample in held_out]})
    start = rates._replace(ddr_bytes_per_second=_MYRIAD_2_DDR_BYTES_PER_SECOND)
    _fit_chip("MYRIAD_2_RATES", on("NCS"), start, _FREE_ON_MYRIAD_2)
    return 0


if __name__ == "__main__":
    sys.exit(main())
