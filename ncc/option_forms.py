"""The forms that an option's value takes: how each is typed on a command line, and checked when Python gives it.

`ncc compile --help` loads this module, so NumPy is imported only where a value is checked.
"""

from __future__ import annotations

import operator
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from ncc.compiler.records import frozen
from ncc.presets import Preset, preset_of

if TYPE_CHECKING:
    from ncc.compiler.graph import Array, Shape

UNNAMED = ""  # the key of a per-input value that was given without `NAME=`

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


class Unfit(Exception):
    """A value is not of its form. Whoever knows the option's name turns this into a `UsageError`."""

    def __init__(self, value: object, wanted: str) -> None:
        self.value = value
        self.wanted = wanted


@frozen
class Form:
    """`parse` reads a word of the command line, and `gather` turns what argparse collected into the keyword's value.

    `check` takes the keyword's value, from there or from Python, and returns it as the compiler wants it.
    """

    check: Callable[[Any], Any]
    parse: Callable[[str], Any] | None = str
    settings: Mapping[str, Any] = field(default_factory=dict)  # for `add_argument`
    gather: Callable[[Any], Any] = lambda collected: collected


def one_of(literal: object) -> Form:
    """One of the words of a `Literal` type."""
    choices = get_args(literal)

    def check(value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise Unfit(value, " or ".join(map(repr, choices)))
        return value

    return Form(check, str.lower, {"choices": choices})


def by_name(form: Form, example: str) -> Form:
    """A repeatable `NAME=VALUE`, which is a dict in Python."""

    def parse(text: str) -> tuple[str, Any]:
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
        return name, _parsed(form, value)

    def check(values: object) -> dict[str, Any]:
        if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
            raise Unfit(values, f"a dict such as {example}")
        return {name: form.check(value) for name, value in values.items()}

    return Form(check, parse, {"action": "append"}, dict)


def per_input(form: Form) -> Form:
    """A repeatable `[NAME=]VALUE`, which in Python is a value or a dict of them. Checked, it is always a dict."""
    named = by_name(form, '{"image": ...}')

    def parse(text: str) -> tuple[str, Any]:
        name, _, value = text.rpartition("=")
        return name, _parsed(form, value)

    def check(value: object) -> dict[str, Any]:
        return named.check(value if isinstance(value, Mapping) else {UNNAMED: value})

    return Form(check, parse, named.settings, dict)


def _parsed(form: Form, text: str) -> Any:
    assert form.parse
    value = form.parse(text)
    if value not in form.settings.get("choices", [value]):
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(form.settings['choices'])}")
    return value


def _items(text: str) -> list[str]:
    """Split a list, which other tools' users may have put in brackets."""
    return [item.strip() for item in text.strip("[]() ").split(",")]


def _parse_shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(dim) for dim in _items(text.replace("x", ","))) if text != "[]" else ()
    except ValueError:
        raise ArgumentTypeError(f"expected NAME=1,224,224,3 or the like, not {text!r}") from None


def _parse_constant(text: str) -> object:
    try:
        items = [_literal(item) for item in _items(text)]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not true, false, a number or a list of them") from None
    return items if len(items) > 1 or text.startswith("[") else items[0]


def _literal(text: str) -> bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _parse_numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in _items(text)]
    except ValueError:
        raise ArgumentTypeError(f"expected a number, or several with commas between, not {text!r}") from None


def _switch(value: object) -> bool:
    import numpy as np

    if not np.isscalar(value) or value not in (True, False):
        raise Unfit(value, "True or False")
    return bool(value)


def _count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise Unfit(value, "a whole number")
    return int(value)


def _positive_count(value: object) -> int:
    if (count := _count(value)) < 1:
        raise Unfit(value, "at least 1")
    return count


def _size_bytes(value: object) -> int:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return _count(value)
    text = re.sub(r"(?<=[kmg])$", "b", value.strip().lower())
    parts = re.fullmatch(r"(\d{1,15}(\.\d+)?(?:e\+?0?\d)?) *([kmg]i?b|b|)", text)
    if not parts or (_UNITS[parts[3]] == 1 and not float(parts[1]).is_integer()):
        raise Unfit(value, "a size such as 100MB or 341MiB, or a whole number of bytes")
    return round(float(parts[1]) * _UNITS[parts[3]])


def _names(value: object) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise Unfit(value, "a name or a list of names")
    return tuple(names)


def _shape(value: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, value))
    except TypeError:
        raise Unfit(value, "made of whole numbers") from None
    if min(sizes, default=1) < 1:
        raise Unfit(value, "made of sizes of at least 1, since a blob's shapes are fixed")
    return sizes


def _width_and_height(value: object) -> Shape:
    if len(sizes := _shape(value)) != 2:
        raise Unfit(value, "(width, height)")
    return sizes


def _array(value: object, kinds: str, wanted: str) -> Array:
    import numpy as np

    try:
        array = np.asarray(value)
    except ValueError:
        raise Unfit(value, wanted) from None
    if array.dtype.kind not in kinds or not array.size:
        raise Unfit(value, wanted)
    return array


def _constant(value: object) -> Array:
    return _array(value, "biuf", "given numbers, True or False")


def _numbers(value: object) -> tuple[float, ...]:
    return tuple(map(float, _array(value, "iuf", "a number, or one for each channel").flat))


def path_of(what: str) -> Form:
    """The path of `what`, such as "a folder"."""

    def check(value: object) -> Path:
        if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
            raise Unfit(value, f"the path of {what}")
        return Path(value)

    return Form(check)


def _preset(value: object) -> Preset:
    if not isinstance(value, str | os.PathLike | Preset):
        raise Unfit(value, "the name of a preset, or the path of a preprocessor_config.json")
    return value if isinstance(value, Preset) else preset_of(os.fspath(value))


def _labels(value: object) -> tuple[str, ...]:
    from ncc.runtime.results.labels import names_of, read_labels

    if isinstance(value, str | os.PathLike):
        return read_labels(path_of("a file").check(value))
    try:
        return names_of(value)
    except (ValueError, TypeError):
        raise Unfit(value, "the path of a file, or a list of names") from None


LABELS = Form(_labels)
SWITCH = Form(_switch, None, {"action": "store_true", "default": None})
COUNT = Form(_count, int)
POSITIVE_COUNT = Form(_positive_count, int)
SIZE_BYTES = Form(_size_bytes)
WORD = Form(str)
NAMES = Form(_names, settings={"action": "append"})
SHAPE = Form(_shape, _parse_shape)
WIDTH_AND_HEIGHT = Form(_width_and_height, int, {"nargs": 2})
CONSTANT = Form(_constant, _parse_constant)
NUMBERS = Form(_numbers, _parse_numbers)
PRESET = Form(_preset)
SAMPLES = Form(lambda sources: sources, settings={"action": "append"})  # checked when they are read
