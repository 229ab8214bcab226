"""The TensorFlow networks that are built here."""

from tools.make_zoo.freezing import freeze_keras, freeze_layers
from tools.make_zoo.pictures import photos
from tools.make_zoo.recording import tensorflow
from tools.make_zoo.weights import CENTRE


def keras_application(out, name, application, size):
    model = getattr(tensorflow().keras.applications, application)(weights=None, input_shape=(size, size, 3))
    freeze_keras(out, name, model, photos(size) / 127.5 - 1)


def mobilenet_v1(out):
    keras_application(out, "mobilenet_v1", "MobileNet", 224)


def mobilenet_v2(out):
    keras_application(out, "mobilenet_v2", "MobileNetV2", 224)


def inception_v3(out):
    keras_application(out, "inception_v3", "InceptionV3", 299)


def tiny_yolo_v3(out):
    def network(tf, layers, x):
        def block(x, channels, size):
            return tf.nn.leaky_relu(layers.conv_bn(x, channels, size), 0.1)

        for channels in (16, 32, 64, 128):
            x = layers.pool(block(x, channels, 3))
        fine = block(x, 256, 3)
        x = layers.pool(block(layers.pool(fine), 512, 3), stride=1)
        neck = block(block(x, 1024, 3), 256, 1)
        large = layers.conv(block(neck, 512, 3), 255, 1, centre=0)
        x = tf.compat.v1.image.resize_nearest_neighbor(block(neck, 128, 1), (26, 26))
        small = layers.conv(block(tf.concat([x, fine], 3), 256, 3), 255, 1, centre=0)
        return {"grid_13": large, "grid_26": small}

    freeze_layers(out, "tiny_yolo_v3", network, photos(416) / 255, [None, 416, 416, 3])


def unet(out):
    """A U-Net made of what mvNCCompile refused: Elu, AddN, PlaceholderWithDefault, home-made upsampling."""

    def network(tf, layers, x):
        def block(x, channels):
            return tf.nn.elu(layers.conv(tf.nn.elu(layers.conv(x, channels, 3)), channels, 3))

        def by_concat(x):
            n, h, w, c = x.shape
            x = tf.reshape(x, [n, h * w, 1, c])
            x = tf.reshape(tf.concat([x, x], 2), [n, h, 2 * w, c])
            return tf.reshape(tf.concat([x, x], 2), [n, 2 * h, 2 * w, c])

        def by_pad(x):
            def twice(x):
                size, none = x.shape[2], [0, 0]
                return tf.pad(x, [none, none, [0, size], none]) + tf.pad(x, [none, none, [size, 0], none])

            n, h, w, c = x.shape
            x = twice(tf.reshape(x, [n, h * w, 1, c]))
            return tf.reshape(twice(tf.reshape(x, [n, h, 2 * w, c])), [n, 2 * h, 2 * w, c])

        skips = []
        for channels in (16, 32, 64):
            skips.append(block(x, channels))
            x = layers.pool(skips[-1])
        x = tf.nn.elu(tf.add_n([layers.conv(x, 128, size, centre=CENTRE / 3) for size in (1, 3, 5)]))
        x *= 1.0 if tf.executing_eagerly() else tf.compat.v1.placeholder_with_default(1.0, [], "keep_prob")
        for upsample, channels in ((by_pad, 64), (by_concat, 32), (lambda x: layers.deconv(x, 16), 16)):
            x = block(tf.concat([upsample(x), skips.pop()], 3), channels)
        return {"mask": tf.sigmoid(layers.conv(x, 1, 1, centre=0))}

    freeze_layers(out, "unet", network, photos(256) / 255)


def yolo_v1(out):
    """The 24 convolutions and two dense layers of YOLO v1, with two classes: a 7 x 7 x 12 head."""
    plan = [(64, 7, 2), "pool", (192, 3), "pool", (128, 1), (256, 3), (256, 1), (512, 3), "pool"]
    plan += [(256, 1), (512, 3)] * 4 + [(512, 1), (1024, 3), "pool"] + [(512, 1), (1024, 3)] * 2
    plan += [(1024, 3), (1024, 3, 2), (1024, 3), (1024, 3)]

    def network(tf, layers, x):
        def leaky(x):
            return tf.maximum(0.1 * x, x)

        for step in plan:
            if step == "pool":
                x = layers.pool(x)
            else:
                margin = [step[1] // 2] * 2
                x = leaky(layers.conv(tf.pad(x, [[0, 0], margin, margin, [0, 0]]), *step, padding="VALID"))
        x = leaky(layers.dense(tf.reshape(tf.transpose(x, [0, 3, 1, 2]), [-1, 7 * 7 * 1024]), 4096))
        return {"output": tf.reshape(layers.dense(x, 7 * 7 * 12, centre=0), [-1, 7, 7, 12])}

    freeze_layers(out, "yolo_v1", network, photos(448)[:3] / 255)
