"""Turning a `.prototxt` into a graph, in which each write to a top is a tensor of its own."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle

from ncc.compiler.errors import ModelError, NodeError, printable, quoted
from ncc.compiler.frontends.caffe.caffemodel import Caffemodel
from ncc.compiler.frontends.caffe.layer import IMPORTERS, Layer, Options
from ncc.compiler.frontends.caffe.prototxt import Message, read_prototxt
from ncc.compiler.frontends.importing.plain import Weight
from ncc.compiler.frontends.importing.topology import Topology
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.summary import OpenShape, TensorSummary

_WIRING = ("name", "type", "bottom", "top", "include", "exclude")
_NET_SETTINGS = (
    *("name", "force_backward", "debug_info", "engine", "profile_info", "profile_iter", "profile_warmup", "mem_param"),
    *("default_forward_type", "default_backward_type", "default_forward_math", "default_backward_math"),
)
_PHASES = ("TRAIN", "TEST")


def _plain(word: str) -> str:
    """`INNER_PRODUCT`, `InnerProduct` and `inner_product` are one word."""
    return word.replace("_", "").lower()


class NetReader:
    """A top's name stands for its last write, unless it is an input's. The other writes are `top@layer`."""

    def __init__(self, file: ModelFile) -> None:
        self._file, self._caffemodel = file, Caffemodel(file)
        self._spellings = {_plain(op_type): op_type for op_type in (*IMPORTERS, "Input", "Silence")}
        self.tops: dict[str, str] = {}  # of each tensor
        self.latest: dict[str, str] = {}  # the tensor of each top
        self.aliases: dict[str, list[str]] = {}
        self._place = "the network"
        try:
            self.graph = self._read(Options(read_prototxt(file)))
        except NodeError as error:
            raise ModelError(f"cannot read {self._place} in {file.name}: {error.reason}", fix=error.fix) from None

    def _read(self, net: Options) -> Topology[Layer, Weight]:
        self.is_old = net.has("layers")
        inputs = [TensorSummary(name, shape, "float32") for name, shape in _declared_inputs(net)]
        state = Options(next(iter(net.messages("state")), {}))
        messages = [Options(each) for field in ("layers", "layer") for each in net.messages(field)]
        net.accept(*_NET_SETTINGS)
        net.check_understood()
        layers = [self._layer(message) for message in messages if self._is_included(message, state)]
        if all(map(_is_source, layers)):
            raise ModelError(f"{self._file.name} is a Caffe network with no layers to compute")
        for layer in layers:
            if _is_source(layer):
                self._place = f"the layer {quoted(layer.name)}"
                inputs += (TensorSummary(top, shape, "float32") for top, shape in _source_shapes(layer))
                self.aliases.setdefault(layer.name, list(layer.outputs))
        self.aliases.setdefault("input", [port.name for port in inputs])  # Caffe's name for a layer that it adds
        self.tops = {port.name: port.name for port in inputs}
        self.latest = dict(self.tops)
        layers = [layer for layer in layers if not _is_source(layer)]
        self._wire(layers)
        read = {name for layer in layers for name in layer.inputs}
        unread = [name for layer in layers for name in layer.outputs if name not in read]
        outputs = [TensorSummary(name, None, "") for name in unread if self.latest[self.tops[name]] == name]
        return Topology([layer for layer in layers if layer.op_type != "Silence"], inputs, outputs, {})

    def _is_included(self, layer: Options, state: Options) -> bool:
        if layer.has("layer"):
            raise NodeError("it is in the form of before 2014", fix="upgrade it with Caffe's upgrade_net_proto_text")
        self._place = f"the layer {quoted(layer.text('name', ''))}"
        included, excluded = ([_meets(state, Options(rule)) for rule in layer.messages(key)] for key in _WIRING[-2:])
        return any(included) if included else not any(excluded)

    def _layer(self, message: Options) -> Layer:
        op_type = self._spellings.get(_plain(message.text("type")), message.text("type"))
        own = {_plain(f"{op_type}param"), *map(_plain, IMPORTERS[op_type].blocks if op_type in IMPORTERS else ())}
        options: Message = {}
        for field, values in message.attributes.items():
            for path, value in () if field in _WIRING else _flattened(field, values):
                block, _, rest = path.partition(".")
                options.setdefault(rest if _plain(block) in own else path, []).append(value)
        layer = Layer(message.text("name", ""), op_type, message.texts("bottom", ()), message.texts("top", ()), options)
        layer.caffemodel = self._caffemodel
        return layer

    def _wire(self, layers: list[Layer]) -> None:
        last_writers = {top: layer for layer in layers for top in layer.outputs if top not in self.tops}
        for layer in layers:
            self._place = f"the layer {quoted(layer.name)}"
            if unknown := [bottom for bottom in layer.inputs if bottom not in self.latest]:
                raise NodeError(f"its bottom {quoted(unknown[0])} is no input, and no top of an earlier layer")
            layer.inputs, tops, layer.outputs = [self.latest[bottom] for bottom in layer.inputs], layer.outputs, []
            for top in tops:
                tensor = top if last_writers.get(top) is layer else f"{top}@{layer.name}"
                tensor += f"#{len(self.tops)}" * (tensor in self.tops)
                self.tops[tensor], self.latest[top] = top, tensor
                layer.outputs.append(tensor)
            self.aliases[layer.name] = layer.outputs


def _flattened(field: str, values: list[str | Message]) -> Iterator[tuple[str, str | Message]]:
    """Yield each value with its path. A shape stays a block, since a layer may list several."""
    for value in values:
        if isinstance(value, str) or field.endswith(".shape"):
            yield field, value
        else:
            for inner, items in value.items():
                yield from _flattened(f"{field}.{inner}", items)


def _meets(state: Options, rule: Options) -> bool:
    """Whether a rule holds in the TEST phase, at the network's own level and stages."""
    level, stages = state.integer("level", 0), set(state.texts("stage", ()))
    tests = (
        rule.member("phase", _PHASES, "TEST") == "TEST",
        rule.integer("min_level", level) <= level,
        rule.integer("max_level", level) >= level,
        stages.issuperset(rule.texts("stage", ())),
        stages.isdisjoint(rule.texts("not_stage", ())),
    )
    rule.check_understood()
    return all(tests)


def _is_source(layer: Layer) -> bool:
    return layer.op_type == "Input" or (not layer.inputs and _plain(layer.op_type).endswith("data"))


def _open(dims: tuple[int, ...]) -> OpenShape:
    return tuple(dim if dim > 0 else None for dim in dims)


def _declared_inputs(net: Options) -> Iterator[tuple[str, OpenShape]]:
    names, dims = net.texts("input", ()), net.integers("input_dim", ())
    shapes = [Options(shape).integers("dim", ()) for shape in net.messages("input_shape")]
    shapes += [dims[first : first + 4] for first in range(0, len(dims), 4)]
    if shapes and (len(shapes) != len(names) or len(dims) % 4):
        raise NodeError(f"it needs an input_shape or four input_dim for each of {printable(str(list(names)[:8]))}")
    return zip(names, map(_open, shapes) if shapes else [None] * len(names))


def _source_shapes(layer: Layer) -> Iterator[tuple[str, OpenShape]]:
    """A layer that reads a data set gives no shape. Its preprocessing is no part of the network."""
    shapes = [_open(Options(shape).integers("dim", ())) for shape in layer.messages("shape")]
    if len(shapes) not in (0, 1, len(layer.outputs)):
        raise NodeError(f"it has {len(shapes)} shapes for {len(layer.outputs)} tops")
    return zip(layer.outputs, cycle(shapes or [None]))
