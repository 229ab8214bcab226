"""The guesses at the engine's arithmetic."""

import numpy as np

from ncc.backends.myriad.format import Area
from ncc.runtime.simulator import COARSE_ENGINE, EXACT_ENGINE, EngineModel, Simulator
from tests.runtime.simulator.rig import SLICE_BYTES, Rig, rows


def convolved(x, weights, scales, engine):
    """Run a 1x1 convolution of x [C, W] by weights [K, C]."""
    rig, out = Rig(), rows((1, len(weights), 1, x.shape[1]), Area.CMX, 5 * SLICE_BYTES)
    source = rig.place(x[None, :, None], rows((1, len(x), 1, x.shape[1]), Area.BSS))
    rig.add_conv(source, weights[:, :, None, None], out, scales=scales)
    rig.show(out)
    simulator = Simulator(rig.blob(), engine)
    area = simulator.run(x.tobytes().ljust(simulator.executable.input_bytes, b"\0"))
    return np.frombuffer(area, np.float16, len(weights) * x.shape[1]).reshape(len(weights), -1)


def test_the_coarse_engine_is_close_to_rounding_each_product_down():
    rng = np.random.default_rng(0)
    x = np.maximum(rng.standard_normal((256, 16)), 0).astype(np.float16)
    weights = (rng.standard_normal((8, 256)) / 200 * (rng.random((8, 256)) < 0.7)).astype(np.float16)
    products = weights.astype(float)[:, :, None] * x
    floored = np.floor(products * 2**14).sum(1) / 2**14

    loss = np.mean(products.sum(1) - floored)

    assert np.abs(convolved(x, weights, 1, COARSE_ENGINE) - floored).mean() < loss / 10
    assert np.abs(convolved(x, weights, 1, EXACT_ENGINE) - products.sum(1)).mean() < loss / 10
    assert np.abs(convolved(x, weights * 256, 1 / 256, COARSE_ENGINE) - products.sum(1)).mean() < loss / 10


def test_an_engine_may_read_only_the_first_scale_or_overflow_early():
    x, weights = np.full((1, 8), 100, np.float16), np.float16([[1], [8]])

    assert convolved(x, weights, [0.5, 2], EXACT_ENGINE)[:, 0].tolist() == [50, 1600]
    assert convolved(x, weights, [0.5, 2], EngineModel(first_scale_only=True))[:, 0].tolist() == [50, 400]
    assert convolved(x, weights, [0.5, 0.5], EngineModel(largest_sum=512))[:, 0].tolist() == [50, np.inf]
