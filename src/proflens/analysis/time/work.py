"""The work of each line: the part of its self time that the run's length depends on.

Importing and compiling are told apart from it. So is waiting for the GIL, for the job's own threads and
workers, or for other ranks: the work is then on the line that is waited for.

In a `record()` block, the main thread is the one that began it. Without samples, a parked thread's lines
count as work.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import structs

from proflens.analysis.caching import once_per_profile
from proflens.analysis.merge import merged_lines
from proflens.analysis.source.imports import only_imports
from proflens.analysis.time.hotspots import overheads, self_time, wall_time, work_time
from proflens.analysis.time.ranks import rank_waits
from proflens.analysis.time.stacks import Place, is_sampled, stacks_of
from proflens.model.figures import net_time
from proflens.model.nesting import NONE
from proflens.model.rows import ROLES, Call, Line, Role
from proflens.model.tables import Tables

HOT_LINES = 8
COLD_SHARE = 0.01
_ALWAYS_LISTED = 3
_CAN_HOLD = 0.9  # of a call's time, which its line must have: their overheads are estimated apart
_LOADER_CALLS = ("_BaseDataLoaderIter.__next__", "DataLoader.__iter__")


@dataclasses.dataclass(frozen=True)
class Work:
    """Of the processes of one role together."""

    role: Role
    lines: Sequence[Line]  # in source order; each that was timed has its work, importing and compiling
    outside_ns: int  # work under no measured line, such as that of a library's own threads
    work_ns: int  # of the lines and outside them
    import_ns: int
    compile_ns: int
    time_ns: int  # the time of these processes, or the three above if their threads together took longer
    run_ns: int  # the same, but no less than the whole run: what a gain is a share of
    imports: Counter[tuple[Place | None, str]]  # by line and name, as far as those are known
    rank_waits: Counter[Place]

    def hottest(self) -> list[Line]:
        return sorted(filter(work_time, self.lines), key=work_time, reverse=True)

    def listed(self) -> list[Line]:
        """Those that a report shows as the hottest."""
        return [
            line
            for n, line in enumerate(self.hottest()[:HOT_LINES])
            if work_time(line) >= COLD_SHARE * self.work_ns or (n < _ALWAYS_LISTED and line.hits is not None)
        ]


@once_per_profile
def work_of(tables: Tables) -> dict[Role, Work]:
    """The busiest role first, so workers come before a main process that only waits for them."""
    merged = merged_lines(dataclasses.replace(tables, lines=lines_with_work(tables)))
    roles = {*merged, *(tables.process(process).role for process in stacks_of(tables) if is_sampled(tables))}
    found = [_work(tables, role, merged.get(role, [])) for role in ROLES if role in roles]
    return {work.role: work for work in sorted(found, key=lambda work: -work.work_ns / (work.run_ns or 1))}


def busy_roles(tables: Tables) -> list[Work]:
    """Without launchers and workers that did next to nothing, and launchers with no line of the user's."""
    found = [work for work in work_of(tables).values() if work.role != "launcher" or work.lines]
    timed = any(work.work_ns for work in found)
    return [
        work
        for work in found
        if work.role == "main" or not timed or work is found[0] or work.work_ns >= COLD_SHARE * work.run_ns
    ]


def _work(tables: Tables, role: Role, lines: Sequence[Line]) -> Work:
    processes = {process.id for process in tables.processes if process.role == role}
    outside_ns = 0
    imports: Counter[tuple[Place | None, str]] = Counter()
    for process, stacks in stacks_of(tables).items():
        if process in processes:
            imports += stacks.imports()
            if is_sampled(tables):  # whoever traces a few functions has left the rest out on purpose
                outside_ns += int(stacks.work_ns[stacks.owner == NONE].sum())
    for line, call in _calls_without_work(tables):
        if line.process in processes and call.is_import:
            imports[(line.file, line.line), call.name] += net_time(call) or 0
    waits: Counter[Place] = Counter()
    for (process, file, number), ns in rank_waits(tables).items():
        if process in processes:
            waits[file, number] += ns

    work_ns = outside_ns + sum(map(work_time, lines))
    import_ns = sum(line.import_ns or 0 for line in lines)
    import_ns += sum(ns for (place, _), ns in imports.items() if place is None and is_sampled(tables))
    compile_ns = sum(line.compile_ns or 0 for line in lines)
    time_ns = max(wall_time(tables, role), work_ns + import_ns + compile_ns)
    longest = max((p.wall_ns or 0) - overheads(tables)[p.id] for p in tables.processes)
    return Work(
        role,
        lines,
        outside_ns,
        work_ns,
        import_ns,
        compile_ns,
        time_ns,
        max(time_ns, longest),
        imports,
        waits,
    )


@once_per_profile
def lines_with_work(tables: Tables) -> tuple[Line, ...]:
    """Each process's lines, with `work_ns`, `import_ns` and `compile_ns` also where they had no sample."""
    waits = rank_waits(tables)
    importing: Counter[int] = Counter()
    compiling: Counter[int] = Counter()
    loading: Counter[int] = Counter()
    for line, call in _calls_without_work(tables):
        times = importing if call.is_import else compiling if call.is_compilation else loading
        times[id(line)] += net_time(call) or 0

    def with_work(line: Line) -> Line:
        if line.time_ns is None:
            return line
        own = self_time(line)
        if only_imports(line.source):
            return structs.replace(line, work_ns=0, import_ns=own, compile_ns=0)
        if line.work_ns is None:
            import_ns = min(importing[id(line)], own)
            compile_ns = min(compiling[id(line)], own - import_ns)
            # A forked worker idles in a line that it never hit.
            work_ns = 0 if line.hits == 0 else own - import_ns - compile_ns - loading[id(line)]
        else:
            work_ns, import_ns, compile_ns = line.work_ns, line.import_ns or 0, line.compile_ns or 0
        rest = own - import_ns - compile_ns - waits.get((line.process, line.file, line.line), 0)
        work_ns = max(min(work_ns, rest), 0)
        return structs.replace(line, work_ns=work_ns, import_ns=import_ns, compile_ns=compile_ns)

    return tuple(map(with_work, tables.lines))


def _calls_without_work(tables: Tables) -> Iterator[tuple[Line, Call]]:
    """In processes without stacks: compiling, a library's imports and waits for a loader's workers.

    A call does not know its line, so it comes with the caller's shortest line that took long enough.
    """
    sampled = stacks_of(tables)
    lines_of: dict[tuple[int, str | None, str], list[Line]] = defaultdict(list)
    for line in tables.lines:
        lines_of[line.process, line.file, line.function].append(line)
    callers: dict[tuple[int, int | None], list[Line]] = {}  # the lines of a call's nearest measured function
    for function in tables.functions:
        if not function.calls:  # a recording began in it
            callers[function.process, None] = lines_of[function.process, function.file, function.name]
    has_workers = any(process.role == "worker" for process in tables.processes)
    in_library = set()
    for call in (call for call in tables.calls if call.process not in sampled):
        lines = callers.get((call.process, call.parent), [])
        is_late_import = call.is_import and (call.process, call.parent) in in_library
        if is_late_import or call.is_compilation or (has_workers and call.name in _LOADER_CALLS):
            able = [line for line in lines if self_time(line) >= _CAN_HOLD * (net_time(call) or 0)]
            if able and not any(call.is_import and only_imports(line.source) for line in able):
                yield min(able, key=self_time), call
            continue
        callers[call.process, call.id] = lines_of.get((call.process, call.file, call.name), lines)
        if call.library:
            in_library.add((call.process, call.id))
