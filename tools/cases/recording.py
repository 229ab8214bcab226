"""Writing a case: its model, the results that its framework computes, and its row of cases.json."""

import json
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow.compat.v1 as tf
from google.protobuf import text_format
from onnx import TensorProto, helper, numpy_helper

DATA = Path(__file__).resolve().parents[2] / "tests" / "cases" / "data"
ROWS = []


class Case:
    """One row of cases.json. Its random numbers depend only on its name."""

    def __init__(self, name, about):
        self.name, self.about = name, about
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.feeds = {}

    def uniform(self, shape, low=-1.0, high=1.0):
        """Random float32 values that fp16 holds exactly."""
        return self.rng.uniform(low, high, shape).astype(np.float16).astype(np.float32)

    def kernel(self, shape, fan_in):
        return (self.rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)

    def record(self, file, args="", outputs=None, error=None):
        """Add the row. `error` lists the mentions of a case that must be refused."""
        for word in error or []:
            assert word.lower() not in file.lower(), f"{self.name}: the file name gives away {word!r}"
        if outputs is not None:
            for name, value in outputs.items():
                assert np.abs(value).max() < 6e4 and np.ptp(value) > 0, f"{self.name}: {name} is flat or too large"
            arrays = {f"in:{k}": v for k, v in self.feeds.items()} | {f"out:{k}": v for k, v in outputs.items()}
            np.savez_compressed(DATA / f"{self.name}.npz", **arrays)
        ROWS.append(
            {
                "name": self.name,
                "file": file,
                "args": args.split(),
                "expect": "match" if error is None else "error",
                "mentions": error or [],
                "about": self.about,
            }
        )


def wrong_file(name, file, data, mentions, about):
    (DATA / file).write_bytes(data)
    Case(name, about).record(file, error=mentions)


def tensor_name(name):
    return name if ":" in name else name + ":0"


def run_graph_def(graph_def, feeds, outputs):
    nodes = [name.split(":")[0] for name in outputs]
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.graph_util.extract_sub_graph(graph_def, nodes), name="")
        values = session.run([tensor_name(n) for n in outputs], {tensor_name(k): v for k, v in feeds.items()})
    return dict(zip(outputs, values))


class Tf(Case):
    """A TensorFlow case: a `with` block over a fresh graph, ended by save()."""

    def __enter__(self):
        self.graph = tf.Graph()
        self.scope = self.graph.as_default()
        self.scope.__enter__()
        return self

    def __exit__(self, *exception):
        return self.scope.__exit__(*exception)

    def input(self, name, shape, declared="same", low=-1.0, high=1.0):
        """A float Placeholder fed with `shape`; the file states `declared`."""
        x = tf.placeholder(tf.float32, shape if declared == "same" else declared, name=name)
        self.feeds[x.op.name] = self.uniform(shape, low, high)
        return x

    def frozen(self, name, value):
        """A variable as freezing leaves it: a Const behind an Identity."""
        return tf.identity(tf.constant(value, name=name), name=name + "/read")

    def filters(self, name, *shape):
        return self.frozen(name + "/kernel", self.kernel(shape, np.prod(shape[:-1])))

    def bias(self, x, name, size):
        return tf.nn.bias_add(x, self.frozen(name + "/bias", self.uniform(size, -0.5, 0.5)), name=name + "/BiasAdd")

    def conv(self, x, name, depth, out, size=3, stride=1, padding="SAME"):
        kernel = self.filters(name, size, size, depth, out)
        return self.bias(tf.nn.conv2d(x, kernel, [1, stride, stride, 1], padding, name=name + "/Conv2D"), name, out)

    def dense(self, x, name, depth, out):
        return self.bias(tf.matmul(x, self.filters(name, depth, out), name=name + "/MatMul"), name, out)

    def norm_weights(self, name, depth):
        ranges = {"gamma": (0.5, 1.5), "beta": (-0.5, 0.5), "moving_mean": (-0.6, 0.6), "moving_variance": (0.3, 2)}
        return [self.frozen(f"{name}/{part}", self.uniform(depth, *span)) for part, span in ranges.items()]

    def save(self, *outputs, args="", error=None, graph_def=None, suffix=".pb", prepare=None):
        """Write the graph, then have TensorFlow compute `outputs` from the written bytes."""
        graph_def = graph_def or self.graph.as_graph_def()
        graph_def.ClearField("debug_info")
        path = DATA / (self.name + suffix)
        if suffix == ".pbtxt":
            path.write_text(text_format.MessageToString(graph_def))
            written = text_format.Parse(path.read_text(), tf.GraphDef())
        else:
            path.write_bytes(graph_def.SerializeToString(deterministic=True))
            written = tf.GraphDef.FromString(path.read_bytes())
        feeds = {k: prepare(v) for k, v in self.feeds.items()} if prepare else self.feeds
        self.record(path.name, args, run_graph_def(written, feeds, outputs) if outputs else None, error)


class Onnx(Case):
    """An ONNX case. Tensors are names; arrays passed to op() become initializers."""

    def __init__(self, name, opset, about):
        super().__init__(name, about)
        self.opset = opset
        self.nodes, self.inputs, self.weights = [], [], []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        return False

    def input(self, name, shape, declared=None, low=-1.0, high=1.0):
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, declared or shape))
        self.feeds[name] = self.uniform(shape, low, high)
        return name

    def const(self, value):
        """Python floats become float32 and Python ints int64."""
        array = np.asarray(value)
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name))
        return name

    def op(self, kind, *inputs, out=None, count=1, node=None, **attributes):
        node = node or f"/{kind}_{len(self.nodes)}"
        outputs = [out] if out else [f"{node}_output_{i}" for i in range(count)]
        names = [x if isinstance(x, str) else self.const(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, outputs, node, **attributes))
        return outputs[0] if count == 1 else outputs

    def conv(self, x, depth, channels, size=3, stride=1, group=1, **rest):
        kernel = self.kernel((channels, depth // group, size, size), depth // group * size * size)
        return self.op(
            "Conv",
            x,
            kernel,
            self.uniform(channels, -0.5, 0.5),
            kernel_shape=[size] * 2,
            strides=[stride] * 2,
            pads=[size // 2] * 4,
            group=group,
            **rest,
        )

    def linear(self, x, depth, width, out=None):
        product = self.op("MatMul", x, self.kernel((depth, width), depth))
        return self.op("Add", product, self.uniform(width, -0.5, 0.5), out=out)

    def model(self, outputs, domains=(), functions=()):
        """`outputs` maps each graph output to its declared shape, or to (type, shape)."""
        typed = {k: v if isinstance(v, tuple) else (TensorProto.FLOAT, v) for k, v in outputs.items()}
        infos = [helper.make_tensor_value_info(k, *v) for k, v in typed.items()]
        graph = helper.make_graph(self.nodes, "main_graph", self.inputs, infos, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        version = max(helper.find_min_ir_version_for(opsets), 8 if functions else 0)
        opsets += [helper.make_opsetid(domain, 1) for domain in domains]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=version, functions=functions)
        onnx.checker.check_model(model, full_check=True)
        return model

    def save(self, outputs, args="", error=None, suffix=".onnx", external=None, cut=None, prepare=None, **rest):
        """Write the model, then have onnxruntime compute the outputs (or the `cut` tensors) from the file."""
        path = DATA / (self.name + suffix)
        model = self.model(outputs, **rest)
        if external:
            (DATA / external).unlink(missing_ok=True)
            onnx.external_data_helper.convert_model_to_external_data(model, location=external, size_threshold=64)
        onnx.save(model, path, format="protobuf")
        values = None
        if error is None:
            model = onnx.load(path, format="protobuf")
            model.graph.output.extend(helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in cut or [])
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.intra_op_num_threads, options.log_severity_level = 1, 3
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            names = list(cut or outputs)
            feeds = {k: prepare(v) for k, v in self.feeds.items()} if prepare else self.feeds
            values = dict(zip(names, session.run(names, feeds)))
        self.record(path.name, args, values, error)


def write_index():
    (DATA / "cases.json").write_text("[\n" + ",\n".join(" " + json.dumps(row) for row in ROWS) + "\n]\n")
    matches = sum(row["expect"] == "match" for row in ROWS)
    print(f"{len(ROWS)} cases: {matches} match, {len(ROWS) - matches} error")
