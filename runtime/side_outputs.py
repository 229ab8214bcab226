"""What a blob's side ports say of its results: their real shapes, and whether suppression had to cut a corner."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ncc.backends.myriad.format import Outline
from ncc.backends.myriad.format.side_ports import NMS_REPORT, SHAPE_SUFFIX, shape_ports
from ncc.compiler.errors import DeviceError, printable

if TYPE_CHECKING:
    from logging import Logger


def _log() -> Logger:
    import logging  # compiling loads this module too, and logs nothing

    return logging.getLogger("ncc.runtime.suppression")


class _ReportedOutputs(dict[str, NDArray[Any]]):
    shortfalls: list[str]


def shortfalls(outputs: Mapping[str, NDArray[Any]]) -> list[str]:
    """Say how the detections of one inference may differ from the model's, because of a bound that it reached."""
    return outputs.shortfalls if isinstance(outputs, _ReportedOutputs) else []


@contextmanager
def shortfalls_unlogged() -> Iterator[None]:
    """For a caller that reports every shortfall itself."""
    log = _log()
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


class SidePorts:
    """Takes the side ports out of a blob's outputs, and acts on them. The first shortfall is logged."""

    def __init__(self, outline: Outline) -> None:
        # The items of a batch that the header repeats could differ in shape, so their ports stay as they are.
        ports = outline.outputs if outline.header.batch == 1 else ()
        self._variable = frozenset(shape_ports(ports))
        self.names = {name + SHAPE_SUFFIX for name in self._variable}
        self.names.update(port.name for port in ports if (port.name, port.dims) == (NMS_REPORT, (3,)))
        self._has_logged = False

    def applied(self, arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        outputs = {name: array for name, array in arrays.items() if name not in self.names}
        for name in self._variable & outputs.keys():
            outputs[name] = _leading_corner(name, outputs[name], arrays[name + SHAPE_SUFFIX].tolist())
        if NMS_REPORT not in self.names or not (found := _worded(*arrays[NMS_REPORT].tolist())):
            return outputs
        if not self._has_logged:
            self._has_logged = True
            _log().warning("%s", "\n".join(found))
        reported = _ReportedOutputs(outputs)
        reported.shortfalls = found
        return reported


def _leading_corner(name: str, array: NDArray[Any], shape: list[int]) -> NDArray[Any]:
    if not all(0 <= size <= room for size, room in zip(shape, array.shape)):
        raise DeviceError(f"output '{printable(name)}' claims the shape {shape}, on a port of {list(array.shape)}")
    return array[tuple(map(slice, shape))].copy()


def _worded(candidates: float, best_left_out: float, rounds: float) -> list[str]:
    found = []
    if candidates:
        found.append(
            f"suppression reached its bound of {candidates:.0f} candidates, so detections that score "
            f"{best_left_out:.3g} or less may be missing\n  fix: compile with a larger --nms-candidates"
        )
    if rounds:
        found.append(
            f"suppression did not settle in {rounds:.0f} rounds, so some boxes may be ones that the model drops"
            "\n  fix: compile with a larger --nms-rounds"
        )
    return found
