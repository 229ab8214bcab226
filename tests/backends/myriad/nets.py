"""Small graphs that need no optimising, and running their blobs against the float32 evaluator."""

import numpy as np

from ncc.backends.myriad.emitter import emit
from ncc.backends.myriad.lowering import lower
from ncc.backends.myriad.planner import plan
from ncc.backends.myriad.targets import resolve_target
from ncc.backends.myriad.verifier import verify
from ncc.compiler import ops
from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType, Graph, Origin, Port
from ncc.runtime import Device


class Net(Builder):
    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.origins = (Origin("node", "Test"),)
        self.ports, self.feeds = [], {}

    def feed(self, *shape, dtype=DType.FLOAT):
        name = f"in{len(self.ports)}"
        self.ports.append(Port(name, self.input(shape, dtype)))
        self.feeds[name] = self.numbers(shape) if dtype is DType.FLOAT else self.rng.integers(0, 100, shape)
        return self.ports[-1].value

    def numbers(self, shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float16).astype(np.float32)

    def conv(self, x, outputs, kernel=3, stride=1, pads=None, groups=1, activation=None, gain=1.0, dilation=1):
        kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
        shape = (outputs, x.shape[1] // groups, *kernel)
        weights = self.constant(self.rng.standard_normal(shape) * gain / np.sqrt(np.prod(shape[1:])))
        pads = pads or tuple((k // 2, (k - 1) // 2) for k in kernel)
        op = ops.Conv((stride, stride), pads, (dilation, dilation), groups, activation)
        return self.emit(op, x, weights, self.constant(self.numbers((outputs,), 0.2 * gain)))

    def pool(self, x, kernel, stride, pads=((0, 0), (0, 0)), fn=ops.PoolFn.MAX):
        kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
        return self.emit(ops.Pool(fn, kernel, (stride, stride), pads), x)

    def vector(self, x):
        return self.constant(self.numbers((1, x.shape[1], 1, 1), 0.5))

    def graph(self, *outputs):
        return Graph(tuple(self.ports), tuple(Port(f"out{index}", value) for index, value in enumerate(outputs)))

    def check(self, *outputs, target="ncs2", **resources):
        """Plan, verify and simulate. Every element must be within 0.5% of its tensor's peak. Return the plan."""
        graph = self.graph(*outputs)
        planned = plan(lower(graph, resolve_target(target, **resources)))
        blob = emit(planned)
        assert [str(finding) for finding in verify(blob, planned.target.chip)] == []
        with Device.open("sim") as device:
            results = device.load(blob).infer(self.feeds)
        for name, expected in evaluate(graph, self.feeds).items():
            tolerance = 0.005 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(results[name].reshape(expected.shape), expected, rtol=0, atol=tolerance)
        return planned


def all_stages(planned):
    return [part for stage in planned.executable.stages for part in stage.parts]


def codes(planned):
    return [stage.code for stage in all_stages(planned)]
