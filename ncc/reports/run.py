"""`ncc run`: one inference's outputs, in words, as JSON and as files."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncc.compiler.errors import UsageError, printable, quoted
from ncc.reports.report import Report
from ncc.reports.wording import dims, table
from ncc.runtime.files import reading
from ncc.runtime.ports import Outputs, Port
from ncc.runtime.results.results import Results
from ncc.runtime.results.ssd import defined_part
from ncc.runtime.samples import Sample
from ncc.runtime.side_outputs import shortfalls
from ncc.runtime.tensor_files import archive_bytes

DRAWINGS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_VALUES_SHOWN = 5


@dataclass(frozen=True)
class Run(Report):
    """`fed` says how a picture was prepared. `results` are the outputs decoded, if the network has a head.

    In JSON an output has its `values`, with null where not finite, unless boxes or a mask stand for them.
    """

    source: str
    device: str
    input: str
    fed: str | None
    finite: bool
    outputs: Outputs = field(repr=False)
    results: Results | None = field(default=None, repr=False)

    @classmethod
    def of(cls, source: str, device: str, sample: Sample, outputs: Outputs, results: Results | None) -> Run:
        finite = all(np.isfinite(defined_part(array)).all() for array in outputs.values())
        fed = str(sample.picture) if sample.picture else None
        return cls(source, device, sample.name, fed, finite, outputs, results)

    def to_dict(self) -> dict[str, Any]:
        with_values = self.results is None or self.results.classes is not None
        outputs = [_output_facts(name, array, with_values) for name, array in self.outputs.items()]
        return super().to_dict() | (self.results.to_json() if self.results else {}) | {"outputs": outputs}

    def __str__(self) -> str:
        if self.results:
            return str(self.results)
        rows = [
            (name, dims(array.shape), array.dtype.name, _glance(defined_part(array)))
            for name, array in self.outputs.items()
        ]
        return "\n".join(table(rows, "<<<<"))

    def warnings(self) -> list[str]:
        return [
            f"output {quoted(name)} is not finite: {_not_finite(array)}\n  fix: `ncc check MODEL` finds the cause"
            for name, array in self.outputs.items()
            if not np.isfinite(defined_part(array)).all()
        ] + [f"on {self.input}, {shortfall}" for shortfall in shortfalls(self.outputs)]


def file_writer(path: Path, outputs: Sequence[Port]) -> Callable[[Run], bytes]:
    """Choose the form of a file by its suffix, and refuse one that cannot hold these outputs."""
    suffix = path.suffix.lower() or ".npz"
    if suffix not in _WRITERS:
        shown, known = printable(str(path)), ", ".join([*_WRITERS, *DRAWINGS])
        raise UsageError(f"cannot tell what to write to {shown}", fix=f"end its name in one of {known}")
    if suffix in _FOR_ONE_OUTPUT and len(outputs) != 1:
        raise UsageError(f"a {suffix} file holds one output, and there are {len(outputs)}", fix="write .npz or .json")
    return _WRITERS[suffix]


def drawing_bytes(results: Results, picture: Path, suffix: str) -> bytes:
    from ncc.runtime.results.drawing import draw_results

    content = io.BytesIO()
    with reading(picture):
        draw_results(results, picture).save(content, DRAWINGS[suffix.lower()], quality=92, compress_level=3)
    return content.getvalue()


def _only(run: Run) -> NDArray[Any]:
    (array,) = run.outputs.values()
    return array


def _npy_bytes(run: Run) -> bytes:
    content = io.BytesIO()
    np.save(content, _only(run))
    return content.getvalue()


def _csv_bytes(run: Run) -> bytes:
    """Write a line for each row of the last axis."""
    content, array = io.BytesIO(), _only(run)
    np.savetxt(content, array.reshape(-1, array.shape[-1] or 1), "%.9g" if array.dtype.kind == "f" else "%d", ",")
    return content.getvalue()


_WRITERS: dict[str, Callable[[Run], bytes]] = {
    ".npz": lambda run: archive_bytes(run.outputs),
    ".npy": _npy_bytes,
    ".json": lambda run: f"{run.to_json()}\n".encode(),
    ".csv": _csv_bytes,
}
_FOR_ONE_OUTPUT = (".npy", ".csv")


def _output_facts(name: str, array: NDArray[Any], with_values: bool) -> dict[str, Any]:
    facts = {"name": name, "shape": list(array.shape), "dtype": array.dtype.name}
    if with_values:
        facts["values"] = np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]
    return facts


def _not_finite(array: NDArray[Any]) -> str:
    return f"{np.count_nonzero(~np.isfinite(array)):,} of {array.size:,} values are NaN or infinite"


def _glance(array: NDArray[Any]) -> str:
    """Give a few values in full, the largest of a vector such as a classifier's scores, or else the range."""
    values = array.ravel().astype(np.float64)
    style = ".4g" if array.dtype.kind == "f" else ".0f"
    if values.size <= _VALUES_SHOWN:
        return ", ".join(f"{value:{style}}" for value in values) or "no rows"
    if not np.isfinite(values).all():
        return _not_finite(values)
    if values.size == max(array.shape) and array.dtype.kind == "f":
        largest = np.argsort(-values, kind="stable")[:_VALUES_SHOWN]
        return "largest: " + ", ".join(f"[{index}] {values[index]:{style}}" for index in largest)
    return f"from {values.min():{style}} to {values.max():{style}}, mean {values.mean():.4g}"
