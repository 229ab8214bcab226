"""Telling when `--set` would turn a value that is computed at run time into a constant."""

from __future__ import annotations

import shlex

from ncc.compiler.errors import printable
from ncc.compiler.graph import DType, Value, ancestors

_MOST_ELEMENTS = 16  # of an input that is a setting, such as a size or a flag, and not data


def setting_advice(value: Value) -> str | None:
    """Spell the options, if the value depends only on small inputs."""
    sources = ancestors([value], lambda x: x.inputs if x.size <= _MOST_ELEMENTS else ())
    computed = [x for x in sources if x.data is None]
    inputs = [x for x in computed if x.op is None]
    if not inputs or any(x.size > _MOST_ELEMENTS for x in computed):
        return None
    words = (f"--set {shlex.quote(printable(x.name))}={'false' if x.dtype is DType.BOOL else 'VALUE'}" for x in inputs)
    return f"make it a constant with {' '.join(words)}"
