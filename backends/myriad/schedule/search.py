"""Choosing the runs, and with them the whole tensors that stay in CMX, by dynamic programming.

Between two layers, the search keeps a few ways to have come there: the quickest, and slower ones that leave more CMX.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter

from ncc.backends.myriad.cost.biases import ROOM_FOR_PAIRS, SECONDS_PER_DDR_BYTE, UNPAIRED_IF_FULL
from ncc.backends.myriad.program.layers import Layer, Pace
from ncc.backends.myriad.program.views import Storage
from ncc.backends.myriad.schedule.lifetimes import lifetimes_of
from ncc.backends.myriad.schedule.runs import Estimate, Estimator, Run
from ncc.backends.myriad.targets import SLICE_BYTES
from ncc.compiler.records import NamedTuple

_LONGEST_RUN = 12  # keeps the search linear
_MOST_WAYS = 4
_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32, 44, 64, 96, 128, 192, 256, 384, 512)
_BAND_COUNTS = {Pace.BANDS: _COUNTS, Pace.PAIRS: tuple(count for count in _COUNTS if count % 2 == 0)}
_COUNTS_TRIED = 5  # of those at which a run of two layers fits
_LEAST_BANDED_BYTES = 32 * 1024  # a layer whose tensors are all smaller is mostly the start of its stages
_SMALL_SHARE = 1 / 12  # of CMX: such a tensor stays there without a choice, unless CMX is filling up
_WORTH_MORE_BANDS = 0.7  # of CMX: if whole tensors would take less, lower bands may make room for them
_MISFIT_SECONDS = 1.0  # for a layer whose smallest tiles do not fit: any other way is better


class _Tensor(NamedTuple):
    storage: Storage
    size: int
    first: int
    last: int
    level: int  # the place, among the counts of SHAVEs, of the most that it must stay clear of
    bit: int  # in a set of tensors; no other that is alive has the same
    spill_seconds: float  # the bias against all its transfers


class _Way(NamedTuple):
    """A plan for the layers so far."""

    seconds: float
    resident: int  # the set of live tensors that are in CMX
    taken: tuple[int, ...]  # for each level, the bytes that stay clear of its SHAVEs
    previous: _Way | None
    run: Run
    admitted: tuple[Storage, ...]  # to CMX, during that run


class Search:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self.lifetimes = lifetimes_of(
            [view.storage for view in layer.views if view.storage.may_enter_cmx] for layer in layers
        )
        self._estimator = Estimator(layers, self.lifetimes)
        self._shave_counts = sorted({0, *[layer.shaves for layer in layers]})
        self._floors = [[0, *accumulate(column)] for column in zip(*[layer.floor for layer in layers])]
        self._born: list[list[_Tensor]] = [[] for _ in layers]
        self._dying: list[list[_Tensor]] = [[] for _ in layers]
        self._tensors: dict[Storage, _Tensor] = {}
        self._describe_tensors()

    def _describe_tensors(self) -> None:
        moved = dict.fromkeys(self.lifetimes, 0)
        for layer in self._layers:
            for view in layer.views:
                if view.storage in moved:
                    moved[view.storage] += view.data_bytes
        meetings = [[0, *accumulate([layer.shaves >= n for layer in self._layers])] for n in self._shave_counts[1:]]
        free_bits: list[int] = []
        bits = freed = 0
        for storage, (first, last) in self.lifetimes.items():
            for position in range(freed, first):
                free_bits += [tensor.bit for tensor in self._dying[position]]
            freed = first
            if not free_bits:
                free_bits.append(1 << bits)
                bits += 1
            level = sum([met[last + 1] > met[first] for met in meetings])
            spill_seconds = SECONDS_PER_DDR_BYTE * moved[storage]
            tensor = _Tensor(storage, storage.size_bytes, first, last, level, free_bits.pop(), spill_seconds)
            self._tensors[storage] = tensor
            self._born[first].append(tensor)
            self._dying[last].append(tensor)

    def best(self, budget: Sequence[int]) -> tuple[list[Run], set[Storage]]:
        """Return the runs and the whole tensors in CMX. `budget` is what data and SHAVEs may take during each layer."""
        crowding = self._crowding(budget)
        ways = [[_Way(0, 0, (0,) * len(self._shave_counts), None, Run(0, 0, 1, Pace.WHOLE), ())]]
        for position in range(len(self._layers)):
            found: dict[int, _Way] = {}
            for way in ways[position]:
                self._add_whole(way, position, budget[position], crowding, found)
            self._add_banded(ways, budget, crowding, found)
            ways.append(_best_few(found))
        runs, resident, way = [], set[Storage](), ways[-1][0]
        while way.previous:
            runs.append(way.run)
            resident.update(way.admitted)
            way = way.previous
        return runs[::-1], resident

    def _crowding(self, budget: Sequence[int]) -> list[int]:
        """Count, up to each layer, those during which CMX cannot hold all that is alive, with room for any tiles."""
        counts, alive = [0], 0
        for layer, limit, born, dying in zip(self._layers, budget, self._born, self._dying):
            alive += sum([tensor.size for tensor in born])
            counts.append(counts[-1] + (alive + layer.ample_bytes + SLICE_BYTES * layer.shaves > limit))
            alive -= sum([tensor.size for tensor in dying])
        return counts

    def _with(self, taken: tuple[int, ...], size: int, level: int, limit: int) -> tuple[int, ...] | None:
        """Return the totals with one more tensor in CMX, or None if it has no room."""
        totals = list(taken)
        for index in range(level + 1):
            totals[index] += size
            if totals[index] + SLICE_BYTES * self._shave_counts[index] > limit:
                return None
        return tuple(totals)

    def _add_whole(self, way: _Way, position: int, limit: int, crowding: list[int], found: dict[int, _Way]) -> None:
        """Go on by one layer, with what it begins in CMX, and again with that in DDR."""
        layer, tensors, run = self._layers[position], self._tensors, Run(position, position + 1, 1, Pace.WHOLE)
        for is_frugal in (False, True):
            seconds, resident, taken = way[:3]
            admitted, has_choice = [], False
            for tensor in self._born[position]:
                is_free = crowding[tensor.last + 1] == crowding[position] or (
                    tensor.size < _SMALL_SHARE * limit and 4 * taken[0] < limit
                )
                if (is_free or not is_frugal) and (more := self._with(taken, tensor.size, tensor.level, limit)):
                    resident, taken, has_choice = resident | tensor.bit, more, has_choice or not is_free
                    admitted.append(tensor.storage)
                else:
                    seconds += tensor.spill_seconds
            in_cmx = [
                v.storage in tensors and resident & tensors[v.storage].bit > 0 for v in (layer.output, *layer.inputs)
            ]
            spare_bytes = limit - SLICE_BYTES * layer.shaves - taken[0]
            cost = layer.cost(tuple(in_cmx), spare_bytes)
            seconds += cost.seconds + _MISFIT_SECONDS * (cost.tile_bytes > spare_bytes) * (1 + taken[0] / SLICE_BYTES)
            for tensor in self._dying[position]:
                if resident & tensor.bit:
                    resident, taken = resident ^ tensor.bit, _without(taken, tensor)
            if resident not in found or seconds < found[resident].seconds:
                found[resident] = _Way(seconds, resident, taken, way, run, tuple(admitted))
            if not has_choice:
                return

    def _add_banded(
        self, ways: list[list[_Way]], budget: Sequence[int], crowding: list[int], found: dict[int, _Way]
    ) -> None:
        """Add the ways that end in a run of bands. One layer alone needs none: its own tiles do the same."""
        stop = len(ways)
        start = max(stop - _LONGEST_RUN, 0)
        if stop < 2 or min(self._layers[stop - 1].rows, self._layers[stop - 2].rows) < 2:
            return
        if max([view.data_bytes for view in self._layers[stop - 1].views]) < _LEAST_BANDED_BYTES:
            return
        limit, software = min(budget[start:stop]), self._floors[2]
        paces = [Pace.PAIRS] * (software[stop] > software[max(stop - 3, 0)])
        paces.append(Pace.BANDS)
        for pace in paces:
            tries, covered = _COUNTS_TRIED, stop - 1
            for bands in _BAND_COUNTS[pace]:
                to_beat = _best_few(found)[-1].seconds
                hopeful = self._hopeful(ways, range(start, covered), bands, to_beat)
                if hopeful is None:
                    break
                is_cramped, first = False, stop
                for estimate in self._estimator.grown(range(hopeful, stop), bands, pace):
                    if estimate.cmx_bytes > limit:
                        is_cramped = True
                        break
                    first = estimate.first
                    run = Run(first, stop, bands, pace)
                    for way in ways[first]:
                        if way.seconds + estimate.seconds >= to_beat:
                            break
                        is_cramped |= not self._add_run(way, run, estimate, limit, found)
                    if not is_cramped:
                        covered = min(covered, first)  # more bands would only compute more rows twice
                tries -= first < stop
                if not (is_cramped and tries):
                    break

    def _hopeful(self, ways: list[list[_Way]], firsts: range, bands: int, to_beat: float) -> int | None:
        """Return the earliest layer from which a run could be quicker, if the busier unit never had to wait."""
        engine, engine_each, software, software_each = self._floors
        for first in firsts:
            on_engine = engine[len(ways)] - engine[first] + bands * (engine_each[len(ways)] - engine_each[first])
            on_shaves = (
                software[len(ways)] - software[first] + bands * (software_each[len(ways)] - software_each[first])
            )
            if ways[first][0].seconds + max(on_engine, on_shaves) < to_beat:
                return first
        return None

    def _add_run(self, way: _Way, run: Run, estimate: Estimate, limit: int, found: dict[int, _Way]) -> bool:
        """Go on by a run, with its results in DDR, and again with them in CMX. Return whether all could have room."""
        spare_bytes = limit - estimate.cmx_bytes - way.taken[0]
        if spare_bytes < 0:
            return False
        seconds, resident, taken = way.seconds + estimate.seconds, way.resident, way.taken
        seconds += estimate.hidden * UNPAIRED_IF_FULL * max(1 - spare_bytes / (ROOM_FOR_PAIRS * limit), 0)
        savings: dict[_Tensor, float] = {}  # for each result, by CMX
        for traffic in estimate.traffic:
            tensor = self._tensors.get(traffic.storage)
            is_old = tensor is not None and tensor.first < run.first
            paid = run.bands * estimate.price(traffic, bool(tensor and is_old and way.resident & tensor.bit))
            seconds += paid
            if tensor and not is_old:
                if tensor not in savings:
                    seconds += tensor.spill_seconds
                    savings[tensor] = tensor.spill_seconds
                savings[tensor] += paid - run.bands * estimate.price(traffic, True)
            elif tensor and tensor.last < run.stop and resident & tensor.bit:
                resident, taken = resident ^ tensor.bit, _without(taken, tensor)
        if resident not in found or seconds < found[resident].seconds:
            found[resident] = _Way(seconds, resident, taken, way, run, ())
        admitted: tuple[Storage, ...] = ()
        has_room = True
        for tensor, saved in savings.items():
            more = self._with(taken, tensor.size, tensor.level, limit)
            if more and tensor.size <= spare_bytes:
                spare_bytes -= tensor.size
                seconds, resident, taken = seconds - saved, resident | tensor.bit, more
                admitted += (tensor.storage,)
                if resident not in found or seconds < found[resident].seconds:
                    found[resident] = _Way(seconds, resident, taken, way, run, admitted)
            elif more and tensor.size + way.taken[0] < _WORTH_MORE_BANDS * limit:
                has_room = False
        return has_room


def _without(taken: tuple[int, ...], tensor: _Tensor) -> tuple[int, ...]:
    return (*[total - tensor.size for total in taken[: tensor.level + 1]], *taken[tensor.level + 1 :])


def _best_few(found: dict[int, _Way]) -> list[_Way]:
    """Return the quickest ways first, each of which leaves more CMX than those before it."""
    kept: list[_Way] = []
    for way in sorted(found.values(), key=attrgetter("seconds")):
        if not kept or way.taken[0] < kept[-1].taken[0]:
            kept[_MOST_WAYS - 1 :] = [way]  # the last place goes to the one that leaves most
    return kept
