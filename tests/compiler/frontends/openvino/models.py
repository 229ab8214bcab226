"""Small IRs for tests, written as text."""

import numpy as np

_TYPES = {"float32": "f32", "float16": "f16", "int64": "i64", "int8": "i8", "uint8": "u8"}


class Ir:
    """Each method adds a layer and returns its id. A layer has one output port, whose id is 9."""

    def __init__(self, version=11):
        self.version, self.layers, self.edges, self.weights, self.tail = version, [], [], b"", ""

    def layer(self, op_type, *inputs, name=None, names=None, opset="opset1", precision="FP32", extra="", **data):
        key = len(self.layers)
        self.edges += [
            f'<edge from-layer="{x}" from-port="9" to-layer="{key}" to-port="{n}"/>' for n, x in enumerate(inputs)
        ]
        ports = "".join(f'<port id="{n}"/>' for n in range(len(inputs)))
        named = f' names="{names}"' if names else ""
        output = "" if op_type == "Result" else f'<output><port id="9" precision="{precision}"{named}/></output>'
        settings = " ".join(f'{attribute}="{value}"' for attribute, value in data.items())
        self.layers.append(
            f'<layer id="{key}" name="{name or f"layer{key}"}" type="{op_type}" version="{opset}" {extra}>\n'
            f"<data {settings}/><input>{ports}</input>{output}</layer>"
        )
        return key

    def input(self, shape, element_type="f32", **rest):
        return self.layer("Parameter", shape=shape, element_type=element_type, **{"name": "x", **rest})

    def constant(self, data, dtype=np.float32):
        array, offset = np.asarray(data, dtype), len(self.weights)
        self.weights += array.tobytes()
        shape = ", ".join(map(str, array.shape))
        return self.layer("Const", element_type=_TYPES[array.dtype.name], shape=shape, offset=offset, size=array.nbytes)

    def text(self):
        layers, edges = "\n".join(self.layers), "\n".join(self.edges)
        body = f"<layers>\n{layers}\n</layers>\n<edges>\n{edges}\n</edges>{self.tail}"
        return f'<?xml version="1.0"?>\n<net name="test" version="{self.version}">\n{body}</net>\n'

    def save(self, folder, *outputs):
        for output in outputs:
            self.layer("Result", output)
        (folder / "net.xml").write_text(self.text(), "utf-8")
        (folder / "net.bin").write_bytes(self.weights)
        return folder / "net.xml"
