"""Seeded weights, and the statistics that scale them."""

import zlib

import numpy as np

# A seeded network whose units are centred on zero is chaotic: it magnifies fp16 rounding with every
# layer, as no trained network does. Centring them on +1 keeps it tame and still clips a sixth of them.
CENTRE = 1.0


def coarse(x):
    """Keep 8 bits of a measured statistic, so that a CPU's order of summation seldom shows in a file."""
    mantissa, exponent = np.frexp(np.asarray(x, np.float32))
    return np.ldexp(np.round(mantissa * 256) / 256, exponent).astype(np.float32)


class Seeded:
    def __init__(self, name):
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))

    def normal(self, shape, std=1.0, mean=0.0):
        values = self.rng.standard_normal(tuple(shape), np.float32)
        values *= np.float32(std)
        values += np.float32(mean)
        return values

    def kernel(self, shape, fan_in):
        return self.normal(shape, fan_in**-0.5)

    def gamma(self, channels):
        return self.normal([channels], 0.1, 1.0)

    def beta(self, channels, centre=CENTRE):
        return self.normal([channels], 0.25, centre)


def moments(y):
    """Mean and variance of each channel (the last axis). The variance has a floor, so gains stay small."""
    y = np.asarray(y, np.float64).reshape(-1, y.shape[-1])
    variance = y.var(0)
    return coarse(y.mean(0)), coarse(np.maximum(variance, variance.mean() / 4))
