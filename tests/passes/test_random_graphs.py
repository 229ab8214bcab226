"""`optimize` keeps the meaning of any graph, and leaves only ops that the backend accepts."""

import contextlib
import math
import os

import numpy as np
import pytest

from ncc.compiler import ops
from ncc.compiler.errors import NodeError
from ncc.compiler.graph import DType
from ncc.compiler.ops import BinaryFn, UnaryFn
from tests.passes.graphs import TO_NCHW, TO_NHWC, Model, optimized

GRAPHS = int(os.environ.get("NCC_PASS_GRAPHS", "600"))
BATCHES = 6


class RandomModel(Model):
    """Grows a graph by random steps. Each is smooth, so that rounding cannot flip a result."""

    def grow(self):
        shape = [self.pick(1, 1, 1, 2), self.pick(1, 2, 3, 4, 8, 12), self.between(1, 20), self.between(1, 20)]
        shape = self.pick(shape, shape, shape, shape, shape[:3], shape[1:3], [*shape[:2], 4, 3, 5])
        self.values = [self.feed(*shape)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_conv] * 4 + [self.step_arithmetic, self.step_activation, self.step_join] * 2
        for _ in range(self.between(2, 14)):
            x = self.values[-1] if self.rng.random() < 0.8 else self.pick(*self.values)
            with contextlib.suppress(NodeError):
                result = self.pick(*steps)(x)
                if result is not None and result.data is None and result.size < 30_000 and 0 < result.rank < 7:
                    self.values.append(result)
        return self.finish(self.values[-1], *([self.pick(*self.values)] * (self.rng.random() < 0.3)))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def axis(self, x):
        return self.between(0, x.rank - 1)

    def axes(self, x):
        return tuple(sorted({self.axis(x), self.axis(x)}))

    def each(self, x, *choices):
        same = self.pick(*choices)
        return tuple(same if self.rng.random() < 0.7 else self.pick(*choices) for _ in x.shape[2:])

    def pads(self, x, low=0):
        return self.each(x, (0, 0), (0, 0), (1, 1), (0, 1), (2, 2), (self.between(low, 9), self.between(low, 9)))

    def operand(self, x):
        axis = self.pick(self.axis(x), min(1, x.rank - 1), x.rank - 1)
        kept = self.pick((), (axis,), (axis,), self.axes(x), range(x.rank))
        shape = [dim if axis in kept else 1 for axis, dim in enumerate(x.shape)]
        return self.constant(self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape))

    def spatial(self, x, make):
        if x.rank == 4 and self.rng.random() < 0.3:
            return self.transpose(make(self.transpose(x, TO_NCHW)), TO_NHWC)
        return make(x) if x.rank > 2 else None

    def groups(self, x):
        return self.pick(1, 1, x.shape[1], math.gcd(x.shape[1], 2))

    def step_conv(self, x):
        def make(x):
            groups = self.groups(x)
            if self.rng.random() < 0.4:
                return self.conv(x, self.pick(2, 4, 24))
            kernel = self.each(x, 1, 2, 3, 3, 5, 17 if x.rank < 5 else 2)
            strides, dilations = self.each(x, 1, 1, 1, 2, 3, 10), self.each(x, 1, 1, 1, 2, 5, 9)
            pads = self.pick(self.pads(x), tuple((((k - 1) * d) // 2,) * 2 for k, d in zip(kernel, dilations)))
            outputs = groups * self.pick(1, 1, 2, 5)
            return self.conv(x, outputs, kernel, strides=strides, pads=pads, dilations=dilations, groups=groups)

        return self.spatial(x, make)

    def step_branches(self, x):
        def make(x):
            first, second = (self.conv(x, 4, k, pads=((k // 2,) * 2,) * (x.rank - 2)) for k in (self.pick(1, 3), 3))
            return self.pick(self.add(first, second), self.concat([first, second], 1))

        return self.spatial(x, make)

    def step_deconv(self, x):
        def make(x):
            groups, outputs = self.groups(x), self.pick(1, 3)
            op = ops.ConvTranspose(self.each(x, 1, 2, 2, 3), self.pads(x, -3), self.each(x, 1, 1, 2), groups)
            weights = self.random(x.shape[1], outputs, *self.each(x, 1, 2, 3, 4), scale=0.2)
            return self.emit(op, x, weights, self.random(outputs * groups))

        return self.spatial(x, make)

    def step_pool(self, x):
        def make(x):
            kernel = self.pick(self.each(x, 1, 2, 3, 3), x.shape[2:])
            op = ops.Pool(self.pick(*ops.PoolFn), kernel, self.each(x, 1, 2), self.pads(x), self.each(x, 1, 1, 1, 2))
            result = self.emit(op, x)
            return result if op.fn is ops.PoolFn.MEAN_WITH_PADS or op.real_elements(x.shape).all() else x

        return self.spatial(x, make)

    def step_resize(self, x):
        tables = []
        mode, factor = self.pick(*ops.ResizeMode, None), self.pick(2, 2, 3, 0.5, 1.4)
        for axis in self.pick(self.axes(x), range(x.rank)[-2:], range(x.rank)[1:3]):
            old, new = x.shape[axis], max(int(x.shape[axis] * factor), 1)
            left, rest = np.divmod(np.clip((np.arange(new)[:, None] + 0.5) * old / new - 0.5, 0, old - 1), 1)
            centred = ops.Taps(axis, np.minimum(left.astype(int) + np.arange(2), old - 1), np.hstack([1 - rest, rest]))
            tables.append(mode.taps(axis, old, new) if mode else centred)
        return self.emit(ops.Interpolate(tuple(tables)), x)

    def step_matmul(self, x):
        if x.rank < 2:
            return None
        batch = self.pick((), (), x.shape[:-2], x.shape[-3:-2])
        return self.pick(
            lambda: self.matmul(x, self.random(*batch, x.shape[-1], 5, scale=x.shape[-1] ** -0.5)),
            lambda: self.matmul(self.random(*batch, 3, x.shape[-2], scale=x.shape[-2] ** -0.5), x),
            lambda: self.matmul(self.reshape(x, (x.shape[0], -1)), self.random(x.size // x.shape[0], 4, scale=0.05)),
            lambda: self.mul(self.matmul(x, self.transpose(self.unary(UnaryFn.TANH, x), self.swap(x))), 0.1),
        )()

    def swap(self, x):
        return (*range(x.rank - 2), x.rank - 1, x.rank - 2)

    def step_arithmetic(self, x):
        fn = self.pick(*(BinaryFn[name] for name in ["ADD", "ADD", "SUB", "MUL", "MUL", "DIV", "MAX", "MIN"]))
        pair = (x, self.operand(x))
        return self.binary(fn, *(pair if fn is BinaryFn.DIV else pair[:: self.pick(1, -1)]))

    def step_activation(self, x):
        unary = (ops.Unary(UnaryFn[name]) for name in ["SIGMOID", "TANH", "ABS", "NEG", "HSWISH"])
        op = self.pick(ops.RELU, ops.RELU, ops.LeakyRelu(0.1), ops.Clip(0, 6), ops.Clip(0.5, 2), ops.PRelu(), *unary)
        return self.emit(op, x, *([self.operand(x)] if op == ops.PRelu() else []))

    def step_join(self, x):
        def broadcasts(other):
            return other.rank == x.rank and all(dim in (1, own) for dim, own in zip(other.shape, x.shape))

        other = self.pick(*filter(broadcasts, self.values))
        return self.pick(
            lambda: self.add(x, other),
            lambda: self.sub(other, x),
            lambda: self.mul(x, self.unary(UnaryFn.SIGMOID, other)),
            lambda: self.add(x, self.mul(x, self.unary(UnaryFn.SIGMOID, other))),
            lambda: self.emit(ops.AddN(), x, other, self.operand(x), x),
            lambda: self.select(self.binary(BinaryFn.GREATER, x, other), x, other),
            lambda: self.select(self.cast(self.relu(self.operand(x)), DType.BOOL), x, other),
            lambda: self.concat([x, self.broadcast(other, x.shape)], self.axis(x)),
        )()

    def step_transpose(self, x):
        return self.transpose(x, self.rng.permutation(x.rank))

    def step_reshape(self, x):
        axis = self.axis(x)
        before, dim, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        split = (*before, math.gcd(dim, self.pick(1, 2, 3, 4)), -1, *after)
        return self.reshape(x, self.pick(split, split, (*before, -1, *after[1:]), self.rng.permutation(x.shape)))

    def step_shuffle(self, x):
        axis = self.axis(x)
        split = self.reshape(x, (*x.shape[:axis], math.gcd(x.shape[axis], 6), -1, *x.shape[axis + 1 :]))
        perm = (*range(axis), axis + 1, axis, *range(axis + 2, split.rank))
        return self.reshape(self.transpose(split, perm), x.shape)

    def step_slice(self, x):
        start, stop = self.pick((None, None), (1, None), (None, -1), (0, 1))
        return self.slice(x, self.axis(x), start, stop, self.pick(1, 1, 2, -1, -2))

    def step_gather(self, x):
        axis = self.axis(x)
        indices = self.rng.integers(0, x.shape[axis], self.pick((), (2,), (5,), (2, 2)))
        return self.emit(ops.Gather(axis), x, self.constant(indices))

    def step_pad(self, x):
        padded = self.pick(self.axes(x), range(2, x.rank), range(1, x.rank - 1))
        widths = tuple((self.between(0, 2), self.between(0, 3)) if axis in padded else (0, 0) for axis in range(x.rank))
        return self.emit(ops.Pad(widths, self.pick(*[ops.PadMode.CONSTANT] * 5, *ops.PadMode), self.pick(0, 0, 1)), x)

    def step_along_axes(self, x):
        op = self.pick(
            ops.Reduce(self.pick(*ops.ReduceFn), self.axes(x)),
            ops.Reduce(ops.ReduceFn.MEAN, self.axes(x)),
            ops.Softmax(self.axis(x)),
            ops.CumSum(self.axis(x)),
            ops.TopK(self.axis(x), self.between(1, 2), self.pick(True, False), indices=False),
            ops.Standardize(self.axes(x), 0.01, self.pick(True, False)),
            ops.Lrn(self.between(1, 5), 0.1, 0.75, self.pick(1, 1.5)),
            ops.Tile(tuple(self.pick(1, 1, 2) for _ in x.shape)),
        )
        return self.emit(op, self.unary(UnaryFn.TANH, x) if getattr(op, "fn", None) is ops.ReduceFn.PROD else x)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_graphs_keep_their_meaning(batch):
    for seed in range(batch, GRAPHS, BATCHES):
        try:
            optimized(
                RandomModel(seed).grow(), tolerance=2e-3, has_engine=seed % 5 > 0, upsample_by_pad_add=seed % 7 == 0
            )
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
