"""The range of fp16, and division that rounds up."""

FP16_MAX = 65504.0
FP16_MIN_NORMAL = 2.0**-14


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
