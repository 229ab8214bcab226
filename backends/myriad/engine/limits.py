"""The limits of the engine that decide what form a layer is given. Those on tiles are in `geometry.py`."""

MAX_KERNEL = 15
MAX_STRIDE = 8
MAX_CHANNELS = 2048
COEFFICIENT_STORE = 256  # weights of one output channel in each lane
MOST_LANES = 16  # input channels that a convolution reads at once
POOL_LANES = 16
