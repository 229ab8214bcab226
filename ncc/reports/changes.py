"""The changes of options that `estimate` may suggest, and how each is spelt as flags and as keywords."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from ncc.backends.myriad.targets import Target
from ncc.compiler.errors import UsageError, counted
from ncc.compiler.graph import Port, Shape
from ncc.keywords import flag_of
from ncc.options import Options
from ncc.reports.cameras import CAMERA_STREAMS, camera_threads

_CAMERA_SHAVES = 12  # what its commonest pipelines leave


@dataclass(frozen=True)
class Change:
    """`keywords` are plain options, `shapes` new ones for inputs, and `size` the width and height for `-is`."""

    texts: tuple[str, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    size: tuple[int, int] | None = None

    def __add__(self, other: Change) -> Change:
        keywords, shapes = {**self.keywords, **other.keywords}, {**self.shapes, **other.shapes}
        return Change(self.texts + other.texts, keywords, shapes, other.size or self.size)

    def spelt(self, given: Mapping[str, Any]) -> tuple[tuple[str, ...], dict[str, Any]]:
        """Flags add to the user's, while a keyword replaces theirs and so must keep what they gave for other inputs."""
        flags = [word for keyword, value in self.keywords.items() for word in (flag_of(keyword), str(value))]
        options = {
            keyword: {**given[keyword], "": value} if isinstance(given.get(keyword), Mapping) else value
            for keyword, value in self.keywords.items()
        }
        if self.shapes:
            old = {typed: shape for typed, shape in given.get("input_shapes", {}).items() if typed}
            spellings = {name: each for each in old for name in (each.removeprefix("import/").removesuffix(":0"), each)}
            new = {spellings.get(name, name): shape for name, shape in self.shapes.items()}
            for name, shape in new.items():
                value = f"{name}={','.join(map(str, shape))}"
                flags += [f"--input-shape={value}"] if name.startswith("-") else ["--input-shape", value]
            options["input_shapes"] = old | new
        if self.size:
            flags += ["-is", *map(str, self.size)]
            options["input_size"] = self.size
        return tuple(flags), options


AS_BYTES = Change(("send pixels as bytes (0 to 255, which --mean and --scale must suit)",), {"input_type": "u8"})


def one_item(inputs: Sequence[Port]) -> Change | None:
    """Return a batch of 1, where the inputs agree on a larger one."""
    batched = [port for port in inputs if port.value.rank > 1]
    batches = {port.value.shape[0] for port in batched}
    if len(batches) != 1 or batches == {1}:
        return None
    shapes = {port.name: (1, *port.value.shape[1:]) for port in batched}
    return Change((f"send a batch of 1, not {max(batches):,}",), shapes=shapes)


def other_shares(options: Options, for_speed: bool) -> Iterator[Change]:
    """Yield other ways to share out the chip, most streams first. Only fewer streams need less memory."""
    now = options.target
    if not for_speed:
        for streams in range(now.streams - 1, 0, -1):
            yield _share_change(options, {"streams": streams})
        return
    for streams in range(CAMERA_STREAMS if now.name == "oak" else now.chip.max_streams, 0, -1):
        shares = [now.chip.share(streams)]
        if (most := now.chip.shaves // streams) > shares[0][0]:  # at the price of the spare slices
            shares.append((most, most))
        if now.name == "oak":
            shares = [(max(_CAMERA_SHAVES, now.shaves * now.streams) // streams,) * 2]
        for shaves, slices in shares:
            if streams != now.streams or shaves > now.shaves or slices > now.slices:
                yield _share_change(options, {"streams": streams, "shaves": shaves, "slices": slices})


def _share_change(options: Options, wanted: dict[str, int]) -> Change:
    """Spell a share with the fewest flags that give it, beside the user's own."""
    target = options.changed(wanted).target
    subsets = ({key: wanted[key] for key in keys} for count in (1, 2, 3) for keys in combinations(wanted, count))
    keywords = next(subset for subset in subsets if _target_with(options, subset) == target)
    text = f"run {counted(target.streams, 'inference')} at a time"
    if "shaves" in wanted:
        text += f" on {counted(target.shaves, 'SHAVE')}" + " each" * (target.streams > 1)
    return Change((text + "".join(f" ({call})" for call in camera_threads(target)),), keywords)


def _target_with(options: Options, keywords: Mapping[str, int]) -> Target | None:
    try:
        return options.changed(keywords).target
    except UsageError:
        return None


class Sizes:
    """The smaller sizes of a model's largest pictures, in rising order, as heights and widths."""

    def __init__(self, images: Sequence[Port], by_size_flag: bool) -> None:
        self.height, self.width = max(map(_image_size, images))
        self._images = [port for port in images if _image_size(port) == (self.height, self.width)]
        self._by_size_flag = by_size_flag

    def smaller(self) -> list[tuple[int, int]]:
        """Sides shrink by whole steps, so that a network's strides still divide them."""
        sides = (self.height, self.width)
        longer = max(sides)
        step = 32 if longer >= 256 else 8 if longer >= 64 else 2
        stride = step * max(1, longer // (1000 * step))
        sizes = []
        for cut in range(stride, longer, stride):
            h, w = (side - step * min(round(cut * side / longer / step), (side - 1) // step) for side in sides)
            sizes.append((h, w))
        return sizes[::-1]

    def resized(self, base: Change, height: int, width: int) -> Change:
        """Return `base` with the pictures at this size, spelt as the user spelt theirs."""
        manner = "then" if base.texts else "with no other change,"
        texts = (f"{manner} {width}x{height} is the largest input of this shape found",)
        if self._by_size_flag:
            return base + Change(texts, size=(width, height))
        shapes = {}
        for port in self._images:
            batch, first, _, last = base.shapes.get(port.name, port.value.shape)
            shapes[port.name] = (batch, height, width, last) if port.channels_last else (batch, first, height, width)
        return base + Change(texts, shapes=shapes)


def _image_size(port: Port) -> tuple[int, ...]:
    return port.value.shape[1:3] if port.channels_last else port.value.shape[2:]
