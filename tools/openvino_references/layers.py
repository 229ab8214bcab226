"""Convolutions, pools and resizes, with their attributes drawn at random."""

import numpy as np
import openvino as ov

from tools.openvino_references.recording import Case, op

_AUTO_PADS = ("explicit", "explicit", "valid", "same_upper", "same_lower")
_TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn", "align_corners")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple")


def record_all(count):
    for number in range(count):
        for record in (_convolution, _transposed, _pools, _first_interpolate, _interpolate, _patches):
            with Case(f"{record.__name__.lstrip('_')}_{number}") as c:
                record(c)
    with Case("adaptive_pools") as c:
        x = c.input(1, 2, 6, 7)
        for size in np.int32([[3, 1], [4, 3]]):
            c.keep(op("AdaptiveAvgPool", x, size), op("AdaptiveMaxPool", x, size, index_element_type="i32").output(0))
    with Case("binary_convolution") as c:
        bits = c.input(data=c.random.integers(2, size=(1, 8, 4, 4)).astype(np.float32))
        weights = ov.op.Constant(ov.Type.u1, ov.Shape([2, 8, 3, 3]), c.counts(0, 1, 144))
        signs = op("FakeQuantize", bits, 0.5, 0.5, 0.0, 1.0, levels=2)
        window = _window(c, 2) | {"auto_pad": "explicit", "pads_begin": [1, 1], "dilations": [1, 1]}
        c.keep(
            *(
                op("BinaryConvolution", signs, weights, mode="xnor-popcount", pad_value=v, **window)
                for v in (0.0, 1.0, -1.0)
            )
        )
    with Case("sampling") as c:
        x, boxes = c.input(1, 2, 6, 6), [[0.5, 1, 7, 9], [3, 2, 10, 6.5]]
        c.keep(op("GridSample", x, c.input(1, 3, 2, 2), mode="bilinear", padding_mode="border", align_corners=True))
        shape = {"pooled_h": 2, "pooled_w": 3, "sampling_ratio": 2, "spatial_scale": 0.5, "mode": "avg"}
        for aligned in ("asymmetric", "half_pixel_for_nn", "half_pixel"):
            c.keep(op("ROIAlign", x, boxes, [0, 0], aligned_mode=aligned, **shape))
        window = {"strides": [2, 2], "dilations": [1, 1], "pads_begin": [1, 0], "pads_end": [0, 1]}
        offsets, settings = c.input(1, 8, 3, 3), {"bilinear_interpolation_pad": True, "group": 1, "deformable_group": 1}
        c.keep(op("DeformableConvolution", x, offsets, c.noise(3, 2, 2, 2), **settings, **window))
        c.keep(op("Col2Im", c.input(1, 4, 4), [3, 4], [2, 2], **window))


def _window(c, rank):
    steps = {"strides": c.counts(1, 2, rank), "dilations": c.counts(1, 2, rank)}
    return steps | {
        "pads_begin": c.counts(0, 1, rank),
        "pads_end": c.counts(0, 1, rank),
        "auto_pad": c.pick(*_AUTO_PADS),
    }


def _convolution(c):
    rank = c.pick(1, 2, 2)
    x, kernel = c.input(1, 4, *c.counts(5, 6, rank)), c.counts(1, 3, rank)
    c.keep(op("Convolution", x, c.noise(2, 4, *kernel), **_window(c, rank)))
    c.keep(op("GroupConvolution", x, c.noise(2, 1, 2, *kernel), **_window(c, rank)))


def _transposed(c):
    x, kernel = c.input(1, 2, 3, 4), c.counts(3, 4, 2)
    for op_type, shape in (("ConvolutionBackpropData", (2, 1)), ("GroupConvolutionBackpropData", (2, 1, 1))):
        window = _window(c, 2) | {"dilations": [1, 1]}
        extras = [c.pick(0, stride - 1) for stride in window["strides"]]
        c.keep(op(op_type, x, c.noise(*shape, *kernel), **window, output_padding=extras))
        window["auto_pad"], size = c.pick("same_upper", "same_lower"), np.multiply(window["strides"], (3, 4))
        c.keep(op(op_type, x, c.noise(*shape, *kernel), size, **window))


def _pools(c):
    x = c.input(data=c.random.permutation(112).reshape(1, 2, 7, 8).astype(np.float32) / 16)
    for opset in (1, 8, 14):
        window = _window(c, 2) | {
            "kernel": [3, 3],
            "rounding_type": c.pick("floor", "ceil", *["ceil_torch"] * (opset > 8)),
        }
        plain = {name: value for name, value in window.items() if name != "dilations"}
        c.keep(op("AvgPool", x, opset=opset, **plain, **{"exclude-pad": c.pick(True, False)}))
        c.keep(op("MaxPool", x, opset=opset, **(plain if opset == 1 else window | {"axis": c.pick(0, 2)})))


def _first_interpolate(c):
    x = c.input(1, 1, 4, 6)
    for mode in ("nearest", "linear", "cubic"):
        settings = {
            "axes": [2, 3],
            "mode": mode,
            "align_corners": c.pick(True, False),
            "antialias": c.pick(True, False),
        }
        c.keep(op("Interpolate", x, c.counts(2, 9, 2), opset=1, **settings, pads_begin=[0], pads_end=[0]))


def _interpolate(c):
    x = c.input(1, 1, 5, 6)
    for mode in ("nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow"):
        scales = np.array(c.pick([0.6, 0.5], [1.5, 2.0], [1.7, 1.25], [0.75, 0.4]))
        sizes, by_sizes = (scales * (5, 6)).astype(int), c.pick(True, False)
        settings = {
            "mode": mode,
            "shape_calculation_mode": "sizes" if by_sizes else "scales",
            "coordinate_transformation_mode": c.pick(*_TRANSFORMS),
            "nearest_mode": c.pick(*_ROUNDINGS),
            "antialias": mode != "linear" and c.pick(True, False),
            "pads_begin": [0, 0, c.pick(0, 0, 1), 0],
            "pads_end": [0, 0, 0, 0],
            "cube_coeff": -0.5 if "pillow" in mode else c.pick(-0.5, -0.75),
        }
        if "pillow" in mode or c.pick(True, False):
            c.keep(op("Interpolate", x, sizes if by_sizes else scales, [2, 3], **settings))
        else:
            c.keep(op("Interpolate", x, sizes, scales, [2, 3], opset=4, **settings))


def _patches(c):
    settings = {"sizes": c.counts(2, 3, 2), "strides": c.counts(1, 3, 2), "rates": c.counts(1, 2, 2)}
    c.keep(op("ExtractImagePatches", c.input(1, 2, 5, 6), **settings, auto_pad=c.pick(*_AUTO_PADS[2:])))
