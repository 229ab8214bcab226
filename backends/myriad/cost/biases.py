"""What planning assumes about decisions that it has not yet made. None of this is part of the formula."""

HOSTED_COPIES = 0.6  # the share of a band's first and last copies that will find a host in another layer
HOSTED_IN_RUN = 0.8  # of a copy into or out of a run that has hosts to spare
HOSTED_SLICES = 0.5  # of a frame's columns, where each slice of a depthwise layer hosts the copy for the next
UNPAIRED_IF_FULL = 0.2  # of the software that could ride on a run's hosts, where its bands fill CMX
ROOM_FOR_PAIRS = 0.2  # of CMX: with so much to spare, all of that software finds its hosts
IDLE_HOSTS_NEEDED = 1.5  # in each band, for its copies in and out
SHARED_IN_PAIRS = 0.5  # of a band's buffer: one band's input is gone by the time that the other's result is begun
EXIT_TILES = 0.7  # of a band's height, in CMX on its way to DDR
STAGING_DOUBT = 0.2  # of the time to copy a band's input to CMX, for the room that this takes
CLASH_OF_FETCH = 0.25, 0.7  # the share of a band's reading of DDR that meets a guest's: any guest's, or its own tail's
SECONDS_PER_CLASHING_BYTE = 8e-11  # that a band's software stage reads or writes in DDR
SECONDS_PER_TAIL_BYTE = 6e-11  # likewise for an engine layer's tail
SECONDS_PER_TILE_BYTE = 1e-10  # CMX that holds tiles holds no tensor
SECONDS_PER_DDR_BYTE = 1e-10  # even when its transfer is hidden, since other streams and a camera share the bus
SECONDS_PER_OPERAND_BYTE = 1.2e-10  # of a second operand in DDR, which is mostly hidden
BAND_BYTES = 640 * 1024  # the most of one tensor that CMX is likely to hold at a time: about half
LEAST_FOLDING_GAIN = 1.04  # folded layers have more weights, and their bands overlap more
LEAST_SHAVE_GAIN = 1.1  # the rate of a depthwise layer on the SHAVEs rests on one network
LEAST_REGROUPING_SECONDS = 8e-6  # a reshape may part a layer from its tail
FRAGMENTED_SHARE = 1 / 48  # of CMX, which the allocator may be unable to use
