"""Building small graphs, and checking what the passes make of them."""

import numpy as np

from ncc.backends.myriad.cost.prices import prices_for
from ncc.backends.myriad.lowering import lower
from ncc.backends.myriad.selection.contract import check_contract
from ncc.backends.myriad.targets import resolve_target
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType, Graph, Origin, Port
from ncc.passes import PassOptions, optimize

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
SAME = ((1, 1), (1, 1))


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


def run_passes(graph, has_engine=True, **options):
    """Optimise and lower. Return the graph after each step by the step's name, and the result."""
    target, seen = resolve_target("ncs2" if has_engine else "ncs"), {}
    graph = optimize(graph, PassOptions(prices_for(target), **options), seen.__setitem__)
    return seen, lower(graph, target, seen.__setitem__)


def optimized(graph, inputs=None, tolerance=1e-4, **options):
    """Check that lowering keeps the meaning and its contract. Return the graph before it is cut up for the stages."""
    seen, lowered = run_passes(graph, **options)
    check_contract(lowered)
    assert_same_outputs(graph, lowered.graph, inputs, tolerance)
    return seen["lower"]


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


def convolved(shape, outputs, kernel, has_engine=True, **attributes):
    m = Model()
    return optimized(m.finish(m.relu(m.conv(m.feed(*shape), outputs, kernel, **attributes))), has_engine=has_engine)


def kernels(graph):
    return [node.inputs[1].shape[2:] for node in nodes_of(graph, ops.Conv)]
