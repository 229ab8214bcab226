"""What planning assumes about decisions that it has not yet made. None of this is part of the formula."""

HOSTED_COPIES = 0.6  # the share of a band's first and last copies that will find a host in another layer
HOSTED_IN_RUN = 0.7  # of the time that the idle hosts of a run could save its lone guests
SECONDS_PER_TILE_BYTE = 1e-10  # CMX that holds tiles holds no tensor
SECONDS_PER_DDR_BYTE = 5e-11  # even when its transfer is hidden, since other streams and a camera share the bus
SECONDS_PER_OPERAND_BYTE = 1.2e-10  # of a second operand in DDR, which is mostly hidden
# A tensor between two runs that takes at most this share of CMX will probably stay there.
SMALL_SHARE, SMALL_SPILLS = 0.25, 0.3
BAND_BYTES = 384 * 1024  # the most of one tensor that CMX is likely to hold at a time
LEAST_FOLDING_GAIN = 1.04  # folded layers have more weights, and their bands overlap more
LEAST_SHAVE_GAIN = 1.1  # the rate of a depthwise layer on the SHAVEs rests on one network
LEAST_REGROUPING_SECONDS = 8e-6  # a reshape may part a layer from its tail
FRAGMENTED_SHARE = 1 / 64  # of CMX, which the allocator may be unable to use
MOST_TILE_SHARE = 0.7  # of CMX, that one layer is promised for its tiles
