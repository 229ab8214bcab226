"""Damaged IR and Caffe files get a result or a clean error. NCC_FUZZ_RUNS asks for more of them."""

import contextlib
import re

import numpy as np
import pytest

import ncc
from ncc.compiler.errors import DoesNotFitError, ModelError
from tests.compiler.frontends.caffe.test_references import CASES as CAFFE
from tests.compiler.frontends.openvino.test_references import CASES as OPENVINO
from tests.compiler.frontends.recorded import written
from tests.ncc.cli.test_damaged_files import RUNS, damaged

_NUMBERS = (b"", b"0", b"1", b"2", b"-1", b"-7", b"0.5", b"nan", b"4294967296", b"1,1,1", b"true")


def mistyped(text, random):
    """Replace one value. Most flipped bits only break the syntax, and never reach an importer."""
    values = [*re.finditer(rb'(?<=[ ",\[])(?<!id=")(?<!port=")(-?[\d.]+|true|false)(?=[ ",\]])', text)]
    found = values[random.integers(len(values))]
    return text[: found.start()] + _NUMBERS[random.integers(len(_NUMBERS))] + text[found.end() :]


@pytest.mark.parametrize(
    ("cases", "suffixes"), [(OPENVINO, ("xml", "bin")), (CAFFE, ("prototxt", "caffemodel"))], ids=["openvino", "caffe"]
)
@pytest.mark.parametrize(
    ("damage", "which"), [(damaged, 0), (damaged, 1), (mistyped, 0)], ids=["network", "weights", "value"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nothing_crashes(tmp_path, cases, suffixes, damage, which):
    names = [name for name, case in cases.items() if case[suffixes[which]].size]
    for seed in range(RUNS // 2):
        random = np.random.default_rng(seed)
        case = cases[random.choice(names)]
        path = written(case, tmp_path, *suffixes)
        path.with_suffix(f".{suffixes[which]}").write_bytes(damage(case[suffixes[which]].tobytes(), random))
        for command in (ncc.compile, ncc.inspect):
            with contextlib.suppress(ModelError, DoesNotFitError):
                command(path)
