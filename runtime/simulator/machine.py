"""Prepares a blob's stages, and runs them as harshly as the device may."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations

import numpy as np

from ncc.backends.myriad.format import SPECS, Buffer, Code, Stage, decode
from ncc.compiler.errors import BlobError, InputError
from ncc.runtime.simulator import (
    activations,
    convolution,
    detection,
    eltwise,
    engine,
    indexing,
    movement,
    pooling,
    reduction,
    resizing,
    sequences,
)
from ncc.runtime.simulator.budget import STAGE_WORK, Budget, require
from ncc.runtime.simulator.engine_model import EXACT_ENGINE, EngineModel
from ncc.runtime.simulator.memory import POISON, Memory, bits, poison
from ncc.runtime.simulator.operands import Operands, Preparer
from ncc.runtime.simulator.run_time_dims import is_late, resolved

_FAMILIES = (
    activations,
    convolution,
    detection,
    eltwise,
    engine,
    indexing,
    movement,
    pooling,
    reduction,
    resizing,
    sequences,
)
_PREPARERS: dict[int, Preparer] = {code: prepare for family in _FAMILIES for code, prepare in family.PREPARERS.items()}
_TAKE_EMPTY_INPUT = (
    Code.CONCAT,
    Code.STATIC_SHAPE_NMS,
    Code.NON_ZERO,
    Code.SCATTER_ELEMENTS_UPDATE,
    Code.SCATTER_UPDATE,
)


class Simulator:
    """A loaded blob. Raises `BlobError` for one that is damaged, past a limit, or has a stage that it cannot run."""

    def __init__(self, blob_bytes: bytes, engine: EngineModel = EXACT_ENGINE) -> None:
        self.executable, constants = decode(bytes(blob_bytes))
        budget = Budget(self.executable.batch)
        with _blaming("the blob"):
            budget.spend(STAGE_WORK * len(self.executable.stages))
            self._memory = Memory(self.executable, constants, budget)
        self._engine = engine
        self._steps = [
            None if any(map(is_late, stage.parts)) else _Step(index, stage, self._memory, budget, engine)
            for index, stage in enumerate(self.executable.stages)
        ]
        self._lock = threading.Lock()

    def run(self, input_area: bytes) -> bytes:
        """Run one inference, from the whole input area to the whole output area."""
        inputs = np.frombuffer(input_area, np.uint8)
        if inputs.size != self.executable.input_bytes:
            raise InputError(f"the blob takes {self.executable.input_bytes:,} bytes of input, not {inputs.size:,}")
        outputs = np.full(self.executable.output_bytes, POISON, np.uint8)
        with self._lock, np.errstate(all="ignore"):
            for item in range(self.executable.batch):
                self._memory.start_item(inputs, item)
                late_budget = Budget(self.executable.batch)
                for index, step in enumerate(self._steps):
                    (step or self._late_step(index, late_budget)).run()
                self._memory.finish_item(outputs, item)
        return outputs.tobytes()

    def _late_step(self, index: int, budget: Budget) -> "_Step":
        stage = self.executable.stages[index]
        with _blaming(f"stage {index} ({stage.name})"):
            stage = resolved(stage, self._memory)
        return _Step(index, stage, self._memory, budget, self._engine)


class _Step:
    """A stage and its guest. Their reads and writes are simultaneous: where order would matter, NaN results."""

    def __init__(self, index: int, stage: Stage, memory: Memory, budget: Budget, model: EngineModel) -> None:
        self._label = f"stage {index} ({' with '.join(part.name for part in stage.parts)})"
        with _blaming(self._label):
            parts = [_prepare(part, memory, budget, model) for part in stage.parts]
            slices = memory.slices(max(part.shaves for part in stage.parts))
            budget.spend(slices.size // 32)
        self._writes = [write for part in parts for write in part.writes]
        self._destroyed = [region for part in parts for region in part.destroyed] + [slices] * bool(slices.size)

        written = [buffer for part in stage.parts for buffer in part.writes]
        read = [buffer for part in stage.parts for buffer in part.reads]
        pairs = [*combinations(written, 2), *((a, b) for a in written for b in read)]
        self._may_race = any(_ranges_meet(a, b) for a, b in pairs)

    def run(self) -> None:
        try:
            self._destroy()
            if self._may_race:
                self._write_racing()
            else:
                for target, compute in self._writes:
                    target[...] = compute()
            self._destroy()
        except (BlobError, MemoryError):
            with _blaming(self._label):
                raise

    def _destroy(self) -> None:
        for region in self._destroyed:
            region.fill(POISON)

    def _write_racing(self) -> None:
        """Interleaved windows come to no harm here. A byte that is truly shared is poisoned."""
        targets = [write.target for write in self._writes]
        for target in targets:
            poison(target)
        results = [compute().astype(target.dtype) for target, compute in self._writes]
        for target, result in zip(targets, results):
            target[...] = result
        for target, result in zip(targets[:-1], results):
            poison(target, where=bits(target) != bits(result))


def _prepare(stage: Stage, memory: Memory, budget: Budget, model: EngineModel) -> Operands:
    require(stage.code in SPECS, f"ncc has no description of stage type {int(stage.code)}")
    require(stage.is_described, "its format has no such stage, or gives it other buffers or parameters")
    operands = Operands(stage, memory, budget, model)
    has_no_work = stage.has_run_time_dims and not any(buffer.elements for buffer in stage.writes)
    if not has_no_work:
        is_empty = stage.has_run_time_dims and not all(buffer.elements for buffer in stage.reads)
        require(not is_empty or stage.code in _TAKE_EMPTY_INPUT, "an input is empty, and its result is not")
        _PREPARERS[stage.code](operands)
    return operands


def _ranges_meet(a: Buffer, b: Buffer) -> bool:
    return (a.area, a.port) == (b.area, b.port) and a.offset < b.end and b.offset < a.end


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except BlobError as error:
        raise BlobError(f"cannot simulate {subject}: {error.message}") from None
    except MemoryError:
        raise BlobError(f"cannot simulate {subject}: this computer is out of memory") from None
