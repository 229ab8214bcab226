"""The range of fp16, and division that rounds up."""

FP16_MAX = 65504.0
FP16_MIN_NORMAL = 2.0**-14
FEWEST_GRID_PLACES = 16  # a constant with more different positions is kept apart from the offsets that are added to it


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
