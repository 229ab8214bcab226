"""Where each task should write its result, so that concats, pads and outputs need no copy, and the engine can read it.

A destination is only a wish. Whoever cannot write there, or cannot read from there, makes a copy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ncc.backends.myriad.cost.biases import BAND_BYTES
from ncc.backends.myriad.cost.formula import YARDSTICK, SoftwareWork
from ncc.backends.myriad.engine.geometry import COLUMN_ALIGNMENT
from ncc.backends.myriad.format import Code, DataType
from ncc.backends.myriad.lowering.lowered import ELEMENTWISE_OPS
from ncc.backends.myriad.program.frames import frame_seconds
from ncc.backends.myriad.program.views import Storage, View, aligned_pitch
from ncc.backends.myriad.selection.kernels import device_type, origin_of
from ncc.backends.myriad.selection.tasks import Task
from ncc.compiler import ops
from ncc.compiler.graph import Graph, Value
from ncc.compiler.records import NamedTuple


class Layout(NamedTuple):
    destinations: dict[Value, View]
    frames: dict[Value, View]  # for each Pad that is done by copies, the inside of its result


def lay_out(graph: Graph, tasks: Sequence[Task], ports: Mapping[Value, View], use_engine: bool) -> Layout:
    """`ports` are the output ports that hold a value as it is."""
    pitched = _pitched_values(graph, tasks)
    outputs = {port.value for port in graph.outputs}
    layout = Layout({value: port for value, port in ports.items() if not graph.readers.get(value)}, {})
    framed: set[Storage] = set()

    def offer(value: Value, home: View) -> None:
        """Let a reader's wish place the value, unless that would cost its other readers a copy."""
        has_one_use = len(graph.readers[value]) == 1 and value not in outputs
        # Others may read a tensor that lies in a window of channels. Any other home would make them copy it.
        is_channels = (
            home.storage.is_scratch and home.storage not in framed and home.shape[2:] == home.storage.shape[2:]
        )
        if has_one_use or (is_channels and (value not in pitched or home.suits_engine)):
            layout.destinations.setdefault(value, home)

    # Readers come before what they read, so that a value has had all its offers when its turn comes.
    results = [value for task in reversed(tasks) for value in task.results]
    for value in [*results, *(port.value for port in graph.inputs)]:
        if use_engine and isinstance(value.op, ops.Pad) and _frame_pays(value, value.op, graph):
            layout.destinations[value], inside = _frame(value, value.op)
            layout.frames[value] = inside
            framed.add(inside.storage)
            offer(value.inputs[0], inside)
            continue
        home = layout.destinations.get(value)
        if home is None:
            home = layout.destinations[value] = _own_storage(value, value in pitched)
        elif isinstance(value.op, ops.Reshape) and (reshaped := home.reshaped(value.inputs[0].shape)):
            offer(value.inputs[0], reshaped)
        if isinstance(value.op, ops.Concat):
            for part, window in zip(value.inputs, concat_windows(value, value.op, home)):
                offer(part, window)
    return layout


def _own_storage(value: Value, is_pitched: bool) -> View:
    pitch = aligned_pitch(value.shape[-1]) if is_pitched else 0
    return Storage.of(value.shape, device_type(value), origin_of(value), pitch=pitch).view()


def concat_windows(node: Value, op: ops.Concat, whole: View) -> list[View]:
    windows, first = [], 0
    for part in node.inputs:
        windows.append(whole.window(op.axis, first, first + part.shape[op.axis]))
        first += part.shape[op.axis]
    return windows


def _pitched_values(graph: Graph, tasks: Sequence[Task]) -> set[Value]:
    """Return the values whose rows should start at 16-byte boundaries: those on the way to and from the engine."""
    pitched = {task.head.inputs[0] for task in tasks if task.geometry}
    # Backwards: a view has the pitch of what it is a view of.
    for task in reversed(tasks):
        node = task.result
        if node in pitched and isinstance(node.op, ops.Slice | ops.Reshape) and _keeps_rows(node):
            pitched.add(node.inputs[0])
    # Forwards: operands and results of one pitch let a stage treat their rows as one.
    for task in tasks:
        node = task.result
        follows = isinstance(node.op, (*ELEMENTWISE_OPS, ops.Concat, ops.Slice)) and any(
            operand in pitched and operand.shape[-1:] == node.shape[-1:] for operand in node.inputs
        )
        if (task.geometry or follows) and not any(map(_needs_compact_input, graph.readers[node])):
            pitched.add(node)
    return {value for value in pitched if value.rank > 1 and device_type(value) is DataType.FP16}


def _keeps_rows(node: Value) -> bool:
    return isinstance(node.op, ops.Slice) or node.shape[-1:] == node.inputs[0].shape[-1:]


def _needs_compact_input(reader: Value) -> bool:
    return isinstance(reader.op, ops.Gather) or (isinstance(reader.op, ops.Reshape) and not _keeps_rows(reader))


def _frame_pays(node: Value, op: ops.Pad, graph: Graph) -> bool:
    """Besides its own copies, a frame costs one for an inside that cannot be written in place."""
    if any(map(any, op.widths[:2])):
        return False
    # Upsampling by pad and add is asked for as Pad stages.
    readers = [reader.op for reader in graph.readers[node]]
    if any(isinstance(reader, ops.Binary) for reader in readers):
        return False
    # Aligning very short rows multiplies their size, and only the engine needs that.
    if node.shape[3] < COLUMN_ALIGNMENT and not any(isinstance(reader, ops.Conv | ops.Pool) for reader in readers):
        return False
    (source,) = node.inputs
    in_place = source.op is not None and len(graph.readers[source]) == 1 and not op.widths[3][0]
    seconds = frame_seconds(op, *node.shape[1:3])
    if not in_place:
        seconds += YARDSTICK.alone(SoftwareWork(Code.COPY, 2 * source.size, runs=source.size // source.shape[3]))
    # No band passes a Pad stage, so a large picture goes to DDR and back on both its sides.
    spilt_bytes = 8 * node.size if 2 * node.size > BAND_BYTES else 0
    return seconds < YARDSTICK.alone(SoftwareWork(Code.PAD, node.size, spilt_bytes), shaves=2)


def _frame(node: Value, op: ops.Pad) -> tuple[View, View]:
    """The right border lies in the row padding, which the inside's writer may overwrite before it is filled."""
    (top, _), (left, right) = op.widths[2:]
    *outer, width = node.shape
    storage = Storage.of((*outer, width - right), DataType.FP16, origin_of(node), pitch=aligned_pitch(width))
    inside = storage.view().window(2, top, top + node.inputs[0].shape[2]).window(3, left, width - right)
    return storage.view().window(3, 0, width), inside
