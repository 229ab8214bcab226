"""A model's configuration as a tree of layers, with the dialects of Keras 2 and 3 made one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import ModelError
from ncc.compiler.graph import Array
from ncc.compiler.records import NamedTuple, frozen

_OLD_NAMES = {
    "Model": "Functional",
    "BatchNormalizationV1": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
}
_LIBRARIES = ("keras", "tf_keras", "tensorflow")


@frozen
class Link:
    """One result of one call of a layer."""

    layer: str
    call: int
    output: int


class Call(NamedTuple):
    """A call's arguments, with a `Link` in the place of each tensor."""

    positional: list[Any]
    named: dict[str, Any]


@dataclass(eq=False)
class Layer:
    """`kind` is a class, or `tf.NAME` or `ops.NAME` for a function of tensors. `parts` are the layers inside it."""

    name: str
    kind: str
    config: dict[str, Any]
    calls: list[Call] = field(default_factory=list)
    parts: list[Layer] = field(default_factory=list)
    is_custom: bool = False
    stored_class: str = ""  # as a .keras file names the group of its weights
    weights: Mapping[str, Array] | None = None  # by role, unless the file has none that suit

    def all_layers(self) -> Iterator[Layer]:
        yield self
        for part in self.parts:
            yield from part.all_layers()


def read_layer(entry: Mapping[str, Any], depth: int = 0) -> Layer:
    if depth > limits.MAX_FUNCTION_DEPTH:
        raise ModelError(f"models nest deeper than the limit of {limits.MAX_FUNCTION_DEPTH}")
    kind, config = _OLD_NAMES.get(entry["class_name"], entry["class_name"]), entry["config"]
    config = {"layers": config} if isinstance(config, list) else dict(config)  # an old Sequential
    name = entry.get("name") or config.get("name") or kind
    if not isinstance(name, str) or not isinstance(kind, str):
        raise TypeError
    is_custom = is_foreign(entry)
    if "output_layers" in config:
        kind, is_custom = "Functional", False
    parts = [] if is_custom else [read_layer(part, depth + 1) for part in _part_entries(kind, config)]
    calls = [_call(node) for node in entry.get("inbound_nodes", ())]
    stored_class = snake_case(entry["class_name"])
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        kind = f"tf.{config.pop('function').removeprefix('compat.v1.')}"
    elif _is_operation(entry, config):
        kind = stored_class = f"ops.{stored_class}"
    elif kind == "RNN" and not is_foreign(config["cell"]):
        cell = config.pop("cell")
        kind, config = cell["class_name"].removesuffix("Cell"), {**cell["config"], **config}
    return Layer(name, kind, plain(config), calls, parts, is_custom, stored_class)


def is_foreign(entry: Mapping[str, Any]) -> bool:
    """Whether a class or a function comes from outside Keras. An HDF5 file does not say."""
    return "module" in entry and str(entry["module"]).partition(".")[0] not in _LIBRARIES


def snake_case(name: str) -> str:
    """Keras's own rule, by which `PReLU` is `p_re_lu`."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W", "", name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def _is_operation(entry: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
    """Keras 3 has both a layer and an operation named Add. Only a layer can be trainable."""
    if "module" in entry:
        return str(entry["module"]).startswith(("keras.src.ops", "keras.ops"))
    is_called = any(isinstance(node, dict) and "args" in node for node in entry.get("inbound_nodes", ()))
    return is_called and "trainable" not in config and "layers" not in config


def _part_entries(kind: str, config: dict[str, Any]) -> list[Any]:
    if kind in ("Functional", "Sequential"):
        return config.pop("layers")
    if kind == "TimeDistributed":
        return [config.pop("layer")]
    if kind != "Bidirectional":
        return []
    forward = config.pop("layer")
    reverse = {"go_backwards": not forward["config"].get("go_backwards"), "name": "backward"}
    return [forward, config.pop("backward_layer", None) or {**forward, "config": forward["config"] | reverse}]


def _call(node: Any) -> Call:
    """Keras 2 lists only the first argument, each tensor as `[layer, call, output, other arguments]`."""
    if isinstance(node, dict) and "args" in node:
        return Call(plain(node["args"]), dict(plain(node["kwargs"])))
    named: dict[str, Any] = {}

    def first(item: Any) -> Any:
        if isinstance(item, dict):
            return [first(item[key]) for key in sorted(item)]
        if not isinstance(item[0], str):
            return [first(inner) for inner in item]
        named.update(plain(item[3]) if len(item) > 3 else {})
        return plain(item[2] if item[0] == "_CONSTANT_VALUE" else item[:3])

    return Call([first(node)], named)


def plain(item: Any) -> Any:
    """Undo the ways in which Keras writes tensors, tuples, slices and arrays in JSON."""
    match item:
        case [str(layer), int(call), int(output)] | {"keras_history": [str(layer), int(call), int(output)]}:
            return Link(layer, call, output)
        case list():
            return [plain(inner) for inner in item]
        case {"class_name": "__keras_tensor__" | "__slice__", "config": config}:
            return plain(config)
        case {"class_name": "__tuple__" | "TensorShape", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items},
        }:
            return plain(items)
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value, "dtype": dtype}}:
            return np.array(value, np.float32 if "float" in dtype else np.int64).tolist()
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"start": start, "stop": stop, "step": step} if len(item) == 3:
            return slice(plain(start), plain(stop), plain(step))
        case dict():
            return {key: plain(inner) for key, inner in item.items()}
    return item


def mapped(item: Any, kind: type, change: Any) -> Any:
    """Return nested arguments, with `change` applied to whatever is of one kind."""
    if isinstance(item, kind):
        return change(item)
    if isinstance(item, dict):
        return {key: mapped(inner, kind, change) for key, inner in item.items()}
    if isinstance(item, slice):
        return slice(*mapped([item.start, item.stop, item.step], kind, change))
    return [mapped(inner, kind, change) for inner in item] if isinstance(item, list) else item


def found(item: Any, kind: type) -> list[Any]:
    """Return whatever is of one kind in nested arguments, a dictionary's in the order of its keys."""
    items: list[Any] = []
    mapped(dict(sorted(item.items())) if isinstance(item, dict) else item, kind, items.append)
    return items
