"""How each process is doing lately, from a stretch that ends now."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proflens.analysis.time.ranks import rank_waits
from proflens.analysis.time.stacks import Place, stacks_of
from proflens.analysis.time.threads import Thread, threads_of
from proflens.analysis.time.work import lines_with_work
from proflens.model.figures import total
from proflens.model.nesting import NONE, sums
from proflens.model.resident import ResidentLevels
from proflens.model.rows import BLOCKED, ON_A_CORE, STATES, Process
from proflens.model.samples import Samples
from proflens.model.streams import Column
from proflens.model.tables import Tables

_POINTS = 20


class Vitals(NamedTuple):
    process: Process
    cores: float  # that its Python threads kept busy
    times: Counter[str]  # of all its threads, by state
    critical: Counter[str]  # the part that the job's progress depended on
    levels: Column | None  # resident bytes, at equal steps from the stretch's start to its end
    steps: int
    steps_ns: int
    thread: Thread | None  # the one that says most of where it is

    @property
    def states(self) -> Counter[str]:
        """Without parked threads, unless the process itself is idle."""
        return self.critical if 2 * self.critical.total() >= (self.process.wall_ns or 0) else self.times


class Hot(NamedTuple):
    share: float  # of the work
    states: Counter[str]
    file: str
    line: int
    text: str | None  # the line's source, or a library function's name


def hottest(recent: Tables, chosen: Process | None = None) -> list[Hot]:
    """Work under no line of the user's goes by the library's own line, since a server may have no other."""
    work: Counter[Place] = Counter()
    states: dict[Place, Counter[str]] = defaultdict(Counter)
    texts: dict[Place, str | None] = {}
    waits = rank_waits(recent)
    for line in lines_with_work(recent):
        ns = total((line.work_ns, line.import_ns, line.compile_ns))
        if ns and (chosen is None or line.process == chosen.id):
            work[place := (line.file, line.line)] += ns
            states[place] += Counter(line.states) - Counter(lock=waits.get((line.process, *place), 0))
            texts[place] = line.source
    numbers = {stream.process: stream.line for stream in recent.stacks}
    for process, stacks in stacks_of(recent).items():
        if (chosen is None or process == chosen.id) and recent.process(process).role != "launcher":
            for row in np.flatnonzero((stacks.owner == NONE) & stacks.work_ns.any(axis=1)).tolist():
                if (frame := stacks.frames[stacks.function[row]]).file:
                    work[place := (frame.file, int(numbers[process][row]))] += int(stacks.work_ns[row].sum())
                    states[place].update(dict(zip(STATES, stacks.work_ns[row].tolist(), strict=True)))
                    texts[place] = frame.name
    whole = work.total()
    return [Hot(ns / whole, states[place], *place, texts[place]) for place, ns in work.most_common()]


def vitals_of(recent: Tables) -> list[Vitals]:
    samples = {stream.process: stream for stream in recent.samples}
    steps = {row.process: row for row in recent.steps}
    levels = {stream.process: stream for stream in recent.resident_levels if len(stream.last)}
    threads = defaultdict(list)
    for thread in threads_of(recent):
        threads[thread.process.id].append(thread)
    found = []
    for process in recent.processes:
        id, wall_ns = process.id, max(process.wall_ns or 0, 1)
        times, critical = _by_state(samples[id]) if id in samples else (Counter(), Counter())
        one = Vitals(
            process=process,
            cores=sum(times[state] for state in ON_A_CORE) / wall_ns,
            times=times,
            critical=critical,
            levels=_at_equal_steps(levels[id], wall_ns) if id in levels else None,
            steps=steps[id].count if id in steps else 0,
            steps_ns=steps[id].time_ns if id in steps else 0,
            thread=min(threads[id], key=_how_little_it_says, default=None),
        )
        found.append(one)
    return found


def _by_state(samples: Samples) -> tuple[Counter[str], Counter[str]]:
    """All time, and the critical part. A wait for the GIL is no work, but it is worth seeing."""
    times, critical = (
        Counter(dict(zip(STATES, sums(samples.state, column, len(STATES)).tolist(), strict=True)))
        for column in (samples.time_ns, samples.critical_ns)
    )
    critical["gil"] = times["gil"]
    return +times, +critical


def _at_equal_steps(levels: ResidentLevels, wall_ns: int) -> Column:
    rows = np.searchsorted(levels.start_ns, np.linspace(0, wall_ns, _POINTS), "right") - 1
    sizes: Column = levels.last[rows.clip(0)]
    return sizes


def _how_little_it_says(thread: Thread) -> tuple[bool, bool, bool]:
    return not thread.user_frame, thread.state in BLOCKED, not thread.is_main


def together(vitals: Sequence[Vitals]) -> Counter[str]:
    if len(vitals) == 1:
        return vitals[0].states
    return sum((one.critical for one in vitals), Counter[str]())


def fullest(vitals: Sequence[Vitals]) -> Vitals | None:
    """Processes share pages, so their sizes do not add up."""
    sized = [(int(one.levels[-1]), n) for n, one in enumerate(vitals) if one.levels is not None]
    return vitals[max(sized)[1]] if sized else None


def bytes_per_second(one: Vitals) -> float | None:
    """Between the middles of the two halves, so that one step's rise and fall is no trend."""
    if one.levels is None or not one.process.wall_ns:
        return None
    earlier, later = (float(np.median(half)) for half in np.array_split(one.levels, 2))
    return (later - earlier) * 2e9 / one.process.wall_ns
