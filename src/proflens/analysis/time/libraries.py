"""What runs under each line: the library functions and the compiled code that take its work.

The stacks of a role's processes are merged into one forest of paths. Each root is a measured line, and each
node below it a function, whichever of its lines was running.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from proflens.analysis.caching import once_per_profile
from proflens.analysis.time.hotspots import work_time
from proflens.analysis.time.stacks import Frame, Place, ProcessStacks, stacks_of
from proflens.analysis.time.states import scaled
from proflens.analysis.time.trees import is_public
from proflens.analysis.time.work import Work, work_of
from proflens.model.nesting import NONE, climb, nearest, pick
from proflens.model.rows import STATES, Role
from proflens.model.samples import NativeTime
from proflens.model.streams import Column
from proflens.model.tables import Tables

_NATIVE = STATES.index("native")
_RANK_WAIT_STATES = [STATES.index(state) for state in ("lock", "io", "sleep", "native")]  # MPI spins
_PASSES_ON = 0.75  # of a stage's time: a lone callee with as much is the same stage


class LibraryFunction(NamedTuple):
    frame: Frame
    time_ns: int  # with its callees; recursion counts once
    self_ns: int


class NativeFunction(NamedTuple):
    library: str
    function: str | None
    time_ns: int


@dataclass
class Stage:
    """A run of calls that pass their time on, down to where it divides."""

    frames: list[Frame]  # outermost first; empty for the line itself
    time_ns: int
    states: dict[str, int]
    divides: bool = False  # also where there was no room for the children
    children: list["Stage"] = field(default_factory=list)  # the longest first
    native: list[NativeFunction] = field(default_factory=list)  # outside the children; the longest first


class Inside(NamedTuple):
    """The work of a line. Its functions and native functions are sorted by self time."""

    samples: int
    states: dict[str, int]
    functions: list[LibraryFunction]
    native: list[NativeFunction]

    @property
    def time_ns(self) -> int:
        return sum(self.states.values())

    @property
    def on_core_share(self) -> float:
        """Native code is seen only while it has a core, so thresholds for it shrink by this."""
        return 1 - self.states["descheduled"] / self.time_ns

    def innermost(self) -> LibraryFunction | None:
        """The innermost function that has most of the time or, if none has, of the largest one's."""
        largest = max((function.time_ns for function in self.functions), default=0)
        least = self.time_ns / 2 if largest > self.time_ns / 2 else _PASSES_ON * largest
        most = (function for function in self.functions if function.time_ns > least)
        return min(most, key=lambda function: (function.time_ns, -function.self_ns), default=None)


@once_per_profile
def libraries_of(tables: Tables) -> dict[Role, "Libraries"]:
    found = {}
    for role, work in work_of(tables).items():
        stacks = {id: found for id, found in stacks_of(tables).items() if tables.process(id).role == role}
        found[role] = Libraries(work, stacks, tables.native_times)
    return found


class Libraries:
    """Of one role. Times are parts of a line's work, and the place None is the work under no line."""

    def __init__(self, work: Work, stacks: dict[int, ProcessStacks], natives: Sequence[NativeTime]) -> None:
        places = dict.fromkeys([None, *(place for found in stacks.values() for place in found.places)])
        self._roots: dict[Place | None, int] = {place: root for root, place in enumerate(places)}
        self._frames = list(dict.fromkeys(frame for found in stacks.values() for frame in found.frames))
        node_of = self._merge(stacks)

        own, self._samples = np.zeros((len(self._parent), len(STATES))), np.zeros(len(self._roots), np.int64)
        for process, found in stacks.items():
            np.add.at(own, node_of[process], found.work_ns)
            np.add.at(self._samples, self._root[node_of[process]], found.work_samples)
        factors = self._factors(own, work)
        self._own = own * factors[self._root]
        self._states = self._own.copy()  # with callees
        for level in reversed(self._levels):
            np.add.at(self._states, self._parent[level], self._states[level])
        self._time = self._states.sum(axis=1)

        self._native: dict[int, Counter[tuple[int, str, str | None]]] = defaultdict(Counter)  # by root
        for row in natives:
            if row.process in stacks and stacks[row.process].work_ns[row.stack, _NATIVE]:
                node = int(node_of[row.process][row.stack])
                root = int(self._root[node])
                self._native[root][node, row.library, row.function] += round(
                    row.time_ns * factors[root, _NATIVE]
                )

    def _merge(self, stacks: dict[int, ProcessStacks]) -> dict[int, Column]:
        """Makes the forest, a level at a time, and returns the node of each process's stacks."""
        numbers = {frame: number for number, frame in enumerate(self._frames)}
        columns, start = [np.empty((4, 0), np.int64)], 0
        for found in stacks.values():
            roots = np.array([self._roots[place] for place in found.places], np.int64)
            root = np.where(found.parent == NONE, self._roots[None], pick(roots, found.place))
            function = np.array([numbers[frame] for frame in found.frames], np.int64)[found.function]
            same = nearest(found.parent, (root != NONE) | ~found.where(_is_part_of_caller))
            columns.append(np.stack([root, function, same + start, pick(same, found.parent) + start]))
            start += len(root)
        node, function, same, parent = np.concatenate(columns, axis=1)

        count = len(self._roots)
        parents, functions = [np.full(count, NONE)], [np.full(count, NONE)]
        self._levels: list[slice] = []
        pending = np.flatnonzero((node == NONE) & (same == np.arange(len(node))))
        while len(pending):
            ready = node[parent[pending]] != NONE
            rows, pending = pending[ready], pending[~ready]
            paths, path_of = np.unique(node[parent[rows]] << 32 | function[rows], return_inverse=True)
            node[rows] = count + path_of
            parents.append(paths >> 32)
            functions.append(paths & 0xFFFFFFFF)
            self._levels.append(slice(count, count := count + len(paths)))
        self._parent, self._function = np.concatenate(parents).astype(np.int32), np.concatenate(functions)
        self._root = nearest(self._parent, self._parent == NONE)
        ends = np.cumsum([len(found.parent) for found in stacks.values()], dtype=np.int64)
        return dict(zip(stacks, np.split(node[same], ends), strict=False))

    def _factors(self, own: NDArray[np.float64], work: Work) -> NDArray[np.float64]:
        """By root and state, what takes the waits for ranks and a tracer's overhead out of the samples."""
        sampled = np.zeros((len(self._roots), len(STATES)))
        np.add.at(sampled, self._root, own)
        times: Counter[Place | None] = Counter({None: work.outside_ns})
        for line in work.lines:
            times[line.file, line.line] += work_time(line)
        wanted = np.array([times[place] for place in self._roots], np.float64)
        waits = np.array([work.rank_waits[place] if place else 0 for place in self._roots], np.float64)
        waits = np.minimum(waits, sampled.sum(axis=1) - wanted).clip(0)
        kept = sampled.copy()
        for state in _RANK_WAIT_STATES:
            taken = np.minimum(waits, kept[:, state])
            kept[:, state] -= taken
            waits -= taken
        kept *= (wanted / kept.sum(axis=1).clip(1))[:, None]
        kept /= sampled.clip(1)
        return kept

    def inside(self, place: Place | None) -> Inside | None:
        """None for a line whose work had no sample."""
        root = self._roots.get(place)
        if root is None or not round(self._time[root]):
            return None
        native: Counter[tuple[str, str | None]] = Counter()
        for (_, library, function), ns in self._native.get(root, {}).items():
            native[library, function] += ns
        return Inside(int(self._samples[root]), self._split(root), self._functions[root], _ranked(native))

    def states(self) -> dict[str, float]:
        """Of all the work."""
        return dict(zip(STATES, self._own.sum(axis=0).tolist(), strict=True))

    def _split(self, node: int) -> dict[str, int]:
        states = dict(zip(STATES, map(round, self._states[node].tolist()), strict=True))
        return scaled(states, round(self._time[node])) or {}

    @cached_property
    def _functions(self) -> dict[int, list[LibraryFunction]]:
        """By root."""
        nodes = np.flatnonzero((self._parent != NONE) & (self._time > 0))
        outermost = np.ones(len(nodes), bool)
        for positions, callers in climb(self._parent, self._parent[nodes]):
            outermost[positions] &= self._function[callers] != self._function[nodes[positions]]
        keys = self._root[nodes].astype(np.int64) << 32 | self._function[nodes]
        keys, group = np.unique(keys, return_inverse=True)
        times = np.bincount(group, self._time[nodes] * outermost)
        own = np.bincount(group, self._own[nodes].sum(axis=1))
        found = defaultdict(list)
        for row in np.argsort(-own, kind="stable").tolist():
            root, function = divmod(int(keys[row]), 1 << 32)
            found[root].append(LibraryFunction(self._frames[function], round(times[row]), round(own[row])))
        return found

    def stages(self, place: Place | None, least_ns: float, most: int) -> Stage:
        """Where a line's work divides: up to `most` stages of `least_ns` or more, long ones first."""
        root = self._roots[place]
        callees = defaultdict(list)
        large = np.flatnonzero((self._root == root) & (self._time >= max(least_ns, 1)))
        for node in large[np.argsort(-self._time[large], kind="stable")].tolist():
            callees[int(self._parent[node])].append(node)

        def stages_below(caller: int) -> list[tuple[Stage, int, int]]:
            """Each with its first and last node. Wrappers give way to the stages below them."""
            found, pending = [], list(callees[caller])
            while pending:
                chain = self._chain(pending.pop(), callees)
                frames = [self._frames[self._function[node]] for node in chain]
                if callees[chain[-1]] and not any(is_public(frame.name) for frame in frames):
                    pending += callees[chain[-1]]
                else:
                    stage = Stage(frames, round(self._time[chain[0]]), self._split(chain[0]))
                    found.append((stage, chain[0], chain[-1]))
            return sorted(found, key=lambda triple: -triple[0].time_ns)

        stages = {root: Stage([], round(self._time[root]), self._split(root))}  # by their first nodes
        closed = [(stages[root], root)]  # each with its last node
        while closed:
            closed.sort(key=lambda pair: pair[0].time_ns)
            stage, last = closed.pop()
            below = stages_below(last)
            stage.divides = bool(below)
            if last != root and len(stages) + len(below) > most + 1:
                continue
            for child, first, last in below[:most]:
                stage.children.append(child)
                stages[first] = child
                closed.append((child, last))
        self._add_native(root, stages)
        return stages[root]

    def _chain(self, first: int, callees: dict[int, list[int]]) -> list[int]:
        """Down through the lone large callees that have nearly all the time of `first`."""
        chain, half = [first], self._time[first] / 2
        while (
            len(below := callees[chain[-1]]) == 1 and self._time[below[0]] >= _PASSES_ON * self._time[first]
        ):
            chain.append(below[0])
        # At the end of a branch, go on to the innermost function that has most of it, however small.
        while not below and (most := np.flatnonzero((self._parent == chain[-1]) & (self._time > half))).size:
            chain.append(int(most[0]))
        return chain

    def _add_native(self, root: int, stages: dict[int, Stage]) -> None:
        begins = np.zeros(len(self._parent), bool)
        begins[list(stages)] = True
        stage_of = nearest(self._parent, begins)
        native: dict[int, Counter[tuple[str, str | None]]] = defaultdict(Counter)
        for (node, library, function), ns in self._native.get(root, {}).items():
            native[int(stage_of[node])][library, function] += ns
        for first, times in native.items():
            stages[first].native = _ranked(times)


def _is_part_of_caller(frame: Frame) -> bool:
    """A range is no function, and a comprehension is one only before Python 3.12."""
    return frame.category == "range" or frame.name.endswith(("<listcomp>", "<dictcomp>", "<setcomp>"))


def _ranked(times: Counter[tuple[str, str | None]]) -> list[NativeFunction]:
    return [NativeFunction(*key, ns) for key, ns in times.most_common() if ns]


def by_library(native: Sequence[NativeFunction]) -> list[list[NativeFunction]]:
    """The functions of each shared library, the longest library first."""
    groups = defaultdict(list)
    for function in native:
        groups[function.library].append(function)
    return sorted(groups.values(), key=lambda group: -sum(function.time_ns for function in group))
