"""TensorFlow 1 checkpoints, whose variables have all moved off the initial values that the graphs hold."""

import tensorflow.compat.v1 as tf

from tools.format_references.recording import record, uniform


def network(resource):
    x = tf.placeholder(tf.float32, [None, 5, 6, 2], "input")
    with tf.variable_scope("net", use_resource=resource, initializer=tf.ones_initializer()):
        y = tf.nn.conv2d(x, tf.get_variable("kernel", [3, 3, 2, 4]), 1, "SAME") + tf.get_variable("bias", [4])
        table = tf.cast(tf.get_variable("table", [3, 4], tf.float16), tf.float32) + tf.gather(
            tf.get_variable("rows", [5, 4]), [4, 0, 1]
        )
    return x, tf.matmul(tf.reduce_mean(tf.nn.relu(y), [1, 2]), table, transpose_b=True, name="output")


def trained(session):
    for variable in tf.global_variables():
        variable.load(uniform(*variable.shape).astype(variable.dtype.as_numpy_dtype), session)


def checkpoint(name, resource, saver=tf.train.Saver, finish=lambda y: None, as_text=False):
    with tf.Graph().as_default(), tf.Session() as session:
        x, y = network(resource)
        finish(y)
        trained(session)
        given, saving = uniform(1, 5, 6, 2), saver()

        def save(folder):
            saving.save(session, str(folder / "model.ckpt"), write_state=False)
            if as_text:
                saving.export_meta_graph(str(folder / "model.ckpt.meta"), as_text=True)

        record(name, save, {"input": given}, {"output": session.run(y, {x: given})})


def crossed_keys():
    """Each variable is saved under the name of another."""
    variables = tf.global_variables()
    return tf.train.Saver({other.op.name: own for own, other in zip(variables, variables[::-1])}, sharded=True)


def counting(y):
    (bias,) = tf.global_variables("net/bias")
    with tf.control_dependencies([tf.assign_add(bias, tf.ones(4))]):
        tf.identity(y, "counted")


def record_all():
    checkpoint("references", False)
    checkpoint("resources", True)
    checkpoint("text", True, as_text=True)
    checkpoint("crossed_keys", False, crossed_keys)
    checkpoint("training", False, finish=lambda y: tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(y)))
    checkpoint("counting", False, finish=counting)
    checkpoint("partly_saved", False, lambda: tf.train.Saver(tf.global_variables("net/(kernel|bias|rows)")))
