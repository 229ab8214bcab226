"""Writing small GraphDefs in protobuf's text format."""

from pathlib import Path

import numpy as np

from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.tensorflow import import_model


class Raw(str):
    """An attribute's value, already in text format."""


def dims(shape):
    return "unknown_rank: true" if shape is None else " ".join(f"dim {{ size: {size} }}" for size in shape)


def dtype(name):
    return Raw(f"type: DT_{name.upper()}")


def attribute(value):
    if isinstance(value, Raw):
        return value
    if isinstance(value, list):
        return f"list {{ {' '.join(map(attribute, value))} }}"
    return {bool: "b: {}", int: "i: {}", float: "f: {}", str: 's: "{}"'}[type(value)].format(value)


def node(name, op, *inputs, field="node", **attributes):
    parts = [f'input: "{edge}"' for edge in inputs]
    parts += [f'attr {{ key: "{key}" value {{ {attribute(value)} }} }}' for key, value in attributes.items()]
    return f'{field} {{ name: "{name}" op: "{op}" {" ".join(parts)} }}\n'


def placeholder(name, shape, kind="float"):
    return node(name, "Placeholder", dtype=dtype(kind), shape=Raw(f"shape {{ {dims(shape)} }}"))


def tensor(name, kind, shape, values=""):
    value = Raw(f"tensor {{ dtype: DT_{kind.upper()} tensor_shape {{ {dims(shape)} }} {values} }}")
    return node(name, "Const", dtype=dtype(kind), value=value)


def const(name, values):
    array = np.asarray(values)
    kind, field = {"f": ("float", "float_val"), "i": ("int32", "int_val"), "b": ("bool", "bool_val")}[array.dtype.kind]
    return tensor(name, kind, array.shape, f"{field}: {array.ravel().tolist()}")


def function(name, *nodes, returns):
    """A function of `arg`, whose nodes were made with `field="node_def"`."""
    signature = f'signature {{ name: "{name}" input_arg {{ name: "arg" }} output_arg {{ name: "out" }} }}'
    return f'function {{ {signature} {" ".join(nodes)} ret {{ key: "out" value: "{returns}" }} }}\n'


def library(*functions):
    return f"library {{ {' '.join(functions)} }}"


def func(name):
    return Raw(f'func {{ name: "{name}" }}')


def load(*nodes, **request):
    return import_model(ModelFile(Path("model.pbtxt"), "".join(nodes).encode()), ImportRequest(**request)).graph


def run(graph, **inputs):
    return {name: array.tolist() for name, array in evaluate(graph, inputs).items()}


def shapes(ports):
    return {port.name: port.value.shape for port in ports}
