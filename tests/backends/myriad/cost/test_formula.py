"""The formula against the layer timers of a real NCS2, which tools/data/layer-stages.csv has beside their stages."""

import csv
from collections import defaultdict
from statistics import mean, median

from ncc.backends.myriad.cost.formula import EngineWork, SoftwareWork
from ncc.backends.myriad.cost.throughput import MYRIAD_X_RATES
from ncc.backends.myriad.cost.work import StageWork
from ncc.backends.myriad.format import Code
from tools.fit_latency.samples import TIMINGS


def stage_of(row):
    n = {key: float(value) for key, value in row.items() if key not in ("model", "layer")}
    engine = software = None
    if n["descriptors"]:
        counts = (n[key] for key in ("outputs", "weight_bytes", "ddr_rows", "row_bytes", "kernel_share", "is_pool"))
        engine = EngineWork(n["descriptors"], n["cycles"], n["positions"] / n["descriptors"], *counts)
    if n["software_type"] >= 0:
        code = Code(int(n["software_type"]))
        size = n["copy_bytes" if code == Code.COPY else "elements"]
        software = SoftwareWork(code, size, n["software_ddr_bytes"], n["copy_runs"], n["macs"])
    return StageWork(engine, software, int(n["shaves"]), 0)


def test_the_layer_timers_of_a_real_stick_are_reproduced():
    alone = MYRIAD_X_RATES.of_stages(streams=1)
    shares = defaultdict(float)
    with (TIMINGS.parent / "layer-stages.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            shares[row["model"], row["layer"]] += 1e6 * stage_of(row).seconds(alone) / float(row["layer_us"])
    errors = [abs(share - 1) for share in shares.values()]

    assert len(errors) == 432
    assert median(errors) < 0.016
    assert mean(errors) < 0.058
    assert mean(error <= 0.1 for error in errors) > 0.83
