"""A network's inputs and outputs, and how named arrays map to the bytes that travel to and from a device."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ncc.backends.myriad.format import BlobPort, Outline, order_name
from ncc.backends.myriad.format.container import area_bytes
from ncc.backends.myriad.format.description import Description, InputDescription, Rounding
from ncc.compiler.errors import InputError, printable
from ncc.compiler.records import NamedTuple
from ncc.runtime.driver import Bytes, zeros
from ncc.runtime.side_outputs import SidePorts

Inputs = Mapping[str, ArrayLike] | ArrayLike
Outputs = dict[str, NDArray[Any]]

_FAR_INTEGER = 2.0**62  # beyond any port, and inside int64
_ROUNDINGS: dict[Rounding | None, np.ufunc] = {"floor": np.floor, "ceil": np.ceil, "nearest": np.rint}


class Port(NamedTuple):
    """An input or output. `shape` is outermost first, batch included, and `layout` names its axes, as in `NHWC`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: str

    def __str__(self) -> str:
        return f"'{printable(self.name)}' {self.dtype.name} {list(self.shape)}"


class BytePairPort(Port):
    """It takes its bytes as they are, or half as many 16-bit numbers."""


class WholeFloatPort(Port):
    """It takes floats as the model does, and drops their fractions as the model would."""

    rounding: Rounding | None = None

    def rounded(self, array: NDArray[Any]) -> NDArray[np.int64]:
        name = f"input '{printable(self.name)}'"
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinity, and must hold whole numbers")
        whole = _ROUNDINGS.get(self.rounding, np.trunc)(array.astype(np.float64))
        if self.rounding == "refuse" and (whole != array).any():
            raise InputError(
                f"{name} holds {array[whole != array][0]:.7g}, and must hold whole numbers: it becomes large indices",
                fix="round it, or compile with --input-type NAME=fp16 if they may be off by a few",
            )
        return whole.clip(-_FAR_INTEGER, _FAR_INTEGER).astype(np.int64)


def as_described(port: Port, said: InputDescription) -> Port:
    if said.whole_floats:
        whole = WholeFloatPort(*port)
        whole.rounding = said.rounding
        return whole
    return BytePairPort(*port) if said.byte_pairs else port


class PortArea:
    """The input area or the output area of a blob: every port's batch items, each port at its offset."""

    def __init__(self, stored: tuple[BlobPort, ...], batch: int, description: Description | None = None) -> None:
        said = (description or Description()).input
        self._booleans = {port.name for port in stored if said(port.name).boolean}
        self.limits = {port.name: limit for port in stored if (limit := said(port.name).limit)}
        self.size_bytes = area_bytes(stored, batch)
        self.ports = tuple(as_described(_describe(port, batch), said(port.name)) for port in stored)
        self._places = [(port.offset, _strides(port, batch)) for port in stored]

    def pack(self, inputs: Inputs) -> Bytes:
        """Copy arrays into a new area. A bare array will do where there is one port."""
        arrays = named_arrays(inputs, self.ports)
        area = zeros(self.size_bytes)
        for port, view in zip(self.ports, self._views(area)):
            _cast_into(view, arrays[port.name] != 0 if port.name in self._booleans else arrays[port.name], port)
            if port.name in self.limits:
                _check_limit(port, view, self.limits[port.name])
        return area

    def unpack(self, area: Bytes) -> Outputs:
        """Return an array for each port. They may share the memory of `area`, but not with each other.

        Floats become float32: in float16 the area of a box overflows, and OpenCV and Pillow refuse it.
        """
        return {
            name: np.ascontiguousarray(view, np.float32 if view.dtype.kind == "f" else None)
            for name, view in self.views(area).items()
        }

    def views(self, area: Bytes) -> dict[str, NDArray[Any]]:
        return {port.name: view for port, view in zip(self.ports, self._views(area))}

    def _views(self, area: Bytes) -> list[NDArray[Any]]:
        return [np.ndarray(port.shape, port.dtype, area, *place) for port, place in zip(self.ports, self._places)]


class OutputArea:
    """`ports` are the model's results. The `side_ports` are acted on, and not returned."""

    def __init__(self, outline: Outline) -> None:
        self._whole = PortArea(outline.outputs, outline.header.batch)
        self._side_ports = SidePorts(outline)
        self.ports = tuple(port for port in self._whole.ports if port.name not in self._side_ports.names)
        self.side_ports = tuple(port for port in self._whole.ports if port not in self.ports)

    def unpack(self, area: Bytes) -> Outputs:
        return self._side_ports.applied(self._whole.unpack(area))


def input_area(outline: Outline) -> PortArea:
    return PortArea(outline.inputs, outline.header.batch, outline.description)


def output_area(outline: Outline) -> OutputArea:
    return OutputArea(outline)


def named_arrays(inputs: Inputs, ports: Sequence[Port]) -> dict[str, NDArray[Any]]:
    """Return an array of each port's shape. A bare array will do where there is one port."""
    if not isinstance(inputs, Mapping):
        inputs = {only_input(ports, "one array").name: inputs}
    check_names(inputs, ports)
    return {port.name: as_stored(port, _as_array(port, inputs[port.name])) for port in ports}


def only_input(ports: Sequence[Port], given: str) -> Port:
    """Return the port for something that has no name, such as a bare array or a picture."""
    if len(ports) != 1:
        raise InputError(f"got {given}, and the network has {len(ports)} inputs: {_listed(ports)}", fix="name each one")
    return ports[0]


def check_names(names: Collection[str], ports: Sequence[Port]) -> None:
    expected = [port.name for port in ports]
    faults = [f"there is no input {printable(repr(name))}" for name in names if name not in expected][:10]
    faults += [f"input '{printable(name)}' is missing" for name in expected if name not in names]
    if faults:
        raise InputError(f"{', and '.join(faults)}; the network expects {_listed(ports)}")


def check_form(port: Port, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse a shape or an element type that the port cannot take. Leading dims of 1 may be left out or added."""
    port, name = _as_given(port, shape, dtype), f"input '{printable(port.name)}'"
    if dtype.kind not in ("fiub" if port.dtype.kind == "f" else "iub"):
        given = {"U": "strings", "S": "strings", "O": "Python objects"}.get(dtype.kind, dtype.name)
        fix = f"round the values and convert them with .astype('{port.dtype.name}')" if dtype.kind == "f" else None
        raise InputError(f"{name} expects {port.dtype.name}, and got {given}, which cannot be cast to it", fix=fix)
    given_dims, expected_dims = _without_leading_ones(shape), _without_leading_ones(port.shape)
    if given_dims != expected_dims:
        fix = "transpose it: the axes are in another order" if sorted(given_dims) == sorted(expected_dims) else None
        raise InputError(f"{name} expects the shape {list(port.shape)}, and got {list(shape)}", fix=fix)


def as_stored(port: Port, array: NDArray[Any]) -> NDArray[Any]:
    """Return an array that has passed `check_form` in the port's own shape."""
    given = _as_given(port, array.shape, array.dtype)
    if isinstance(port, BytePairPort) and given is not port:
        numbers = np.empty(given.shape, given.dtype)
        _cast_into(numbers, array.reshape(given.shape), given)
        return numbers.view(np.uint8)
    if isinstance(port, WholeFloatPort) and array.dtype.kind == "f":
        array = port.rounded(array)
    return array.reshape(port.shape)


def _as_given(port: Port, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Port:
    """Return the one of the port's forms that an array is meant for."""
    if isinstance(port, BytePairPort) and (dtype != np.uint8 or shape[-1:] != port.shape[-1:]):
        return Port(port.name, (*port.shape[:-1], port.shape[-1] // 2), np.dtype("<u2"), port.layout)
    return port._replace(dtype=np.dtype(np.float32)) if isinstance(port, WholeFloatPort) else port


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(map(str, ports)) or "none"


def _without_leading_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape


def _item_shape(port: BlobPort, batch: int) -> tuple[int, ...]:
    """Where the header repeats the stages for a batch, the batch takes the place of a leading dim of 1."""
    return port.shape[1:] if batch > 1 and port.shape[0] == 1 else port.shape


def _describe(port: BlobPort, batch: int) -> Port:
    item = _item_shape(port, batch)
    shape = (batch, *item) if batch > 1 else item
    layout = "N" * (len(shape) - len(port.shape)) + order_name(port.order)
    return Port(port.name, shape, port.dtype.numpy, layout if layout.isalpha() else "")


def _strides(port: BlobPort, batch: int) -> tuple[int, ...]:
    item = port.strides[: len(_item_shape(port, batch))][::-1]
    return (port.size_bytes, *item) if batch > 1 else item


def _as_array(port: Port, value: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"input '{printable(port.name)}' is not an array: {error}") from None
    check_form(port, array.shape, array.dtype)
    return array


def _cast_into(view: NDArray[Any], array: NDArray[Any], port: Port) -> None:
    if array.dtype == port.dtype:
        view[...] = array
        return
    if port.dtype.kind != "f" and not np.can_cast(array.dtype, port.dtype):
        limits = np.iinfo(port.dtype)
        for value in (int(array.min()), int(array.max())):
            if not limits.min <= value <= limits.max:
                raise _out_of_range(port, value, limits.min, limits.max)
    try:
        with np.errstate(all="ignore", over="raise"):
            np.copyto(view, array, casting="unsafe")
    except FloatingPointError:
        finite = array[np.isfinite(array)].astype(np.float64)
        largest = float(np.finfo(port.dtype).max)
        raise _out_of_range(port, finite[np.abs(finite).argmax()], -largest, largest) from None


def _check_limit(port: Port, view: NDArray[Any], limit: float) -> None:
    """Floats of one sign are in the order of their bits, which NumPy searches far faster than it does float16."""
    bits = view.view(f"<u{view.itemsize}")
    magnitudes = bits & (np.iinfo(bits.dtype).max >> 1)
    if not magnitudes.max().view(view.dtype) <= limit:
        largest = float(np.abs(view).max(initial=0, where=np.isfinite(view)))
        if largest > limit:
            raise InputError(
                f"input '{printable(port.name)}' reaches {largest:,.6g}, and the blob is scaled for values up to "
                f"{limit:,.6g}: beyond that, its sums may overflow",
                fix="compile it with --calibrate and an input like this one",
            )


def _out_of_range(port: Port, value: float, low: float, high: float) -> InputError:
    return InputError(
        f"input '{printable(port.name)}' holds {value:.10g}, "
        f"which is outside the range of {port.dtype.name}, {low:.10g} to {high:.10g}"
    )
