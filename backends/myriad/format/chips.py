"""The chips that run blobs, and what each has to share among its streams."""

from ncc.backends.myriad.format.versions import FORMAT_5, FORMAT_6, Format
from ncc.compiler.records import NamedTuple, frozen

SLICE_BYTES = 128 * 1024


class ProvenSizes(NamedTuple):
    """Owners ran stages up to these sizes, and saw hangs or garbage not far beyond."""

    length: int  # of a side of what a convolution or a pool reads or writes
    product_side: int  # the rows or columns of a matrix product, and so the outputs of a dense layer
    product_elements: int


@frozen
class Chip:
    name: str
    shaves: int
    slices: int
    max_streams: int
    has_engine: bool
    format: Format  # the one that its firmware runs
    proven: ProvenSizes | None = None  # only for a chip whose layers all run on the SHAVEs

    def share(self, streams: int) -> tuple[int, int]:
        """Return the most SHAVEs and slices that each of `streams` streams can have.

        A stream's slices are contiguous and SHAVE k goes with slice k, so the last stream sets the SHAVE count.
        """
        slices = self.slices // streams
        return min(slices, self.shaves - slices * (streams - 1)), slices


MYRIAD_2 = Chip(
    "Myriad 2",
    shaves=12,
    slices=12,
    max_streams=3,
    has_engine=False,
    format=FORMAT_5,
    proven=ProvenSizes(length=2048, product_side=10_000, product_elements=80_000),
)
MYRIAD_X = Chip("Myriad X", shaves=16, slices=19, max_streams=3, has_engine=True, format=FORMAT_6)
