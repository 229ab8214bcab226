"""TFLite models: the reference graphs of TensorFlow converted, one network in every quantisation, and single ops."""

import re

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert_phase import ConverterError

from tests.compiler.frontends.tensorflow.references import CASES, tensors
from tools.format_references.recording import record, uniform

layers, OpsSet = tf.keras.layers, tf.lite.OpsSet
# The converter aborts on TensorFlow 1's control flow and on fused ops, which it never meets in practice.
_SKIPPED = ("_v1", "fused_", "lstm_loop", "channels_first", "joined_lists", "dropout")


def record_lite(name, content, given):
    """`given` has an array for each input, in the model's order. Quantised results are recorded as real numbers."""
    resolver = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = tf.lite.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    keys = {}
    if interpreter.get_signature_list():
        runner = interpreter.get_signature_runner()
        keys = {port["index"]: key for key, port in (runner.get_input_details() | runner.get_output_details()).items()}
        del runner
    interpreter.allocate_tensors()
    inputs, outputs = {}, {}
    for port, array in zip(interpreter.get_input_details(), given, strict=True):
        interpreter.set_tensor(port["index"], array.astype(port["dtype"]))
        inputs[keys.get(port["index"], port["name"])] = array.astype(port["dtype"])
    interpreter.invoke()
    for port in interpreter.get_output_details():
        value, (scale, zero) = interpreter.get_tensor(port["index"]), port["quantization"]
        outputs[keys.get(port["index"], port["name"])] = (value - np.float32(zero)) * scale if scale else value
    record(name, lambda folder: (folder / "model.tflite").write_bytes(content), inputs, outputs)


def converted_graphs():
    for name, case in CASES.items():
        if any(word in name for word in _SKIPPED):
            continue
        inputs, outputs = tensors(case, "in:"), tensors(case, "out:")
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            try:
                tf.import_graph_def(tf.compat.v1.GraphDef.FromString(case["graph"].tobytes()), name="")
                ports = [
                    [graph.get_tensor_by_name(x if ":" in x else f"{x}:0") for x in side] for side in (inputs, outputs)
                ]
                converter = tf.compat.v1.lite.TFLiteConverter(session.graph_def, *ports)
                converter.target_spec.supported_ops = [OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS]
                record_lite(name, converter.convert(), inputs.values())
            except (ConverterError, RuntimeError, ValueError, TypeError) as error:
                print(f"left out {name}: {str(error)[-100:]}")


def seeded(model, keep=1.0):
    model.set_weights([uniform(*w.shape) / 2 * (uniform(*w.shape, low=0) <= keep) for w in model.get_weights()])
    return model


def network():
    image = tf.keras.Input((8, 9, 3), batch_size=1, name="image")
    x = layers.Conv2D(16, 3, 2, "same", activation="relu6")(image)
    x = layers.Add()([x, layers.DepthwiseConv2D(3, padding="same", activation="relu")(x)])
    x = layers.Concatenate()([layers.MaxPooling2D(2, 1, "same")(x), layers.Conv2D(8, 3, padding="same")(x)])
    features = layers.Conv2DTranspose(2, 2, 2, name="features")(x)
    scores = layers.Dense(48, "sigmoid", name="scores")(layers.GlobalAveragePooling2D()(x))
    return tf.keras.Model(image, [features, scores])


def quantized():
    model, x = seeded(network()), uniform(1, 8, 9, 3)
    codes = np.round(x * 127)

    def convert(name, given, calibrated=False, **settings):
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = (lambda: ([x], [-x], [x[:, ::-1]])) if calibrated else None
        for key, value in settings.items():
            setattr(converter.target_spec if key.startswith("supported") else converter, key, value)
        record_lite(name, converter.convert(), [given])

    convert("weights_fp16", x, supported_types=[tf.float16])
    convert("quantized_dynamic_range", x)
    convert("quantized_float_ports", x, True)
    convert("quantized_int8", codes, True, inference_input_type=tf.int8, inference_output_type=tf.int8)
    convert("quantized_uint8", codes + 128, True, inference_input_type=tf.uint8, inference_output_type=tf.uint8)
    wide = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    convert("quantized_int16", x, True, supported_ops=[wide])
    seeded(model, keep=0.1)
    convert("weights_sparse", x, optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY])
    model = tf.keras.Sequential([tf.keras.Input([32], batch_size=1), layers.Dense(8)])
    model.set_weights([uniform(32, 8) * (uniform(8, 8) > 0.7).repeat(4, 0), uniform(8)])
    convert("weights_sparse_blocks", uniform(1, 32), optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY])


def functions():
    def convert(name, function, *given):
        concrete = tf.function(function, autograph=False).get_concrete_function(
            *map(tf.TensorSpec.from_tensor, map(tf.constant, given))
        )
        record_lite(name, tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module()).convert(), given)

    x, ids = uniform(4, 3), [2, 0, 2, 1]
    convert(
        "fused_patterns",
        lambda x: [tf.nn.gelu(x, True), x * tf.nn.relu6(x + 3) * (1 / 6), tf.nn.l2_normalize(x, -1)],
        x,
    )
    convert(
        "clips",
        lambda x: [tf.maximum(tf.minimum(x * 2, 1.0), -1.0), tf.nn.relu(x), tf.nn.relu6(x), tf.nn.leaky_relu(x)],
        x,
    )
    convert("diagonal", lambda x: tf.linalg.set_diag(x, x[:, 0]), uniform(2, 3, 3))
    segments = (tf.math.unsorted_segment_sum, tf.math.unsorted_segment_max, tf.math.unsorted_segment_min)
    convert("segments", lambda x: [f(x, ids, 3) for f in (*segments, tf.math.unsorted_segment_prod)], x)
    convert("sorted_segments", lambda x: tf.math.segment_sum(x, [0, 0, 1, 2]), x)
    convert(
        "spectrum", lambda x: [f(tf.signal.rfft(x, [8])) for f in (tf.abs, tf.math.real, tf.math.imag)], uniform(2, 8)
    )
    convert("branch_on_data", lambda x: [tf.cond(x[0, 0] * s > 0, lambda: x * 2, lambda: x + 1) for s in (1, -1)], x)
    corners = uniform(12, 2, low=0)
    boxes, scores = np.hstack([corners, corners + 0.5]), np.arange(12, dtype=np.float32) * 5 % 12 / 16
    suppress = tf.raw_ops.NonMaxSuppressionV4
    options = {"max_output_size": 10, "iou_threshold": 0.3, "score_threshold": 0.1, "pad_to_max_output_size": True}
    convert("suppression", lambda x: [*suppress(boxes=x[:, :4], scores=x[:, 4], **options)], np.c_[boxes, scores])
    soft = tf.raw_ops.NonMaxSuppressionV5
    convert(
        "suppression_v5",
        lambda x: [*soft(boxes=x[:, :4], scores=x[:, 4], soft_nms_sigma=0.0, **options)],
        np.c_[boxes, scores],
    )
    for name, layer in {
        "lstm": layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
        "gru": layers.GRU(3, return_sequences=True),
    }.items():
        model = seeded(tf.keras.Sequential([tf.keras.Input((4, 2), batch_size=1), layer]))
        record_lite(f"sequence_{name}", tf.lite.TFLiteConverter.from_keras_model(model).convert(), [uniform(1, 4, 2)])


def single_op(name, op_type, operands, options=None, results=1, **settings):
    """The first operand is the input. Another is a constant, None, or the shape of a state."""
    model, graph, op, code = schema.ModelT(), schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, op_type)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    model.version, model.subgraphs, model.operatorCodes, model.buffers = 3, [graph], [code], [schema.BufferT()]
    graph.tensors, graph.operators, graph.inputs = [], [op], [0]

    def add(operand):
        tensor = schema.TensorT()
        tensor.name, tensor.isVariable = f"t{len(graph.tensors)}", isinstance(operand, tuple)
        tensor.shape = list(operand) if tensor.isVariable else list(np.shape(operand))
        if isinstance(operand, np.ndarray):
            tensor.type = getattr(schema.TensorType, operand.dtype.name.upper())
        if isinstance(operand, np.ndarray) and graph.tensors:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(operand.tobytes(), np.uint8)
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    op.inputs = [-1 if operand is None else add(operand) for operand in operands]
    op.outputs = graph.outputs = [add(0) for _ in range(results)]
    if options:
        op.builtinOptionsType, op.builtinOptions = (
            getattr(schema.BuiltinOptions, options),
            getattr(schema, f"{options}T")(),
        )
        vars(op.builtinOptions).update(settings)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    record_lite(f"op_{name}", bytes(builder.Output()), operands[:1])


def lstm_parameters(outputs=4, coupled=False):
    """With 4 cells, peepholes, and a projection if there are fewer outputs."""

    def gates(count, *shape):
        return [None if coupled else uniform(*shape), *(uniform(*shape) for _ in range(count - 1))]

    projection = [uniform(outputs, 4), uniform(outputs)] if outputs < 4 else [None, None]
    return [*gates(4, 4, 2), *gates(4, 4, outputs), *gates(3, 4), *gates(4, 4), *projection]


def single_ops():
    """What no converter of today writes, but older files hold."""
    image, steps, ints = uniform(1, 5, 6, 2), uniform(2, 3, 2), lambda *items: np.array(items, np.int32)
    window = {"strideW": 2, "strideH": 1, "filterWidth": 3, "filterHeight": 2}
    single_op("l2_pool", "L2_POOL_2D", [image], "Pool2DOptions", **window)
    single_op("pool_clipped", "AVERAGE_POOL_2D", [image * 4], "Pool2DOptions", fusedActivationFunction=2, **window)
    single_op("softmax_beta", "SOFTMAX", [image], "SoftmaxOptions", beta=0.3)
    single_op("reshape_by_option", "RESHAPE", [image], "ReshapeOptions", newShape=[3, -1])
    for op_type in ("CEIL", "COS", "SIN", "ROUND", "SIGN", "SQUARE", "HARD_SWISH", "RELU_N1_TO_1", "L2_NORMALIZATION"):
        single_op(op_type.lower(), op_type, [steps * 4], *["L2NormOptions"] * op_type.startswith("L2"))
    single_op("sqrt", "SQRT", [steps + 1])
    for op_type in ("ATAN2", "MAXIMUM", "ADD_N"):
        single_op(op_type.lower(), op_type, [steps, uniform(2, 3, 2)])
    single_op("squeeze", "SQUEEZE", [image], "SqueezeOptions", squeezeDims=[0])
    single_op("reduce_min", "REDUCE_MIN", [image, ints(1, -1)], "ReducerOptions", keepDims=True)
    single_op("reverse_sequence", "REVERSE_SEQUENCE", [steps, ints(2, 3)], "ReverseSequenceOptions", seqDim=1)
    single_op("embedding_lookup", "EMBEDDING_LOOKUP", [ints(1, 0, 1), steps])
    for op_type in ("ResizeBilinear", "ResizeNearestNeighbor"):
        builtin = re.sub(r"(?<=.)(?=[A-Z])", "_", op_type).upper()
        for flag in ("alignCorners", "halfPixelCenters", "neither"):
            single_op(f"{builtin.lower()}_{flag}", builtin, [image, ints(8, 4)], f"{op_type}Options", **{flag: True})
    single_op("relu_0_to_1", "RELU_0_TO_1", [image * 2])
    single_op("gelu", "GELU", [image * 2], "GeluOptions")
    single_op("fake_quant", "FAKE_QUANT", [image], "FakeQuantOptions", min=-0.7, max=0.9, numBits=4)
    single_op("update_slice", "DYNAMIC_UPDATE_SLICE", [image, uniform(1, 2, 3, 2), ints(0, 1, 5, 0)])
    single_op("dilate", "DILATE", [steps, ints(1, 2, 3), np.array(0.5, np.float32)])
    single_op(
        "slice_offset",
        "STRIDED_SLICE",
        [steps, ints(1, 1, 0), ints(1, 2, 1), ints(1, 1, 1)],
        "StridedSliceOptions",
        offset=True,
    )
    tanh = {"fusedActivationFunction": 4, "timeMajor": False}

    def rnn():
        return [uniform(4, 2), uniform(4, 4), uniform(4), (2, 4)]

    single_op("rnn", "UNIDIRECTIONAL_SEQUENCE_RNN", [steps, *rnn()], "SequenceRNNOptions", **tanh)
    both = [steps, *rnn(), *rnn(), None, None, None]
    single_op("rnn_both_ways", "BIDIRECTIONAL_SEQUENCE_RNN", both, "BidirectionalSequenceRNNOptions", 2, **tanh)
    lstm = "UNIDIRECTIONAL_SEQUENCE_LSTM", [steps, *lstm_parameters(3, coupled=True), (2, 3), (2, 4)]
    single_op("lstm_projected", *lstm, "UnidirectionalSequenceLSTMOptions", cellClip=0.4, projClip=0.6, **tanh)
    both = [steps, *lstm_parameters(), *lstm_parameters(), *[(3, 4)] * 4, *[None] * 9]
    merged = {"fusedActivationFunction": 4, "timeMajor": True, "mergeOutputs": True}
    single_op("lstm_both_ways", "BIDIRECTIONAL_SEQUENCE_LSTM", both, "BidirectionalSequenceLSTMOptions", **merged)


def record_all():
    single_ops()
    quantized()
    functions()
    converted_graphs()
