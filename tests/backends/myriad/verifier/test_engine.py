"""Each limit of the hardware stage, from just inside and just outside."""

import numpy as np
import pytest

from ncc.backends.myriad.format import (
    PAD_BOTTOM,
    PAD_LEFT,
    PAD_RIGHT,
    PAD_ZEROS,
    PLAIN_RELU,
    Area,
    EngineOp,
    EngineParams,
    PoolType,
)
from tests.backends.myriad.verifier.blobs import Draft, engine_layer

SAME_3X3 = {"kernel": 3, "pad": PAD_ZEROS}
FUSED = {**SAME_3X3, "op": EngineOp.CONV_POOL}
MAX = {"op": EngineOp.POOL}
AVERAGE = {**MAX, "pool_type": PoolType.AVERAGE}


def weights(value):
    return {"weights": np.where(np.arange(64) == 37, value, 0.0).reshape(1, 8, 1, 8)}


# Input and output are C, H, W.
LAYERS = [
    ((1, 15, 15), (8, 1, 1), {"kernel": 15}, None),
    ((1, 16, 16), (8, 1, 1), {"kernel": 16}, "engine-kernel"),
    ((8, 9, 9), (8, 2, 2), {"stride": 8}, None),
    ((8, 9, 9), (8, 1, 1), {"stride": 9}, "engine-kernel"),
    ((32, 8, 8), (8, 8, 8), {"mode": 5}, "engine-kernel"),
    ((1, 1, 4096), (8, 1, 4096), {}, None),
    ((1, 1, 4097), (8, 1, 4097), {}, "engine-size"),
    ((1, 4097, 8), (8, 4097, 8), {}, "engine-size"),
    ((2048, 1, 1), (8, 1, 1), {"mode": 4}, None),
    ((2064, 1, 1), (8, 1, 1), {"mode": 4}, "engine-size"),
    ((12, 8, 8), (8, 8, 8), {"mode": 3}, "engine-lanes"),
    ((28, 8, 8), (8, 8, 8), SAME_3X3, None),
    ((29, 8, 8), (8, 8, 8), SAME_3X3, "engine-coefficients"),
    ((64, 8, 168), (8, 8, 168), {**SAME_3X3, "mode": 3}, None),
    ((64, 8, 169), (8, 8, 169), {**SAME_3X3, "mode": 3}, "engine-line-buffer"),
    ((2048, 4, 8), (8, 4, 8), {"mode": 4}, None),
    ((2048, 5, 8), (8, 5, 8), {"mode": 4}, "engine-line-buffer"),
    ((4, 2, 507), (8, 2, 507), {}, None),
    ((4, 2, 508), (8, 2, 508), {}, "engine-wide-tile"),
    ((4, 64, 508), (8, 64, 508), {}, None),
    ((3, 2, 508), (8, 2, 508), {}, None),
    ((4, 2, 508), (8, 2, 508), {"mode": 2}, "engine-wide-tile"),
    ((4, 2, 508), (8, 2, 508), {"mode": 2, "weights": (np.arange(32).reshape(1, 4, 1, 8) < 24) * 1.0}, None),
    ((8, 8, 8), (8, 8, 8), {"kernel": 3}, "shapes"),
    ((8, 8, 8), (8, 8, 8), {"weights": np.ones((2, 8, 1, 8))}, "shapes"),
    ((8, 8, 8), (8, 8, 8), {"kernel": 3, "pad": 15}, "engine-padding"),
    ((8, 8, 8), (8, 8, 8), {"relu": PLAIN_RELU, "clamp": 6.0}, "engine-activation"),
    ((8, 8, 8), (8, 8, 8), {"relu": (1, 0, 1)}, "engine-activation"),
    ((8, 8, 8), (8, 8, 8), {"relu": (0, 1, 10)}, "engine-activation"),
    ((8, 8, 8), (8, 8, 8), {"reuse": (1, 0)}, "engine-descriptors"),
    ((8, 8, 8), (8, 8, 8), {"op": EngineOp.FC}, "engine-descriptors"),
    ((8, 8, 8), (8, 8, 8), {"input": 2, "output": 0}, "engine-descriptors"),
    ((8, 8, 8), (8, 8, 8), {"output_area": Area.BSS}, "engine-memory"),
    ((8, 8, 8), (8, 8, 8), weights(-(2.0**-14)), None),
    ((8, 8, 8), (8, 8, 8), weights(-0.0), None),
    ((8, 8, 8), (8, 8, 8), weights(65504), None),
    ((8, 8, 8), (8, 8, 8), weights(2.0**-14 - 2.0**-24), "weight-values"),
    ((8, 8, 8), (8, 8, 8), weights(-(2.0**-24)), "weight-values"),
    ((8, 8, 8), (8, 8, 8), weights(np.nan), "weight-values"),
    ((8, 8, 8), (8, 8, 8), weights(-np.inf), "weight-values"),
    ((8, 6, 8), (8, 3, 4), FUSED, None),
    ((8, 4, 8), (8, 2, 4), FUSED, "engine-fused-pool"),
    ((8, 7, 8), (8, 3, 4), FUSED, "engine-fused-pool"),
    ((8, 8, 10), (8, 4, 5), FUSED, "engine-fused-pool"),
    ((8, 8, 8), (8, 4, 4), {**FUSED, "kernel": 5}, "engine-fused-pool"),
    ((32, 8, 288), (8, 4, 144), {**FUSED, "mode": 3}, None),
    ((32, 8, 292), (8, 4, 146), {**FUSED, "mode": 3}, "engine-fused-pool"),
    ((24, 8, 8), (24, 4, 4), {**MAX, "kernel": 2, "stride": 2}, None),
    ((8, 8, 8), (8, 8, 8), {**MAX, "mode": 3}, "engine-descriptors"),
    ((8, 8, 8), (8, 8, 8), {**MAX, "clamp": 6.0}, "engine-activation"),
    ((8, 8, 8), (8, 8, 8), {**MAX, **SAME_3X3}, "engine-padding"),
    ((8, 8, 8), (8, 8, 8), {**AVERAGE, "kernel": 3, "pad": 15}, "engine-padding"),
    ((8, 2, 8), (8, 2, 8), {**AVERAGE, **SAME_3X3}, "engine-line-buffer"),
    ((8, 8, 688), (8, 4, 344), {**MAX, "kernel": 2, "stride": 2}, "engine-line-buffer"),
    ((8, 30, 32), (8, 15, 16), {**MAX, "kernel": 3, "stride": 2, "pad": PAD_RIGHT | PAD_BOTTOM}, None),
    ((8, 32, 32), (8, 16, 16), {**MAX, "kernel": 3, "stride": 2, "pad": PAD_RIGHT | PAD_BOTTOM}, "engine-padded-pool"),
    ((8, 63, 32), (8, 61, 31), {**MAX, "kernel": 3, "pad": PAD_LEFT}, None),
    ((8, 64, 32), (8, 62, 31), {**MAX, "kernel": 3, "pad": PAD_LEFT}, "engine-padded-pool"),
    ((8, 64, 32), (8, 62, 31), {**MAX, "kernel": 3, "pad": PAD_RIGHT}, "engine-padded-pool"),
    ((8, 8, 8), (8, 8, 8), AVERAGE, "engine-faulty-pool"),
    ((8, 7, 7), (8, 3, 3), {**AVERAGE, "kernel": 3, "stride": 2}, "engine-faulty-pool"),
    ((8, 8, 8), (8, 2, 2), {**AVERAGE, "kernel": 5, "stride": 3}, "engine-faulty-pool"),
    ((8, 8, 7), (8, 4, 3), {**AVERAGE, "kernel": 2, "stride": 2}, "engine-faulty-pool"),
    ((8, 7, 8), (8, 3, 4), {**MAX, "kernel": 2, "stride": 2}, "engine-faulty-pool"),
    ((1, 214, 382), (1, 107, 191), {**MAX, "kernel": 2, "stride": 2}, "engine-faulty-pool"),
]


@pytest.mark.parametrize(("source", "result", "options", "rule"), LAYERS)
def test_limits(source, result, options, rule):
    assert engine_layer(source, result, **options).breaches() == ([rule] if rule else [])


def test_the_vendors_hard_coded_exception_is_a_breach_only_in_our_blobs():
    d = engine_layer((352, 13, 13), (1024, 13, 13), Area.BSS, mode=4, **SAME_3X3)
    assert d.breaches() == ["engine-memory"]
    assert d.breaches(strict=False) == []


@pytest.mark.parametrize(
    "change",
    [
        lambda a, b: (a,),
        lambda a, b: (b, a),
        lambda a, b: (a, b._replace(relu=PLAIN_RELU)),
        lambda a, b: (a._replace(channel_count=12), b._replace(first_channel=12, channel_count=12)),
        lambda a, b: (a._replace(channel_count=24),),
    ],
    ids=["too few", "out of order", "unequal", "unaligned", "too many channels"],
)
def test_descriptors_cover_the_channels(change):
    d = engine_layer((16, 8, 8), (24, 8, 8), mode=4)
    assert d.breaches() == []
    d.stages[1] = d.stages[1]._replace(params=EngineParams(change(*d.stages[1].params.descriptors)))
    assert d.breaches() == ["engine-descriptors"]


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda d: d.input(1, 8, 4, 8), None),
        (lambda d: d.bss(1, 8, 4, 8, pitch=12), "engine-alignment"),
        (lambda d: d.bss(1, 8, 4, 8, pitch=16)._replace(offset=2), "engine-alignment"),
        (lambda d: d.input(1, 8, 4, 8, order=0x4213), "orders"),
        (lambda d: d.input(2, 8, 4, 8), "batch"),
        (lambda d: d.filled(d.output(1, 8, 4, 8)), "engine-memory"),
    ],
)
def test_input_buffer(make, rule):
    d = Draft()
    y = d.cmx(1, 8, 4, 8)
    d.engine(make(d), y)
    d.drain(y)
    assert d.breaches() == ([rule] if rule else [])
