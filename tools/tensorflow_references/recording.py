"""Building a case's graph, and keeping it with its inputs and TensorFlow's results."""

import zlib

import numpy as np
import tensorflow.compat.v1 as tf

FLAGS = (False, True)
ARRAYS = {}
_RNG = [np.random.default_rng(0)]


def seed(name):
    _RNG[0] = np.random.default_rng(zlib.crc32(name.encode()))
    return _RNG[0]


def uniform(*shape, low=-1.0, high=1.0):
    """Random float32 values that fp16 holds exactly."""
    return _RNG[0].uniform(low, high, shape).astype(np.float16).astype(np.float32)


def integers(*shape, low=0, high=10, dtype=np.int32):
    return _RNG[0].integers(low, high, shape).astype(dtype)


def each(op_types, **arguments):
    return [getattr(tf.raw_ops, op_type)(**arguments) for op_type in op_types.split()]


def record(name, build, *inputs, edit=None):
    """`build` takes a placeholder for each input and returns tensors. `edit` may change the GraphDef before it runs."""
    with tf.Graph().as_default() as graph:
        results = build(*(tf.placeholder(x.dtype, x.shape, f"x{i}") for i, x in enumerate(inputs)))
        outputs = [tf.identity(y, f"y{i}").op.name for i, y in enumerate(tf.nest.flatten(results))]
    graph_def = graph.as_graph_def()
    if edit:
        edit(graph_def)
    record_graph(name, graph_def, {f"x{i}": x for i, x in enumerate(inputs)}, outputs)


def record_graph(name, graph_def, feeds, outputs):
    graph_def.ClearField("debug_info")
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(graph_def, name="")
        values = session.run([f"{y}:0" for y in outputs], {f"{key}:0": x for key, x in feeds.items()})
    assert f"{name}/graph" not in ARRAYS, name
    ARRAYS[f"{name}/graph"] = np.frombuffer(graph_def.SerializeToString(deterministic=True), np.uint8)
    ARRAYS.update({f"{name}/in:{key}": x for key, x in feeds.items()})
    ARRAYS.update({f"{name}/out:{key}": y for key, y in zip(outputs, values)})
