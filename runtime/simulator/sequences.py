"""Stages that run along time."""

from itertools import groupby

import numpy as np

from ncc.backends.myriad.format import Code
from ncc.runtime.simulator.budget import Array, require
from ncc.runtime.simulator.operands import ANY_TYPE, S32, Operands, Preparer, widen


def _spelt(scores: Array, length: int, blank: int, merge_repeats: bool) -> list[int]:
    """Return the labels of [T, C] scores, padded with -1."""
    best = widen(scores[: max(length, 0)]).argmax(1).tolist()
    labels = [label for label in ([label for label, _ in groupby(best)] if merge_repeats else best) if label != blank]
    return labels + [-1] * (len(scores) - len(labels))


def _ctc_greedy_decoder(op: Operands) -> None:
    scores, lengths, p = op.plain("scores"), op.view("lengths", S32), op.params
    require(scores.ndim == 3 and lengths.size == len(scores), "its lengths do not suit its scores")
    op.budget.spend(loops=len(scores) * (4 + scores.shape[1] // 16))

    def labels() -> Array:
        return np.array([_spelt(item, length, p.blank, p.merge_repeats) for item, length in zip(scores, lengths.flat)])

    op.write(op.plain("output", S32), scores.shape[:2], labels)
    if op.has("output_counts"):
        op.write(op.view("output_counts", S32), scores.shape[:1], lambda: (labels() >= 0).sum(1))


def _ctc_decoder(op: Operands) -> None:
    scores, mask, out = op.plain("scores"), op.plain("mask"), op.plain("output")
    steps = len(scores)
    require(scores.shape[1:-1] == (1,) and mask.size == out.size == steps, "it takes one sequence, with its mask")
    op.budget.spend(loops=steps // 16)

    def compute() -> Array:
        length = 1 + np.logical_and.accumulate(mask.ravel()[1:] != 0).sum()  # the first step always counts
        return np.reshape(_spelt(scores[:, 0], length, scores.shape[2] - 1, merge_repeats=True), out.shape)

    op.write(out, out.shape, compute)


def _lstm_cell(op: Operands) -> None:
    p = op.params
    x, hidden, cell, weights, biases = (op.plain(role) for role in op.stage.roles[:5])
    require(min(p.steps, p.batch) >= 1, "it has no steps, or no batch")
    units, width = hidden.size // p.batch, x.size // (p.batch * p.steps)
    states = p.batch * units
    sizes = p.batch * p.steps * width, states, states, 4 * units * (width + units), 4 * units
    require((x.size, hidden.size, cell.size, weights.size, biases.size) == sizes, "a buffer has the wrong size")
    outputs = {role: op.plain(role) for role in op.stage.roles if role.startswith("output")}
    fits = all(out.size == states * (p.steps if role == "output" else 1) for role, out in outputs.items())
    require(fits, "an output has the wrong size")
    op.budget.spend(macs=p.batch * p.steps * weights.size, loops=16 * p.steps)

    def compute() -> list[Array]:
        on_input, on_hidden = (
            part.reshape(4 * units, -1) for part in np.split(widen(weights).ravel(), [4 * units * width])
        )
        driven = widen(x).reshape(p.batch, p.steps, width) @ on_input.T + widen(biases).ravel()
        h, c = widen(hidden).reshape(p.batch, units), widen(cell).reshape(p.batch, units)
        every = np.empty((p.batch, p.steps, units), np.float16)
        for step in range(p.steps)[:: 1 if p.forward else -1]:
            forget, enter, candidate, leave = np.split(driven[:, step] + h @ on_hidden.T, 4, 1)
            c = c / (1 + np.exp(-forget)) + np.tanh(candidate) / (1 + np.exp(-enter))
            every[:, step] = np.tanh(c) / (1 + np.exp(-leave))
            h, c = widen(every[:, step]), widen(c.astype(np.float16))
        results = {"output": every, "output_hidden": h, "output_cell": c}
        return [results[role].reshape(out.shape) for role, out in outputs.items()]

    op.write_together(list(outputs.values()), [out.shape for out in outputs.values()], compute)
    if op.has("temporary"):
        op.destroyed.append(op.view("temporary", ANY_TYPE).view(np.uint8))


PREPARERS: dict[int, Preparer] = {
    Code.CTC_GREEDY_DECODER: _ctc_greedy_decoder,
    Code.CTC_DECODER: _ctc_decoder,
    Code.LSTM_CELL: _lstm_cell,
}
