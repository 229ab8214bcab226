"""Tiny blobs, written without the compiler."""

import numpy as np

from ncc.backends.myriad.format import (
    Area,
    BlobPort,
    Buffer,
    Code,
    DataType,
    Executable,
    Stage,
    compact_strides,
    encode,
    plain_order,
)
from ncc.backends.myriad.format.params import ReluParams

SHAPE = (1, 4, 2, 2)


def port(name, shape, dtype=DataType.FP16, offset=0, order=None, strides=None):
    dims = tuple(reversed(shape))
    return BlobPort(name, offset, dtype, order or plain_order(len(dims)), dims, strides or compact_strides(dtype, dims))


def relu_blob(shape=SHAPE, *, slope=0.0, order=None, bss_bytes=0, weights_bytes=0, shaves=7, slices=9, batch=1, **more):
    """From `x` to `y`. With the defaults, this is the network of the recorded transcript."""
    x, y = port("x", shape, order=order), port("y", shape, order=order)
    buffers = Buffer(*x[2:], Area.INPUT, 0), Buffer(*y[2:], Area.OUTPUT, 0)
    stage = Stage(Code.LEAKY_RELU if slope else Code.RELU, ReluParams(False, slope), buffers, 2)
    return encode(Executable((x,), (y,), (stage,), weights_bytes, bss_bytes, shaves, slices, batch, **more), [])


def frame(number, shape=SHAPE):
    """Exact in fp16, half of it negative, and different for every number below two million, even after a Relu."""
    values = (np.arange(np.prod(shape)) % 16 - 8).astype(np.float16)
    values[:2] = divmod(number, 1000)
    return values.reshape(shape)


def assert_relu_of_frames(results, count, shape=SHAPE):
    seen = 0
    for seen, outputs in enumerate(results, 1):
        assert np.array_equal(outputs["y"], np.maximum(frame(seen - 1, shape), 0)), f"frame {seen - 1} is wrong"
    assert seen == count
