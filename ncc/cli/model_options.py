"""The flags that say how to compile a model, shared by every command that takes one."""

from __future__ import annotations

import argparse
from typing import Any

from ncc.keywords import Keywords


def add_model_options(parser: argparse.ArgumentParser) -> None:
    cut = parser.add_argument_group("the graph")
    cut.add_argument(
        "-in", "--input-node", dest="inputs", action="append", metavar="NODE", help="start at this node; repeatable"
    )
    cut.add_argument(
        "-on", "--output-node", dest="outputs", action="append", metavar="NODE", help="stop at this node; repeatable"
    )
    cut.add_argument(
        "--input-shape",
        dest="input_shapes",
        action="append",
        type=_named_shape,
        metavar="NAME=DIMS",
        help="an input's shape in the model's own layout, such as image=1,224,224,3; repeatable",
    )
    cut.add_argument(
        "-is", "--input-size", nargs=2, type=int, metavar=("W", "H"), help="width and height of every image input"
    )
    cut.add_argument(
        "--set",
        action="append",
        type=_named_value,
        metavar="NAME=VALUE",
        help="fix a placeholder, such as phase_train=false or keep_prob=1; repeatable",
    )

    device = parser.add_argument_group("the device")
    device.add_argument(
        "--target",
        type=str.lower,
        choices=("ncs2", "oak", "ncs"),
        help="ncs2: Neural Compute Stick 2 (default); oak: OAK camera, whose image inputs default to planar u8; "
        "ncs: the first stick (Myriad 2)",
    )
    device.add_argument("-s", "--shaves", type=int, metavar="N", help="SHAVE cores for each stream")
    device.add_argument("--slices", type=int, metavar="N", help="CMX slices of 128 KiB for each stream")
    device.add_argument("--streams", type=int, metavar="N", help="inferences that run side by side, 1 to 3")
    device.add_argument("--memory", metavar="SIZE", help="DDR available, such as 100MB or 341MiB; bytes if no unit")

    pixels = parser.add_argument_group("preprocessing", "Built into the blob: the model sees (x - mean) / scale.")
    pixels.add_argument(
        "--input-type", type=str.lower, choices=("fp16", "u8", "fp32"), help="element type that the host sends"
    )
    pixels.add_argument(
        "--input-layout",
        type=str.lower,
        choices=("planar", "interleaved"),
        help="order of the pixels sent (default: the model's own)",
    )
    pixels.add_argument("--mean", type=_numbers, metavar="M[,M...]", help="one value, or one for each channel")
    pixels.add_argument("--scale", type=_numbers, metavar="S[,S...]", help="the divisor, likewise")
    pixels.add_argument("--swap-rb", action="store_true", default=None, help="exchange red and blue first")

    passes = parser.add_argument_group("the compiler")
    passes.add_argument(
        "--lower",
        action="append",
        type=_assignment,
        metavar="OP=FORM",
        help="upsample=pad-add builds every nearest upsample by a whole factor from pad and add",
    )
    passes.add_argument("--dump-passes", metavar="DIR", help="write the graph after each pass to DIR, as text")


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that the user gave, as the keyword options of `ncc.compile`."""
    options = {keyword: getattr(arguments, keyword) for keyword in Keywords.__annotations__}
    options |= {keyword: dict(options[keyword]) for keyword in ("input_shapes", "set", "lower") if options[keyword]}
    return {keyword: value for keyword, value in options.items() if value is not None}


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _items(text: str) -> list[str]:
    """Split a list, which other tools' users may have put in brackets."""
    return [item.strip() for item in text.strip("[]() ").split(",")]


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, dims = text.rpartition("=")
    try:
        return name, tuple(int(dim) for dim in _items(dims.replace("x", ","))) if dims != "[]" else ()
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected NAME=1,224,224,3 or the like, not {text!r}") from None


def _named_value(text: str) -> tuple[str, object]:
    name, value = _assignment(text)
    try:
        items = [_literal(item) for item in _items(value)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is not true, false, a number or a list of them") from None
    return name, items if len(items) > 1 or value.startswith("[") else items[0]


def _literal(text: str) -> bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in _items(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, or several with commas between, not {text!r}") from None
