"""Writing small TFLite models, for the forms that no converter at hand writes."""

import sys
from typing import NamedTuple

import flatbuffers
import numpy as np
import tflite


class Tensor(NamedTuple):
    name: str
    shape: tuple = ()
    dtype: str = "float32"
    data: bytes = b""
    scales: tuple = ()
    zeros: tuple = ()
    axis: int = 0


def constant(name, values, dtype="float32", **quantization):
    array = np.array(values, dtype)
    return Tensor(name, array.shape, dtype, array.tobytes(), **quantization)


class Op:
    """`options` is a class, with `fields`."""

    def __init__(self, op_type, operands, results, options=None, custom=None, **fields):
        self.op_type, self.operands, self.results = op_type, operands, results
        self.options, self.custom, self.fields = options, custom, fields


def one_op(*arguments, **keywords):
    return model_of([Op(*arguments, **keywords)])


def model_of(*subgraphs, metadata=None):
    """A subgraph is a list of ops. Its inputs have no data and no maker, and its outputs are its last op's results."""
    b, codes, contents = flatbuffers.Builder(), [], [b""]

    def table(kind, **values):
        module = sys.modules[getattr(tflite, kind).__module__]
        b.StartObject(20)
        for field, value in values.items():
            if field.startswith("slot"):
                b.PrependInt32Slot(int(field[4:]), value, 0)
            else:
                getattr(module, f"Add{field}")(b, value)
        return b.EndObject()

    def numbers(values, dtype=np.int32):
        return b.CreateNumpyVector(np.array(values, dtype))

    def tables(offsets):
        b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    def tensor(each):
        grid = {"Scale": numbers(each.scales, np.float32), "ZeroPoint": numbers(each.zeros, np.int64)}
        quantization = table("QuantizationParameters", **grid, QuantizedDimension=each.axis)
        kind, name = getattr(tflite.TensorType, each.dtype.upper()), b.CreateString(each.name)
        contents.append(each.data)
        return table(
            "Tensor",
            Name=name,
            Shape=numbers(each.shape),
            Type=kind,
            Buffer=len(contents) - 1,
            Quantization=quantization,
        )

    def operator(op, places):
        """Only the newer opcode field is set."""
        own = {"Inputs": places(op.operands), "Outputs": places(op.results)}
        if op.options:
            union = "BuiltinOptions" if hasattr(tflite.BuiltinOptions, op.options) else "BuiltinOptions2"
            own |= {f"{union}Type": getattr(getattr(tflite, union), op.options), union: table(op.options, **op.fields)}
        number = getattr(tflite.BuiltinOperator, str(op.op_type) if op.custom is None else "CUSTOM", op.op_type)
        codes.append(table("OperatorCode", BuiltinCode=number, CustomCode=b.CreateString(str(op.op_type))))
        return table("Operator", OpcodeIndex=len(codes) - 1, CustomOptions=b.CreateByteVector(op.custom or b""), **own)

    def subgraph(ops):
        tensors = list(dict.fromkeys(each for op in ops for each in (*op.operands, *op.results)))
        made = [each for op in ops for each in op.results]

        def places(some):
            return numbers([tensors.index(each) for each in some])

        return table(
            "SubGraph",
            Tensors=tables([tensor(each) for each in tensors]),
            Inputs=places([each for each in tensors if not each.data and each not in made]),
            Outputs=places(ops[-1].results),
            Operators=tables([operator(op, places) for op in ops]),
        )

    graphs = tables([subgraph(ops) for ops in subgraphs])
    entry = {"Name": b.CreateString("TFLITE_METADATA"), "Buffer": len(contents)}
    listed = {"Metadata": tables([table("Metadata", **entry)])} if metadata else {}
    buffers = tables([table("Buffer", Data=b.CreateByteVector(data)) for data in (*contents, metadata or b"")])
    b.Finish(
        table("Model", Version=3, OperatorCodes=tables(codes), Subgraphs=graphs, Buffers=buffers, **listed), b"TFL3"
    )
    return bytes(b.Output())
