"""The chips, and the share of one that a blob is compiled for."""

from __future__ import annotations

from ncc.backends.myriad.format.chips import MYRIAD_2, MYRIAD_X, SLICE_BYTES, Chip
from ncc.compiler.errors import UsageError
from ncc.compiler.records import frozen

_STICK_DDR_BYTES = 522_059_056  # what a first-generation stick reports; assumed for the NCS2
_OAK_DDR_BYTES = 333 * 2**20  # the least that any version of DepthAI is known to log


@frozen
class Target:
    name: str
    chip: Chip
    shaves: int
    slices: int
    streams: int
    ddr_bytes: int

    @property
    def cmx_bytes(self) -> int:
        return self.slices * SLICE_BYTES


TARGETS = {
    "ncs2": Target("ncs2", MYRIAD_X, shaves=7, slices=9, streams=2, ddr_bytes=_STICK_DDR_BYTES),
    "oak": Target("oak", MYRIAD_X, shaves=6, slices=6, streams=2, ddr_bytes=_OAK_DDR_BYTES),
    "ncs": Target("ncs", MYRIAD_2, shaves=12, slices=12, streams=1, ddr_bytes=_STICK_DDR_BYTES),
}


def resolve_target(
    name: str = "ncs2",
    shaves: int | None = None,
    slices: int | None = None,
    streams: int | None = None,
    ddr_bytes: int | None = None,
) -> Target:
    """Apply the user's overrides. What they leave open follows what they give, and the result must fit the chip."""
    if name not in TARGETS:
        raise UsageError(f"unknown target {name!r}", fix=f"choose one of {', '.join(TARGETS)}")
    base = TARGETS[name]
    chip = base.chip
    for option, count in (("shaves", shaves), ("slices", slices), ("streams", streams), ("memory", ddr_bytes)):
        if count is not None and count < 1:
            raise UsageError(f"--{option} must be at least 1, and is {count}")
    if streams is None:
        fits = (shaves or 1) * base.streams <= chip.shaves and (slices or 1) * base.streams <= chip.slices
        streams = base.streams if fits else 1
    if streams > chip.max_streams:
        raise UsageError(f"{chip.name} runs at most {chip.max_streams} streams, not {streams}")

    usual_shaves, usual_slices = chip.share(streams)
    if name == "oak":  # the camera's other nodes need the rest, so the slices follow the SHAVEs
        usual_shaves = min(usual_shaves, base.shaves)
        usual_slices = shaves or usual_shaves
    # More SHAVEs than usual leave no slice to spare: SHAVE k goes with slice k, in the last stream too.
    slices = slices or (shaves if shaves and shaves > usual_shaves else usual_slices)
    shaves = shaves or min(usual_shaves, slices)

    for unit, count, available in (("SHAVEs", shaves, chip.shaves), ("CMX slices", slices, chip.slices)):
        if count * streams > available:
            raise UsageError(
                f"{count} {unit} for each of {streams} stream(s) is more than the {available} that {chip.name} has"
            )
    if shaves > slices:
        raise UsageError(f"each SHAVE needs a CMX slice, and {shaves} SHAVEs have only {slices}")
    return Target(name, chip, shaves, slices, streams, ddr_bytes or base.ddr_bytes)
