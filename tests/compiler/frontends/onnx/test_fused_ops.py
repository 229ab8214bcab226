"""onnxruntime's fused ops, against onnxruntime."""

import numpy as np
import pytest
from onnx import helper

from ncc.compiler.errors import UnsupportedError
from tests.compiler.frontends.onnx.models import Live, assert_matches_onnxruntime, imported, live, noise, one_node

PICTURE, KERNEL = live(1, 3, 6, 7), noise(4, 3, 3, 3)
TOKENS, GAMMA, BETA = live(2, 5, 8), noise(8), noise(8)[::-1]
FLAGS = Live(np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]))
LENGTHS = Live(np.int32([3, 5]))
IDS = Live(np.int32([[4, 0, 9, 1, 1], [2, 7, 3, 8, 5]]))
PACKED = (TOKENS, noise(8, 24) / 3, noise(24))


def fused(op_type, operands, attributes):
    model, inputs = one_node(op_type, 17, *operands, **{"domain": "com.microsoft", **attributes})
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, inputs


def case(op_type, *operands, **attributes):
    return pytest.param(op_type, operands, attributes, id=op_type)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        *(case("FusedConv", PICTURE, KERNEL, noise(4), activation=name) for name in ("Relu", "Tanh", "Sigmoid")),
        case("FusedConv", PICTURE, KERNEL, activation="LeakyRelu", activation_params=[0.2], pads=[1, 0, 1, 2]),
        case("FusedConv", PICTURE, KERNEL, activation="Clip", activation_params=[0.0, 6.0]),
        case("FusedConv", PICTURE, KERNEL, activation="HardSigmoid", activation_params=[0.1, 0.4]),
        case("FusedConv", PICTURE, KERNEL, noise(4), live(1, 4, 4, 5), activation="Relu"),
        case("FusedGemm", live(2, 8), noise(3, 8), noise(3), transB=1, activation="Relu"),
        case("FusedGemm", live(2, 8), noise(8, 3), activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.3),
        case("FusedMatMul", TOKENS, live(2, 3, 8), transB=1, alpha=0.25),
        case("FusedMatMul", live(8, 2, 3, 5), live(8, 2, 3, 4), transA=1, transBatchA=1, transBatchB=1),
        *(case(op_type, TOKENS) for op_type in ("Gelu", "FastGelu", "QuickGelu")),
        *(case(op_type, TOKENS, BETA) for op_type in ("BiasGelu", "FastGelu")),
        case("QuickGelu", TOKENS, alpha=1.0),
        case("SimplifiedLayerNormalization", TOKENS, GAMMA, domain="", epsilon=0.1),
        case("SkipLayerNormalization", TOKENS, live(1, 5, 8), GAMMA, BETA, GAMMA * 2, epsilon=0.1),
        case("SkipSimplifiedLayerNormalization", TOKENS, live(1, 5, 8), GAMMA, BETA, epsilon=0.1),
        case(
            "EmbedLayerNormalization", IDS, FLAGS, noise(10, 8), noise(6, 8), noise(2, 8), GAMMA, BETA, FLAGS, outputs=3
        ),
        case("EmbedLayerNormalization", IDS, None, noise(10, 8), noise(11, 8), None, GAMMA, BETA, None, IDS, outputs=2),
        *(case("Attention", *PACKED, mask, num_heads=2) for mask in (None, FLAGS, LENGTHS)),
        case("Attention", *PACKED, Live((noise(2, 5, 5) > -0.8).astype(np.int32)), num_heads=2, scale=0.3),
        case("Attention", *PACKED, FLAGS, num_heads=2, unidirectional=1, mask_filter_value=-3e38),
        case("Attention", *PACKED, None, None, live(1, 2, 5, 5), num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
        case("MultiHeadAttention", live(2, 3, 8), TOKENS, live(2, 5, 4), noise(20), FLAGS, num_heads=2),
        case("MultiHeadAttention", TOKENS, TOKENS, TOKENS, num_heads=4, unidirectional=1),
    ],
)
def test_a_fused_op_matches_onnxruntime(op_type, operands, attributes):
    assert_matches_onnxruntime(*fused(op_type, operands, attributes))


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_skip_normalization_gives_its_sum_too(op_type):
    model, inputs = fused(op_type, (TOKENS, live(1, 5, 8), GAMMA, BETA), {"outputs": 4, "epsilon": 1e-5})
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "reason"),
    [
        ("FusedConv", (PICTURE, KERNEL), {"activation": "Snake"}, "'Snake' is not known"),
        ("FusedConv", (PICTURE, KERNEL), {"activation": "LeakyRelu"}, "0 activation_params"),
        ("Attention", (*PACKED, Live(np.int32([3, 5, 0, 1]))), {"num_heads": 2}, "neither lengths nor a flag"),
        ("Attention", (*PACKED, None, live(2, 2, 2, 3, 4)), {"num_heads": 2}, "cache of past keys"),
        ("Attention", PACKED, {"num_heads": 2, "do_rotary": 1}, "do_rotary"),
        ("EmbedLayerNormalization", (IDS, FLAGS, noise(10, 8), noise(6, 8), None, GAMMA, BETA), {}, "left out"),
    ],
)
def test_a_form_that_is_not_built_is_refused(op_type, operands, attributes, reason):
    with pytest.raises(UnsupportedError, match=reason):
        imported(fused(op_type, operands, attributes)[0])
