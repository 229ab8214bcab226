"""Giving a TensorFlow network seeded weights, and freezing it."""

import gc

import numpy as np

from tools.make_zoo.recording import record_tf, tensorflow
from tools.make_zoo.weights import CENTRE, Seeded, coarse, moments


def freeze_keras(out, name, model, batch):
    """Seed a Keras classifier, scale it on batch, and freeze it the TensorFlow 2 way."""
    tf = tensorflow()
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    layers, seeded = tf.keras.layers, Seeded(name)
    weighted = [layer for layer in model.layers if layer.trainable_weights]
    values = {id(model.input): tf.constant(batch)}
    for layer in model.layers[1:]:
        x = tf.nest.map_structure(lambda tensor: values[id(tensor)], layer.input)
        if isinstance(layer, layers.BatchNormalization):
            channels = x.shape[-1]
            scale = [seeded.gamma(channels)] if layer.scale else []
            layer.set_weights([*scale, seeded.beta(channels), *moments(x)])
        elif layer in weighted:
            shape, *bias = (weight.shape for weight in layer.weights)
            depthwise = isinstance(layer, layers.DepthwiseConv2D)
            kernel = seeded.kernel(shape, np.prod(shape[:2] if depthwise else shape[:-1]))
            bias = [seeded.normal(size, 0.1) for size in bias]
            if layer is weighted[-1]:
                logits = x.numpy().reshape(len(batch), -1) @ kernel.reshape(shape[-2:])
                gain = coarse(2 / (logits - logits.mean(0)).std())
                kernel, bias = kernel * gain, [bias[0] - coarse(logits.mean(0)) * gain]
            layer.set_weights([kernel, *bias])
        values[id(layer.output)] = layer(x)

    spec = tf.TensorSpec(batch[:1].shape, name="input")
    frozen = convert_variables_to_constants_v2(tf.function(lambda x: model(x)).get_concrete_function(spec))
    path = out / f"{name}.pb"
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString(deterministic=True))
    record_tf(path, {"input": batch[:1]}, ["Identity"])


class Layers:
    """TensorFlow 1 style layers. An eager pass picks the weights; a graph pass replays them as constants."""

    def __init__(self, name):
        self.tf, self.seeded, self.weights, self.used = tensorflow(), Seeded(name), [], 0

    def _once(self, make):
        if self.used == len(self.weights):
            self.weights.append(make())
        self.used += 1
        return self.weights[self.used - 1]

    def _biased(self, apply, shape, fan_in, centre):
        def make():
            kernel = self.seeded.kernel(shape, fan_in)
            y = apply(kernel).numpy()
            mean, gain = moments(y)[0], coarse(1 / np.sqrt(moments(y)[1].mean()))
            kernel *= gain
            return kernel, self.seeded.beta(len(mean), centre) - mean * gain

        kernel, bias = self._once(make)
        return self.tf.nn.bias_add(apply(kernel), bias)

    def conv(self, x, channels, size, stride=1, padding="SAME", centre=CENTRE):
        shape = (size, size, x.shape[-1], channels)
        return self._biased(lambda k: self.tf.nn.conv2d(x, k, stride, padding), shape, np.prod(shape[:3]), centre)

    def conv_bn(self, x, channels, size):
        shape, seeded = (size, size, x.shape[-1], channels), self.seeded
        y = self.tf.nn.conv2d(x, self._once(lambda: seeded.kernel(shape, np.prod(shape[:3]))), 1, "SAME")
        weights = self._once(lambda: (seeded.gamma(channels), seeded.beta(channels), *moments(y)))
        return self.tf.compat.v1.nn.fused_batch_norm(y, *weights, is_training=False)[0]

    def deconv(self, x, channels):
        batch, height, width, depth = x.shape
        size = [batch, 2 * height, 2 * width, channels]
        shape = (2, 2, channels, depth)
        return self._biased(lambda k: self.tf.nn.conv2d_transpose(x, k, size, 2), shape, depth, CENTRE)

    def dense(self, x, units, centre=CENTRE):
        return self._biased(lambda k: self.tf.matmul(x, k), (x.shape[-1], units), x.shape[-1], centre)

    def pool(self, x, stride=2):
        return self.tf.nn.max_pool2d(x, 2, stride, "SAME")


def freeze_layers(out, name, network, batch, input_shape=None):
    """network(tf, layers, x) returns {output name: tensor}."""
    layers = Layers(name)
    tf = layers.tf
    network(tf, layers, tf.constant(batch))
    layers.used = 0
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, input_shape or batch[:1].shape, name="input")
        outputs = [tf.identity(y, name=port).op.name for port, y in network(tf, layers, x).items()]
    path = out / f"{name}.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))
    del layers, graph, x
    gc.collect()
    record_tf(path, {"input": batch[:1]}, outputs)
