"""Lookups in the sampled stacks: which measured line a sample belongs to, and what it ran under."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from proflens.analysis.caching import once_per_profile
from proflens.model.nesting import NONE, Index, Mask, nearest, pick, sums
from proflens.model.rows import STATES
from proflens.model.samples import Category, Samples, Stacks
from proflens.model.streams import Column
from proflens.model.tables import Tables

Place = tuple[str, int]  # file and line


class Frame(NamedTuple):
    category: Category
    name: str
    file: str
    first_line: int


class ProcessStacks:
    """The stacks of one process. Unless said otherwise, a column has a cell for each stack."""

    def __init__(self, stacks: Stacks, streams: Sequence[Samples], places: Sequence[Place]) -> None:
        self.frames = [Frame(*function) for function in stacks.functions]
        self.function = stacks.function
        self.parent: Index = stacks.parent.astype(np.int32)
        self.places = places  # the measured lines
        self.place = _places_of(stacks, places)  # of the stack's last frame, or NONE
        self.owner = nearest(self.parent, self.place != NONE)  # the stack of its innermost such line
        start_up = nearest(self.parent, self.where(lambda frame: frame.category in ("import", "compile")))
        self.is_start_up = start_up > self.owner  # a line that an import runs has its own work

        def joined(name: str) -> Column:
            return np.concatenate([np.empty(0, np.int64), *(getattr(stream, name) for stream in streams)])

        self._stack, self._start_ns, self._end_ns = joined("stack"), joined("start_ns"), joined("end_ns")
        size = len(self.parent)
        self.time_ns = sums(self._stack, joined("time_ns"), size)
        critical_ns = np.where(self.is_start_up[self._stack], 0, joined("critical_ns"))
        cells = self._stack * len(STATES) + joined("state")
        self.work_ns = sums(cells, critical_ns, size * len(STATES)).reshape(size, len(STATES))  # by state
        self.work_samples = sums(self._stack, joined("samples") * (critical_ns > 0), size)

    def where(self, wanted: Callable[[Frame], bool]) -> Mask:
        """The stacks whose last frame is wanted."""
        return np.array([wanted(frame) for frame in self.frames], bool)[self.function]

    def line_times_under(self, is_top: Callable[[Frame], bool]) -> Counter[Place]:
        """The self time of the lines that run in such a frame or below it, without imports and compiling."""
        top = nearest(self.parent, self.where(is_top))
        rows = np.flatnonzero(pick(top != NONE, self.owner, False) & ~self.is_start_up)
        times = sums(self.place[self.owner[rows]], self.time_ns[rows], len(self.places))
        return Counter({self.places[n]: int(times[n]) for n in np.flatnonzero(times).tolist()})

    def imports(self) -> Counter[tuple[Place | None, str]]:
        """The time of each import frame, by its line and its name."""
        found: Counter[tuple[Place | None, str]] = Counter()
        for row in np.flatnonzero(self.where(lambda frame: frame.category == "import")).tolist():
            place = self.places[self.place[self.owner[row]]] if self.owner[row] != NONE else None
            found[place, self.frames[self.function[row]].name] += int(self.time_ns[row])
        return found

    def spans(self) -> dict[Place, tuple[int, int]]:
        """When each line's first sample began and its last one ended, to the width of a bucket."""
        place = pick(self.place, self.owner)[self._stack]
        rows = np.flatnonzero(place != NONE)
        first, last = np.full(len(self.places), np.iinfo(np.int64).max), np.full(len(self.places), -1)
        np.minimum.at(first, place[rows], self._start_ns[rows])
        np.maximum.at(last, place[rows], self._end_ns[rows])
        return {self.places[n]: (int(first[n]), int(last[n])) for n in np.flatnonzero(last >= 0).tolist()}


def _places_of(stacks: Stacks, places: Sequence[Place]) -> Column:
    numbers = {place: number for number, place in enumerate(places)}
    pairs, pair_of = np.unique(stacks.function << 32 | stacks.line.clip(0), return_inverse=True)
    found = (
        numbers.get((stacks.functions[pair >> 32][2], pair & 0xFFFFFFFF), NONE) for pair in pairs.tolist()
    )
    return np.fromiter(found, np.int64, len(pairs))[pair_of]


@once_per_profile
def stacks_of(tables: Tables) -> dict[int, ProcessStacks]:
    """By process. An imported trace has none, nor has a profile from before there was a sampler."""
    places: dict[int, dict[Place, None]] = defaultdict(dict)
    for line in tables.lines:
        places[line.process][line.file, line.line] = None
    streams = defaultdict(list)
    for stream in tables.samples:
        streams[stream.process].append(stream)
    return {
        stacks.process: ProcessStacks(stacks, streams[stacks.process], list(places[stacks.process]))
        for stacks in tables.stacks
        if any(len(stream.stack) for stream in streams[stacks.process])
    }


@once_per_profile
def is_sampled(tables: Tables) -> bool:
    """Whether its times come from samples. A traced recording has only its states from them."""
    if any(line.hits is not None for line in tables.lines):
        return False
    if any(call.count is not None and call.kind == "function" for call in tables.calls):
        return False
    return any("samples" in process.measures for process in tables.processes)
