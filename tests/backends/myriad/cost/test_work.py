import numpy as np
import pytest

from ncc.backends.myriad.cost.formula import SoftwareWork
from ncc.backends.myriad.cost.work import count, engine_share
from ncc.backends.myriad.format import PAD_ZEROS, Code, EngineOp, decode
from ncc.backends.myriad.format.params import ConvParams, DeconvParams
from tests.backends.myriad.verifier.blobs import Draft, engine_layer, window


@pytest.mark.parametrize(
    ("result", "options", "cycles"),
    [
        ((40, 8, 8), {"kernel": 3, "pad": PAD_ZEROS, "mode": 3}, 2 * (4 * 9 + 19) * 64),
        ((40, 4, 4), {"kernel": 3, "pad": PAD_ZEROS, "mode": 3, "op": EngineOp.CONV_POOL}, 2 * (4 * 9 + 19) * 64),
        ((32, 4, 4), {"kernel": 2, "stride": 2, "op": EngineOp.POOL}, 2 * 4 * 16),
    ],
    ids=["conv", "fused pool", "pool"],
)
def test_engine_cycles(result, options, cycles):
    assert count(engine_layer((32, 8, 8), result, **options).executable()).cycles == cycles


def test_software_work():
    d = Draft()
    x, y = d.input(1, 4, 5, 5), d.bss(1, 4, 10, 10)
    d.add(Code.DECONV, x, y, d.filters(4, 4, 4), params=DeconvParams(2, 2, 2, 2))
    d.add(Code.DEPTH_CONV, y, d.bss(1, 4, 8, 8), d.filters(4, 1, 9), params=ConvParams(3, 3))
    d.add(Code.GEMM, y, d.input(10, 3), d.bss(1, 4, 10, 3))
    d.add(Code.TANH, y, d.cmx(*y.shape))
    d.drain(y)

    assert [stage.software for stage in count(d.executable()).stages] == [
        SoftwareWork(Code.DECONV, 400, 2 * (100 + 400 + 64), macs=64 * 25),
        SoftwareWork(Code.DEPTH_CONV, 400, 2 * (400 + 256 + 36), macs=36 * 64),
        SoftwareWork(Code.GEMM, 400, 2 * (400 + 30 + 120), macs=120 * 10),
        SoftwareWork(Code.TANH, 400, 2 * 400),
        SoftwareWork(Code.COPY, 2 * 400, 2 * 800, runs=1),
    ]


@pytest.mark.parametrize(("dim", "size", "runs"), [(2, 2, 1), (1, 3, 4), (0, 1, 20), (0, 6, 1)])
def test_a_copy_pays_for_each_unbroken_piece(dim, size, runs):
    d = Draft()
    d.drain(window(d.bss(1, 4, 5, 6), dim, 0, size))
    assert count(d.executable()).stages[0].software.runs == runs


def test_each_descriptor_of_a_convolution_fetches_the_whole_input_and_a_pool_only_its_own():
    d = Draft()
    x = d.bss(1, 32, 10, 16)
    d.engine(x, d.cmx(1, 40, 10, 16), mode=3)
    d.engine(x, d.cmx(1, 32, 5, 8), kernel=2, stride=2, op=EngineOp.POOL)
    assert [stage.engine.ddr_rows for stage in count(d.executable()).stages] == [2 * 320, 320]


def test_a_guest_hides_behind_its_host_and_a_batch_repeats_the_stages():
    d = Draft()
    d.engine(d.cmx(1, 8, 50, 200), d.cmx(1, 8, 50, 200))
    alone = count(d.executable()).yardstick_ms
    d.add(Code.COPY, d.cmx(1000), d.cmx(1000))
    d.inject()
    counts = count(d.executable()._replace(batch=3))
    assert counts.ddr_bytes == 3 * 128
    assert counts.yardstick_ms == pytest.approx(3 * alone)


def test_the_engines_share_leaves_out_zero_weights():
    d = Draft()
    d.engine(d.input(1, 8, 2, 8), d.cmx(1, 8, 2, 8), -np.eye(8).reshape(1, 8, 1, 8))
    d.add(Code.FC, d.input(1, 32), d.output(1, 12), d.filters(12, 32, 1))
    assert engine_share(*decode(d.blob())) == 128 / (128 + 384)


def test_a_blob_without_weights_has_no_share():
    d = Draft()
    d.drain(d.input(4))
    assert engine_share(*decode(d.blob())) is None
