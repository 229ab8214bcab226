"""Building small graphs, and checking what the passes make of them."""

import numpy as np

from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType, Graph, Origin, Port
from ncc.passes import PassOptions, optimize

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
SAME = ((1, 1), (1, 1))

_ROUNDINGS = {"FLOOR", "CEIL", "ROUND", "ROUND_AWAY"}
_UNARY = {"RELU", "SIGMOID", "TANH", "EXP", "LOG", "ERF", "HSWISH", "MISH", "GELU", "SOFTPLUS", "NOT", *_ROUNDINGS}
_INTEGER_BINARY = {"ADD", "SUB", "MUL", "DIV", "MAX", "MIN", "EQUAL", "GREATER_EQUAL"}
_ALWAYS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Concat, ops.Tile, ops.Gather, ops.Cast, ops.Select)
_ON_FLOATS = (ops.LeakyRelu, ops.Elu, ops.Swish, ops.Clip, ops.Power, ops.Resize, ops.Softmax, ops.MatMul, ops.TopK)


class Model(Builder):
    """A builder that keeps its inputs, and makes seeded weights."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.ports = []

    def feed(self, *shape, dtype=DType.FLOAT, channels_last=False):
        self.ports.append(Port(f"x{len(self.ports)}", self.input(shape, dtype), channels_last))
        return self.ports[-1].value

    def named(self, name, op_type="Op"):
        self.origins = (Origin(name, op_type),)
        return self

    def random(self, *shape, scale=1.0):
        return self.constant(self.rng.standard_normal(shape) * scale)

    def conv(self, x, outputs, kernel=1, **attributes):
        count = x.rank - 2
        kernel = (kernel,) * count if isinstance(kernel, int) else kernel
        op = ops.Conv(**{"strides": (1,) * count, "pads": ((0, 0),) * count, "dilations": (1,) * count, **attributes})
        inputs = x.shape[1] // op.groups
        weights = self.random(outputs, inputs, *kernel, scale=(inputs * np.prod(kernel)) ** -0.5)
        return self.emit(op, x, weights, self.random(outputs))

    def nhwc_conv(self, x, outputs, kernel=1, **attributes):
        return self.transpose(self.conv(self.transpose(x, TO_NCHW), outputs, kernel, **attributes), TO_NHWC)

    def relu(self, x):
        return self.emit(ops.RELU, x)

    def finish(self, *outputs):
        return Graph(tuple(self.ports), tuple(Port(f"y{index}", value) for index, value in enumerate(outputs)))


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    makers = {
        DType.FLOAT: lambda shape: rng.standard_normal(shape) * 2,
        DType.INT: lambda shape: rng.integers(-5000, 5000, shape),
        DType.UINT8: lambda shape: rng.integers(0, 256, shape),
        DType.BOOL: lambda shape: rng.random(shape) < 0.5,
    }
    return {port.name: makers[port.value.dtype](port.value.shape) for port in graph.inputs}


def assert_same_outputs(before, after, inputs=None, tolerance=1e-4):
    inputs = inputs or random_inputs(before)
    actual = evaluate(after, inputs)
    for name, expected in evaluate(before, inputs).items():
        assert (actual[name].shape, actual[name].dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], expected, 0, tolerance * max(np.abs(expected).max(), 1))
        else:
            np.testing.assert_array_equal(actual[name], expected)


def optimized(graph, inputs=None, tolerance=1e-4, **options):
    """Optimise, and check that the result means the same and holds only what the backend accepts."""
    options = PassOptions(**options)
    result = optimize(graph, options)
    assert [node for node in result.nodes if not is_accepted(node, options.has_engine)] == []
    assert_same_outputs(graph, result, inputs, tolerance)
    return result


def evaluate_in_fp16(graph, inputs):
    """Round each node's result as the device does."""

    def rounded(node, result):
        return result.astype(np.float16).astype(np.float32) if node.dtype is DType.FLOAT else result

    return evaluate(graph, inputs, rounded)


def kinds(graph):
    """Name each node but the reshapes, which are free: by its function if it is a Unary or Binary."""
    return [
        node.op.fn.name if isinstance(node.op, ops.Unary | ops.Binary) else type(node.op).__name__
        for node in graph.nodes
        if not isinstance(node.op, ops.Reshape)
    ]


def nodes_of(graph, op_type):
    return [node for node in graph.nodes if isinstance(node.op, op_type)]


def is_accepted(node, has_engine):
    """The contract between the passes and the backend."""
    op, (x, *others) = node.op, node.inputs
    constant = all(other.data is not None for other in others)
    activation = getattr(op, "activation", None)
    if activation and not (activation == ops.RELU or isinstance(activation, ops.LeakyRelu | ops.Clip)):
        return False
    match op:
        case ops.Pad(widths, mode):
            spare = {ops.PadMode.REFLECT: 1, ops.PadMode.SYMMETRIC: 0}.get(mode, -np.inf)
            narrow = all(max(pair) <= dim - spare for pair, dim in zip(widths, x.shape))
            return x.dtype is not DType.INT and mode is not ops.PadMode.WRAP and narrow
        case ops.Unary(fn):
            return fn.name in _UNARY and x.dtype in (DType.FLOAT, DType.BOOL)
        case ops.PRelu() | ops.ScaleShift():
            return x.rank == 4 and constant and all(other.shape == (1, x.shape[1], 1, 1) for other in others)
        case ops.Binary(fn) if x.dtype is DType.INT:
            return fn.name in _INTEGER_BINARY
        case ops.Binary(fn):
            return x.dtype is not DType.UINT8 and fn.name not in ("FLOOR_DIV", "TRUNC_MOD")
        case ops.Conv(strides, _, dilations) if x.rank == 4 and constant:
            fits = dilations == (1, 1) and strides[0] == strides[1] <= 8 and max(others[0].shape[2:]) <= 15
            return fits or not has_engine
        case ops.Pool(_, kernel, _, pads, dilations):
            return dilations == (1, 1) and all(max(pair) < size for pair, size in zip(pads, kernel))
        case ops.Mvn() | ops.Normalize():
            return constant
        case ops.Lrn(size, bias=bias):
            return x.rank == 4 and size in (3, 5) and bias == int(bias)
        case ops.Reduce(fn):
            return fn is not ops.ReduceFn.PROD and x.dtype is not DType.UINT8
    return isinstance(op, _ALWAYS) or (isinstance(op, _ON_FLOATS) and x.dtype is DType.FLOAT)
