"""Recurrent layers, layers with a body, and the ends of detectors."""

import numpy as np
import openvino as ov
from openvino import opset13

from tools.openvino_references.recording import Case, op

_HIDDEN = 3


def record_all():
    _recurrent()
    _bodies()
    _detection()
    _ssds()


def _matrices(c, gates, *outer, extra=0):
    rows = gates * _HIDDEN
    return [c.noise(*outer, *shape) / 2 for shape in ((rows, 2), (rows, _HIDDEN), (rows + extra * _HIDDEN,))]


def _recurrent():
    with Case("cells") as c:
        x, h, state = c.input(2, 2), c.input(2, _HIDDEN), c.input(2, _HIDDEN)
        c.keep(op("RNNCell", x, h, *_matrices(c, 1), hidden_size=_HIDDEN, activations=["relu"]))
        c.keep(op("LSTMCell", x, h, state, *_matrices(c, 4), hidden_size=_HIDDEN))
        for first in (False, True):
            c.keep(op("GRUCell", x, h, *_matrices(c, 3, extra=first), hidden_size=_HIDDEN, linear_before_reset=first))
    for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
        with Case(f"sequences_{direction}") as c:
            x, h, state = c.input(2, 3, 2), c.input(2, count, _HIDDEN), c.input(2, count, _HIDDEN)
            settings, lengths = {"hidden_size": _HIDDEN, "direction": direction}, [3, 2 + (count > 1)]
            settings |= {"activations_alpha": [], "activations_beta": [], "clip": 0.0}
            lstm, gru = ({**settings, "activations": ["sigmoid", *["tanh"] * n]} for n in (2, 1))
            c.keep(op("LSTMSequence", x, h, state, lengths, *_matrices(c, 4, count), **lstm))
            c.keep(op("GRUSequence", x, h, lengths, *_matrices(c, 3, count, extra=1), **gru, linear_before_reset=True))
            c.keep(op("RNNSequence", x, h, lengths, *_matrices(c, 1, count), **settings, activations=["tanh"]))


def _bodies():
    for name, slicing in (("forward", (0, 1, 1, -1, 1)), ("backward", (-1, -1, 1, 0, 1))):
        with Case(f"iterator_{name}") as c:
            part, total, gain = (opset13.parameter([1, 1, 2], np.float32) for _ in range(3))
            result = opset13.result(
                op("Tanh", op("Add", op("MatMul", total, c.noise(2, 2)), op("Multiply", part, gain)))
            )
            iterator = opset13.tensor_iterator()
            iterator.set_function(ov.Model([result], [part, total, gain]))
            iterator.set_sliced_input(part, c.input(1, 4, 2).output(0), *slicing)
            iterator.set_merged_input(total, c.input(1, 1, 2).output(0), result.output(0))
            iterator.set_invariant_input(gain, c.input(1, 1, 2).output(0))
            outputs = (
                iterator.get_concatenated_slices(result.output(0), *slicing),
                iterator.get_iter_value(result.output(0)),
            )
            iterator.validate_and_infer_types()
            c.keep(*outputs)
    with Case("loop") as c:
        count, total = opset13.parameter([], np.int64), opset13.parameter([1, 3], np.float32)
        going = opset13.result(op("Less", count, 2))
        result = opset13.result(op("Add", op("Tanh", total), op("Convert", count, destination_type="f32")))
        loop = opset13.loop(opset13.constant(9), opset13.constant(True))
        loop.set_function(ov.Model([going, result], [count, total]))
        loop.set_special_body_ports([0, 0])
        loop.set_merged_input(total, c.input(1, 3).output(0), result.output(0))
        outputs = loop.get_iter_value(result.output(0)), loop.get_concatenated_slices(result.output(0), 0, 1, 1, -1, 0)
        loop.validate_and_infer_types()
        c.keep(*outputs)
    with Case("branch") as c:
        x, sides = c.input(3), [opset13.parameter([3], np.float32) for _ in range(2)]
        results = [opset13.result(op(name, side)) for name, side in zip(("Exp", "Sin"), sides)]
        branch = opset13.if_op(op("Equal", op("ShapeOf", x, opset=1), 4).output(0))
        branch.set_then_body(ov.Model(results[:1], sides[:1]))
        branch.set_else_body(ov.Model(results[1:], sides[1:]))
        branch.set_input(x.output(0), *sides)
        output = branch.set_output(*results)
        branch.validate_and_infer_types()
        c.keep(output)


def _detection():
    with Case("priors") as c:
        x, sizes = c.input(1), ([2, 3], [20, 30])
        boxes = {"min_size": [4.0, 8.0], "max_size": [9.0, 12.0], "aspect_ratio": [2.0], "flip": True, "offset": 0.4}
        variants = (
            {"step": 8.0, "variance": [0.1, 0.1, 0.2, 0.2]},
            {"clip": True, "min_max_aspect_ratios_order": False},
            {"min_size": [], "max_size": [], "fixed_size": [8.0], "density": [2.0], "step": 10.0},
            {"min_size": [0.2, 0.3], "max_size": [], "scale_all_sizes": False, "step": -1.0},
        )
        c.keep(*(op("Add", x, op("PriorBox", *sizes, **boxes | variant)) for variant in variants))
        boxes = {"width": [4.0, 9.0], "height": [6.0, 3.0], "offset": 0.5, "clip": False, "variance": [0.3]}
        for steps in ({"step": 7.0}, {"step_h": 5.0, "step_w": 6.0}, {}):
            c.keep(op("Add", x, op("PriorBoxClustered", *sizes, **boxes, **steps)))
    with Case("region_yolo") as c:
        x, settings = c.input(1, 14, 2, 2), {"coords": 4, "classes": 2, "axis": 1, "end_axis": 3, "anchors": []}
        c.keep(op("RegionYolo", x, num=2, do_softmax=True, mask=[], **settings))
        c.keep(op("RegionYolo", x, num=6, do_softmax=False, mask=[0, 1], **settings))
    with Case("ctc") as c:
        scores = c.input(data=c.random.permutation(48).reshape(2, 6, 4).astype(np.float32))
        c.keep(op("CTCGreedyDecoderSeqLen", scores, np.int32([6, 4]), np.int32(0), merge_repeated=True))
        mask = c.input(data=np.float32(np.arange(6)[:, None] < [6, 3]))
        labels = op("CTCGreedyDecoder", op("Transpose", scores, [1, 0, 2]), mask, ctc_merge_repeated=True)
        c.keep(op("Convert", labels, destination_type="i32"))
    with Case("suppression") as c:
        corners = c.random.integers(8, size=(1, 12, 2)) / 8
        boxes = c.input(data=np.concatenate([corners, corners + 0.4], 2).astype(np.float32))
        scores = c.input(data=c.random.permutation(24).reshape(1, 2, 12).astype(np.float32) / 24)
        for descending in (True, False):
            c.keep(op("NonMaxSuppression", boxes, scores, 4, 0.3, 0.3, sort_result_descending=descending))
        c.keep(op("NonMaxSuppression", boxes, scores, 9, 0.3, 0.6, opset=4, sort_result_descending=False))


def _ssds():
    usual = {"keep_top_k": [12], "top_k": 6, "nms_threshold": 0.3, "confidence_threshold": 0.3, "normalized": True}
    usual |= {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "share_location": True, "background_label_id": 0}
    variants = {
        "plain": {"clip_after_nms": True},
        "corners": {"code_type": "caffe.PriorBoxParameter.CORNER", "background_label_id": 2, "clip_before_nms": True},
        "by_class": {"share_location": False, "keep_top_k": [-1]},
        "best_class": {"decrease_label_id": True},
    }
    for name, variant in variants.items():
        with Case(f"ssd_{name}") as c:
            offsets = c.input(1, 144 if name == "by_class" else 48)
            scores = c.input(data=c.random.permutation(36).reshape(1, 36).astype(np.float32) / 37)
            priors = op("PriorBox", [2, 3], [20, 30], min_size=[8.0], max_size=[20.0], offset=0.5, variance=[0.1])
            c.keep(op("DetectionOutput", offsets, scores, op("Unsqueeze", priors, 0), **usual | variant))
