"""Train a small CNN to tell circles, squares and triangles apart, and write classifier.pb and circle.png.

Needs TensorFlow 2.15 and Pillow, which ncc itself does not. The graph takes `image`, 1x64x64x3 in 0..255, and gives
`scores`, one probability for each of CLASSES. The last lines show how to freeze any Keras model.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

HERE = Path(__file__).resolve().parent
CLASSES = ("circle", "square", "triangle")
SIZE = 64


def draw(shape, centre, radius, angle, ink, paper):
    """Draw at twice the size and shrink, which smooths the edges."""
    picture = Image.new("RGB", (2 * SIZE, 2 * SIZE), paper)
    pen, circle = ImageDraw.Draw(picture), (2 * centre[0], 2 * centre[1], 2 * radius)
    pen.regular_polygon(circle, {"circle": 64, "square": 4, "triangle": 3}[shape], rotation=angle, fill=ink)
    return picture.reduce(2)


def random_pictures(rng, count):
    labels = rng.integers(len(CLASSES), size=count)
    pictures = []
    for label in labels:
        radius = rng.uniform(12, 28)
        centre = rng.uniform(radius, SIZE - radius, 2).tolist()
        ink, paper = (tuple(colour) for colour in rng.permutation(rng.integers([[0], [150]], [[105], [256]], (2, 3))))
        pictures.append(np.asarray(draw(CLASSES[label], centre, radius, rng.uniform(0, 360), ink, paper)))
    return np.stack(pictures).astype(np.float32), labels


def build_model():
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Input((SIZE, SIZE, 3)), layers.Rescaling(1 / 128, -1)])
    for filters, stride in ((8, 2), (16, 2), (24, 2), (32, 1)):
        model.add(layers.Conv2D(filters, 3, stride, padding="same", use_bias=False))
        model.add(layers.BatchNormalization(momentum=0.9))
        model.add(layers.ReLU())
    model.add(layers.GlobalMaxPooling2D())
    model.add(layers.Dense(len(CLASSES), activation="softmax"))
    return model


def main():
    tf.keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    epochs, (pictures, labels) = 8, random_pictures(rng, 6400)
    model = build_model()
    rate = tf.keras.optimizers.schedules.CosineDecay(0.01, epochs * len(labels) // 32)
    model.compile(tf.keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", ["accuracy"])
    model.fit(pictures, labels, batch_size=32, epochs=epochs, verbose=2)
    print(f"accuracy on 1000 new pictures: {model.evaluate(*random_pictures(rng, 1000), verbose=0)[1]:.1%}")
    draw("circle", (32, 32), 20, 0, (20, 60, 100), (250, 240, 220)).save(HERE / "circle.png")

    function = tf.function(lambda image: model(image, training=False))
    concrete = function.get_concrete_function(tf.TensorSpec((1, SIZE, SIZE, 3), tf.float32, "image"))
    graph_def = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    next(node for node in graph_def.node if node.name == "Identity").name = "scores"
    (HERE / "classifier.pb").write_bytes(graph_def.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
