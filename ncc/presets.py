"""What `--preprocess` stands for: a family's usual preprocessing, or that of a Hugging Face image processor."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncc.compiler.errors import ModelError, UsageError, printable
from ncc.compiler.records import NamedTuple

if TYPE_CHECKING:
    from ncc.backends.myriad.format.description import ColourOrder, ResizeRule

CONFIG_NAME = "preprocessor_config.json"
_MOST_CONFIG_BYTES = 2**20
_LEAST_WARPED_SIDE = 384  # ConvNeXt's processors crop below this size, and stretch from it


class Preset(NamedTuple):
    """The model sees `(x - mean) / scale` of pixels from 0 to 255. `order` is the model's, and that of the numbers."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]
    order: ColourOrder
    resize: ResizeRule


PRESETS = {
    "imagenet": Preset((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), "rgb", "crop"),
    "inception": Preset((127.5,), (127.5,), "rgb", "crop"),
    "caffe": Preset((103.939, 116.779, 123.68), (), "bgr", "crop"),
    "clip": Preset((122.771, 116.746, 104.094), (68.5005, 66.6322, 70.3232), "rgb", "crop"),
    "yolo": Preset((), (255.0,), "rgb", "letterbox"),
    "unit": Preset((), (255.0,), "rgb", "stretch"),
}


def preset_of(given: str) -> Preset:
    """Take the name of a preset, a processor's configuration, or the folder that holds one."""
    if given.lower() in PRESETS:
        return PRESETS[given.lower()]
    try:
        path = Path(given, CONFIG_NAME) if Path(given).is_dir() else Path(given)
        with path.open("rb") as file:
            content = file.read(_MOST_CONFIG_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"--preprocess {printable(given)} is not a preset, nor a file that can be read: "
            f"{getattr(error, 'strerror', error)}",
            fix=f"give one of {', '.join(PRESETS)}, or the path of a {CONFIG_NAME}",
        ) from None
    try:
        return _from_config(_parsed(content))
    except (ValueError, OverflowError, RecursionError) as error:
        raise ModelError(
            f"cannot take the preprocessing from {printable(str(path))}: {printable(str(error))}",
            fix=f"give the model's {CONFIG_NAME}, or else --mean, --scale and --resize",
        ) from None


def _parsed(content: bytes) -> dict[str, Any]:
    if len(content) > _MOST_CONFIG_BYTES:
        raise ValueError(f"it has more than {_MOST_CONFIG_BYTES:,} bytes")
    try:
        config = json.loads(content)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    if isinstance(config, dict) and isinstance(config.get("image_processor"), dict):
        config = config["image_processor"]
    if not isinstance(config, dict) or not config.keys() & {"image_mean", "rescale_factor", "do_rescale", "do_resize"}:
        raise ValueError("it does not describe an image processor")
    return {key: value for key, value in config.items() if value is not None}


def _from_config(config: Mapping[str, Any]) -> Preset:
    """The processor computes `(x * factor - offset - mean) / std`. Old files leave out the rescaling that they do."""
    import numpy as np

    def numbers(key: str, default: float | None = None) -> Any:
        values = np.ravel(config.get(key, default))
        if values.dtype.kind not in "iuf" or not values.size or not np.isfinite(values).all():
            raise ValueError(f"{key} must hold numbers" if key in config else f"it has no {key}")
        return values.astype(np.float64)

    factor, mean, std = np.ones(1), np.zeros(1), np.ones(1)
    if config.get("do_rescale", True):
        factor, mean = numbers("rescale_factor", 1 / 255), mean + bool(config.get("rescale_offset"))
    if config.get("do_normalize", "image_mean" in config):
        mean, std = mean + numbers("image_mean"), numbers("image_std")
    if config.get("include_top"):  # EfficientNet's divides once more
        std = std * numbers("image_std")
    if not (factor.all() and std.all()):
        raise ValueError("its rescale_factor or image_std is 0")
    is_flipped = config.get("do_flip_channel_order") or config.get("do_flip_channels")
    order = slice(None, None, -1 if is_flipped else 1)
    means, scales = _shortest((mean / factor)[order], 0), _shortest((std / factor)[order], 1)
    return Preset(means, scales, "bgr" if is_flipped else "rgb", _resize_rule(config))


def _shortest(values: Any, neutral: float) -> tuple[float, ...]:
    """Equal values become one, which suits a grey picture too, and neutral ones none."""
    rounded = tuple(float(f"{value:.7g}") for value in values)
    return () if set(rounded) == {neutral} else rounded[:1] if len(set(rounded)) == 1 else rounded


def _resize_rule(config: Mapping[str, Any]) -> ResizeRule:
    size = config.get("size")
    sides = size if isinstance(size, dict) else {"shortest_edge": size}
    if "crop_pct" in config and isinstance(side := sides.get("shortest_edge"), int):
        return "crop" if side < _LEAST_WARPED_SIDE else "stretch"
    if config.get("do_center_crop"):
        # A picture that was first given a fixed width and height has been stretched, and loses only a margin.
        return "stretch" if {"height", "width"} <= sides.keys() else "crop"
    return "letterbox" if sides.keys() & {"longest_edge", "max_height"} else "stretch"
