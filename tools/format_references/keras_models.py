"""Keras models in both containers, written by whichever of Keras 2 and 3 is installed."""

import keras
import numpy as np
from keras import layers as L

from tools.format_references.recording import record, uniform

IS_3 = keras.__version__.startswith("3")
ARCHIVE = f"references_{keras.__version__[0]}.npz"


def as_array(tensor):
    return keras.ops.convert_to_numpy(tensor) if IS_3 else tensor.numpy()


def record_model(name, model, given, suffixes=("h5", "keras")):
    model.set_weights(
        [
            (uniform(*w.shape, low=0.2) if w.ndim <= 1 else uniform(*w.shape) / 2).astype(w.dtype)
            for w in model.get_weights()
        ]
    )
    for layer in model.layers:
        if isinstance(layer, L.Normalization):
            layer.finalize_state()  # as loading does
    results = model(given if len(given) > 1 else given[0], training=False)
    results = results if isinstance(results, list) else [results]
    inputs, outputs = ([x._keras_history[0].name for x in side] for side in (model.inputs, model.outputs))
    outputs = [
        f"{layer}_{outputs[:i].count(layer)}" if layer in outputs[:i] else layer for i, layer in enumerate(outputs)
    ]
    for suffix in suffixes:
        ports = dict(zip(inputs, given)), dict(zip(outputs, map(as_array, results), strict=True))
        record(f"{name}_{suffix}", lambda folder, suffix=suffix: model.save(folder / f"model.{suffix}"), *ports)


def case(name, build, *given, suffixes=("h5", "keras")):
    """`build` returns a list of results, or of layers to call on the first input."""
    keras.backend.clear_session()
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name, name=f"x{index}") for index, x in enumerate(given)]
    outputs = [item(inputs[0]) if isinstance(item, L.Layer) else item for item in build(*inputs)]
    record_model(name, keras.Model(inputs if len(inputs) > 1 else inputs[0], outputs), list(given), suffixes)


def convolutions(x):
    return [
        L.Conv2D(4, (3, 2), (2, 1), "same", activation="relu"),
        L.Conv2D(4, 2, dilation_rate=2, groups=2, use_bias=False),
        L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2),
        L.SeparableConv2D(3, 3, padding="same", depth_multiplier=2, activation=L.LeakyReLU(0.1)),
        L.Conv2DTranspose(2, 3, 2, "same"),
        L.Conv2DTranspose(2, (4, 1), (3, 2)),
        L.Conv2DTranspose(2, 3, 2, "same", output_padding=(1, 0)),
        L.Conv2DTranspose(2, 3, 2, output_padding=1),
        *([] if IS_3 else [L.Conv2DTranspose(2, 3, dilation_rate=2)]),  # which Keras 3 cannot run on a CPU
    ]


def pictures(x):
    return [
        *(pool(3, 2, "same") for pool in (L.MaxPooling2D, L.AveragePooling2D)),
        L.MaxPooling2D(),
        L.GlobalAveragePooling2D(keepdims=True),
        L.GlobalMaxPooling2D(data_format="channels_first"),
        L.ZeroPadding2D(((0, 1), (2, 0))),
        L.Cropping2D((1, 2)),
        L.ZeroPadding2D(1, "channels_first"),
        *(L.UpSampling2D((2, 3), interpolation=method) for method in ("nearest", "bilinear")),
        L.UpSampling2D(data_format="channels_first"),
        *(L.Resizing(4, 9, method) for method in ("bilinear", "bicubic", "lanczos3", "nearest")),
        L.Resizing(4, 3, crop_to_aspect_ratio=True),
        L.CenterCrop(2, 3),
        L.Rescaling(0.5, -1),
        L.RandomFlip(),
        L.SpatialDropout2D(0.5),
        L.Flatten("channels_first"),
        L.Permute((2, 3, 1)),
        L.Reshape((-1, 3)),
    ]


def other_ranks(x, volume):
    ones = [L.Conv1D(2, 2, padding="causal", dilation_rate=2), L.Conv1DTranspose(2, 3, 2), L.SeparableConv1D(2, 3)]
    ones += [L.DepthwiseConv1D(2), L.AveragePooling1D(2), L.GlobalAveragePooling1D(), L.UpSampling1D(3)]
    threes = [L.Conv3D(2, 2), L.Conv3DTranspose(2, 2, 2), L.MaxPooling3D(), L.UpSampling3D((1, 2, 3)), L.Cropping3D(1)]
    return [*ones, L.ZeroPadding1D((1, 2)), L.Cropping1D(), *(layer(volume) for layer in threes)]


def activations(x):
    names = "sigmoid tanh softplus softsign gelu mish swish softmax exponential elu selu hard_sigmoid"
    names += " relu6 leaky_relu hard_swish log_softmax celu hard_tanh log_sigmoid tanh_shrink" * IS_3
    relus = [
        L.ReLU(),
        L.ReLU(2.0),
        L.ReLU(2.0, 0.1),
        L.ReLU(2.0, 0.1, 0.5),
        L.LeakyReLU(),
        L.ELU(0.5),
        L.PReLU(shared_axes=[1]),
    ]
    return [*map(L.Activation, names.split()), *relus, L.Softmax(1), L.Softmax([1, 2])]


def normalizations(x):
    return [
        L.BatchNormalization(),
        L.BatchNormalization(axis=1, scale=False),
        L.BatchNormalization(center=False),
        L.LayerNormalization(),
        L.LayerNormalization(axis=[1, 3], center=False),
        L.GroupNormalization(2),
        L.UnitNormalization(),
        L.Normalization(),
        L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1], invert=True),
        L.Normalization(axis=None, mean=0.5, variance=2),
        *([L.RMSNormalization()] if IS_3 else []),
    ]


def merges(x, y, ids):
    row = L.GlobalMaxPooling1D()(y)
    joined = [merge()([x, y]) for merge in (L.Subtract, L.Maximum, L.Minimum, L.Concatenate)]
    dots = [L.Dot(2)([x, y]), L.Dot(1, normalize=True)([row, row]), L.Dot((2, 1))([x, row])]
    dense = [L.Dense(2), L.EinsumDense("abc,cde->abde", (None, 2, 3), "tanh", "d"), L.Embedding(5, 2)(ids)]
    return [*joined, *dots, *dense, L.Average()([x, y, x]), L.Multiply()([x, row]), L.RepeatVector(2)(row)]


def recurrent(x, frames):
    output, *states = L.LSTM(2, return_state=True)(x)
    return [
        output,
        L.LSTM(2, return_sequences=True, go_backwards=True, use_bias=False)(x, initial_state=states),
        L.GRU(2),
        L.GRU(2, reset_after=False, recurrent_activation="hard_sigmoid"),
        L.SimpleRNN(2, return_sequences=True),
        L.RNN(L.GRUCell(2)),
        L.Bidirectional(L.LSTM(2, return_sequences=True)),
        *L.Bidirectional(L.GRU(2, return_state=True), merge_mode="ave")(x),
        L.TimeDistributed(L.Dense(2)),
        L.TimeDistributed(keras.Sequential([keras.Input(frames.shape[2:]), L.Conv2D(2, 2), L.Flatten()]))(frames),
        L.ConvLSTM2D(2, 2, return_sequences=True)(frames),
    ]


def attention(x, y):
    return [
        L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        *L.MultiHeadAttention(2, 3, 2, use_bias=False, output_shape=5)(x, y, y, return_attention_scores=True),
        L.Attention(use_scale=True)([x, y]),
        L.AdditiveAttention()([x, y, y]),
    ]


def nested(x):
    """Frozen layers, which an .h5 file stores last, in a model that is called twice inside another."""
    block = keras.Sequential(
        [keras.Input((4,)), L.Dense(4, trainable=False), L.BatchNormalization(), L.Dense(4)], name="block"
    )
    first, second = keras.Input((4,)), keras.Input((4,))
    shared = L.Dense(4, name="dense_1_shared")
    inner = keras.Model([first, second], [block(block(first)), L.Add()([shared(first), shared(second)])], name="inner")
    deferred = keras.Sequential([L.Dense(4, name="head"), L.BatchNormalization()], name="deferred")
    left, right = inner([x, L.Dense(4, name="stem")(x)], training=False)
    return [deferred(right), left]


def functions(x):
    common = [2 - x, x / 4 + x * x, -x[:, 1:, ::2], x[:, :, 0], abs(x) ** 2, x[:, None] * np.arange(4, dtype="f")]
    if IS_3:
        f = keras.ops
        own = [
            f.mean(x, 1, True),
            f.concatenate([x, x], -1),
            *f.split(x, [1], 2),
            f.relu(x),
            f.matmul(x, f.transpose(x, (0, 2, 1))),
        ]
        own += [f.reshape(x, (-1, 6, 2)), f.max(x, (1, 2))]
    else:
        import tensorflow as f

        own = [
            f.reduce_mean(x, 1, True),
            f.concat([x, x], -1),
            *f.split(x, [1, -1], 2),
            f.nn.relu6(x),
            f.matmul(x, x, transpose_b=True),
        ]
        own += [
            f.reshape(x, (f.shape(x)[0], 6, 2)),
            f.math.l2_normalize(x, -1),
            f.nn.swish(x),
            f.clip_by_value(x, -0.5, 0.5),
        ]
        own += [f.image.resize(x[:, :, :, None], (4, 5)), f.nn.depth_to_space(x[:, None], 2)]
    both = [
        f.where(x > 0, x, 0.5),
        f.cast(f.argmax(x, 1), "float32"),
        f.squeeze(f.expand_dims(x, 1), 1),
        f.stack([x, x], 1),
    ]
    return [*common, *own, *both, f.pad(x, [[0, 0], [1, 0], [1, 2]], "reflect"), f.tile(x, [1, 2, 1]), f.exp(x)]


def record_all():
    image, steps = uniform(1, 5, 6, 4), uniform(1, 3, 4)
    case("convolutions", convolutions, image)
    case("pictures", pictures, image, suffixes=["keras"])
    case("other_ranks", other_ranks, uniform(1, 5, 2), uniform(1, 3, 4, 4, 2), suffixes=["h5"])
    case("activations", activations, steps * 4, suffixes=["h5"])
    case("normalizations", normalizations, image)
    case("merges", merges, steps, uniform(1, 3, 4), np.int32([[4, 0, 2]]))
    case("recurrent", recurrent, steps, uniform(1, 2, 3, 3, 2))
    case("attention", attention, steps, uniform(1, 2, 4))
    case("nested", nested, uniform(1, 4))
    case("functions", functions, steps)
    keras.backend.clear_session()
    stack = [keras.Input((5, 6, 4), name="image"), L.Conv2D(2, 3, name="conv"), L.Flatten(), L.Dense(3, name="scores")]
    model = keras.Sequential(stack)
    record_model("sequential", model, [image])

    def save_apart(folder):
        (folder / "model.json").write_text(model.to_json())
        model.save_weights(folder / ("model.weights.h5" if IS_3 else "model.h5"))

    record("json", save_apart, {"image": image}, {"scores": as_array(model(image))})
