"""The detectors that TensorFlow writes."""

import numpy as np
import tensorflow.compat.v1 as tf

from tools.make_detection_cases.drawing import (
    GRID,
    HEIGHT,
    HERE,
    WIDTH,
    Case,
    anchors,
    chained,
    corners,
    overlaps,
    survivors,
    telling,
    to_bytes,
)


def tf_heads(case, x, **heads):
    """Each head is (kernel, bias, values for each anchor); the results are [batch, anchors, values]."""
    for i, kernel in enumerate(case.kernels):
        x = tf.nn.relu(tf.nn.conv2d(x, kernel, len(kernel), "SAME", name=f"FeatureExtractor/Conv2d_{i}/Conv2D"))
    results = []
    for name, (kernel, bias, values) in heads.items():
        with tf.name_scope(f"BoxPredictor_0/{name}"):
            y = tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias)
            results.append(tf.reshape(y, [tf.shape(x)[0], GRID[0] * GRID[1] * len(bias) // values, values]))
    return results


def tf_decode(encodings, priors):
    """The Object Detection API's box coder, one coordinate at a time, with scales 10, 10, 5 and 5."""
    with tf.name_scope("Decode"):
        top, left, bottom, right = tf.unstack(tf.transpose(priors))
        ty, tx, th, tw = tf.unstack(tf.transpose(encodings))
        height, width = bottom - top, right - left
        y, x = ty / 10.0 * height + (top + height / 2.0), tx / 10.0 * width + (left + width / 2.0)
        h, w = tf.exp(th / 5.0) * height, tf.exp(tw / 5.0) * width
        return tf.transpose(tf.stack([y - h / 2.0, x - w / 2.0, y + h / 2.0, x + w / 2.0]))


def tf_clip_to_window(boxes, window, *fields):
    """Clip, then drop the boxes that have no area left."""
    with tf.name_scope("ClipToWindow"):
        limits, sides = tf.unstack(window), tf.split(boxes, 4, 1)
        sides = [tf.maximum(tf.minimum(side, limits[2 + i % 2]), limits[i % 2]) for i, side in enumerate(sides)]
        area = tf.squeeze((sides[2] - sides[0]) * (sides[3] - sides[1]), [1])
        left = tf.cast(tf.reshape(tf.where(area > 0.0), [-1]), tf.int32)
        return [tf.gather(x, left) for x in (tf.concat(sides, 1), *fields)]


def tf_sort_by_score(boxes, scores, labels):
    with tf.name_scope("SortByField"):
        count = tf.shape(boxes)[0]
        with tf.control_dependencies([tf.Assert(tf.equal(count, tf.size(scores)), ["one score for each box"])]):
            order = tf.nn.top_k(scores, count).indices
        return [tf.gather(x, order) for x in (boxes, scores, labels)]


def tf_pad_or_clip(x, size):
    with tf.name_scope("PadOrClipBoxList"):
        inner = len(x.shape) - 1
        x = tf.slice(x, [0] * (inner + 1), [tf.where(tf.shape(x)[0] - size > 0, size, -1)] + [-1] * inner)
        return tf.pad(x, [[0, size - tf.shape(x)[0]]] + [[0, 0]] * inner)


def tf_write(case, outputs=()):
    graph_def = tf.get_default_graph().as_graph_def()
    graph_def = tf.graph_util.extract_sub_graph(graph_def, outputs) if outputs else graph_def
    graph_def.ClearField("debug_info")
    path = HERE / f"{case.name}.pb"
    path.write_bytes(graph_def.SerializeToString(deterministic=True))
    return path


def tf_search(
    case, image, boxes, scores, *rule, convert=lambda picture: picture, also=lambda boxes, scores: True, **kind
):
    with tf.Session() as session:
        probe = session.make_callable([boxes, scores], [image])

        def accept(picture):
            b, s = (x[0] for x in probe(picture))
            return telling(b, s, *rule, **kind) and also(b, s)

        return case.search(accept, convert)


def tf_run(path, feeds, outputs):
    """Have TensorFlow compute the outputs from the written bytes."""

    def tensor(name):
        return name if ":" in name else name + ":0"

    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        return dict(zip(outputs, session.run(list(map(tensor, outputs)), {tensor(k): v for k, v in feeds.items()})))


def tf_object_detection_api():
    case = Case(
        "tf_object_detection_api",
        "An SSD as the Object Detection API freezes it: uint8 input, a resizing loop, and a "
        "loop of one NonMaxSuppressionV3 for each class, a sort, a clip and padding. Padded labels are 1.",
    )
    image = tf.placeholder(tf.uint8, [None, None, None, 3], "image_tensor")
    x = tf.cast(image, tf.float32, "ToFloat")
    with tf.name_scope("Preprocessor"):

        def resize(one):
            return [tf.image.resize_bilinear(one[None], [HEIGHT, WIDTH])[0], tf.constant([HEIGHT, WIDTH, 3])]

        x, true_shapes = tf.map_fn(resize, x, [tf.float32, tf.int32])
        x = 2 / 255 * x - 1.0
    encodings, logits = tf_heads(
        case, x, BoxEncodingPredictor=(*case.head(8), 4), ClassPredictor=(*case.head(8, -3.8, 2), 4)
    )
    priors = tf.constant(corners(anchors((0.5, 0.4), (0.6, 0.45))), name="Concatenate/concat")

    def one_picture(inputs):
        boxes, scores, window = inputs
        with tf.name_scope("MultiClassNonMaxSuppression"):
            (boxes,), parts = tf.unstack(boxes, axis=1), []
            for label in range(3):
                column = tf.reshape(tf.slice(scores, [0, label], [tf.shape(scores)[0], 1]), [-1])
                kept = tf.image.non_max_suppression(boxes, column, tf.minimum(20, tf.shape(boxes)[0]), 0.6, 0.3)
                column = tf.gather(column, kept)
                parts.append((tf.gather(boxes, kept), column, tf.zeros_like(column) + label))
            boxes, scores, labels = tf_sort_by_score(*[tf.concat(field, 0) for field in zip(*parts)])
            fields = tf_clip_to_window(boxes, window, scores, labels)
            fields = [tf.gather(field, tf.range(tf.minimum(20, tf.shape(fields[0])[0]))) for field in fields]
        return [tf_pad_or_clip(field, 20) for field in fields] + [tf.shape(fields[0])[0]]

    with tf.name_scope("Postprocessor"):
        batch = tf.shape(encodings)[0]
        tiled = tf.reshape(tf.tile(priors[None], [batch, 1, 1]), [-1, 4])
        boxes = tf.reshape(tf_decode(tf.reshape(encodings, [-1, 4]), tiled), [batch, 48, 4])
        scores = tf.slice(tf.sigmoid(tf.divide(logits, 1.0, "scale_logits"), "convert_scores"), [0, 0, 1], [-1, -1, -1])
        heights, widths, _ = tf.unstack(tf.cast(true_shapes, tf.float32), axis=1)
        windows = tf.stack([tf.zeros_like(heights), tf.zeros_like(widths), heights / HEIGHT, widths / WIDTH], 1)
        with tf.name_scope("BatchMultiClassNonMaxSuppression"):
            found = tf.map_fn(one_picture, [tf.expand_dims(boxes, 2), scores, windows], [tf.float32] * 3 + [tf.int32])
    names = ["detection_boxes", "detection_scores", "detection_classes", "num_detections"]
    for name, value in zip(names, [found[0], found[1], found[2] + 1.0, tf.cast(found[3], tf.float32)]):
        tf.identity(value, name)
    path, feeds = tf_write(case), {"image_tensor": tf_search(case, image, boxes, scores, 0.3, 0.6, convert=to_bytes)}
    outputs = tf_run(path, feeds, names)
    case.record(
        path.name,
        f"--input-shape image_tensor=1,{HEIGHT},{WIDTH},3",
        feeds,
        outputs,
        names[:3],
        1,
        outputs[names[3]][0],
    )


def tf_lite_postprocess():
    case = Case(
        "tf_lite_postprocess",
        "tflite_graph.pb, ending in TFLite_Detection_PostProcess in its default fast mode: the "
        "best class of each box, suppression across classes, and more survivors than max_detections.",
    )
    image = tf.placeholder(tf.float32, [1, HEIGHT, WIDTH, 3], "normalized_input_image_tensor")
    encodings, logits = tf_heads(
        case, image, BoxEncodingPredictor=(*case.head(8), 4), ClassPredictor=(*case.head(8, -3.8, 2), 4)
    )
    tf.identity(encodings, "raw_outputs/box_encodings")
    scores = tf.identity(tf.sigmoid(logits, "convert_scores"), "raw_outputs/class_predictions")[..., 1:]
    centres = anchors((0.5, 0.4), (0.6, 0.45))
    tf.constant(centres, name="anchors")
    inputs = ["raw_outputs/box_encodings", "raw_outputs/class_predictions", "anchors"]
    graph_def = tf.graph_util.extract_sub_graph(tf.get_default_graph().as_graph_def(), inputs)
    node = graph_def.node.add(name="TFLite_Detection_PostProcess", op="TFLite_Detection_PostProcess", input=inputs)
    for key, value in {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3}.items():
        node.attr[key].i = value
    for key, value in {
        "nms_score_threshold": 0.3,
        "nms_iou_threshold": 0.5,
        "y_scale": 10,
        "x_scale": 10,
        "h_scale": 5,
        "w_scale": 5,
    }.items():
        node.attr[key].f = value
    node.attr["_output_quantized"].b = True
    path = HERE / f"{case.name}.pb"
    path.write_bytes(graph_def.SerializeToString(deterministic=True))

    def crowded(boxes, scores):
        return len(survivors(overlaps(boxes), scores, 0.3, 0.5, True, True)) > 6

    boxes = tf_decode(encodings[0], corners(centres))[None]
    picture = tf_search(case, image, boxes, scores, 0.3, 0.5, also=crowded, best_only=True, agnostic=True)
    names = [node.name] + [f"{node.name}:{i}" for i in (1, 2, 3)]
    converter = tf.lite.TFLiteConverter.from_frozen_graph(
        str(path), [image.op.name], names, {image.op.name: picture.shape}
    )
    converter.allow_custom_ops = True
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], picture)
    interpreter.invoke()
    outputs = {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}
    case.record(
        path.name, " ".join(f"-on {name}" for name in names), {image.op.name: picture}, outputs, names[:3], 1, 6
    )


def tf_combined_nms():
    case = Case(
        "tf_combined_nms",
        "A YOLO head ending in CombinedNonMaxSuppression, which clips and pads by itself. The graph "
        "decodes the boxes, and a score is objectness times class. One box survives because its rival is suppressed.",
    )
    image = tf.placeholder(tf.float32, [1, HEIGHT, WIDTH, 3], "input")
    (raw,) = tf_heads(
        case,
        image,
        Output=(
            *case.head(16, np.tile([0, 0, 0, 0, -1.5, -1, -1, -1], 2), np.tile([1, 1, 0.2, 0.2, 2, 2, 2, 2], 2)),
            8,
        ),
    )
    shift, size, objectness, classes = tf.split(raw, [2, 2, 1, 3], -1)
    cells = anchors((0.5, 0.4), (0.6, 0.45))
    boxes = corners(
        tf.concat([cells[:, :2] + (tf.sigmoid(shift) - 0.5) / GRID, tf.exp(size) * cells[:, 2:]], -1), tf.concat
    )
    scores = tf.sigmoid(objectness) * tf.sigmoid(classes)
    names = ["boxes", "scores", "classes", "valid_detections"]
    for name, value in zip(
        names, tf.image.combined_non_max_suppression(tf.reshape(boxes, [1, -1, 1, 4]), scores, 25, 25, 0.45, 0.35)
    ):
        tf.identity(value, name)

    def chain(boxes, scores):
        return chained(boxes, scores, 0.35, 0.45)

    path, feeds = tf_write(case), {"input": tf_search(case, image, boxes, scores, 0.35, 0.45, also=chain)}
    outputs = tf_run(path, feeds, names)
    case.record(path.name, "", feeds, outputs, names[:3], 1, outputs[names[3]][0])


def tf_decaying_scores():
    case = Case(
        "tf_decaying_scores",
        "NonMaxSuppressionV5 with a sigma, which lowers scores instead of dropping boxes. No stage does that.",
    )
    image = tf.placeholder(tf.float32, [1, HEIGHT, WIDTH, 3], "input")
    encodings, logits = tf_heads(case, image, Boxes=(*case.head(4), 4), Scores=(*case.head(1, -1, 2), 1))
    boxes = tf_decode(encodings[0], corners(anchors((0.5, 0.4))))
    kept, scores = tf.image.non_max_suppression_with_scores(
        boxes, tf.sigmoid(logits)[0, :, 0], 10, 1.0, 0.2, 0.25, "suppress"
    )
    tf.concat([tf.gather(boxes, kept), scores[:, None]], 1, "detections")
    case.record(tf_write(case).name, error=["suppress/NonMaxSuppressionV5", "soft", "-on"])
