"""Formulas written as Python expressions, built as ONNX, and held against onnxruntime on the simulator."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ncc
from ncc.runtime import Device
from tests.onnx_reference import run_onnxruntime


class Tensor:
    """Any attribute is an ONNX op with this tensor as its first operand, as in `x.Sqrt()`."""

    __array_ufunc__ = None

    def __init__(self, formula, name):
        self.formula, self.name = formula, name

    def __getattr__(self, op_type):
        return lambda *operands, **attributes: self.formula.op(op_type, self, *operands, **attributes)

    def sum(self, *axes):
        return self.ReduceSum(list(axes))

    def mean(self, *axes):
        return self.ReduceMean(list(axes))

    def cut(self, axis, start, stop=2**30, step=1):
        return self.Slice([start], [stop], [axis], [step])

    def float(self):
        return self.Cast(to=onnx.TensorProto.FLOAT)

    def long(self):
        return self.Cast(to=onnx.TensorProto.INT64)


def _operator(op_type, order):
    return lambda self, other: self.formula.op(
        op_type, *(self, np.float32(other) if not isinstance(other, Tensor) else other)[::order]
    )


for _name, _op_type in {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "truediv": "Div",
    "pow": "Pow",
    "matmul": "MatMul",
}.items():
    setattr(Tensor, f"__{_name}__", _operator(_op_type, 1))
    setattr(Tensor, f"__r{_name}__", _operator(_op_type, -1))


class Formula:
    def __init__(self, build, *arrays):
        self.nodes, self.constants = [], []
        self.inputs = {f"x{index}": array for index, array in enumerate(arrays)}
        result = build(*(Tensor(self, name) for name in self.inputs))
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.inputs.items()
        ]
        graph = helper.make_graph(self.nodes, "formula", ports, [onnx.ValueInfoProto(name=result.name)], self.constants)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)

    def op(self, op_type, *operands, **attributes):
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, list(map(self._name, operands)), [name], name, **attributes))
        return Tensor(self, name)

    def _name(self, operand):
        if isinstance(operand, Tensor):
            return operand.name
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == float else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def expected(self, inputs=None):
        (result,) = run_onnxruntime(self.model, inputs or self.inputs).values()
        return result.astype(np.float64)

    def result(self, target="ncs2", **options):
        blob = ncc.compile(self.model.SerializeToString(), target=target, **options)
        with Device.open("sim") as device:
            (got,) = device.load(blob).infer({port.name: self.inputs[port.name] for port in blob.inputs}).values()
        return got

    def error(self, target="ncs2", **options):
        """Return the blob's largest error, as a share of the largest result."""
        got, want = self.result(target, **options), self.expected()
        return np.abs(got.reshape(want.shape) - want).max() / np.abs(want).max()


def uniform(low, high, *shape, seed=0):
    """Floats that fp16 holds exactly."""
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float16).astype(np.float32)


def whole(low, high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(np.float32)
