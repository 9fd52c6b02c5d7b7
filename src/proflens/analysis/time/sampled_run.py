"""The samples of a run, for rules that ask how much of its length some activity takes.

Imports, compiling and waits for a core are left out of both the part and the whole, so that a slow start or a
busy machine changes no share.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proflens.analysis.caching import once_per_profile
from proflens.analysis.time.stacks import Frame, Place, ProcessStacks, stacks_of
from proflens.model.nesting import NONE, Index, Mask, nearest, pick, sums
from proflens.model.rows import ON_A_CORE, STATES, Process
from proflens.model.samples import Samples, Stacks
from proflens.model.streams import Column
from proflens.model.tables import Tables

_MOST_PROCESSES = 16  # of one role; they stand for the others
_LEAST_NS = 0.25e9


class SampledProcess:
    """Unless said otherwise, a column or a mask has a cell for each stack."""

    def __init__(self, process: Process, stacks: ProcessStacks, tree: Stacks, samples: Samples) -> None:
        self.process, self.stacks, self.numbers = process, stacks, tree.line
        self._samples = samples
        self._ns = samples.time_ns * ~stacks.is_start_up[samples.stack]
        self.start_ns, self._bucket = np.unique(samples.start_ns, return_inverse=True)  # by bucket
        self.width_ns = np.zeros(len(self.start_ns), np.int64)
        np.maximum.at(self.width_ns, self._bucket, samples.end_ns - samples.start_ns)
        self.everywhere: Mask = np.ones(len(stacks.parent), bool)

    def _in_states(self, states: Collection[str]) -> Column:
        ns: Column = self._ns * np.array([state in states for state in STATES])[self._samples.state]
        return ns

    def time(self, states: Collection[str]) -> Column:
        return sums(self._samples.stack, self._in_states(states), len(self.everywhere))

    def by_bucket(self, states: Collection[str], where: Mask | None = None) -> Column:
        ns = self._in_states(states) * (True if where is None else where[self._samples.stack])
        return sums(self._bucket, ns, len(self.start_ns))

    def time_during(self, states: Collection[str], share_of_bucket: np.ndarray) -> Column:
        ns = self._in_states(states) * share_of_bucket[self._bucket]
        return sums(self._samples.stack, ns.astype(np.int64), len(self.everywhere))

    @cached_property
    def start_up_ns(self) -> int:
        starting = sums(self._bucket, self._samples.time_ns - self._ns, len(self.start_ns))
        return int(np.minimum(starting, self.width_ns).sum())

    @cached_property
    def starved_ns(self) -> int:
        """For how long a thread was ready and none ran."""
        idle = (self.width_ns - self.by_bucket(ON_A_CORE)).clip(0)
        return int(np.minimum(self.by_bucket(["descheduled"]), idle).sum())

    @cached_property
    def unseen_ns(self) -> int:
        """With no Python frame in any thread, as while the interpreter shuts down."""
        seen = sums(self._bucket, self._samples.time_ns, len(self.start_ns))
        return max((self.process.wall_ns or 0) - int(np.minimum(seen, self.width_ns).sum()), 0)

    def under(self, marked: Mask) -> Mask:
        """The stacks that are marked, or are below one that is."""
        found: Mask = nearest(self.stacks.parent, marked) != NONE
        return found

    def inside(self, wanted: Callable[[Frame], bool]) -> Mask:
        """The stacks whose innermost line of the user's has called such a function, directly or not."""
        found: Mask = nearest(self.stacks.parent, self.stacks.where(wanted)) > self.stacks.owner
        return found

    def on_lines(self, wanted: Callable[[Place], bool]) -> Mask:
        """The stacks whose last frame is on such a line of the user's."""
        return pick(np.array([wanted(place) for place in self.stacks.places], bool), self.stacks.place, False)

    def by_line(self, ns: Column, owner: Index | None = None) -> Counter[Place]:
        """Each stack's figure goes to its innermost line of the user's, or to that of the stack `owner`."""
        place = pick(self.stacks.place, self.stacks.owner if owner is None else owner)
        totals = sums(place[place != NONE], ns[place != NONE], len(self.stacks.places))
        return Counter({self.stacks.places[n]: int(totals[n]) for n in np.flatnonzero(totals).tolist()})

    def path(self, stack: int) -> Iterator[int]:
        """The stack, and then those of its callers."""
        while stack != NONE:
            yield stack
            stack = int(self.stacks.parent[stack])

    def frame(self, stack: int) -> Frame:
        return self.stacks.frames[int(self.stacks.function[stack])]

    def lines(self, stack: int) -> list[Place]:
        """The user's, the innermost first."""
        places = (self.stacks.place[above] for above in self.path(stack))
        return list(dict.fromkeys(self.stacks.places[place] for place in places if place != NONE))


@dataclass(frozen=True)
class SampledRun:
    processes: Sequence[SampledProcess]
    # By process: what a nanosecond of its time adds to the run's length, beside others that run with it.
    weights: dict[int, float]
    wall_ns: int
    length_ns: float

    def total(self, figure: Callable[[SampledProcess], float]) -> float:
        return sum(float(figure(sampled)) * self.weights[sampled.process.id] for sampled in self.processes)

    def by_line(self, figure: Callable[[SampledProcess], Column]) -> Counter[Place]:
        return self.pooled(lambda sampled: sampled.by_line(figure(sampled)))

    def pooled(self, lines: Callable[[SampledProcess], Counter[Place]]) -> Counter[Place]:
        found: Counter[Place] = Counter()
        for sampled in self.processes:
            for place, ns in lines(sampled).items():
                found[place] += round(ns * self.weights[sampled.process.id])
        return found

    def share(self, ns: float) -> float:
        return min(ns / self.length_ns, 1)

    def matters(self, ns: float, least_share: float) -> bool:
        return ns >= max(_LEAST_NS, least_share * self.length_ns)

    def at_most(self, ns: float) -> int:
        """Threads together can take longer than the run."""
        return round(min(ns, self.length_ns))


def heaviest_path(times: Mapping[SampledProcess, Column], place: Place) -> list[Place]:
    """The user's lines on the stack in which that line has most of these times, the innermost first."""
    there = {one: ns * pick(one.on_lines(place.__eq__), one.stacks.owner, False) for one, ns in times.items()}
    sampled = max(there, key=lambda one: int(there[one].max()))
    return sampled.lines(int(np.argmax(there[sampled])))


@once_per_profile
def sampled_processes(tables: Tables) -> dict[int, SampledProcess]:
    trees = {row.process: row for row in tables.stacks}
    samples = {row.process: row for row in tables.samples}
    return {
        id: SampledProcess(tables.process(id), stacks, trees[id], samples[id])
        for id, stacks in stacks_of(tables).items()
    }


@once_per_profile
def sampled_run(tables: Tables) -> SampledRun:
    by_role = defaultdict(list)
    for sampled in sampled_processes(tables).values():
        if sampled.process.role != "launcher":
            by_role[sampled.process.role].append(sampled)
    wall_ns = max((_wall(sampled) for group in by_role.values() for sampled in group), default=0)
    weights: dict[int, float] = {}
    chosen, lost_ns = [], 0.0
    for group in by_role.values():
        group.sort(key=lambda sampled: -int(sampled.stacks.work_ns.sum()))
        some = group[:: -(-len(group) // _MOST_PROCESSES)]
        # Helpers that only wait, such as a resource tracker, do not thin out the share of those that work.
        busiest = int(group[0].stacks.work_ns.sum())
        busy_ns = sum(_wall(one) for one in group if 10 * int(one.stacks.work_ns.sum()) >= busiest)
        weight = len(group) / len(some) / max(busy_ns / max(wall_ns, 1), 1)
        chosen += some
        weights |= {sampled.process.id: weight for sampled in some}
        lost_ns = max(lost_ns, weight * sum(one.start_up_ns + one.starved_ns + one.unseen_ns for one in some))
    return SampledRun(chosen, weights, wall_ns, max(wall_ns - lost_ns, wall_ns / 50, 1))


def _wall(sampled: SampledProcess) -> int:
    return sampled.process.wall_ns or 0
