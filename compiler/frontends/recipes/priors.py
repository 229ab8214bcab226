"""The fixed boxes from which an SSD measures its own. Sizes are in pixels, and pairs are (height, width).

Each function returns two rows: every box's corners as fractions of the picture, and its variances.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.importing.operands import check_table
from ncc.compiler.graph import Array

_USUAL_VARIANCE = 0.1
_SAME_RATIO = 1e-6

_Box = tuple[float, float, float, float]  # its centre's distance from the cell's, x then y, and its width and height


def prior_boxes(
    grid: Sequence[int],
    image: Sequence[int],
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    ratios: Sequence[float] = (),
    *,
    flip: bool,
    clip: bool,
    variances: Sequence[float] = (),
    steps: Sequence[float] = (0, 0),
    offset: float = 0.5,
    scale_all_sizes: bool = True,
    square_first: bool = True,
    fixed_sizes: Sequence[float] = (),
    fixed_ratios: Sequence[float] = (),
    densities: Sequence[float] = (),
) -> Array:
    """Without `scale_all_sizes`, sizes and steps are fractions of the height, and only the first size has ratios."""
    if min((*min_sizes, *max_sizes, *ratios, *fixed_sizes, *fixed_ratios), default=1) <= 0:
        raise NodeError("its sizes and aspect ratios must be positive")
    if not scale_all_sizes:
        min_sizes = [size * image[0] for size in min_sizes]
        steps = [image[0] / grid[0] if step == -1 else step * image[0] for step in steps]
    others = _distinct_ratios(ratios, flip)
    dense = list(_dense_boxes(fixed_sizes, densities, fixed_ratios or [1, *others]))
    boxes: list[_Box] = []
    for index, size in enumerate(min_sizes):
        large = [_shaped(math.sqrt(size * most), 1) for most in max_sizes[index : index + 1]]
        stretched = [_shaped(size if scale_all_sizes else min_sizes[0], ratio) for ratio in others]
        stretched *= scale_all_sizes or index == len(min_sizes) - 1
        boxes += [_shaped(size, 1), *(large + stretched if square_first else stretched + large)]
    corners = _tiled([*dense, *boxes], grid, image, steps, offset)
    inside = corners[:, :, : len(dense)]
    inside[..., :2], inside[..., 2:] = np.maximum(inside[..., :2], 0), np.minimum(inside[..., 2:], 1)
    return _with_variances(corners, variances, clip)


def clustered_boxes(
    grid: Sequence[int],
    image: Sequence[int],
    widths: Sequence[float],
    heights: Sequence[float],
    *,
    clip: bool,
    variances: Sequence[float] = (),
    steps: Sequence[float] = (0, 0),
    offset: float = 0.5,
) -> Array:
    if len(widths) != len(heights):
        raise NodeError(f"it has {len(widths)} width(s) and {len(heights)} height(s)")
    boxes = [(0.0, 0.0, width, height) for width, height in zip(widths, heights)]
    return _with_variances(_tiled(boxes, grid, image, steps, offset), variances, clip)


def _distinct_ratios(ratios: Sequence[float], flip: bool) -> list[float]:
    """Return the ratios other than 1, each once."""
    found = [1.0]
    for ratio in ratios:
        if all(abs(ratio - other) >= _SAME_RATIO for other in found):
            found += [ratio, 1 / ratio] if flip else [ratio]
    return found[1:]


def _shaped(size: float, ratio: float, x: float = 0, y: float = 0) -> _Box:
    return x, y, size * math.sqrt(ratio), size / math.sqrt(ratio)


def _dense_boxes(sizes: Sequence[float], densities: Sequence[float], ratios: Sequence[float]) -> Iterator[_Box]:
    """Each of these sizes is repeated on a small grid around the cell's centre, at whole pixels."""
    if len(densities) < len(sizes) or min(densities, default=1) < 1:
        raise NodeError("each of its fixed sizes needs a density of at least 1")
    for size, density in zip(sizes, map(int, densities)):
        check_table(density**2 * len(ratios) * 64)
        places = (np.arange(density) + 0.5) * int(size / density) - int(size) // 2
        yield from (_shaped(size, ratio, x, y) for ratio in ratios for y in places for x in places)


def _tiled(
    boxes: Sequence[_Box], grid: Sequence[int], image: Sequence[int], steps: Sequence[float], offset: float
) -> Array:
    """Return the corners of every box of every cell, as [H, W, boxes, 4]."""
    if not boxes or min(*grid, *image) < 1:
        raise NodeError("it makes no boxes")
    check_table(8 * math.prod(grid) * len(boxes))
    lines = [(np.arange(cells) + offset) * (step or side / cells) for cells, side, step in zip(grid, image, steps)]
    table = np.array(boxes)
    centres = np.stack(np.meshgrid(lines[1], lines[0]), 2)[:, :, None] + table[:, :2]
    return np.concatenate([centres - table[:, 2:] / 2, centres + table[:, 2:] / 2], 3) / np.tile(image[::-1], 2)


def _with_variances(corners: Array, variances: Sequence[float], clip: bool) -> Array:
    if len(variances) not in (0, 1, 4):
        raise NodeError(f"it has {len(variances)} variances, and must have 1 or 4")
    spread = np.broadcast_to(np.array(variances if len(variances) else _USUAL_VARIANCE), corners.shape)
    return np.stack([corners.clip(0, 1) if clip else corners, spread]).reshape(2, -1).astype(np.float32)
