"""The chips that run blobs, and what each has to share among its streams."""

from dataclasses import dataclass

SLICE_BYTES = 128 * 1024


@dataclass(frozen=True)
class Chip:
    name: str
    shaves: int
    slices: int
    max_streams: int
    has_engine: bool

    def share(self, streams: int) -> tuple[int, int]:
        """Return the most SHAVEs and slices that each of `streams` streams can have.

        A stream's slices are contiguous and SHAVE k goes with slice k, so the last stream sets the SHAVE count.
        """
        slices = self.slices // streams
        return min(slices, self.shaves - slices * (streams - 1)), slices


MYRIAD_2 = Chip("Myriad 2", shaves=12, slices=12, max_streams=3, has_engine=False)
MYRIAD_X = Chip("Myriad X", shaves=16, slices=19, max_streams=3, has_engine=True)
