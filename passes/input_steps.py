"""Deciding which inputs the user's preprocessing is for. An option without a name never changes one on a guess."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal

from ncc.compiler.bounds import Bounds
from ncc.compiler.errors import ModelError, UsageError, counted, printable
from ncc.compiler.graph import DType, Graph, Port, PortType
from ncc.compiler.records import frozen
from ncc.passes.float_ids import Rounding, integer_inputs

Layout = Literal["planar", "interleaved"]

_MOST_IMAGE_CHANNELS = 4
_MOST_LISTED = 8
_FLOAT_TYPES = (PortType.FP16, PortType.FP32)  # which leave the numbers as they are
_CAMERA_CHANNELS = (1, 3)
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PICTURE_WORDS = re.compile(
    "(bgr|cam|camera|colou?r|frame|gr[ae]y|im|image|img|left|photo|picture|pixel|rgba?|right)s?"
)
_OTHER_WORDS = re.compile(
    "(alpha|cache|conf|coord|depth|dir|direction|disp|disparity|embed|embedding|feat|feature|flow|grid|heat|heatmap|hidden"
    "|intrinsic|latent|map|mask|noise|normal|point|pose|ray|state|trimap|uv|weight|xyz)s?"
)
_FLAGS = {
    "input_type": "--input-type",
    "layout": "--input-layout",
    "swap_rb": "--swap-rb",
    "mean": "--mean",
    "scale": "--scale",
}
_NEEDS = {
    "input_type": "a float input or a picture",
    "layout": "a picture, which is an input of rank 4",
    "swap_rb": "a picture with 3 channels",
    "mean": "a float input",
    "scale": "a float input",
}


@frozen
class Preprocessing:
    """The model sees `(x - mean) / scale`, after red and blue are swapped.

    `mean` and `scale` hold no value, one, or one for each channel in the model's order. `image_defaults` makes
    grey and colour inputs planar u8, as an OAK camera sends them, where `input_type` and `layout` are silent.
    `named` holds the type, mean and scale of single inputs, which override the others.
    """

    input_type: PortType | None = None
    layout: Layout | None = None
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    swap_rb: bool = False
    image_defaults: bool = False
    rounding: Rounding = "truncate"  # of floats, for an S32 port
    named: Mapping[str, Preprocessing] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.layout not in (None, "planar", "interleaved"):
            raise UsageError(f"--input-layout must be planar or interleaved, not {self.layout!r}")
        if not all(map(math.isfinite, self.mean)):
            raise UsageError("--mean must hold finite numbers")
        if not all(math.isfinite(value) and value for value in self.scale):
            raise UsageError("--scale must hold finite numbers other than 0: the input is divided by it")


def assign_steps(graph: Graph, asked: Preprocessing) -> dict[Port, Preprocessing]:
    own = {port_named(graph.inputs, name, _first_flag(steps)): steps for name, steps in asked.named.items()}
    roles = _Roles(graph.inputs, own)
    chosen: dict[Port, dict[str, Any]] = {port: {} for port in graph.inputs}
    for step in _FLAGS:
        value = getattr(asked, step)
        named = {port: getattr(steps, step) for port, steps in own.items() if getattr(steps, step)}
        for port, setting in (dict.fromkeys(roles.takers(step, value, named) if value else (), value) | named).items():
            _check(port, step, setting)
            chosen[port][step] = setting
    for port in roles.camera_pictures(chosen) if asked.image_defaults else ():
        chosen[port] = {"input_type": PortType.U8, "layout": "planar"} | chosen[port]
    floats = [port for port in graph.inputs if port.value.dtype is DType.FLOAT and port not in own]
    plain = [port for port in floats if all(setting in _FLOAT_TYPES for setting in chosen[port].values())]
    for port, rounding in integer_inputs(graph, plain).items():
        chosen[port] = {"input_type": PortType.S32, "rounding": rounding}
    return {port: Preprocessing(**steps) for port, steps in chosen.items()}


def port_named(ports: Sequence[Port], name: str, flag: str) -> Port:
    for port in ports:
        if port.name.removesuffix(":0") == name.removesuffix(":0").removeprefix("import/") or port.name == name:
            return port
    known = ", ".join(f"'{printable(port.name)}'" for port in ports) or "none"
    raise ModelError(f"{flag} names '{printable(name)}', and must name one of {known}")


def _first_flag(steps: Preprocessing) -> str:
    return next((flag for step, flag in _FLAGS.items() if getattr(steps, step)), "--mean")


class _Roles:
    """Sorts the inputs into those that are surely pictures, those that are surely not, and the rest."""

    def __init__(self, ports: Sequence[Port], own: Mapping[Port, Preprocessing]) -> None:
        self._ports = ports
        numeric = [port for port in ports if port.value.dtype in (DType.FLOAT, DType.UINT8) or is_signed_picture(port)]
        maps = [port for port in numeric if port.value.rank == 4]
        self._maps = dict.fromkeys([port for port in maps if channels(port) <= _MOST_IMAGE_CHANNELS] or maps)
        verdicts = {port: self._is_picture(port, own.get(port)) if len(ports) > 1 else True for port in numeric}
        self._pictures = {port for port, verdict in verdicts.items() if verdict}
        self._unsure = {port for port, verdict in verdicts.items() if verdict is None}
        if not self._pictures and len(self._unsure) == 1:
            self._pictures, self._unsure = self._unsure, set()

    def _is_picture(self, port: Port, own: Preprocessing | None) -> bool | None:
        words = [word.lower() for word in _WORD.findall(port.name)]
        if any(map(_OTHER_WORDS.fullmatch, words)) or (own and own.input_type is PortType.U16):
            return False
        has_picture_name = any(map(_PICTURE_WORDS.fullmatch, words))
        if port not in self._maps:
            return True if has_picture_name and port.value.rank == 3 else False if self._maps else None
        if own and own.input_type:
            return own.input_type is PortType.U8 or has_picture_name
        return has_picture_name or port.value.dtype is not DType.FLOAT or None

    def takers(self, step: str, value: Any, named: Collection[Port]) -> list[Port]:
        """Return the inputs that an option without a name is for."""
        able = [port for port in self._ports if self._can_take(port, step, value)]
        if not able:
            found = ", ".join(map(_summary, self._ports)) or "no input"
            raise ModelError(
                f"{_FLAGS[step]} needs {_NEEDS[step]}, and the model has {found}", fix=f"leave {_FLAGS[step]} out"
            )
        if value in _FLOAT_TYPES:
            return able
        if value is PortType.U16 and (deep := [port for port in able if port.value.dtype is DType.INT]):
            return deep
        is_for_colours = step == "swap_rb" or (isinstance(value, tuple) and len(value) > 1)
        count = 3 if step == "swap_rb" else len(value) if is_for_colours else 0
        able = [port for port in able if port not in named]
        likely = [
            port for port in able if port in self._pictures or (port in self._unsure and count in (0, channels(port)))
        ]
        is_sure = self._pictures.issuperset(likely) and (value is not PortType.U16 or len(self._ports) == 1)
        if not (likely and is_sure) and not (is_for_colours and len(likely) == 1) and able:
            raise _ambiguous(_FLAGS[step], likely or able, _example(step, value))
        return likely

    def _can_take(self, port: Port, step: str, value: Any) -> bool:
        if step in ("layout", "swap_rb"):
            return port in self._maps and (step == "layout" or channels(port) == 3)
        if value is PortType.U16:
            return port.value.dtype is DType.FLOAT or port.value.promised == Bounds.of_type("uint16")
        return port.value.dtype is DType.FLOAT or (step == "input_type" and port in self._maps)

    def camera_pictures(self, chosen: Mapping[Port, Mapping[str, Any]]) -> list[Port]:
        fitting = [port for port in self._maps if channels(port) in _CAMERA_CHANNELS]
        if unsure := [port for port in fitting if port in self._unsure and "input_type" not in chosen[port]]:
            raise _ambiguous("--target oak", unsure, None)
        return [port for port in fitting if port in self._pictures or chosen[port].get("input_type") is PortType.U8]


def _example(step: str, value: Any) -> str | None:
    if step == "input_type":
        return value.value
    return ",".join(f"{number:g}" for number in value) if step in ("mean", "scale") else None


def _ambiguous(option: str, ports: Sequence[Port], value: str | None) -> ModelError:
    def spelt(flag: str, setting: str) -> str:
        return f"{flag} {shlex.quote(printable(f'{ports[0].name}={setting}'))}"

    if value:
        fix = f"name each input that it is for, as in {spelt(option, value)}"
    else:
        picture, other = (spelt("--input-type", kind) for kind in ("u8", "fp16"))
        fix = f"say what each input is: {picture} for a picture, or {other} for other data"
    listed = ", ".join(map(_summary, ports[:_MOST_LISTED]))
    return ModelError(f"{option} changes pictures, and it is unclear whether it is meant for {listed}", fix=fix)


def _check(port: Port, step: str, value: Any) -> None:
    flag, dtype = _FLAGS[step], port.value.dtype
    if step in ("mean", "scale") and dtype is not DType.FLOAT:
        raise ModelError(f"{flag} needs a float input, and names {_summary(port)}")
    if step in ("mean", "scale") and len(value) not in (1, channels(port)):
        raise ModelError(
            f"{flag} has {len(value)} values, but {_summary(port)} has {counted(channels(port), 'channel')}",
            fix="give one value, or one for each channel",
        )
    suited = {
        DType.INT: (PortType.U8, PortType.U16),
        DType.BOOL: (PortType.U8,),
        DType.UINT8: (PortType.U8, PortType.FP16, PortType.FP32),
    }
    if step == "input_type" and value not in suited.get(dtype, PortType):
        raise ModelError(f"{flag} {value.value} does not suit {_summary(port)}")


def is_signed_picture(port: Port) -> bool:
    """Whether the model takes a picture as int8, in which black is -128, as a quantised one may."""
    return port.value.rank == 4 and port.value.promised == Bounds.of_type("int8")


def channel_axis(port: Port) -> int:
    return 1 if port.value.rank == 4 and not port.channels_last else port.value.rank - 1


def channels(port: Port) -> int:
    return port.value.shape[channel_axis(port)] if port.value.rank else 1


def _summary(port: Port) -> str:
    return f"input '{printable(port.name)}' ({port.value.dtype.value}{list(port.value.shape)})"
