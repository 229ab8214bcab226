"""bfloat16, which several formats store and NumPy lacks."""

import numpy as np

from ncc.compiler.graph import Array


def from_bfloat16(bits: Array) -> Array:
    """Each 16-bit pattern is the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)
