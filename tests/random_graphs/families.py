"""Seeded random models, each with the options to compile it with."""

import math
from typing import NamedTuple

import numpy as np

from tests.random_graphs import layers
from tests.random_graphs.blocks import BLOCKS
from tests.random_graphs.sketch import Sketch

_MIXED_LAYERS = {
    layers.conv: 10,
    layers.activation: 7,
    layers.pool: 5,
    layers.join: 5,
    layers.with_constant: 4,
    layers.concat: 4,
    layers.cut: 3,
    layers.pad: 3,
    layers.resize: 3,
    layers.channels_last: 3,
    layers.conv_transpose: 2,
    layers.batch_norm: 2,
    layers.residual: 2,
    layers.branches: 2,
    layers.split: 2,
    layers.transpose: 2,
    layers.reshape: 2,
    layers.dense: 2,
    layers.reduction: 2,
    **dict.fromkeys([layers.global_pool, layers.normalize, layers.excite, layers.shuffle], 1),
    **dict.fromkeys([layers.repeat, layers.gather, layers.attend, layers.softmax], 1),
}
# No power of two passes through a curve near 0.
_CURVED_LAYERS = (layers.activation, layers.residual, layers.branches)
_LARGE_ELEMENTS = 1_500_000
_LARGE_MACS = 6e7  # for each element of a kernel


class Case(NamedTuple):
    sketch: Sketch
    outputs: list
    options: dict
    given: tuple = ()  # inner tensors that stand as inputs, in a case that has been shrunk

    def model(self):
        return self.sketch.model(self.outputs, self.given)


def _peak(s, x):
    return float(np.abs(s.values[x]).max())


def _well_scaled(s, x):
    peak = _peak(s, x)
    return s.add("Mul", x, 3 / peak) if peak > 12 or 1e-3 < peak < 0.3 else x


def _options(s, targets, small_cmx):
    options = {"target": s.pick(*targets)}
    if options["target"] == "oak":
        options["input_type"] = "fp16"
    if s.chance(small_cmx):
        shaves = s.between(1, 3)
        options |= {"shaves": shaves, "slices": s.between(shaves, 4)}
    if s.chance(0.1):
        options["lower"] = {"upsample": "pad-add"}
    return options


def _input_shape(s):
    sizes = [s.pick(s.between(1, 8), s.between(5, 33), s.between(5, 33)) for _ in range(s.pick(2, 2, 2, 2, 2, 2, 1, 0))]
    return (s.pick(1, 1, 1, 1, 2, 3), s.pick(1, 3, 3, 8, 16, s.between(2, 40)), *sizes)


def _grown(s, tensors, finish=lambda s, y: y, layer_odds=_MIXED_LAYERS, least_peak=1e-3, most_peak=math.inf):
    """Add random layers, each followed by `finish`, which may turn it down. Return the outputs."""
    odds = np.array(list(layer_odds.values())) / sum(layer_odds.values())
    made, wanted = [], s.between(2, 12)
    while len(made) < wanted:
        layer = list(layer_odds)[s.rng.choice(len(odds), p=odds)]
        known = len(s.values)
        y = layer(s, tensors[-1] if s.chance(0.8) else s.pick(*tensors))
        if any(_peak(s, name) > most_peak for name in list(s.values)[known:]):
            s.values = dict(list(s.values.items())[:known])
        elif y and s.values[y].size <= 60_000 and _peak(s, y) > least_peak and (y := finish(s, y)):
            made.append(y)
            tensors.append(y)
    read = {name for node in s.model(made)[0].graph.node for name in node.input}
    return [name for name in made if name not in read or s.chance(0.1)]


def mixed(seed):
    """A small graph of any ops, with branches, views and several outputs."""
    s = Sketch([0, seed])
    shape = _input_shape(s)
    outputs = _grown(s, [s.input(shape) for _ in range(s.pick(1, 1, 1, 2))], _well_scaled)
    return Case(s, outputs, _options(s, ["ncs2", "ncs2", "oak", "ncs"], small_cmx=0.3))


def _raw_pixels(s, shape):
    """Noise, black and white, a white sheet with a few dark spots, or a dark one with a few lights."""
    name, draws = s.input(shape), s.rng.random(shape)
    s.values[name] = np.float32(s.pick(np.floor(draws * 256), *(255 * (draws < share) for share in (0.5, 0.97, 0.05))))
    return name


def pixels(seed):
    """The same on values from 0 to 255, which nothing scales down and no option announces."""
    s = Sketch([2, seed])
    outputs = _grown(s, [_raw_pixels(s, _input_shape(s))], most_peak=30_000)
    return Case(s, outputs, {"target": "ncs2"})


def gains(seed):
    """Layers whose weights are far too large or small for fp16, all or by channel, and others that undo that."""
    s = Sketch([3, seed])
    shape = (1, s.pick(1, 3, 8), s.between(8, 24), s.between(8, 24))
    x = _raw_pixels(s, shape) if s.chance(0.5) else s.input(shape)
    odds = {layers.undone_gain: 4, layers.conv: 1, layers.activation: 1, layers.residual: 1, layers.branches: 1}
    outputs = _grown(s, [x], lambda s, y: _peak(s, y) < 5000 and y, odds)
    return Case(s, outputs, {"target": s.pick("ncs2", "ncs2", "ncs")})


def calibrated(seed):
    """Any ops on values beyond either end of fp16. Only the ports fit it, and the input is given as a sample."""
    s = Sketch([4, seed])
    x, gain = s.input(_input_shape(s)), s.pick(3e4, 1e6, 1e-6)
    odds = {layer: each for layer, each in _MIXED_LAYERS.items() if gain > 1 or layer not in _CURVED_LAYERS}
    odds.pop(layers.normalize, None)  # no power of two passes through LRN
    start = s.add("Mul", x, gain)
    inner = _grown(s, [start], layer_odds=odds, least_peak=1e-3 * min(gain, 1), most_peak=1e13)
    outputs = [s.add("Mul", y, 3 / _peak(s, y)) for y in inner]
    return Case(s, outputs, {"target": s.pick("ncs2", "ncs2", "ncs"), "calibrate": "inputs"})


def _large_layer(s, x):
    n, c, h, w = s.shape(x)
    most = int(max(min(384, _LARGE_ELEMENTS / (n * h * w), _LARGE_MACS / (n * c * h * w)), 1))
    outputs = min(s.pick(s.between(1, most), s.between(1, most), 8, 16, 32, 64, 128, 256), most)
    kind = s.pick(*["conv"] * 8, "pool", "pool", "residual", "branches", "grow", "pad", "other")
    if kind == "conv":
        x = layers.conv(s, x, outputs)
        x = layers.batch_norm(s, x) if s.chance(0.2) else x
        x = layers.activation(s, x) if s.chance(0.8) else x
        halve = s.chance(0.2) and min(s.shape(x)[2:]) > 1
        return s.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]) if halve else x
    if kind == "branches":
        return layers.branches(s, x, max(most // 3, 1))
    if kind == "grow":
        if 4 * s.values[x].size > _LARGE_ELEMENTS:
            return None
        return layers.resize(s, x) if s.chance(0.5) else layers.conv_transpose(s, x, max(outputs // 4, 1))
    if kind == "residual":
        return layers.residual(s, x) if c <= most else None
    other = s.pick(layers.excite, layers.split, layers.cut, layers.join, layers.shuffle, layers.with_constant)
    return {"pool": layers.pool, "pad": layers.pad, "other": other}[kind](s, x)


def large(seed):
    """A chain of convolutions on tensors too large for the CMX that it is given, so that it has to be tiled."""
    s = Sketch([1, seed])
    height, width = s.pick(
        (s.between(60, 150), s.between(100, 600)),
        (s.between(30, 120), s.between(30, 120)),
        (s.between(7, 40), s.between(7, 40)),
    )
    most = min(384, _LARGE_ELEMENTS // (2 * height * width))
    chain = [s.input((s.pick(1, 1, 1, 1, 1, 2), s.pick(3, s.between(1, most), s.between(1, most)), height, width))]
    wanted = s.between(2, 7)
    while len(chain) <= wanted:
        y = _large_layer(s, chain[-1])
        if y and math.prod(s.shape(y)) <= 2 * _LARGE_ELEMENTS and s.shape(y)[1] <= 1024:
            chain.append(_well_scaled(s, y))
    outputs = [name for name in chain[1:-1] if s.chance(0.1)] + chain[-1:]
    return Case(s, outputs, _options(s, ["ncs2"] * 5 + ["oak"] * 3 + ["ncs"], small_cmx=0.75))


def blocks(seed):
    """A few blocks of well-known networks on a picture of any size, which may hold raw pixels, often in little CMX."""
    s = Sketch([5, seed])
    sides = [s.pick(s.between(3, 20), s.between(20, 70), 4 * s.between(4, 16)) for _ in range(2)]
    shape = (s.pick(*[1] * 7, 2), s.pick(3, 8, 16, 24, 32, s.between(4, 48)), *sides)
    is_raw = s.chance(0.25)
    chain = [_raw_pixels(s, shape) if is_raw else s.input(shape)]
    wanted = s.between(1, 3)
    while len(chain) <= wanted:
        known = len(s.values)
        y = s.pick(*BLOCKS)(s, chain[-1])
        if y and _peak(s, y) > 1e-3 and all(_peak(s, name) < 30_000 for name in list(s.values)[known:]):
            chain.append(y if is_raw else _well_scaled(s, y))
    inner = [name for name in s.values if name != chain[0] and _peak(s, name) > 1e-3 and s.chance(0.01)]
    options = _options(s, ["ncs2"] * 5 + ["oak"] * 3 + ["ncs"], small_cmx=0.6)
    return Case(s, list(dict.fromkeys([*inner, chain[-1]])), options)


FAMILIES = {
    "mixed": mixed,
    "large": large,
    "blocks": blocks,
    "pixels": pixels,
    "gains": gains,
    "calibrated": calibrated,
}
