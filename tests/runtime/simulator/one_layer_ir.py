"""OpenVINO IR models of one layer, for the stages that no ONNX op leads to."""

from typing import NamedTuple

import numpy as np

_TYPES = {"float32": ("f32", "FP32"), "int32": ("i32", "I32")}


class Const(NamedTuple):
    array: np.ndarray


def _port(number, shape, dtype=None):
    precision = f' precision="{_TYPES[np.dtype(dtype).name][1]}"' if dtype else ""
    return f'<port id="{number}"{precision}>{"".join(f"<dim>{dim}</dim>" for dim in shape)}</port>'


def _layer(number, name, kind, opset, attributes, inputs, outputs):
    data = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    ports = (f"<{side}>{''.join(each)}</{side}>" for side, each in (("input", inputs), ("output", outputs)) if each)
    opening = f'<layer id="{number}" name="{name}" type="{kind}" version="opset{opset}">'
    return f"{opening}<data {data}/>{''.join(ports)}</layer>"


def write_ir(path, kind, opset, attributes, operands, results):
    """Operands are arrays, which become inputs, or `Const`. Results are arrays of the right type. Return the feeds."""
    layers, edges, weights, feeds = [], [], b"", {}
    main = len(operands)
    arrays = [operand.array if isinstance(operand, Const) else operand for operand in operands]
    for number, (operand, array) in enumerate(zip(operands, arrays)):
        data = {"shape": ",".join(map(str, array.shape)), "element_type": _TYPES[array.dtype.name][0]}
        if isinstance(operand, Const):
            data |= {"offset": len(weights), "size": array.nbytes}
            weights += array.tobytes()
        else:
            feeds[f"in{number}"] = array
        source = "Const" if isinstance(operand, Const) else "Parameter"
        layers.append(_layer(number, f"in{number}", source, 1, data, [], [_port(0, array.shape, array.dtype)]))
        edges.append((number, 0, main, number))
    inputs = [_port(number, array.shape) for number, array in enumerate(arrays)]
    outputs = [_port(main + number, array.shape, array.dtype) for number, array in enumerate(results)]
    layers.append(_layer(main, "out", kind, opset, attributes, inputs, outputs))
    for number, array in enumerate(results):
        layers.append(_layer(main + 1 + number, f"sink{number}", "Result", 1, {}, [_port(0, array.shape)], []))
        edges.append((main, main + number, main + 1 + number, 0))
    wires = "".join('<edge from-layer="{}" from-port="{}" to-layer="{}" to-port="{}"/>'.format(*edge) for edge in edges)
    path.write_text(f'<net name="one" version="10"><layers>{"".join(layers)}</layers><edges>{wires}</edges></net>')
    path.with_suffix(".bin").write_bytes(weights or b"\0")
    return feeds
