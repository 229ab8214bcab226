"""Each unproven form is a breach in our blobs and a warning in other people's. Its nearest proven form is neither."""

import numpy as np
import pytest

from ncc.backends.myriad.format import NHWC, Area, Code, EngineOp, PoolType
from ncc.backends.myriad.format import params as p
from tests.backends.myriad.verifier.blobs import Draft, engine_layer, window


def scales(unproven):
    d = Draft()
    x, y = d.filled(d.bss(1, 8, 8, 8)), d.cmx(1, 8, 8, 8)
    d.engine(x, y, scales=2, output=3)
    vector = d.constant([0.5] * 7 + [0.25 if unproven else 0.5])
    d.stages[-1] = d.stages[-1]._replace(buffers=(*d.stages[-1].buffers[:2], vector, y))
    d.drain(y)
    return d


def tile(unproven):
    return engine_layer((8, 64, 64), (80 if unproven else 72, 64, 64))


def cmx(unproven):
    d = engine_layer()
    result = (d.cmx if unproven else d.bss)(1, 4, 6, 8)
    d.add(Code.SOFTMAX, d.input(1, 4, 6, 8), result, params=p.AxisParams(0))
    d.drain(result)
    return d


def long_rows(unproven):
    d, width = Draft(), 520 if unproven else 512
    result = window(d.bss(4, 1024), 0, 0, width)
    d.add(Code.SIGMOID, d.input(4, width), result)
    d.drain(result)
    return d


def average(unproven):
    side = 8 if unproven else 4
    fields = {"op": EngineOp.POOL, "pool_type": PoolType.AVERAGE, "mode": 4, "kernel": 4, "stride": 4}
    return engine_layer((16, side, side), (16, side // 4, side // 4), Area.CMX, **fields)


def normalize(unproven):
    d, order = Draft(), None if unproven else NHWC
    result = d.bss(1, 4, 6, 4, order=order)
    buffers = d.input(1, 4, 6, 4, order=order), result, d.constant(np.ones(4))
    d.add(Code.NORMALIZE, *buffers, params=p.NormalizeParams(0, 0, 0))
    d.drain(result)
    return d


FORMS = {"scales": scales, "tile": tile, "cmx": cmx, "window": long_rows, "average": average, "normalize": normalize}


@pytest.mark.parametrize("name", FORMS)
def test_an_unproven_form_is_a_breach_only_in_our_blobs(name):
    assert FORMS[name](unproven=True).breaches() == [f"unproven-{name}"]
    assert FORMS[name](unproven=True).breaches(strict=False) == []
    assert FORMS[name](unproven=False).breaches() == []
