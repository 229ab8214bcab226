"""Least squares on the logarithm of predicted over published time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ncc.backends.myriad.cost.throughput import MYRIAD_X_RATES, DeviceRates
from tools.fit_latency.samples import Sample

# Round figures for USB. A weak pull towards them settles a rate that no sample exercises.
START = MYRIAD_X_RATES._replace(usb_seconds=1.5e-3, usb_bytes_per_second=200e6)
_PULL = 0.02
_PROBE = 0.01
_STEPS = 20
_SETTLED = 1e-3
_THROUGHPUT_STREAMS = 2


def predicted(sample: Sample, rates: DeviceRates) -> float:
    """Return the model's figure in the unit of the published one."""
    workload = sample.workload
    if sample.mode == "throughput":
        return 1 / workload.frame_seconds(rates, _THROUGHPUT_STREAMS)
    return 1e3 * (workload.device_seconds(rates) + (workload.usb_seconds(rates) if sample.mode == "latency" else 0))


def fit(samples: Sequence[Sample], start: DeviceRates, free: Sequence[str]) -> DeviceRates:
    """Return `start` with the rates named in `free` fitted, by damped Gauss-Newton steps."""

    def scaled(logs: np.ndarray) -> DeviceRates:
        return start._replace(**{name: getattr(start, name) * float(np.exp(x)) for name, x in zip(free, logs)})

    def residuals(logs: np.ndarray) -> np.ndarray:
        rates = scaled(logs)
        return np.concatenate([np.log([predicted(s, rates) / s.published for s in samples]), _PULL * logs])

    identity = np.eye(len(free))
    logs, damping = np.zeros(len(free)), 0.01
    for _ in range(_STEPS):
        here = residuals(logs)
        slopes = np.array([(residuals(logs + _PROBE * unit) - here) / _PROBE for unit in identity])
        trial = logs - np.linalg.solve(slopes @ slopes.T + damping * identity, slopes @ here)
        if np.abs(trial - logs).max() < _SETTLED:
            break
        if np.linalg.norm(residuals(trial)) < np.linalg.norm(here):
            logs, damping = trial, damping / 2
        else:
            damping *= 8
    return scaled(logs)


def left_out(
    samples: Sequence[Sample], start: DeviceRates, free: Sequence[str], group: Callable[[Sample], object]
) -> list[float]:
    """Predict each sample from a fit to the samples outside its group."""
    fits = {key: fit([s for s in samples if group(s) != key], start, free) for key in set(map(group, samples))}
    return [predicted(sample, fits[group(sample)]) for sample in samples]
