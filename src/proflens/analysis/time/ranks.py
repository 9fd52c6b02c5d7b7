"""Each rank's time, split into its own work and its waiting for the others."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from proflens.analysis.time.hotspots import overheads, self_time
from proflens.analysis.time.stacks import Place
from proflens.model.figures import net_time, total
from proflens.model.rows import Line, Process
from proflens.model.tables import Tables

ByRank = dict[int, int]
_WAITS = ("MPI_", "c10d::")  # the native calls that block until other ranks are ready
_Key = TypeVar("_Key", bound=Hashable)


class Rank(NamedTuple):
    rank: int
    host: str | None
    ending: str | None
    time_ns: int | None  # net of overhead
    working_ns: int | None
    waiting_ns: int | None  # for other ranks; None where that was not seen
    peak_rss: int | None
    peaks: dict[str, int]  # by device; of RAM the resident one, where it is known


def _ranked(tables: Tables) -> dict[int, int]:
    """The rank of each process that is one."""
    return {p.id: p.rank for p in tables.processes if p.role == "main" and p.rank is not None}


def ranks_of(tables: Tables) -> list[Rank]:
    """A rank that was restarted has several processes, whose times add up."""
    ranked = _ranked(tables)
    processes: dict[int, list[Process]] = defaultdict(list)
    for process in tables.processes:
        if process.id in ranked:
            processes[ranked[process.id]].append(process)
    waits: dict[int, list[int | None]] = defaultdict(list)
    traced = {p.id for p in tables.processes if p.origin == "trace"}  # which tell only how long each took
    for collective in tables.communication:
        if collective.process in ranked and collective.process in traced:
            waits[ranked[collective.process]].append(collective.time_ns)
    peaks: dict[int, dict[str, int]] = defaultdict(dict)
    for peak in sorted(tables.peaks, key=lambda peak: peak.bytes):
        if peak.process in ranked:
            peaks[ranked[peak.process]][peak.device] = peak.bytes
    for levels in sorted(tables.resident_levels, key=lambda levels: levels.high.max(initial=0)):
        if levels.process in ranked:
            peaks[ranked[levels.process]]["cpu"] = int(levels.high.max(initial=0))

    found = []
    for rank, own in sorted(processes.items()):
        time = total(p.wall_ns and p.wall_ns - overheads(tables)[p.id] for p in own)
        waiting = total([*waits[rank], *(p.waiting_ns for p in own)])
        working = None
        if time is not None and waiting is not None:
            waiting = min(waiting, time)  # collectives can overlap
            working = time - waiting
        rss = max((p.peak_rss for p in own if p.peak_rss is not None), default=None)
        found.append(Rank(rank, own[-1].host, own[-1].ending, time, working, waiting, rss, peaks[rank]))
    return found


def rank_waits(tables: Tables) -> dict[tuple[int, str, int], int]:
    """By process, file and line, the time that was spent blocked in communication."""
    ranked = _ranked(tables)
    waits: dict[tuple[int, str, int], int] = defaultdict(int)
    for call in tables.calls:
        if call.kind == "native" and call.name.startswith(_WAITS) and call.process in ranked:
            waits[call.process, call.file or "", call.line or 0] += call.time_ns or 0
    return dict(waits)


def working_times(tables: Tables, lines: Iterable[Line]) -> dict[Place, ByRank]:
    """Of `work.lines_with_work`. A rank that imports or compiles for longer holds the others up too."""
    ranked = _ranked(tables)
    times: dict[Place, ByRank] = {}
    for line in lines:
        ns = total([line.work_ns, line.import_ns, line.compile_ns])
        if line.process in ranked and ns is not None:
            _add(times, (line.file, line.line), ranked[line.process], ns)
    return times


def waiting_times(tables: Tables) -> dict[Place, ByRank]:
    """The part of each line's self time that it waited for other ranks."""
    ranked, waits = _ranked(tables), rank_waits(tables)
    times: dict[Place, ByRank] = {}
    for line in tables.lines:
        if waited := min(waits.get((line.process, line.file, line.line), 0), self_time(line)):
            _add(times, (line.file, line.line), ranked[line.process], waited)
    return times


def range_times(tables: Tables) -> dict[str, ByRank]:
    """By name; a range inside its namesake counts once."""
    ranked = _ranked(tables)
    times: dict[str, ByRank] = {}
    inside: dict[tuple[int, int | None], frozenset[str]] = {}
    for call in tables.calls:
        if call.process not in ranked:
            continue
        names = inside.get((call.process, call.parent), frozenset())
        if call.kind == "range" and call.name not in names:
            _add(times, call.name, ranked[call.process], net_time(call) or 0)
            names |= {call.name}
        if names:
            inside[call.process, call.id] = names
    return times


def _add(times: dict[_Key, ByRank], key: _Key, rank: int, ns: int) -> None:
    by_rank = times.setdefault(key, {})
    by_rank[rank] = by_rank.get(rank, 0) + ns
