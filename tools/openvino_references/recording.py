"""Building a case with OpenVINO's Python API, and keeping its files and results."""

import tempfile
import zlib
from pathlib import Path

import numpy as np
import openvino as ov
from openvino.utils.node_factory import NodeFactory

ARRAYS = {}
_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}


class Case:
    """Seeded by its name. `with Case(name) as c:` records the outputs that `c.keep` is given."""

    def __init__(self, name):
        self.name = name
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self._parameters, self._feeds, self._outputs = [], {}, []

    def noise(self, *shape):
        return (self.random.integers(-64, 65, shape) / 32).astype(np.float32)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def counts(self, low, high, size):
        return self.random.integers(low, high + 1, size).tolist()

    def input(self, *shape, data=None):
        data, name = self.noise(*shape) if data is None else data, f"x{len(self._feeds)}"
        self._parameters.append(ov.opset13.parameter(data.shape, data.dtype, name=name))
        self._parameters[-1].output(0).set_names({name})
        self._feeds[name] = data
        return self._parameters[-1]

    def keep(self, *nodes):
        self._outputs += [
            output for node in nodes for output in (node.outputs() if isinstance(node, ov.Node) else [node])
        ]

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error:
            return
        for number, output in enumerate(self._outputs):
            output.set_names({f"y{number}"})
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "case.xml"
            ov.save_model(ov.Model(self._outputs, self._parameters), path, compress_to_fp16=False)
            results = ov.Core().compile_model(path, "CPU", _SETTINGS)(self._feeds).to_tuple()
            files = {suffix: np.fromfile(path.with_suffix(f".{suffix}"), np.uint8) for suffix in ("xml", "bin")}
        parts = files | {f"in:{name}": data for name, data in self._feeds.items()}
        parts |= {f"out:y{number}": result for number, result in enumerate(results)}
        ARRAYS.update({f"{self.name}/{part}": array for part, array in parts.items()})


def op(op_type, *operands, opset=16, **attributes):
    """Make a layer. An operand that is not a node becomes a constant, in float32 if it holds floats."""
    return NodeFactory(f"opset{opset}").create(op_type, [_output(operand) for operand in operands], attributes)


def _output(operand):
    if isinstance(operand, ov.Output):
        return operand
    if not isinstance(operand, ov.Node):
        data = np.asarray(operand)
        operand = ov.opset13.constant(data.astype(np.float32) if data.dtype == np.float64 else data)
    return operand.output(0)
