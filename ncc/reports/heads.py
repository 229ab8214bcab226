"""What a blob's head is, in words."""

from __future__ import annotations

from ncc.backends.myriad.format.description import Description
from ncc.compiler.errors import printable, quoted

_NAMES_SHOWN = 3


def head_lines(description: Description) -> list[str]:
    if not description.head:
        return []
    from ncc.runtime.results.head import Head
    from ncc.runtime.results.labels import BACKGROUND

    head, labels = Head.from_json(description.head), description.labels
    if head is None:
        return []
    classes = f", {len(labels):,} class{'es' * (len(labels) != 1)}" * bool(labels)
    if all(name in (str(label), BACKGROUND) for label, name in enumerate(labels)):
        return [f"  head: {printable(str(head))}{classes} without names, which --labels FILE gives"]
    names = ", ".join([*map(quoted, labels[:_NAMES_SHOWN]), *["..."] * (len(labels) > _NAMES_SHOWN)])
    return [f"  head: {printable(str(head))}{classes}: {names}"]
