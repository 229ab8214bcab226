import pytest

from ncc.backends.myriad.cost.throughput import MYRIAD_2_RATES, MYRIAD_X_RATES, predict
from ncc.backends.myriad.format import PAD_ZEROS, Code
from ncc.backends.myriad.targets import MYRIAD_2, MYRIAD_X
from tests.backends.myriad.verifier.blobs import Draft
from tools.fit_latency.fitting import START, fit, left_out, predicted
from tools.fit_latency.samples import HELD_OUT, NETWORKS, load_sample


def mixed():
    d = Draft()
    x, y = d.cmx(1, 64, 56, 56), d.cmx(1, 64, 56, 56)
    for _ in range(20):
        d.engine(x, y, kernel=3, pad=PAD_ZEROS, mode=2)
    d.engine(d.bss(1, 2048, 1, 8), d.cmx(1, 256, 1, 8), mode=3)
    d.add(Code.SIGMOID, x, y)
    d.add(Code.COPY, y, d.bss(*y.shape))
    d.drain(d.input(4))
    return d.executable()


def test_each_stage_has_a_time_and_a_bound():
    prediction = predict(mixed(), MYRIAD_X, 2)

    assert [stage.bound for stage in prediction.stages[19:23]] == ["engine", "DDR", "SHAVE", "DDR"]
    assert prediction.bound == "engine"
    assert prediction.stages[0].ms == pytest.approx(0.787, rel=0.02)  # as published for this layer of ResNet-50
    assert prediction.latency_ms == pytest.approx(sum(stage.ms for stage in prediction.stages) + prediction.usb_ms)


def test_streams_share_ddr_and_two_engines():
    one, two, three = (predict(mixed(), MYRIAD_X, streams).fps for streams in (1, 2, 3))
    assert 1.5 * one < two < 2 * one
    assert three < 1.1 * two


@pytest.mark.parametrize("chip", [MYRIAD_X, MYRIAD_2], ids=lambda chip: chip.name)
def test_usb_bounds_a_trivial_network(chip):
    d = Draft()
    d.drain(d.input(1, 3, 16, 16))
    prediction = predict(d.executable(), chip, 1)
    assert prediction.bound == "USB"
    assert prediction.latency_ms == pytest.approx(1.6957, rel=0.2)  # the published round trip


@pytest.fixture(scope="module")
def samples(vendor):
    quick = ("squeezenet1.0", "googlenet-v1", "mobilenet-v1-0.50-160", "Resnet18", "GoogLeNet (Caffe)")
    return [load_sample(network, vendor) for network in (*NETWORKS, *HELD_OUT) if network.model in quick]


def test_the_vendors_blobs_are_predicted_within_20_percent_of_published_timings(samples):
    assert len(samples) == 5
    for sample in samples:
        rates = MYRIAD_2_RATES if sample.network.device == "NCS" else MYRIAD_X_RATES
        assert predicted(sample, rates) == pytest.approx(sample.published, rel=0.2), sample.network.model


def test_the_fit_recovers_known_rates_and_a_left_out_sample_cannot_sway_it(samples):
    truth, free = START._replace(macs_per_second=1e9), ["macs_per_second"]
    exact = [sample._replace(published=predicted(sample, truth)) for sample in samples]
    spoilt = [exact[0]._replace(published=10 * exact[0].published), *exact[1:]]

    assert fit(exact, START, free).macs_per_second == pytest.approx(1e9, rel=0.01)
    assert left_out(spoilt, START, free, lambda s: s.network)[0] == pytest.approx(exact[0].published, rel=0.01)
