"""Exporting a network to ONNX, as Ultralytics or a simplifier would."""

import io
import warnings

import onnx
import onnxruntime
import torch


def export(model, opset, metadata=None, *, bare=False):
    """`bare` turns constants into initializers and numbers the inner tensors, as simplifiers and old exporters do."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            torch.zeros(1, 3, *model.size[::-1]),
            file,
            dynamo=False,
            opset_version=opset,
            input_names=["images"],
            output_names=list(model.outputs),
        )
    proto = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(proto, {key: str(value) for key, value in (metadata or {}).items()})
    return stripped(proto) if bare else proto


def stripped(proto):
    graph, numbers = (
        proto.graph,
        {port.name: port.name for port in (*proto.graph.input, *proto.graph.output)} | {"": ""},
    )
    for node in [node for node in graph.node if node.op_type == "Constant"]:
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)

    def number(name):
        return numbers.setdefault(name, str(len(numbers)))

    for tensor in graph.initializer:
        tensor.name = number(tensor.name)
    for index, node in enumerate(graph.node):
        node.name, node.input[:], node.output[:] = (
            f"{node.op_type}_{index}",
            [*map(number, node.input)],
            [*map(number, node.output)],
        )
    del graph.value_info[:]
    return proto


def infer(proto, values):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return [torch.tensor(output[0]) for output in session.run(None, {"images": values.numpy()})]


def described(model, names, task="detect"):
    """The `metadata_props` of an Ultralytics export that say something about the model."""
    head = {
        "stride": model.strides[-1],
        "task": task,
        "head": task.title(),
        "batch": 1,
        "imgsz": list(model.size[::-1]),
    }
    head |= {"names": dict(enumerate(names)), "channels": 3, "end2end": not model.suppresses}
    return head | ({"kpt_shape": [model.points, 3]} if model.points else {})
