"""The parameters and constants of a hardware stage, for one tile."""

from __future__ import annotations

from functools import lru_cache

from ncc.backends.myriad.engine.axes import Cut, Padding
from ncc.backends.myriad.engine.geometry import ConvGeometry, Part, PoolGeometry
from ncc.backends.myriad.engine.limits import POOL_LANES
from ncc.backends.myriad.engine.weights import EngineWeights
from ncc.backends.myriad.format import (
    PAD_BOTTOM,
    PAD_LEFT,
    PAD_RIGHT,
    PAD_TOP,
    PAD_ZEROS,
    PLAIN_RELU,
    EngineDescriptor,
    EngineOp,
    EngineParams,
    PoolType,
)
from ncc.backends.myriad.program.layers import Span
from ncc.backends.myriad.program.views import View
from ncc.compiler import ops
from ncc.compiler.numerics import FP16_MAX
from ncc.compiler.records import NamedTuple

_MOST_LEAKY_DIVISOR = 10  # the largest with a device test; the field's width in silicon is unknown


class EngineActivation(NamedTuple):
    relu: tuple[int, int, int] | None = None
    clamp: float | None = None
    slope: float = 1.0  # a leaky ReLU scales everything by its slope, then multiplies the positive side back


def engine_activation(activation: ops.Activation | None) -> EngineActivation | None:
    """Return the activation as the engine applies it, or None if the engine cannot."""
    match activation:
        case None:
            return EngineActivation()
        case ops.Unary(ops.UnaryFn.RELU) | ops.LeakyRelu(0):
            return EngineActivation(PLAIN_RELU)
        case ops.Clip(0, high) if high > 0:
            return EngineActivation(PLAIN_RELU) if high >= FP16_MAX else EngineActivation(clamp=high)
        case ops.LeakyRelu(slope):
            for divisor in range(2, _MOST_LEAKY_DIVISOR + 1):
                if abs(slope * divisor - 1) < 1e-6:
                    return EngineActivation((0, 1, divisor), slope=1 / divisor)
    return None


class Convolution(NamedTuple):
    geometry: ConvGeometry
    weights: EngineWeights
    activation: EngineActivation

    def stage(self, channels: Span, part: Part, rows: Cut, columns: Cut) -> tuple[EngineParams, list[View]]:
        """Return the parameters, and the constants that lie between the input and the output."""
        weights, biases, scales = self.weights.buffers(*channels, part)
        constants = [view for view in (weights, biases, scales) if view]
        axis = self.geometry.rows
        descriptor = EngineDescriptor(
            EngineOp.CONV_POOL if axis.padding is Padding.ZEROS_THEN_POOL else EngineOp.CONV,
            part.mode,
            0,
            channels[1] - channels[0],
            self.geometry.columns.kernel,
            axis.kernel,
            axis.stride,
            pad=None if axis.padding is Padding.NONE else PAD_ZEROS,
            weights=1,
            biases=2 if biases else -1,
            scales=len(constants) if scales else -1,
            output=len(constants) + 1,
            relu=self.activation.relu,
            clamp=self.activation.clamp,
        )
        return _split(descriptor, 256 >> part.mode), constants


class Pooling(NamedTuple):
    geometry: PoolGeometry

    def stage(self, channels: Span, part: Part, rows: Cut, columns: Cut) -> tuple[EngineParams, list[View]]:
        geometry = self.geometry
        pad: int | None = None if geometry.rows.padding is Padding.NONE else PAD_ZEROS
        if geometry.is_max:
            vertical = PAD_TOP * rows.pads_before | PAD_BOTTOM * rows.pads_after
            horizontal = PAD_LEFT * columns.pads_before | PAD_RIGHT * columns.pads_after
            pad = (vertical | horizontal) or None
        window = geometry.columns.kernel, geometry.rows.kernel, geometry.rows.stride
        pool_type = PoolType.MAX if geometry.is_max else PoolType.AVERAGE
        descriptor = EngineDescriptor(EngineOp.POOL, part.mode, 0, part.inputs, *window, pad, pool_type=pool_type)
        return _split(descriptor, POOL_LANES), []


def with_channels(params: EngineParams, count: int) -> EngineParams:
    """Return the parameters of the same stage for fewer output channels."""
    first = params.descriptors[0]
    return _split(first._replace(channel_count=count), first.channel_count)


@lru_cache(maxsize=1024)
def _split(whole: EngineDescriptor, most: int) -> EngineParams:
    total = whole.channel_count
    return EngineParams(
        tuple(
            whole._replace(first_channel=first, channel_count=min(most, total - first))
            for first in range(0, total, most)
        )
    )
