"""Tensors with a variable number of rows, through the ops that exporters put around a suppression."""

import re
import sys

import numpy as np
import pytest
from onnx import helper

import ncc
from ncc.compiler.builder import Builder
from ncc.compiler.evaluator import evaluate
from ncc.compiler.graph import DType, Graph, Port
from ncc.compiler.packing import count_marked, marked_first
from tests.compiler.frontends.recipes.detectors import Tail, assert_matches, compiled

END = sys.maxsize


def column(t, x, index):
    return t.op("Gather", x, np.int64(index), axis=1)


def filtered(t, x):
    return t.where(x, t.op("Greater", column(t, x, 4), t.pick(0.0, 0.25, 0.5, 0.75, 9.0)))


def compressed(t, x):
    return t.op("Compress", x, t.op("Less", column(t, x, 0), 5.0), axis=0)


def suppressed(t, x):
    return t.op("Gather", x, t.kept(t.op("Slice", x, [0], [4], [1]), column(t, x, 4), t.pick(7, END), 0.29))


def sorted_by_score(t, x):
    count = t.op("Min", t.count(x), [t.pick(9, 99)])
    return t.op("Gather", x, t.op("TopK", column(t, x, 4), count, largest=t.between(0, 1), outputs=2)[1])


def sliced(t, x):
    start, stop, step = t.pick((0, 6, 1), (0, -2, 1), (1, END, 2), (-3, END, 1), (-1, -END, -1), (2, 9, 1))
    return t.op("Slice", x, [start], [stop], [0], [step])


def halved(t, x):
    return t.op("Slice", x, [0], t.op("Div", t.count(x), [2]), [0])


def joined(t, x):
    """The second part's scores are a little lower, so that all still differ."""
    other = t.op("Sub", filtered(t, x), np.float32([0, 0, 0, 0, 2.0 ** -(7 + len(t.joins))]))
    t.joins.append(other)
    return t.op("Concat", x, other, axis=0) if len(t.joins) < 4 else x


def rebuilt(t, x):
    """Two routes to the same rows meet again."""
    again = t.op("Gather", x, t.op("Range", np.int64(0), t.op("Squeeze", t.count(x)), np.int64(1)))
    flat = t.op("Reshape", t.op("Reshape", t.op("Slice", again, [0], [4], [1]), [-1]), [-1, 4])
    return t.op("Concat", flat, t.op("Unsqueeze", column(t, x, 4), [1]), axis=1)


def assigned(t, x):
    places = t.op("Transpose", t.op("NonZero", t.op("Greater", column(t, x, 1), 3.0)))
    return t.op("ScatterND", x, places, t.op("Add", t.op("GatherND", x, places), np.float32([2, 0, 2, 0, 0])))


STEPS = (filtered, filtered, compressed, suppressed, sorted_by_score, sliced, halved, joined, rebuilt, assigned)


def padded(t, x):
    return t.op("Pad", x, t.op("Concat", [0, 0], t.op("Sub", [12], t.count(x)), [0], axis=0), -1.0)


def filled_up(t, x):
    x = t.op("Slice", x, [0], [12], [0])
    shape = t.op("Concat", t.op("Sub", [12], t.count(x)), [5], axis=0)
    return t.op("Concat", x, t.op("ConstantOfShape", shape, value=helper.make_tensor("", 1, [1], [7])), axis=0)


ENDINGS = (
    lambda t, x: t.op("Transpose", t.op("Unsqueeze", x, [0]), perm=[0, 2, 1]),
    lambda t, x: t.op("NonZero", t.op("Greater", x, 4.0)),
    lambda t, x: t.op("ReduceSum", x, [0]),
    lambda t, x: t.op("Mul", t.op("Shape", x), [3]),
    lambda t, x: t.op("GatherElements", x, t.op("ArgMax", x, axis=1), axis=1),
    lambda t, x: t.op("MatMul", x, np.float32(np.arange(10).reshape(5, 2))),
    lambda t, x: t.op("Reshape", t.op("Transpose", x), [-1]),
    padded,
    filled_up,
)


@pytest.mark.parametrize("seed", range(80))
def test_random_chains_give_onnxruntimes_rows(seed):
    t = Tail(f"rows {seed}")
    t.joins = []
    x = t.pick(filtered, compressed)(t, t.feed(np.hstack([t.boxes(24), t.scores(24, 1)])))
    for _ in range(t.between(1, 4)):
        x = t.pick(*STEPS)(t, x)
    assert_matches(t, [x, ENDINGS[seed % len(ENDINGS)](t, x)], target="ncs" if seed % 5 == 0 else "ncs2")


@pytest.mark.parametrize("least", [0.5, 2.0])
def test_a_bound_of_one_row_is_not_taken_for_an_axis_that_broadcasts(least):
    t = Tail("one")
    boxes = t.feed(t.boxes(9))
    best = t.op("Gather", boxes, t.kept(boxes, t.feed(t.scores(9)), 1, 0.29, least))
    only = t.op("NonZero", t.op("Greater", t.feed(np.float32([1])), least))
    assert_matches(t, [t.op("Add", best, 1.0), t.op("ReduceSum", best, [0]), only])


def test_single_rows_and_a_mean():
    t = Tail("single")
    x = compressed(t, t.feed(np.hstack([t.boxes(24), t.scores(24, 1)])))
    assert_matches(t, [t.op("Gather", x, [0, -1, 2]), t.op("ReduceMean", x, axes=[0]), t.op("ReduceMin", x)])


def test_flags_set_at_the_boxes_that_are_kept():
    t = Tail("flags")
    kept = t.kept(t.feed(t.boxes(30)), t.feed(t.scores(30)), 20, 0.29)
    ones = t.op("Expand", np.float32([1]), t.op("Shape", kept))
    assert_matches(t, t.op("ScatterND", np.zeros(30, np.float32), t.op("Unsqueeze", kept, [1]), ones))


def test_regions_that_are_kept_are_aligned():
    t = Tail("regions")
    boxes = t.feed(np.sort(t.boxes(20).reshape(-1, 2, 2), 1).reshape(-1, 4))
    regions = t.op("Gather", boxes, t.kept(boxes, t.feed(t.scores(20)), 15, 0.17))
    pictures = t.op("Expand", [0], t.count(regions))
    maps = t.input([1, 3, 12, 12], 1, 2)
    for target in ("ncs2", "ncs"):
        aligned = t.op("RoiAlign", maps, regions, pictures, output_height=2, output_width=2, sampling_ratio=2)
        assert_matches(t, aligned, target=target)


@pytest.mark.parametrize(
    "mix",
    [
        lambda t, x: t.op("Softmax", x, axis=0),
        lambda t, x: t.op("CumSum", x, np.int64(0)),
        lambda t, x: t.op("MatMul", t.op("Transpose", x), x),
        lambda t, x: t.op("Sub", t.op("Unsqueeze", x, [0]), t.op("Unsqueeze", x, [1])),
        lambda t, x: t.op("Reshape", x, [8, -1]),
        lambda t, x: t.op("Tile", x, [2, 1]),
        lambda t, x: t.op("Split", x, outputs=2)[0],
        lambda t, x: t.op("Pad", x, [0, 0, 1, 0], mode="edge"),
    ],
    ids=["softmax", "running sum", "product", "pairs", "other axis", "tile", "halves", "edge"],
)
def test_an_op_that_would_mix_in_the_unused_places_is_refused_with_a_cut(mix):
    t = Tail("mix")
    x = compressed(t, t.feed(t.boxes(8)))
    model = t.model(mix(t, x))
    with pytest.raises(ncc.ModelError, match="depends on the data") as caught:
        compiled(model)
    assert compiled(model, outputs=re.findall(r"-on (\w+)", str(caught.value))).outputs


@pytest.mark.parametrize("size", [2, 2049, 40_000])
def test_marked_places_are_counted_and_ordered_exactly_in_fp16(size):
    b, flags = Builder(), np.random.default_rng(size).random(size) < 0.9
    mask = b.input([size], DType.BOOL)
    graph = Graph((Port("mask", mask),), (Port("n", count_marked(b, mask)), Port("at", marked_first(b, mask, size))))
    found = evaluate(graph, {"mask": flags}, lambda node, x: x.astype(np.float16) if node.dtype is DType.FLOAT else x)

    assert found["at"][: found["n"].item()].tolist() == np.flatnonzero(flags).tolist()
