"""SavedModels of TensorFlow 1 and 2."""

import tensorflow as tf

from tools.format_references.checkpoint_models import network, trained
from tools.format_references.recording import record, uniform


def version_1(name, as_text):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, y = network(resource=False)
        trained(session)
        given = uniform(1, 5, 6, 2)

        def save(folder):
            builder = v1.saved_model.Builder(str(folder))
            builder.add_meta_graph_and_variables(session, ["train"])
            signature = v1.saved_model.predict_signature_def({"image:0": x}, {"input": y, "twin": y})
            builder.add_meta_graph(["serve"], {"predict": signature}, strip_default_attrs=True)
            builder.save(as_text)

        result = session.run(y, {x: given})
        record(name, save, {"image:0": given}, {"input": result, "twin": result})


def keras_model():
    layers, image, steps = (
        tf.keras.layers,
        tf.keras.Input((5, 6, 2), name="image"),
        tf.keras.Input((3, 2), name="steps"),
    )
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, activation="relu", name="conv")(image))
    model = tf.keras.Model([image, steps], [layers.Dropout(0.5, name="maps")(x), layers.GRU(2, name="summary")(steps)])
    model.set_weights([uniform(*w.shape, low=0.2 if w.ndim == 1 else -1) for w in model.get_weights()])
    given = {"image": uniform(1, 5, 6, 2), "steps": uniform(1, 3, 2)}
    record(
        "keras", lambda folder: model.export(str(folder)), given, {f"output_{i}": y for i, y in enumerate(model(given))}
    )


def module(name, **functions):
    root, x = tf.Module(), uniform(2)
    root.gain, root.offset = tf.Variable(uniform(2)), tf.Variable(uniform(2))
    spec = [tf.TensorSpec([2], name="x")]
    signatures = {
        key: tf.function(lambda x, f=f: {"y": f(root, x)}, spec, autograph=False).get_concrete_function()
        for key, f in functions.items()
    }
    last = list(signatures.values())[-1]
    record(name, lambda folder: tf.saved_model.save(root, str(folder), signatures), {"x": x}, last(tf.constant(x)))


def record_all():
    version_1("version_1", as_text=False)
    version_1("version_1_text", as_text=True)
    keras_model()
    module("default_of_two", other=lambda m, x: x + m.gain, serving_default=lambda m, x: x * m.gain + m.offset)
    module("no_default", add=lambda m, x: x + m.offset, scale=lambda m, x: x * m.gain)
    module("stateful", serving_default=lambda m, x: (m.offset.assign_add(x), x * m.offset)[1])
