"""Cut and bit-flipped files get a result or a clean error from every command. NCC_FUZZ_RUNS asks for more of them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import ncc
from tests.folders import DATA

RUNS = int(os.environ.get("NCC_FUZZ_RUNS", "25"))


def damaged(data, random):
    if random.random() < 0.2:
        return data[: random.integers(len(data))]
    changed = bytearray(data)
    for _ in range(random.integers(1, 4)):
        changed[int(len(data) * random.random() ** 2)] ^= 1 << random.integers(8)  # a blob's program comes first
    return changed


@pytest.mark.parametrize("kind", ["blob", "onnx", "tensorflow"])
def test_no_command_crashes(run, convnet, kind):
    if kind == "blob":
        data = bytes(ncc.compile(convnet, input_type="u8"))
        commands = [
            ("estimate", "--layers", "--html", "page"),
            ("estimate", "--json"),
            ("inspect", "--stages", "--json"),
        ]
    else:
        data = (DATA / ("onnx_yolo_focus.onnx" if kind == "onnx" else "tf_upsample_pad_add_conv.pb")).read_bytes()
        commands = [("compile",), ("estimate", "--json"), ("inspect",)]

    for seed in range(RUNS):
        Path("damaged").write_bytes(damaged(data, np.random.default_rng(seed)))
        for command, *flags in commands:
            outcome = run(command, "damaged", *flags)

            assert outcome.status in (0, 1, 3), (seed, command, outcome.err)
            if "--json" in flags and outcome.out:
                json.loads(outcome.out, parse_constant=pytest.fail)
