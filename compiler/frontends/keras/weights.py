"""Giving each layer its weights. Both kinds of file store them by position, so a layer's options decide their roles."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from itertools import count, takewhile

from ncc.compiler.frontends.keras.hdf5 import Contents
from ncc.compiler.frontends.keras.layers import Layer
from ncc.compiler.graph import Array
from ncc.compiler.records import NamedTuple

_OLD_LIST = "_layer_checkpoint_dependencies"  # where Keras 2.12 and 2.13 put the layers, with gaps in their numbers
_PART_NAMES = {"TimeDistributed": ("layer",), "Bidirectional": ("forward_layer", "backward_layer")}


class Slot(NamedTuple):
    """One weight. In a .keras file it belongs to the layer itself, or to the attribute `owner`."""

    role: str
    owner: str = ""
    is_trained: bool = True


def slots(layer: Layer) -> list[Slot]:
    kind, config = re.sub(r"[123]D", "", layer.kind), layer.config
    bias = ["bias"] * bool(config.get("use_bias", True))
    affine = ["gamma"] * bool(config.get("scale", True)) + ["beta"] * bool(config.get("center", True))
    if kind in ("SimpleRNN", "GRU", "LSTM", "ConvLSTM"):
        return [Slot(role, "cell") for role in ("kernel", "recurrent_kernel", *bias)]
    if kind == "MultiHeadAttention":
        parts = ("query", "key", "value", "output")
        return [Slot(f"{part}_{role}", f"{part}_dense") for part in parts for role in ("kernel", *bias)]
    trained = {
        **{name: ["kernel", *bias] for name in ("Dense", "Conv", "ConvTranspose", "DepthwiseConv")},
        "SeparableConv": ["kernel", "pointwise_kernel", *bias],
        "EinsumDense": ["kernel"] + ["bias"] * bool(config.get("bias_axes")),
        "Embedding": ["embeddings"],
        "PReLU": ["alpha"],
        **dict.fromkeys(("BatchNormalization", "GroupNormalization"), affine),
        "LayerNormalization": ["gamma"] if config.get("rms_scaling") else affine,
        "RMSNormalization": ["gamma"],
        **dict.fromkeys(("Attention", "AdditiveAttention"), ["scale"] * bool(config.get("use_scale"))),
    }
    statistics = {
        "BatchNormalization": ["moving_mean", "moving_variance"],
        "Normalization": ["mean", "variance", "count"] * (config.get("mean") is None),
    }
    return [*map(Slot, trained.get(kind, [])), *(Slot(role, is_trained=False) for role in statistics.get(kind, []))]


def assign_weights(model: Layer, contents: Contents) -> None:
    """A layer for which the file has too few or too many is left without, which matters only if it is needed."""
    root = "model_weights/" if "model_weights" in contents.groups else ""
    if _listed(contents, root.rstrip("/"), "layer_names"):
        for layer in model.parts:
            _assign_by_name(layer, contents, root + layer.name)
    else:
        arrays = {_normalized(path): array for path, array in contents.arrays.items()}
        _ByClass(arrays, {_normalized(path) for path in contents.groups}).assign(model, "")


def _assign_by_name(layer: Layer, contents: Contents, path: str) -> None:
    """An .h5 file has one list for a layer and all inside it: first the weights that are trained, then the rest."""
    layers = list(layer.all_layers())
    places = [(each, slot) for each in layers for slot in slots(each)]
    places.sort(key=lambda place: not (place[1].is_trained and place[0].config.get("trainable", True)))
    names = _listed(contents, path, "weight_names")
    arrays = [contents.arrays[key] for name in names if (key := f"{path}/{name}") in contents.arrays]
    is_statistic = [bool(re.search(r"moving_\w+(:0)?$", name)) for name in names]
    if len(arrays) == len(names) and is_statistic == [slot.role.startswith("moving") for _, slot in places]:
        weights: dict[Layer, dict[str, Array]] = {each: {} for each in layers}
        for (each, slot), array in zip(places, arrays):
            weights[each][slot.role] = array
        for each in layers:
            each.weights = weights[each]


def _listed(contents: Contents, path: str, name: str) -> list[str]:
    """A long list is split over attributes with numbers."""
    notes = contents.groups.get(path, {})
    keys = takewhile(notes.__contains__, (f"{name}{number}" for number in count()))
    return notes.get(name) or [text for key in keys for text in notes[key]]


def _normalized(path: str) -> str:
    """Keras 2 wrote backslashes on Windows, and kept the parts of attention in private attributes."""
    return re.sub(r"/_(\w+_dense)/", r"/\1/", "/" + path.replace("\\", "/"))


class _ByClass:
    """A .keras file has a group for each layer, named by its class and its number among those of the class."""

    def __init__(self, arrays: Mapping[str, Array], groups: set[str]) -> None:
        self._arrays = arrays
        self._owners = {path.removesuffix("/vars") for path in groups if path.endswith("/vars")}
        self._seen: dict[tuple[str, str], Layer] = {}

    def assign(self, layer: Layer, path: str) -> None:
        first = self._seen.setdefault((layer.name, layer.kind), layer)
        if path not in self._owners and first is not layer:  # two models share it, and it is stored once
            for own, other in zip(layer.all_layers(), first.all_layers()):
                own.weights = other.weights
            return
        taken: Counter[str] = Counter()
        keys = {}
        for slot in slots(layer):
            folder = f"{path}/{slot.owner}".rstrip("/") + "/vars"
            keys[slot.role] = f"{folder}/{taken[folder]}"
            taken[folder] += 1
        has_more = any(f"{folder}/{number}" in self._arrays for folder, number in taken.items())
        if not has_more and all(key in self._arrays for key in keys.values()):
            layer.weights = {role: self._arrays[key] for role, key in keys.items()}
        for part, inner in zip(layer.parts, self._paths_inside(layer, path)):
            self.assign(part, inner)

    def _paths_inside(self, layer: Layer, path: str) -> list[str]:
        if layer.kind in _PART_NAMES:
            return [f"{path}/{name}" for name in _PART_NAMES[layer.kind]]
        is_old = any(f"{path}/{_OLD_LIST}/{part.stored_class}" in self._owners for part in layer.parts)
        numbers: Counter[str] = Counter()
        paths = []
        for part in layer.parts:
            stem = f"{path}/{_OLD_LIST if is_old else 'layers'}/{part.stored_class}"
            paths.append(f"{stem}_{numbers[stem]}" if numbers[stem] else stem)
            numbers[stem] += 1
            if is_old and f"{stem}_{numbers[stem]}" not in self._owners:
                numbers[stem] += 1
        return paths
