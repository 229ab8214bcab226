"""Class names, from a file or from a model's metadata."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ncc.compiler.errors import UsageError, counted, printable

MAX_FILE_BYTES = 2**24
MAX_LABELS = 2**20

BACKGROUND = "background"

_MOST_PYTHON_CHARACTERS = 2**20  # Python's parser takes hundreds of bytes for each
_NO_CLASS = (BACKGROUND, "???", "dummy", "unlabeled")
_IMAGENET_WITH_BACKGROUND = 1001
_NUMBERED = re.compile(r"(\d{1,7})[\s:,;]+(\S.*)")
_ONE_A_LINE = "write one name on each line, in the order of the classes"


def read_labels(path: Path) -> tuple[str, ...]:
    """Read a name from each line, or lines of a number and a name from 0 up, or a JSON list or object."""
    shown = f"the labels in {printable(str(path))}"
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {shown}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{shown} are not UTF-8 text", fix="save the file as UTF-8") from None
    if len(text) > MAX_FILE_BYTES:
        raise UsageError(f"{shown} pass the limit of {MAX_FILE_BYTES:,} bytes")
    if "\0" in text:
        raise UsageError(f"{shown} are not UTF-8 text", fix="save the file as UTF-8")
    if path.suffix.lower() in (".yaml", ".yml", ".pbtxt"):
        raise UsageError(f"{shown} are in a {path.suffix} file, which ncc does not read", fix=_ONE_A_LINE)
    labels = parse_names(text) if text.lstrip().startswith(("{", "[")) else ()
    if not labels and path.suffix.lower() != ".json":
        labels = _from_lines([line.strip() for line in text.split("\n") if line.strip()])
    if not labels:
        raise UsageError(f"{printable(str(path))} holds no class names", fix=_ONE_A_LINE)
    return labels


def parse_names(text: str) -> tuple[str, ...]:
    """Return the names in a list, or in a mapping from numbers, spelt in JSON or Python. Other text has none."""
    for parse, most_characters in ((json.loads, MAX_FILE_BYTES), (ast.literal_eval, _MOST_PYTHON_CHARACTERS)):
        if len(text) <= most_characters:
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return names_of(parse(text.strip()))
    return ()


def names_of(names: object) -> tuple[str, ...]:
    """Raises `ValueError` unless given strings in a list, or by their numbers."""
    if isinstance(names, Mapping):
        if "id2label" in names:
            return names_of(names["id2label"])
        numbered = {int(str(number)): name for number, name in names.items()}
        if not 0 <= min(numbered) <= max(numbered) < MAX_LABELS:
            raise ValueError("a class number is out of range")
        names = [numbered.get(number, str(number)) for number in range(max(numbered) + 1)]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("these are no names")
    return tuple(name.encode(errors="replace").decode() for name in names)


def _from_lines(lines: list[str]) -> tuple[str, ...]:
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbers = [int(match[1]) for match in matches]
    is_numbered = len(matches) == len(lines) and numbers[:1] == [0] and numbers == sorted(set(numbers))
    if is_numbered and numbers[-1] < MAX_LABELS:
        return names_of({number: match[2] for number, match in zip(numbers, matches)})
    return tuple(lines)


def fitted_labels(labels: tuple[str, ...], count: int, has_background: bool) -> tuple[str, ...]:
    """Return a name for each of `count` classes. Lists differ in whether they start with one for the background."""
    has_background = has_background or count == _IMAGENET_WITH_BACKGROUND
    if not labels:
        return tuple(BACKGROUND if has_background and not label else str(label) for label in range(count))
    names_background = labels[0].lower().strip("_") in _NO_CLASS
    if has_background and len(labels) == count - 1 and not names_background:
        return (BACKGROUND, *labels)
    if len(labels) == count + 1 and names_background and not has_background:
        return labels[1:]
    if len(labels) != count:
        classes = f"{count:,} class{'es' * (count != 1)}"
        raise UsageError(f"--labels has {counted(len(labels), 'name')}, and the model has {classes}", fix=_ONE_A_LINE)
    return labels
