"""Ops without a sliding window."""

import numpy as np

from tools.openvino_references.recording import Case, op

_UNARY = (
    "Abs Asinh Atan Ceiling Cos Cosh Erf Exp Floor Gelu HSigmoid HSwish Mish Negative Relu Sigmoid Sign Sin Sinh "
    "SoftPlus SoftSign Swish Tanh Identity"
)
_BINARY = "Add Subtract Multiply Maximum Minimum SquaredDifference Equal NotEqual Greater GreaterEqual Less LessEqual"


def record_all():
    for record in (_elementwise, _conversion, _movement, _indexing, _reduction, _normalization, _spectra):
        record()


def _elementwise():
    with Case("unary") as c:
        x = c.input(2, 5)
        c.keep(*(op(name, x) for name in _UNARY.split()))
        c.keep(*(op(name, op("Multiply", x, 0.4)) for name in ("Acos", "Asin", "Atanh", "Tan")))
        c.keep(*(op(name, op("Add", x, 3.5)) for name in ("Acosh", "Log", "Sqrt")))
    with Case("activations") as c:
        x = c.input(1, 3, 2, 3)
        c.keep(
            op("Elu", x, alpha=0.5), op("Selu", x, [1.5], [1.2]), op("Swish", x, 1.7), op("Clamp", x, min=-0.5, max=1.0)
        )
        c.keep(op("Gelu", x, approximation_mode="TANH"), op("Gelu", x, opset=2), op("HardSigmoid", x, 0.3, 0.4))
        c.keep(op("PRelu", x, c.noise(3)), op("PRelu", x, c.noise(1)), op("PRelu", x, c.noise(1, 3, 1, 1)))
        halves = c.input(data=np.arange(-3, 3, 0.5, np.float32))
        c.keep(op("Round", halves, mode="half_to_even"), op("Round", halves, mode="half_away_from_zero"))
    with Case("binary") as c:
        x, y = c.input(2, 1, 3), c.input(4, 1)
        c.keep(*(op(name, x, y) for name in _BINARY.split()))
        divisor = [0.75, -1.25, 1.75]
        c.keep(
            op("Divide", x, divisor), op("Mod", x, divisor), op("FloorMod", x, divisor), op("Power", op("Exp", x), 1.5)
        )
        p, q = op("Greater", x, 0.0), op("Less", y, 0.0)
        c.keep(
            *(op(f"Logical{name}", p, q) for name in ("And", "Or", "Xor")), op("LogicalNot", p), op("Select", p, x, y)
        )
        c.keep(op("BitwiseAnd", p, q), op("BitwiseNot", q), op("IsNaN", x), op("IsInf", x), op("IsFinite", x))
    with Case("integers") as c:
        x, divisor = c.input(data=np.arange(-7, 8, dtype=np.int32)), np.int32(3)
        c.keep(op("Divide", x, divisor, m_pythondiv=False), op("FloorMod", x, divisor), op("Mod", x, divisor))
        c.keep(op("Clamp", x, min=-2.5, max=3.5), op("Add", x, op("Divide", np.int32(-7), divisor, m_pythondiv=True)))


def _conversion():
    with Case("convert") as c:
        x, pixels = c.input(8), c.input(data=np.arange(0, 250, 50, dtype=np.uint8))
        c.keep(*(op("Convert", op("Multiply", x, 3.0), destination_type=name) for name in ("i32", "boolean")))
        c.keep(op("Convert", op("Multiply", op("Abs", x), 100.0), destination_type="u8"), op("ConvertLike", pixels, x))
        c.keep(*op("ConvertPromoteTypes", pixels, x, promote_unsafe=True).outputs()[:1])
    with Case("compressed_weights") as c:
        x = c.input(4)
        for dtype in (np.float16, np.int8, np.uint8):
            weights = op("Convert", np.array([1, 20, 100, 7], dtype), destination_type="f32")
            c.keep(op("Multiply", x, op("Multiply", op("Subtract", weights, 3.0), 0.1)))
    with Case("fake_quantize") as c:
        x, lows = c.input(1, 3, 2, 4), np.array([-1.03, -0.51, 0.11]).reshape(1, 3, 1, 1)
        c.keep(op("FakeQuantize", x, lows, lows + 1.77, lows, lows + 1.77, levels=16))
        c.keep(op("FakeQuantize", x, lows, lows + 1.77, 0.0, 255.0, levels=256))
        c.keep(op("Add", x, op("FakeQuantize", c.noise(1, 3, 2, 4), -1.51, 1.51, -1.51, 1.51, levels=255)))
    with Case("colours") as c:
        whole = c.input(data=c.random.integers(256, size=(1, 6, 4, 1)).astype(np.float32))
        luma, chroma = (
            c.input(data=c.random.integers(256, size=s).astype(np.float32)) for s in [(1, 2, 4, 1), (1, 1, 2, 2)]
        )
        c.keep(op("NV12toRGB", whole), op("I420toBGR", whole), op("NV12toBGR", luma, chroma))


def _movement():
    with Case("reshaping") as c:
        x = c.input(2, 1, 3, 4)
        c.keep(op("Reshape", x, [0, -1, 2], special_zero=True), op("Reshape", x, [6, 4], special_zero=False))
        c.keep(op("Squeeze", x), op("Squeeze", x, [-3]), op("Unsqueeze", x, [0, -1]), op("Tile", x, [2, 1]))
        c.keep(op("Transpose", x, [3, 0, 2, 1]), op("Transpose", x, np.zeros(0, int)), op("Tile", x, [2, 1, 1, 1, 1]))
        c.keep(op("Concat", x, x, axis=-2), op("Split", x, -1, num_splits=2), op("VariadicSplit", x, 2, [-1, 1]))
        c.keep(op("Reverse", x, [0, 3], opset=1, mode="index"), op("Roll", x, [1, -5], [2, -1]), op("Roll", x, 2, 3))
        c.keep(op("Reverse", x, [False, False, True, False], opset=1, mode="mask"))
    with Case("broadcast") as c:
        x, row = c.input(3, 1), c.input(3)
        c.keep(op("Broadcast", x, [2, 3, 2], mode="numpy"), op("Broadcast", x, [1, 4], mode="bidirectional"))
        c.keep(
            op("Broadcast", row, [2, 3, 2], [1], mode="explicit"), op("Broadcast", row, [2, 3], opset=1, mode="numpy")
        )
        count = op("Gather", op("ShapeOf", x, opset=1), 0, 0)
        c.keep(
            op("Add", row, op("Range", count, 0, -1, output_type="f32")),
            op("Add", x, op("Range", 0.0, 1.0, 0.3, opset=1)),
        )
        c.keep(op("Add", x, op("Eye", 3, 4, 1, [2], output_type="f32")))
    with Case("slices") as c:
        x = c.input(3, 4, 5)
        c.keep(op("Slice", x, [1, -1], [9, -9], [1, -2], [0, -1]), op("Slice", x, [-9], [2], [1]))
        c.keep(op("SliceScatter", x, c.input(3, 2, 5), [0], [4], [2], [1]))
        masks = dict.fromkeys(
            ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask"), (0, 0, 0)
        )
        shrunk = {"begin_mask": [1, 0, 0], "end_mask": [0, 0, 1], "shrink_axis_mask": [0, 1, 0]}
        c.keep(op("StridedSlice", x, [2, 1, -1], [2, 2, 0], [1, 1, -2], **masks | shrunk))
        grown = {"new_axis_mask": [1, 0, 0], "ellipsis_mask": [0, 1, 0]}
        c.keep(op("StridedSlice", x, [0, 0, 1], [0, 0, 3], [1, 1, 1], **masks | grown))
    with Case("pads") as c:
        x = c.input(3, 4)
        for mode in ("edge", "reflect", "symmetric"):
            c.keep(op("Pad", x, [1, 2], [2, 0], opset=1, pad_mode=mode), op("Pad", x, [-1, 2], [2, -3], pad_mode=mode))
        c.keep(
            op("Pad", x, [1, -1], [0, 2], 1.5, pad_mode="constant"), op("Pad", x, [1, 0], [0, 2], pad_mode="constant")
        )
    with Case("blocks") as c:
        x = c.input(1, 8, 4, 2)
        for mode in ("blocks_first", "depth_first"):
            c.keep(*(op(name, x, mode=mode, block_size=2) for name in ("DepthToSpace", "SpaceToDepth")))
        c.keep(op("ShuffleChannels", x, axis=1, group=2), op("ReorgYolo", x, stride=[2, 2]))
        blocks = op("SpaceToBatch", x, [1, 2, 3, 1], [0, 1, 1, 0], [0, 1, 1, 0])
        c.keep(blocks, op("BatchToSpace", op("Exp", blocks), [1, 2, 3, 1], [0, 0, 1, 0], [0, 1, 0, 0]))
        c.keep(op("SpaceToBatch", x, [1, 1, 2, 2], [0] * 4, [0] * 4))


def _indexing():
    with Case("gather") as c:
        x, places = c.input(2, 3, 4), c.input(data=np.array([[2, -1], [0, 1]], np.int32))
        c.keep(op("Gather", x, places, 1), op("Gather", x, places, -1, batch_dims=1), op("Gather", x, 1, [2], opset=1))
        c.keep(op("Gather", x, places, 1, batch_dims=-1), op("GatherElements", x, c.counts(0, 2, (2, 2, 4)), axis=1))
        rows = c.counts(0, 3, (2, 3, 1))
        c.keep(op("GatherND", x, rows, batch_dims=2), op("GatherND", x, rows, opset=5, batch_dims=2))
        c.keep(op("OneHot", places, 3, 2.0, -1.0, axis=1), op("OneHot", places, 3, 1.0, 0.0, opset=1, axis=-1))
        c.keep(op("ReverseSequence", x, [4, 2], batch_axis=0, seq_axis=2))
        c.keep(op("EmbeddingBagPackedSum", x, [[0, 1], [1, 1]], c.noise(2, 2)))
        points = c.input(data=np.float32([0, 1, 1.5, 3]))
        for right in (True, False):
            c.keep(op("Bucketize", points, [0.0, 1.5], output_type="i32", with_right_bound=right))
    with Case("scatter") as c:
        x = c.input(3, 4)
        c.keep(op("ScatterUpdate", x, [[3], [0]], c.input(3, 2, 1), 1), op("ScatterUpdate", x, [1], c.input(1, 4), [0]))
        for reduction in ("sum", "prod", "min", "max", "mean"):
            c.keep(op("ScatterElementsUpdate", x, [[0, 0], [1, -1]], c.input(2, 2), 1, reduction=reduction))
        for reduction in ("none", "sub", "max"):
            c.keep(op("ScatterNDUpdate", x, [[2], [0]], c.input(2, 4), reduction=reduction))


def _reduction():
    with Case("reductions") as c:
        x = c.input(2, 3, 4)
        for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2"):
            c.keep(op(f"Reduce{name}", x, [0, -1], keep_dims=c.pick(True, False)))
        c.keep(*(op(f"ReduceLogical{name}", op("Greater", x, 0.0), 1) for name in ("And", "Or")))
        c.keep(op("Softmax", x, axis=-2), op("Softmax", x, opset=1, axis=0), op("LogSoftmax", x, axis=1))
        c.keep(op("CumSum", x, 2, exclusive=True, reverse=True), op("CumSum", x, 0))
    with Case("top_k") as c:
        x = c.input(data=c.random.permutation(24).reshape(2, 6, 2).astype(np.float32))
        c.keep(op("TopK", x, 3, axis=1, mode="max", sort="value"), op("TopK", x, 4, axis=-2, mode="min", sort="index"))
        c.keep(op("TopK", x, 1, opset=1, axis=0, mode="max", sort="none"))
    with Case("products") as c:
        x, vector = c.input(2, 3, 4), c.input(4)
        c.keep(op("MatMul", x, c.noise(5, 4), transpose_b=True), op("MatMul", x, c.input(3, 2), transpose_a=True))
        c.keep(op("MatMul", x, vector, transpose_b=True), op("Einsum", x, vector, equation="abc,c->ba"))
        key, value = c.input(2, 5, 4), c.input(2, 5, 2)
        attend = lambda *rest, causal=False: op("ScaledDotProductAttention", x, key, value, *rest, causal=causal)  # noqa: E731
        c.keep(attend(), attend(causal=True), attend(c.noise(3, 5), 0.3), attend(np.tri(3, 5, 1, bool)))


def _normalization():
    with Case("normalization") as c:
        x, vectors = c.input(2, 4, 3, 3), [c.noise(4) for _ in range(3)]
        c.keep(op("BatchNormInference", x, *vectors, np.abs(c.noise(4)), epsilon=0.1), op("GRN", x, bias=0.5))
        c.keep(op("GroupNormalization", x, *vectors[:2], num_groups=2, epsilon=0.1))
        for flag in (True, False):
            c.keep(op("MVN", x, opset=2, eps=0.3, across_channels=flag, normalize_variance=True, reduction_axes=[]))
            c.keep(op("MVN", x, [-1, 2], eps=0.3, normalize_variance=flag, eps_mode="OUTSIDE_SQRT"))
        c.keep(op("MVN", x, [1], eps=0.3, normalize_variance=True, eps_mode="INSIDE_SQRT"))
        c.keep(*(op("NormalizeL2", x, [1], eps=eps, eps_mode=mode) for mode in ("add", "max") for eps in (4.0, 1e-12)))
        c.keep(*(op("LRN", x, axes, alpha=0.5, beta=0.75, bias=2.0, size=3) for axes in ([1], [2, 3])))


def _spectra():
    with Case("spectra") as c:
        x, real = c.input(2, 3, 4, 2), c.input(2, 16)
        c.keep(op("DFT", x, [1, 2]), op("IDFT", x, [-1], [6]), op("RDFT", real, [0, 1]), op("RDFT", real, [1], [10]))
        c.keep(op("IRDFT", op("RDFT", op("Exp", real), [0, 1]), [0, 1]))
        c.keep(*(op("STFT", real, c.noise(5), 8, 4, transpose_frames=flag) for flag in (True, False)))
