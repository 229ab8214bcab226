"""A refusal names the flags that get past it, and they work."""

import re

import numpy as np
import pytest

from ncc.compiler.errors import UnsupportedError
from tests.compiler.frontends.tensorflow.text_graphs import const, dtype, load, node, placeholder, run, shapes

X = placeholder("x", [1, 2])
W = const("w", [[1.0, 0.0], [0.0, 2.0]])
NOISE = node("size", "Shape", "x"), node("noise", "RandomUniform", "size")


def refusals(*nodes):
    with pytest.raises(UnsupportedError) as caught:
        load(*nodes)
    return caught.value.refusals


def suggested(option, *nodes):
    """Return the option's values, which every refusal must agree on."""
    (words,) = {tuple(re.findall(rf" {option} ([^ ,]+)", refusal.fix)) for refusal in refusals(*nodes)}
    return words


def test_decoding_is_cut_off_past_the_reshape_that_fixes_its_size():
    front = placeholder("wav", [], "string"), node("samples", "DecodeWav", "wav"), node("mfcc", "Cepstrum", "samples")
    nodes = *front, const("dims", [-1, 2]), node("flat", "Reshape", "mfcc", "dims"), W, node("y", "MatMul", "flat", "w")

    assert suggested("-in", *nodes) == ("flat",)
    assert run(load(*nodes, inputs=("flat",)), flat=[[1, 2]]) == {"y": [[1, 4]]}


def test_a_size_that_depends_on_the_data_is_cut_off_at_the_last_float_tensors():
    heads = W, node("boxes", "MatMul", "x", "w"), node("scores", "Sigmoid", "boxes"), const("least", 0.5)
    masking = node("good", "Greater", "scores", "least"), node("rows", "Unique", "good")
    nodes = X, *heads, *masking, node("y", "GatherNd", "boxes", "rows")

    assert suggested("-on", *nodes) == ("boxes", "scores")
    assert shapes(load(*nodes, outputs=("boxes", "scores")).outputs) == {"boxes": (1, 2), "scores": (1, 2)}


def test_no_cut_is_named_at_a_tensor_that_cannot_be_an_input():
    nodes = X, W, node("z", "Eig", "x", Tout=dtype("complex64")), node("y", "MatMul", "z", "w")

    assert suggested("-in", *nodes) == ()


OLD_MASK = node("sum", "Add", "keep", "noise"), node("mask", "Floor", "sum")
NEW_MASK = node("kept", "GreaterEqual", "noise", "rate"), node("mask", "Cast", "kept", DstT=dtype("float"))
KEEP_FROM_RATE = const("one", 1.0), node("keep", "Sub", "one", "rate")
RATE_FROM_KEEP = const("one", 1.0), node("rate", "Sub", "one", "keep")
SCALING = node("scaled", "RealDiv", "x", "keep"), node("y", "Mul", "scaled", "mask")


@pytest.mark.parametrize(
    ("nodes", "setting"),
    [
        ([placeholder("keep", None), *OLD_MASK], "keep=1"),
        ([const("keep", 0.5), *OLD_MASK], "keep=1"),
        ([placeholder("keep", None), *RATE_FROM_KEEP, *NEW_MASK], "keep=1"),
        ([const("half", 0.5), node("rate", "PlaceholderWithDefault", "half"), *KEEP_FROM_RATE, *NEW_MASK], "rate=0"),
        ([const("rate", 0.5), *KEEP_FROM_RATE, *OLD_MASK], "rate=0"),
    ],
)
def test_dropout_names_the_setting_that_turns_it_off(nodes, setting):
    nodes = X, *NOISE, *nodes, *SCALING
    name, value = setting.split("=")

    assert suggested("--set", *nodes) == (setting,)
    assert run(load(*nodes, fixed={name: np.array(float(value))}), x=[[3, 4]]) == {"y": [[3, 4]]}


def test_constant_rate_is_not_named_if_the_scaling_would_stay():
    (refusal,) = refusals(X, *NOISE, const("rate", 0.5), const("keep", 0.5), *NEW_MASK, *SCALING)

    assert "rate=0" not in refusal.fix


def test_normal_noise_can_be_set_to_its_mean():
    nodes = X, node("size", "Shape", "x"), node("noise", "RandomStandardNormal", "size"), node("y", "Add", "x", "noise")

    assert suggested("--set", *nodes) == ("noise=0",)
    assert run(load(*nodes, fixed={"noise": np.array(0.0)}), x=[[3, 4]]) == {"y": [[3, 4]]}


@pytest.mark.parametrize("op_types", [["NonMaxSuppressionV3"] * 6, ["QuantizeV2", "QuantizedConv2D", "Requantize"] * 2])
def test_many_nodes_with_one_cure_make_one_refusal(op_types):
    (refusal,) = refusals(X, *(node(f"n{i}", op_type, "x") for i, op_type in enumerate(op_types)))

    assert "5 more" in refusal.reason
