"""Float inputs that are rounded or computed on, and then looked up."""

import numpy as np
import pytest

import ncc
from ncc.compiler.errors import InputError, UnsupportedError
from tests.passes.precision.formulas import Formula, uniform, whole

TABLE = uniform(-1, 1, 9000, 4)
IDS, FLAGS = whole(2049, 4400, 3, 8), whole(0, 2, 3, 8)
NOISY = IDS + uniform(-0.5, 0.5, 3, 8)
on_both = pytest.mark.parametrize("target", ["ncs2", "ncs"])


def row(index, table=TABLE):
    return index.formula.op("Gather", table, index.long())


SPELLINGS = {
    "rounded": (lambda x: row(x.Round()), NOISY),
    "rounded up": (lambda x: row(x.Relu().Ceil()), NOISY),
    "clipped and rounded down": (lambda x: row(x.Max(0.0).Min(4000.0).Floor() - 1), NOISY),
    "half added": (lambda x: row(x + 0.5), IDS),
    "doubled": (lambda x: row(x * 2 + 1), IDS - 2048),
    "halved and rounded": (lambda x: row((x / 2).Round()), IDS),
    "offset into a small table": (lambda x: row(x - 10000, TABLE[:9]), IDS % 9 + 10000),
    "fields": (lambda x: row(x + np.float32([[0], [4500], [0]])), IDS),
    "unknown words": (lambda x: row(x.Less(4000.0).Where(x, 1.0)), IDS),
    "hashed": (lambda x: row(x.Mod(1000.0, fmod=1), TABLE[:1000]), NOISY * 30),
    "hashed by hand": (lambda x: row(x - (x / 1000).Floor() * 1000, TABLE[:1000]), NOISY * -30),
    "masked": (lambda x, mask: row(x * mask), IDS, FLAGS),
    "in segments": (lambda x, segment: row(segment * 4500 + x), IDS, FLAGS),
    "flat": (lambda y, x: row(y * 301 + x), IDS % 29, IDS % 301),
    "one-hot": (lambda x: (x.Reshape([24, 1]) - 1).Equal(np.arange(4400.0)).float() @ TABLE[:4400], IDS),
}


@on_both
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_id_finds_its_row(name, target):
    assert Formula(*SPELLINGS[name]).error(target) < 0.001


def test_fractions_that_would_matter_are_refused():
    with pytest.raises(InputError, match=r"'x0' holds \d+\.\d+, and must hold whole numbers"):
        Formula(lambda x: row(x * 2), NOISY).error()


@on_both
def test_ids_beside_other_floats_are_refused_with_a_way_out(target):
    formula = Formula(lambda x: row(x.cut(1, 0, 1)).Reshape([3, 4]) + (x.cut(1, 4) / 4000).Tanh(), IDS)
    with pytest.raises(UnsupportedError, match=r"(?s)'Cast_1' \(Cast\).*input 'x0'.*--input-type x0=u16"):
        formula.error(target)
    want = formula.expected()
    formula.inputs["x0"] = IDS.astype(np.uint16)
    np.testing.assert_allclose(formula.result(target, input_type={"x0": "u16"}), want, atol=0.003)


def test_a_share_of_a_large_table_is_refused():
    with pytest.raises(UnsupportedError, match="indices above 2,048"):
        Formula(lambda x: row(x * 8999), uniform(0, 1, 5)).error()


def nearest_by_two_axes(x):
    index = x.Floor()
    return x.formula.op("GatherND", TABLE.reshape(180, 200), index.long()) * (x - index).sum(1).Reshape([9])


KEPT = {
    "a small table": lambda x: row(x.Round() + 1, TABLE[:200]),
    "a smooth curve": lambda x: row(x * 90, np.linspace(0, 1, 9000) ** 2),
    "a picture by rows and columns": lambda x: row(x.Floor() * 100 + x.Floor(), TABLE.reshape(-1)[:10000]) * x,
    "a sampled picture": lambda x: x.formula.op(
        "GridSample", uniform(0, 1, 1, 2, 129, 129), x.Reshape([1, 3, 3, 2]) / 64 - 1, align_corners=1
    ),
    "a picture by two axes": nearest_by_two_axes,
}


@pytest.mark.parametrize("name", KEPT)
def test_an_input_that_fp16_serves_keeps_its_port(name):
    formula = Formula(KEPT[name], whole(0, 89, 9, 2) + 0.25)
    assert ncc.compile(formula.model.SerializeToString()).inputs[0].dtype == np.float16
    assert formula.error() < 0.003
