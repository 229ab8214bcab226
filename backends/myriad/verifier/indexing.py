"""Rules for the stages that index, compute shapes, or run along time. An axis here counts model axes."""

from __future__ import annotations

from math import prod

from ncc.backends.myriad.format import Area, Buffer, Code, Stage
from ncc.backends.myriad.verifier.findings import Audit
from ncc.backends.myriad.verifier.operands import (
    Rule,
    is_plain,
    require_compact,
    require_dims,
    require_fp16,
    require_plain_and_compact,
    require_s32,
    require_temporary,
)


def _require_moved_data(audit: Audit, stage: Stage, *others: Buffer) -> None:
    source, result, indices = stage.buffers[:3]
    audit.require({each.dtype for each in (result, *others)} == {source.dtype}, "types", "its data must have one type")
    require_s32(audit, indices)
    require_plain_and_compact(audit, *stage.buffers)


def _require_inside(audit: Audit, indices: Buffer, sizes: int | tuple[int, ...]) -> None:
    if (values := audit.values(indices)) is not None:
        audit.require((values < sizes).all(), "indices", "an index lies past the end of its axis")
        audit.avoid(values.min() < 0, "indices", "what the firmware does with a negative index is unknown")


def _model_axis(audit: Audit, axis: int, buffer: Buffer) -> int:
    audit.require(-len(buffer.dims) <= axis < len(buffer.dims), "params", "its axis is not one of its input's")
    return axis % len(buffer.dims)


def _gather_elements(audit: Audit, stage: Stage) -> None:
    source, result, indices, *rows = stage.buffers
    audit.avoid(rows, "undescribed", "ncc knows no envelope for its form with row indices")
    if not rows:
        _require_moved_data(audit, stage)
        axis = _model_axis(audit, stage.params.axis, source)
        require_dims(audit, result, indices.dims)
        require_dims(audit, source, (*indices.shape[:axis], source.shape[axis], *indices.shape[axis + 1 :])[::-1])
        _require_inside(audit, indices, source.shape[axis])


def _gather_nd(audit: Audit, stage: Stage) -> None:
    (source, result, indices), batch = stage.buffers, stage.params.batch_dims
    _require_moved_data(audit, stage)
    depth = batch + indices.dims[0]
    suits = (
        0 <= batch < len(indices.dims) and depth <= len(source.dims) and indices.shape[:batch] == source.shape[:batch]
    )
    fills = result.elements == prod(indices.dims[1:]) * prod(source.shape[depth:])
    audit.require(suits and fills, "shapes", "its indices and its output must suit its data")
    _require_inside(audit, indices, source.shape[batch:depth])


def _scatter(audit: Audit, stage: Stage) -> None:
    source, result, indices, updates, axis_buffer = stage.buffers
    _require_moved_data(audit, stage, updates)
    require_s32(audit, axis_buffer)
    require_dims(audit, result, source.dims)
    require_dims(audit, axis_buffer, (1,))
    values = audit.values(axis_buffer)
    axis = None if values is None else _model_axis(audit, values.item(), source)
    if stage.code == Code.SCATTER_UPDATE:
        fills = updates.elements * source.shape[0] == indices.elements * source.elements
        audit.require(not axis and fills, "shapes", "it writes whole items of axis 0")
    else:
        require_dims(audit, updates, indices.dims)
    if axis is not None:
        _require_inside(audit, indices, source.shape[axis])


def _one_hot(audit: Audit, stage: Stage) -> None:
    (indices, result), p = stage.buffers, stage.params
    require_s32(audit, indices)
    require_fp16(audit, result)
    has_depth = 0 <= p.stored_dim < len(result.dims) and result.dims[p.stored_dim] == p.depth
    audit.require(
        has_depth and result.elements == indices.elements * p.depth, "shapes", "its output must add its depth"
    )


def _non_zero(audit: Audit, stage: Stage) -> None:
    source, result, shape = stage.buffers
    require_s32(audit, result, shape)
    require_compact(audit, *stage.buffers)
    require_dims(audit, result, (source.elements, len(source.dims)))
    require_dims(audit, shape, (2,))
    audit.avoid(not is_plain(source), "orders", "no device test gives it data that is not plain")


def _out_shape_of_reshape(audit: Audit, stage: Stage) -> None:
    shape, request, result = stage.buffers
    require_s32(audit, *stage.buffers)
    audit.require(len(shape.dims) == len(request.dims) == 1, "shapes", "its shapes must be vectors")
    require_dims(audit, result, request.dims)


def _ctc_greedy_decoder(audit: Audit, stage: Stage) -> None:
    scores, lengths, labels, *counts = (buffer for buffer in stage.buffers if buffer.area != Area.NONE)
    require_fp16(audit, scores)
    require_s32(audit, lengths, labels, *counts)
    require_plain_and_compact(audit, scores, lengths, labels, *counts)
    audit.require(len(scores.dims) == 3, "shapes", "its scores must have rank 3")
    classes, steps, batch = scores.dims
    require_dims(audit, labels, (steps, batch))
    for vector in (lengths, *counts):
        require_dims(audit, vector, (batch,))
    audit.note(steps > 80 or classes > 128, "untested", "device tests cover 80 steps and 128 classes")


def _ctc_decoder(audit: Audit, stage: Stage) -> None:
    scores, mask, labels = stage.buffers
    require_fp16(audit, *stage.buffers)
    steps = scores.size("C")
    is_one = len(scores.dims) == 3 and scores.size("H") == 1 and mask.elements == labels.elements == steps
    audit.require(is_one, "shapes", "it takes one sequence, with a mask and a label for each step")
    audit.avoid(True, "untested", "its device test is switched off")


def _lstm_cell(audit: Audit, stage: Stage) -> None:
    p = stage.params
    tensors = stage.buffers[:-1] if p.steps > 1 else stage.buffers
    require_fp16(audit, *tensors)
    require_compact(audit, *tensors)
    is_known = min(p.steps, p.batch) >= 1 and 1 <= p.outputs <= 3 and p.has_cell == (p.outputs > 1)
    audit.require(is_known, "params", "it needs steps, a batch, and one to three outputs")
    width, units = tensors[0].elements // (p.batch * p.steps), tensors[1].elements // p.batch
    states = p.batch * units
    sizes = p.batch * p.steps * width, states, states, 4 * units * (width + units), 4 * units, p.steps * states
    fits = all(tensor.elements == size for tensor, size in zip(tensors, (*sizes, states, states)))
    audit.require(fits, "shapes", "a buffer does not suit its steps, batch and units")
    if p.steps > 1:
        require_temporary(audit, stage.buffers[-1], 2 * units)
    audit.avoid(not p.forward, "untested", "no device test runs it backwards")


RULES: dict[int, Rule] = {
    Code.GATHER_ELEMENTS: _gather_elements,
    Code.GATHER_ND: _gather_nd,
    Code.SCATTER_UPDATE: _scatter,
    Code.SCATTER_ELEMENTS_UPDATE: _scatter,
    Code.ONE_HOT: _one_hot,
    Code.NON_ZERO: _non_zero,
    Code.OUT_SHAPE_OF_RESHAPE: _out_shape_of_reshape,
    Code.CTC_GREEDY_DECODER: _ctc_greedy_decoder,
    Code.CTC_DECODER: _ctc_decoder,
    Code.LSTM_CELL: _lstm_cell,
}
