"""Turning the layers and edges of an IR into a graph whose tensors have the names that users know."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from xml.etree.ElementTree import Element

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, NodeError, quoted
from ncc.compiler.frontends.importing.plain import Weight
from ncc.compiler.frontends.importing.topology import Topology, check_node_count
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.openvino.document import KIND
from ncc.compiler.frontends.openvino.layer import IMPORTERS, Body, Layer, Text
from ncc.compiler.frontends.openvino.weights import WeightsFile, type_name
from ncc.compiler.frontends.summary import OpenShape, TensorSummary
from ncc.compiler.records import NamedTuple

_BODIES = {"body": "port_map", "then_body": "then_port_map", "else_body": "else_port_map"}
# OpenVINO 2020 wrote these before they had an opset.
_ONCE_EXTENSIONS = ("GRUCell", "RNNCell", "MVN", "ReorgYolo")


class _Output(NamedTuple):
    """An output port, as edges name it."""

    layer: str
    port: str


class GraphReader:
    """Reads one `<net>` or body. Where a tensor has several names, one that is `preferred` becomes its own."""

    def __init__(
        self, file: ModelFile, net: Element, weights: WeightsFile, preferred: Collection[str] = (), depth: int = 0
    ) -> None:
        if depth > limits.MAX_FUNCTION_DEPTH:
            raise ModelError(f"the bodies of layers nest deeper than the limit of {limits.MAX_FUNCTION_DEPTH}")
        self._file, self._weights, self._depth = file, weights, depth
        self._spellings = {op_type.lower(): op_type for op_type in IMPORTERS}
        elements = net.findall("layers/layer")
        check_node_count(len(elements))
        self._layers = {element.get("id", ""): element for element in elements}
        self._sources = self._read_edges(net)
        if len(self._layers) != len(elements):
            raise self._damaged("two layers have one id")
        self._ports = {
            _Output(key, port.get("id", "")): port
            for key, layer in self._layers.items()
            for port in layer.iterfind("output/port")
        }
        self._tensors = self._name_tensors(preferred)
        self.ports = {self._tensors[output]: port for output, port in self._ports.items()}
        self.types = {tensor: type_name(port.get("precision", "")) for tensor, port in self.ports.items()}
        self.layouts: dict[str, str] = {}  # of the inputs that state one
        self.ends: dict[str, str] = {}  # the tensor of each Parameter and Result, by its id
        self.graph = self._read_graph()

    def aliases(self) -> dict[str, list[str]]:
        """Return the tensors that the names of layers, and the other names of tensors, stand for."""
        found: dict[str, list[str]] = {}
        for key, layer in self._layers.items():
            found.setdefault(layer.get("name", ""), [self.ends[key]] if key in self.ends else self._outputs(key))
        return found | {name: [tensor] for tensor, port in self.ports.items() for name in _split(port.get("names"))}

    def _damaged(self, detail: str) -> ModelError:
        return self._file.damaged(KIND, detail)

    def _read_edges(self, net: Element) -> dict[tuple[str, str], _Output]:
        sources: dict[tuple[str, str], _Output] = {}
        for edge in net.iterfind("edges/edge"):
            source = _Output(edge.get("from-layer", ""), edge.get("from-port", ""))
            if sources.setdefault((edge.get("to-layer", ""), edge.get("to-port", "")), source) != source:
                raise self._damaged("two edges lead to one port")
        return sources

    def _feeds(self, key: str) -> Iterator[_Output]:
        layer = self._layers[key]
        for port in layer.iterfind("input/port"):
            source = self._sources.get((key, port.get("id", "")))
            if source is None or source not in self._ports:
                raise self._damaged(f"no edge leads to an input of {quoted(layer.get('name', ''))}")
            yield source

    def _outputs(self, key: str) -> list[str]:
        return [self._tensors[_Output(key, port.get("id", ""))] for port in self._layers[key].iterfind("output/port")]

    def _name_tensors(self, preferred: Collection[str]) -> dict[_Output, str]:
        """A tensor's own name comes before any layer's, and a name that is taken gains the ids of its port."""
        hints: dict[_Output, list[str]] = {}
        suffixes: dict[Element, str] = {}
        for key, layer in self._layers.items():
            if len(siblings := layer.findall("output/port")) > 1:
                suffixes.update({port: f".{number}" for number, port in enumerate(siblings)})
            for source in self._feeds(key) if layer.get("type") == "Result" else ():
                hints.setdefault(source, _output_names(layer))
        tensors: dict[_Output, str] = {}
        taken: set[str] = set()
        for output, port in sorted(self._ports.items(), key=lambda item: not item[1].get("names")):
            layer = self._layers[output.layer]
            own = layer.get("name", "")
            if names := _split(port.get("names")):
                stated = [] if layer.get("type") == "Parameter" else hints.get(output, [])
                name = min(names, key=lambda each: (each not in preferred, each not in stated, each != own))
            else:
                name = own + suffixes.get(port, "")
            tensors[output] = name if name and name not in taken else f"{name}#{output.layer}.{output.port}"
            taken.add(tensors[output])
        return tensors

    def _read_graph(self) -> Topology[Layer, Weight]:
        layers, inputs, outputs, constants = [], [], [], {}
        for key, element in self._layers.items():
            layer = self._layer(key, element)
            counts = len(layer.inputs), len(layer.outputs)
            try:
                if (layer.op_type, *counts) == ("Parameter", 0, 1):
                    inputs.append(self._parameter(key, layer))
                elif (layer.op_type, *counts) in (("Const", 0, 1), ("Constant", 0, 1)):
                    constants[layer.outputs[0]] = self._constant(layer)
                elif (layer.op_type, *counts) == ("Result", 1, 0):
                    outputs.append(self._result(key, layer))
                    layers += [layer] if layer.outputs else []
                else:
                    layers.append(layer)
            except NodeError as error:
                raise self._damaged(f"{quoted(layer.name)}: {error.reason}") from None
        return Topology(layers, inputs, outputs, constants)

    def _layer(self, key: str, element: Element) -> Layer:
        op_type, data = element.get("type", ""), element.find("data")
        op_type = self._spellings.get(op_type.lower(), op_type)
        inputs = [self._tensors[source] for source in self._feeds(key)]
        layer = Layer(element.get("name", ""), op_type, inputs, self._outputs(key), {} if data is None else data.attrib)
        opset = re.fullmatch(r"opset(\d{1,3})", element.get("version", ""))
        layer.opset = int(opset[1]) if opset else int(op_type in _ONCE_EXTENSIONS)
        layer.types = self.types
        layer.bodies = {child.tag: self._body(element, child) for child in element if child.tag in _BODIES}
        return layer

    def _body(self, layer: Element, net: Element) -> Body:
        inner, port_map = GraphReader(self._file, net, self._weights, depth=self._depth + 1), _BODIES[net.tag]
        paths = f"{port_map}/input", f"{port_map}/output", "back_edges/edge"
        inputs, outputs, edges = ([Text(entry.attrib) for entry in layer.iterfind(path)] for path in paths)
        return Body(inner.graph, inner.ends, inputs, outputs, edges)

    def _parameter(self, key: str, layer: Layer) -> TensorSummary:
        tensor = self.ends[key] = layer.outputs[0]
        if (layout := self._layers[key].find("rt_info/attribute[@name='layout']")) is not None:
            self.layouts[tensor] = layout.get("layout", "")
        self.types[tensor] = type_name(layer.text("element_type", "")) or self.types[tensor]
        return TensorSummary(tensor, self._stated_shape(layer), self.types[tensor])

    def _constant(self, layer: Layer) -> Weight:
        shape = self._stated_shape(layer)
        if shape is None or None in shape:
            raise NodeError("its shape is not fixed")
        spelling = layer.text("element_type", self.ports[layer.outputs[0]].get("precision"))
        dims = tuple(dim or 0 for dim in shape)
        return self._weights.constant(layer.name, dims, spelling, layer.integer("offset"), layer.integer("size"))

    def _stated_shape(self, layer: Layer) -> OpenShape:
        if not layer.has("shape"):
            return recorded_shape(self.ports[layer.outputs[0]])
        text = layer.text("shape").strip("[]")
        return None if text == "..." else _dims(text.split(",") if text.strip() else [])

    def _result(self, key: str, layer: Layer) -> TensorSummary:
        """A Result that gives its tensor another name, as when two give out the same one, stays as a copy."""
        (source,), names = layer.inputs, _output_names(self._layers[key])
        self.ends[key] = source
        if names and source not in names and names[0] not in self.types:
            layer.op_type, layer.outputs, self.ends[key] = "Identity", names[:1], names[0]
            self.types[names[0]] = self.types[source]
        return TensorSummary(self.ends[key], recorded_shape(self.ports[source]), self.types[source])


def recorded_shape(port: Element) -> OpenShape:
    return _dims([dim.text or "" for dim in port.iterfind("dim")])


def _dims(words: Sequence[str]) -> OpenShape:
    """An open dimension is `?`, `-1` or a range such as `1..8`."""
    words = [word.strip() for word in words]
    if not all(re.fullmatch(r"\?|-1|[0-9]{1,18}|[0-9]*\.\.[0-9]*", word) for word in words):
        raise NodeError("its shape cannot be read")
    return tuple(int(word) if word.isdigit() else None for word in words)


def _output_names(result: Element) -> list[str]:
    """Return the names that a Result gives its tensor, or just the one of them that it is named after."""
    names, own = _split(result.get("output_names")), re.sub(r"/sink_port_\d+$", "", result.get("name", ""))
    return [own] if own in names else names


def _split(names: str | None) -> list[str]:
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", names or "") if name]
