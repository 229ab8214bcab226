"""Rules for the software stages that combine elements: convolution, pooling, products, reductions and resizing."""

from __future__ import annotations

from math import prod

from ncc.backends.myriad.format import CHW, REDUCE_CODES, Buffer, Code, DataType, Stage
from ncc.backends.myriad.format.params import ConvParams, Coordinates, Rounding, ShortResampleParams
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.operands import (
    Rule,
    broadcasts,
    fp16_pair,
    is_channel_minor,
    is_plain,
    is_tight,
    require_axis,
    require_compact,
    require_constant,
    require_dims,
    require_finite,
    require_fp16,
    require_one_image,
    require_scratch_type,
    same_shape_pair,
)

_TESTED_NEAREST = ((Coordinates.ASYMMETRIC, Rounding.FLOOR), (Coordinates.HALF_PIXEL, Rounding.TIES_UP))
_GLOBAL_POOLS = (Code.GLOBAL_MAX_POOL, Code.GLOBAL_AVG_POOL)
_TESTED_BILINEAR = (Coordinates.ASYMMETRIC, Coordinates.ALIGN_CORNERS)


def _require_weights(audit: Audit, weights: Buffer, dims: tuple[int, int, int]) -> None:
    require_constant(audit, weights)
    audit.require(weights.order == CHW, "orders", "its weights must be plain and of rank 3")
    require_dims(audit, weights, dims)
    require_finite(audit, weights)


def _require_same(audit: Audit, source: Buffer, result: Buffer, letters: str) -> None:
    for letter in letters:
        audit.require(
            source.size(letter) == result.size(letter), "shapes", f"its output must have its input's {letter}"
        )


def _require_window(audit: Audit, stage: Stage) -> None:
    audit.require(min(stage.params[:4]) >= 1, "params", "its kernel and strides must be at least 1")


def _require_covering(audit: Audit, stage: Stage, dilations: tuple[int, int] = (1, 1)) -> None:
    """The output's size implies the end padding, which cannot be negative."""
    p, (source, result) = stage.params, stage.buffers[:2]
    axes = zip("WH", (p.kernel_x, p.kernel_y), (p.stride_x, p.stride_y), (p.pad_left, p.pad_top), dilations)
    for letter, kernel, stride, before, dilation in axes:
        least = (source.size(letter) + before - (kernel - 1) * dilation - 1) // stride + 1
        audit.require(result.size(letter) >= least, "shapes", "its output is smaller than the result")


def _filter(audit: Audit, stage: Stage) -> tuple[Buffer, Buffer]:
    """Check what all convolutions and deconvolutions share, and return the input and the output."""
    source, result = fp16_pair(audit, stage)
    require_one_image(audit, source, result, interleaved=False)
    _require_window(audit, stage)
    is_depthwise = stage.code in (Code.DEPTH_CONV, Code.DEPTH_DECONV)
    if is_depthwise:
        _require_same(audit, source, result, "C")
    if not (stage.code == Code.DEPTH_CONV or (stage.code == Code.DEPTH_DECONV and is_plain(source))):
        require_compact(audit, source, result)
    taps = stage.params.kernel_x * stage.params.kernel_y
    _require_weights(audit, stage.buffers[2], (taps, 1 if is_depthwise else source.size("C"), result.size("C")))
    return source, result


def _convolution_code(p: ConvParams, source: Buffer, result: Buffer) -> Code:
    """Return the stage that the vendor picks for an ungrouped convolution. Its choice implies the weights' layout."""
    inputs, pairs = source.size("C"), source.size("C") * result.size("C")
    if p == ConvParams(1, 1) and source.elements == inputs and result.elements == result.size("C"):
        return Code.FC
    has_kernel = (
        (p.kernel_x, p.kernel_y, p.dilation_x, p.dilation_y) == (1, 1, 1, 1)
        or (p.kernel_x in (3, 5, 7, 9, 11) and p.kernel_y > 1 and pairs <= 256)
        or (p.kernel_x == p.kernel_y == 3 and inputs > 3 and pairs > 256)
    )
    return Code.CONV if has_kernel or not is_channel_minor(source) else Code.IM2COL_CONV


def _convolution(audit: Audit, stage: Stage) -> None:
    source, result = _filter(audit, stage)
    p = stage.params
    audit.require(min(p.dilation_x, p.dilation_y) >= 1, "params", "its dilations must be at least 1")
    _require_covering(audit, stage, (p.dilation_x, p.dilation_y))
    if stage.code == Code.DEPTH_CONV:
        audit.require(source.size("C") > 1, "kernel-choice", "with one channel it must be an ordinary convolution")
    else:
        code = _convolution_code(p, source, result)
        audit.require(stage.code == code, "kernel-choice", f"with these parameters it must be {code.name}")
    if stage.code == Code.IM2COL_CONV:
        temporary = stage.buffers[3]
        require_scratch_type(audit, temporary)
        columns = p.kernel_x * p.kernel_y * source.size("C") * result.size("W") * result.size("H")
        require_dims(audit, temporary, ((2 * columns + 64) // temporary.dtype.itemsize,))

    kernel, channels = (p.kernel_x, p.kernel_y), source.size("C")
    failed = stage.code != Code.DEPTH_CONV and (
        (kernel == (3, 3) and p.stride_x == 2 and (channels, result.size("C")) == (8, 20))
        or (kernel == (5, 5) and p.pad_left == 1)
        or (kernel == (7, 7) and p.pad_left in (1, 3) and channels == 8)
        or (kernel in ((5, 5), (7, 7)) and (channels, source.size("H"), source.size("W")) == (8, 511, 399))
    )
    audit.note(failed, "untested", "the device tests leave out such a convolution as failed")
    beyond = max(kernel) > 7 or max(p.stride_x, p.stride_y) > 3 or max(p.dilation_x, p.dilation_y) > 6
    audit.note(beyond, "untested", "device tests cover kernels to 7, strides to 3 and dilations to 6")
    audit.note(channels > 4608, "untested", "device tests cover up to 4,608 input channels")


def _deconvolution(audit: Audit, stage: Stage) -> None:
    _filter(audit, stage)
    p = stage.params
    beyond = max(p.kernel_x, p.kernel_y) > 5 or max(p.stride_x, p.stride_y, p.pad_left, p.pad_top) > 2
    audit.note(beyond, "untested", "device tests cover kernels to 5, and strides and pads to 2")


def _pool(audit: Audit, stage: Stage) -> None:
    source, result = fp16_pair(audit, stage)
    audit.require(len(source.dims) in (3, 4), "orders", "its data must be an image of rank 3 or 4")
    _require_same(audit, source, result, "CN")
    _require_window(audit, stage)
    audit.require(stage.params.exclude_pad <= 1, "params", "its flag must be 0 or 1")
    if stage.code in _GLOBAL_POOLS:
        audit.require(result.size("W") == result.size("H") == 1, "shapes", "its output must be one pixel")
        return
    _require_covering(audit, stage)
    if is_channel_minor(source):
        require_compact(audit, source)
    audit.note(_is_global(stage), "kernel-choice", "the vendor makes a pool of the whole picture another stage")


def _is_global(stage: Stage) -> bool:
    """Whether one window covers the input, and no padding counts."""
    p, (source, result) = stage.params, stage.buffers
    size = source.size("W"), source.size("H")
    covers = p.kernel_x - p.pad_left >= size[0] and p.kernel_y - p.pad_top >= size[1]
    may_count_padding = stage.code == Code.AVG_POOL and not p.exclude_pad and (p.kernel_x, p.kernel_y) != size
    return result.size("W") == result.size("H") == 1 and covers and not may_count_padding


def _fully_connected(audit: Audit, stage: Stage) -> None:
    source, result, weights = stage.buffers
    require_fp16(audit, source, result)
    audit.require(is_channel_minor(source) and is_channel_minor(result), "orders", "C must be innermost in its data")
    audit.require(source.size("N") == result.size("N") == 1, "batch", "it takes one batch item at a time")
    require_compact(audit, source, result)
    _require_weights(audit, weights, (prod(source.dims[1:]), source.dims[0], result.elements))


def _gemm(audit: Audit, stage: Stage) -> None:
    a, b, *addend, result = stage.buffers
    p = stage.params
    require_fp16(audit, *stage.buffers)
    plain = all(is_plain(buffer) and 2 <= len(buffer.dims) <= 4 for buffer in stage.buffers)
    audit.require(plain, "orders", "its buffers must be plain and of rank 2 to 4")
    audit.require(p.transpose_a == 0 and {p.has_c, p.transpose_b} <= {0, 1}, "params", "A cannot be transposed")
    columns, depth = (b.dims[1], b.dims[0]) if p.transpose_b else b.dims[:2]
    matrices = all(matrix.dims[:2] == (columns, a.dims[1]) for matrix in (result, *addend))
    outer = broadcasts(*((*buffer.dims, 1, 1)[2:4] for buffer in (result, a, b, *addend)))
    audit.require(depth == a.dims[0] and matrices and outer, "shapes", "its matrices do not fit together")


def _softmax(audit: Audit, stage: Stage) -> None:
    source, _ = same_shape_pair(audit, stage)
    require_axis(audit, stage.params.axis, source)
    audit.note(len(source.dims) > 7, "untested", "device tests cover ranks 1 to 7")


def _lrn(audit: Audit, stage: Stage) -> None:
    pair = same_shape_pair(audit, stage)
    p = stage.params
    require_one_image(audit, *pair)
    if stage.code == Code.INNER_LRN or is_channel_minor(pair[0]):
        require_compact(audit, *pair)
    else:
        aligned = all(buffer.strides[1] % 16 == 0 and is_tight(buffer, 2, 3) for buffer in pair)
        audit.require(aligned, "gaps", "planar rows must be a multiple of 16 bytes, with no other gap")
    audit.require(p.size >= 1 and p.unused == 0, "params", "its size must be at least 1, and its last field 0")
    audit.avoid(p.size == 1, "params", "size 1 gives junk on a device")
    audit.note(p.size not in (1, 3, 5) or p.k % 1, "untested", "device tests cover sizes 3 and 5, with a whole k")


def _mvn(audit: Audit, stage: Stage) -> None:
    require_one_image(audit, *same_shape_pair(audit, stage))
    p = stage.params
    sound = set(p[:-1]) <= {0, 1} and not (p.across_channels and p.width_only)
    audit.require(sound, "params", "it works over H and W, over C, H and W, or over W")


def _normalize(audit: Audit, stage: Stage) -> None:
    source, result = same_shape_pair(audit, stage)
    scales = stage.buffers[2]
    audit.require(source.size("N") == 1, "batch", "it takes one batch item at a time")
    if is_channel_minor(source):
        require_compact(audit, source, result)
    require_fp16(audit, scales)
    needed = 1 if stage.params.shared_scale else source.size("C")
    audit.require(scales.elements == needed, "shapes", "it needs one scale, or one for each channel")


def _reduce(audit: Audit, stage: Stage) -> None:
    source, result, axes_buffer = stage.buffers
    typed = source.dtype == result.dtype and source.dtype in (DataType.FP16, DataType.S32)
    audit.require(typed and axes_buffer.dtype == DataType.S32, "types", "its data is FP16 or S32, and its axes S32")
    values = audit.values(axes_buffer)
    axes = [] if values is None else values.ravel().tolist()
    sound = axes and axes == sorted(set(axes)) and axes[0] >= 0 and axes[-1] < len(source.dims)
    audit.require(sound, "params", "its axes must be constant and ascending, and among its input's dims")
    if stage.params.keep_dims:
        dims = tuple(1 if dim in axes else size for dim, size in enumerate(source.dims))
    else:
        dims = tuple(size for dim, size in enumerate(source.dims) if dim not in axes) or (1,)
    if (is_plain(source) and is_plain(result)) or source.order == result.order:
        require_dims(audit, result, dims)
    else:  # results come in the input's storage order, which is harmless only if the output is in effect a vector
        is_vector = prod(dims) == max(dims) == result.elements == max(result.dims)
        audit.require(prod(dims) == result.elements, "shapes", "its output has the wrong size")
        audit.avoid(not is_vector, "orders", "its results come in its input's order, whatever its output's says")


def _top_k(audit: Audit, stage: Stage) -> None:
    source, k, *results = stage.buffers
    p = stage.params
    audit.require(results, "operands", "it has no output")
    types = [DataType.FP16] * bool(p.has_values) + [DataType.S32] * bool(p.has_indices)
    typed = [buffer.dtype for buffer in stage.buffers] == [DataType.FP16, DataType.S32, *types] and k.elements == 1
    audit.require(typed, "types", "its values are FP16, its indices S32, and k is one S32")
    require_axis(audit, p.axis, source)
    audit.require(p.mode in (0, 1) and p.sort in (0, 1, 2), "params", "there is no such mode or sort")
    same_order = all(result.order == source.order for result in results)
    audit.require(same_order, "orders", "its outputs must have its input's order")
    values = audit.values(k)
    count = results[0].dims[p.axis] if values is None else values.item()
    audit.require(1 <= count <= source.dims[p.axis], "params", "k must be from 1 to the size of the axis")
    for result in results:
        require_dims(audit, result, (*source.dims[: p.axis], count, *source.dims[p.axis + 1 :]))
    audit.avoid(p.sort == 0, "params", "the firmware lacks sort 0")
    faulty = (p.mode, p.sort) == (1, 2) or len(source.dims) == 3
    audit.avoid(faulty, "untested", "the device tests leave out rank 3, and the smallest sorted by index, as faulty")


def _resize(audit: Audit, stage: Stage) -> None:
    source, result = fp16_pair(audit, stage)
    p = stage.params
    require_one_image(audit, source, result)
    _require_same(audit, source, result, "C")
    audit.require(p.coordinates <= max(Coordinates), "params", "there are no such coordinates")
    if stage.code == Code.INTERP:
        sound = p.mode in (1, 3) and p.align_corners == (p.coordinates == Coordinates.ALIGN_CORNERS)
        audit.require(sound, "params", "it must be linear, with its corner flag set exactly for those coordinates")
        tested = p.coordinates in _TESTED_BILINEAR
    else:
        has_no_factor = p.factor == -1 or isinstance(p, ShortResampleParams)
        sound = (p.antialias, p.kind) == (0, 0) and has_no_factor and p.rounding <= max(Rounding)
        audit.require(sound, "params", "it must be nearest, with no antialiasing and no factor")
        doubles = all(result.size(letter) == 2 * source.size(letter) for letter in "WH")
        tested = (p.coordinates, p.rounding) in _TESTED_NEAREST or (
            doubles and p.coordinates != Coordinates.ALIGN_CORNERS
        )
    audit.avoid(not tested, "resize-mode", "no device test covers this mode, and the firmware may use another")


RULES: dict[int, Rule] = {
    **dict.fromkeys((Code.CONV, Code.DEPTH_CONV, Code.IM2COL_CONV), _convolution),
    **dict.fromkeys((Code.DECONV, Code.DEPTH_DECONV), _deconvolution),
    **dict.fromkeys((Code.MAX_POOL, Code.AVG_POOL, *_GLOBAL_POOLS), _pool),
    **dict.fromkeys((Code.LRN, Code.INNER_LRN), _lrn),
    **dict.fromkeys((Code.RESAMPLE, Code.INTERP), _resize),
    **dict.fromkeys(REDUCE_CODES, _reduce),
    Code.FC: _fully_connected,
    Code.GEMM: _gemm,
    Code.SOFTMAX: _softmax,
    Code.MVN: _mvn,
    Code.NORMALIZE: _normalize,
    Code.TOP_K: _top_k,
    Code.ARG_MAX: _top_k,
}
