"""What all reports share: `str` gives the text, and `to_json` the same facts for programs."""

from __future__ import annotations

import dataclasses
import math
from typing import Any


@dataclasses.dataclass(frozen=True)
class Report:
    def to_dict(self) -> dict[str, Any]:
        """Return the report's fields as plain dicts, lists and numbers. A figure that is not finite is None."""
        return _plain(self)

    def to_json(self) -> str:
        import json

        return json.dumps(self.to_dict(), indent=2)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
