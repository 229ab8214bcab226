"""What the general rules may ask of a device, in order to choose between two forms of a layer."""

from __future__ import annotations

import math
from typing import Protocol

from ncc.compiler import ops
from ncc.compiler.graph import Value


class Prices(Protocol):
    """Rough seconds for whole ops, before they have tiles or memory, and the limits that decide a form."""

    @property
    def stage(self) -> float:
        """What any op costs, however small."""

    @property
    def covering_kernel(self) -> int:
        """The longest side of a map that a dense layer should cover with a kernel, or 0 if it should flatten all."""

    @property
    def convolves_in_place(self) -> bool:
        """Whether a convolution reads a slice, and writes a piece of a concat, without a copy."""

    def software(self, elements: int) -> float:
        """Price an elementwise op, a pad or a gather."""

    def transpose(self, elements: int) -> float: ...

    def copy(self, elements: int) -> float: ...

    def weights(self, elements: int) -> float:
        """Price one reading of a layer's weights."""

    def convolution(self, pixels: int, inputs: int, outputs: int, taps: int, groups: int = 1) -> float:
        """Price a convolution with `taps` kernel positions that makes `pixels` positions of `outputs` channels."""

    def channel_multiplier(self, elements: int) -> float:
        """Price what a depthwise convolution costs extra when it makes several outputs of each channel."""


def price_of_conv(prices: Prices, node: Value) -> float:
    assert isinstance(node.op, ops.Conv)
    x, kernel, _ = node.inputs
    outputs, taps = node.shape[1], math.prod(kernel.shape[2:])
    return prices.convolution(node.size // outputs, x.shape[1], outputs, taps, node.op.groups)
