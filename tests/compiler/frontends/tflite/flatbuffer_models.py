"""Writing a TFLite model of one op, for the forms that no converter at hand writes."""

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


def one_op(op_type, operands, results, options=None, custom=None, **fields):
    """Operands without data are inputs. `options` is a class, with `fields`. Only the newer opcode field is set."""
    b, tensors = flatbuffers.Builder(), [*operands, *results]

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

    def tensor(index, each):
        grid = {"Scale": numbers(each.scales, np.float32), "ZeroPoint": numbers(each.zeros, np.int64)}
        quantization = table("QuantizationParameters", **grid, QuantizedDimension=each.axis)
        kind, name = getattr(tflite.TensorType, each.dtype.upper()), b.CreateString(each.name)
        return table(
            "Tensor", Name=name, Shape=numbers(each.shape), Type=kind, Buffer=index + 1, Quantization=quantization
        )

    own = (
        {"BuiltinOptionsType": getattr(tflite.BuiltinOptions, options), "BuiltinOptions": table(options, **fields)}
        if options
        else {}
    )
    made = numbers(range(len(operands), len(tensors)))
    op = table(
        "Operator",
        Inputs=numbers(range(len(operands))),
        Outputs=made,
        CustomOptions=b.CreateByteVector(custom or b""),
        **own,
    )
    inputs = numbers([index for index, each in enumerate(operands) if not each.data])
    listed = tables([tensor(*item) for item in enumerate(tensors)])
    graph = table("SubGraph", Tensors=listed, Inputs=inputs, Outputs=made, Operators=tables([op]))
    number = (
        tflite.BuiltinOperator.CUSTOM if custom is not None else getattr(tflite.BuiltinOperator, str(op_type), op_type)
    )
    code = table("OperatorCode", BuiltinCode=number, CustomCode=b.CreateString(str(op_type)))
    buffers = [table("Buffer", Data=b.CreateByteVector(data)) for data in (b"", *(each.data for each in tensors))]
    b.Finish(
        table("Model", Version=3, OperatorCodes=tables([code]), Subgraphs=tables([graph]), Buffers=tables(buffers)),
        b"TFL3",
    )
    return bytes(b.Output())
