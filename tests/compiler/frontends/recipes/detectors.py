"""Small ONNX graphs around suppression, and their blobs against onnxruntime."""

import warnings

import numpy as np
import onnx

import ncc
from ncc.runtime import Device
from tests.onnx_reference import run_onnxruntime
from tests.runtime.simulator.sketch import Sketch

OVERLAPS = (0.0, 0.17, 0.29, 0.55, 0.7)  # none is within 0.004 of the IoU of two of the boxes below


class Tail(Sketch):
    """Its boxes and scores are exact in fp16, and no two scores are equal."""

    def boxes(self, *lead, unit=1.0, centred=False):
        """Corners come in either order."""
        low, sizes = self.rng.integers(0, 8, (*lead, 2)), self.rng.choice([2, 4], (*lead, 2))
        flipped = self.rng.random((*lead, 2)) < 0.2
        pairs = (low + sizes / 2, sizes) if centred else (low + sizes * flipped, low + sizes * ~flipped)
        return (np.concatenate(pairs, -1) * unit).astype(np.float32)

    def scores(self, *shape):
        """At most 2,047 of them are above 0."""
        ranks = self.rng.permutation(int(np.prod(shape))).reshape(shape)
        return (np.maximum(1 - (ranks + 1) / 2 ** min(ranks.size.bit_length(), 11), 0)).astype(np.float32)

    def nms(self, boxes, scores, limit, overlap, threshold=None, **attributes):
        settings = [np.float32([number]) for number in (overlap, threshold) if number is not None]
        return self.op("NonMaxSuppression", boxes, scores, [limit], *settings, **attributes)

    def kept(self, boxes, scores, *settings):
        """The indices that torchvision's `nms` gives for [N, 4] boxes and [N] scores."""
        selected = self.nms(self.op("Unsqueeze", boxes, [0]), self.op("Unsqueeze", scores, [0, 1]), *settings)
        return self.op("Squeeze", self.op("Gather", selected, [2], axis=1), [1])

    def where(self, x, mask):
        return self.op("GatherND", x, self.op("Transpose", self.op("NonZero", mask)))

    def count(self, x, axis=0):
        return self.op("Gather", self.op("Shape", x), [axis])

    def floats(self, x):
        return self.op("Cast", x, to=onnx.TensorProto.FLOAT)


def compiled(model, **options):
    with warnings.catch_warnings(action="ignore"):
        return ncc.compile(model, **options)


def infer(blob, feeds):
    with Device.open("sim") as device:
        return device.load(blob).infer(feeds)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == (values.shape or (1,)), name
        np.testing.assert_allclose(found[name], values, rtol=0.002 * (values.dtype.kind == "f"), err_msg=name)


def assert_matches(tail, outputs, **options):
    """Return the blob, and onnxruntime's outputs."""
    model = tail.model(outputs)
    blob, expected = compiled(model, **options), run_onnxruntime(model, tail.feeds)
    assert_same(infer(blob, tail.feeds), expected)
    return blob, expected
