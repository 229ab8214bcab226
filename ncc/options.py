"""Keyword options, checked and sorted into what each step of the pipeline takes."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ncc.backends.myriad.targets import Target, resolve_target
from ncc.compiler.errors import UsageError, printable
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.graph import Array, PortType, Shape
from ncc.keywords import Keywords, option_name
from ncc.passes import PassOptions
from ncc.passes.preprocess import Preprocessing

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


@dataclass(frozen=True)
class Options:
    given: dict[str, Any]
    request: ImportRequest
    preprocessing: Preprocessing
    passes: PassOptions
    target: Target
    dump_passes: Path | None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Options:
        _check_known(keywords)
        given = {keyword: value for keyword, value in keywords.items() if value is not None}
        target = resolve_target(
            _choice(given, "target", ("ncs2", "oak", "ncs")) or "ncs2",
            _count(given, "shaves"),
            _count(given, "slices"),
            _count(given, "streams"),
            _memory_bytes(given),
        )
        request = ImportRequest(
            _names(given, "inputs"), _names(given, "outputs"), _input_shapes(given), _input_size(given), _fixed(given)
        )
        input_type = _choice(given, "input_type", ("fp16", "u8", "fp32"))
        preprocessing = Preprocessing(
            input_type=input_type and PortType(input_type),
            layout=_choice(given, "input_layout", ("planar", "interleaved")),
            mean=_numbers(given, "mean"),
            scale=_numbers(given, "scale"),
            swap_rb=bool(_choice(given, "swap_rb", (True, False))),
            image_defaults=target.name == "oak",
        )
        passes = PassOptions(target.chip.has_engine, upsample_by_pad_add=_lowers_upsample(given))
        return cls(given, request, preprocessing, passes, target, _dump_folder(given))

    def changed(self, changes: Mapping[str, Any]) -> Options:
        """Return the options for a trial, which dumps nothing."""
        return Options.of({**self.given, **changes, "dump_passes": None})


def _check_known(keywords: Mapping[str, Any]) -> None:
    known = list(Keywords.__annotations__)
    for keyword in keywords:
        if keyword not in known:
            import difflib

            near = difflib.get_close_matches(keyword, known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(known)}"
            raise TypeError(f"unknown option {keyword!r}; {hint}")


def _wrong(option: str, value: object, wanted: str) -> UsageError:
    return UsageError(f"{option} must be {wanted}, not {printable(repr(value)[:80])}")


def _choice(given: Mapping[str, Any], keyword: str, choices: Sequence[object]) -> Any:
    value = given.get(keyword)
    if value is not None and not (np.isscalar(value) and value in choices):
        raise _wrong(keyword, value, " or ".join(map(repr, choices)))
    return value


def _count(given: Mapping[str, Any], keyword: str) -> int | None:
    value = given.get(keyword)
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | np.integer)):
        raise _wrong(keyword, value, "a whole number")
    return None if value is None else int(value)


def _memory_bytes(given: Mapping[str, Any]) -> int | None:
    value = given.get("memory")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return _count(given, "memory")
    text = re.sub(r"(?<=[kmg])$", "b", value.strip().lower())
    parts = re.fullmatch(r"(\d{1,15}(\.\d+)?(?:e\+?0?\d)?) *([kmg]i?b|b|)", text)
    if not parts or (_UNITS[parts[3]] == 1 and not float(parts[1]).is_integer()):
        raise _wrong(option_name("memory"), value, "a size such as 100MB or 341MiB, or a whole number of bytes")
    return round(float(parts[1]) * _UNITS[parts[3]])


def _names(given: Mapping[str, Any], keyword: str) -> tuple[str, ...]:
    value = given.get(keyword, ())
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise _wrong(keyword, value, "a name or a list of names")
    return tuple(names)


def _by_name(given: Mapping[str, Any], keyword: str, example: str) -> Mapping[str, Any]:
    value = given.get(keyword, {})
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise _wrong(keyword, value, f"a dict such as {example}")
    return value


def _sizes(keyword: str, value: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, value))
    except TypeError:
        raise _wrong(keyword, value, "made of whole numbers") from None
    if min(sizes, default=1) < 1:
        raise _wrong(option_name(keyword), value, "made of sizes of at least 1, since a blob's shapes are fixed")
    return sizes


def _input_shapes(given: Mapping[str, Any]) -> dict[str, Shape]:
    shapes = _by_name(given, "input_shapes", '{"image": (1, 224, 224, 3)}')
    return {name: _sizes("input_shapes", shape) for name, shape in shapes.items()}


def _input_size(given: Mapping[str, Any]) -> tuple[int, int] | None:
    if "input_size" not in given:
        return None
    match _sizes("input_size", given["input_size"]):
        case (width, height):
            return width, height
    raise _wrong("input_size", given["input_size"], "(width, height)")


def _array(keyword: str, value: object, kinds: str, wanted: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise _wrong(keyword, value, wanted) from None
    if array.dtype.kind not in kinds or not array.size:
        raise _wrong(keyword, value, wanted)
    return array


def _fixed(given: Mapping[str, Any]) -> dict[str, Array]:
    values = _by_name(given, "set", '{"phase_train": False}')
    return {name: _array("set", value, "biuf", "given numbers, True or False") for name, value in values.items()}


def _numbers(given: Mapping[str, Any], keyword: str) -> tuple[float, ...]:
    if keyword not in given:
        return ()
    return tuple(map(float, _array(keyword, given[keyword], "iuf", "a number, or one for each channel").flat))


def _lowers_upsample(given: Mapping[str, Any]) -> bool:
    forms = _by_name(given, "lower", '{"upsample": "pad-add"}')
    for op, form in forms.items():
        if (op, form) != ("upsample", "pad-add"):
            raise _wrong(option_name("lower"), f"{op}={form}", "upsample=pad-add")
    return bool(forms)


def _dump_folder(given: Mapping[str, Any]) -> Path | None:
    value = given.get("dump_passes")
    if value is not None and not isinstance(value, str | os.PathLike):
        raise _wrong("dump_passes", value, "the path of a folder")
    return None if value is None else Path(value)
