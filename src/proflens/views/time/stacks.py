"""Where every thread and task is. Equal stacks are grouped, so that the odd one among many stands out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from proflens.analysis.time.frames import StackFrame
from proflens.analysis.time.interruption import stopped_at
from proflens.analysis.time.threads import Tasks, Thread, last_processes, tasks_of, threads_of
from proflens.model.tables import Tables
from proflens.views import overview
from proflens.views.parts import Column, Heading, Paragraph, Part, Row, Table
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels, states, units
from proflens.wording import threads as words

_GROUPS = 40
_LIBRARY_ENDS = 3  # of a longer run of a library's frames, those shown at each end
_NOTABLE_NS = 10**9
_STARTERS = ("Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run")
_COLUMNS = (Column("", "place"), Column("", "name", height=1), Column("", "code", clip=True))
NO_STACKS = "This profile has no stacks. `proflens run` and `proflens attach` record them."


def parts(tables: Tables) -> Iterator[Part]:
    return overview.around(tables, body(tables))


def body(tables: Tables) -> Iterator[Part]:
    threads = threads_of(tables)
    if not threads:
        yield from (Heading("No stacks"), Paragraph(NO_STACKS))
        return
    yield Heading(f"Stacks of {units.counted(len(threads), 'thread')}", _moment(tables, threads))
    yield from grouped(tables, threads, tasks_of(tables))
    if ended := len(tables.processes) - len(last_processes(tables)):
        yield Paragraph(f"{units.counted(ended, 'process', 'processes')} had finished earlier.", "faint")


def _moment(tables: Tables, threads: Sequence[Thread]) -> str:
    if stopped_at(tables):
        moment = "when the program was stopped"
    elif not any(thread.position for thread in threads):
        moment = "where each spent most of its last samples"
    else:
        moment = "now" if any(process.ending == "running" for process in tables.processes) else "at the end"
    return f"{moment}; the innermost call first"


def grouped(tables: Tables, threads: Sequence[Thread], tasks: Sequence[Tasks]) -> Iterator[Part]:
    sources, in_job = Sources(tables), len(tables.processes) > 1
    groups = _groups(threads)
    for group in groups[:_GROUPS]:
        title = words.names(group) + (f" of {words.processes(t.process for t in group)}" if in_job else "")
        title = title if len(group) == 1 else f"{len(group):,} threads: {title}"
        yield Heading(title, _doing(group), level=2)
        yield _frames(sources, group[0].frames)
    by_frames = defaultdict(list)
    for pending in tasks:
        by_frames[pending.frames].append(pending)
    task_groups = sorted(by_frames.values(), key=lambda group: sum(one.row.count for one in group))
    for same in task_groups[:_GROUPS]:
        rough = "about " * any(one.row.is_estimate for one in same)
        title = words.capitalized(rough + units.counted(sum(one.row.count for one in same), "asyncio task"))
        owners = f" of {words.processes(one.process for one in same)}" if in_job else ""
        yield Heading(title + owners, "suspended at an await", level=2)
        yield _frames(sources, same[0].frames)
    if more := len(groups[_GROUPS:]) + len(task_groups[_GROUPS:]):
        yield Paragraph(f"{units.counted(more, 'more stack')}: add `--format csv`, or `--rank N`.", "faint")


def _groups(threads: Sequence[Thread]) -> list[list[Thread]]:
    """Main threads first, then those in the user's code; and the rarest stack first."""
    groups = defaultdict(list)
    for thread in threads:
        groups[thread.frames, thread.collective].append(thread)

    def order(group: list[Thread]) -> tuple[bool, bool, bool, bool, int]:
        first = group[0]
        role = first.process.role
        return role == "launcher", not first.user_frame, not first.is_main, role != "main", len(group)

    return sorted(groups.values(), key=order)


def _doing(group: Sequence[Thread]) -> str:
    activities = Counter(map(words.activity, group))
    if len(activities) > 1:
        counts = Counter(states.name(thread.state) for thread in group)
        return ", ".join(f"{count:,} {state}" for state, count in counts.most_common())
    (doing,) = activities
    blocked, on_line = (min(getattr(t, name) for t in group) for name in ("blocked_ns", "on_line_ns"))
    if blocked >= _NOTABLE_NS:
        return f"{doing} for {units.duration(blocked)}"
    return f"{doing}; on this line for {units.duration(on_line)}" if on_line >= _NOTABLE_NS else doing


def _frames(sources: Sources, frames: Sequence[StackFrame]) -> Part:
    shown = [f for f in frames if not (f.name in _STARTERS and f.file.endswith("/threading.py"))] or frames
    if not shown:
        return Paragraph("No line of the program was running.", "faint")
    rows: list[Row] = []
    run: list[Row] = []
    for frame in reversed(shown):
        cells = [sources.place(frame.file, frame.line) or "", labels.function_name(frame.name)]
        if frame.category == "user":
            rows += [*_shortened(run), Row([*cells, sources.code(frame.file, frame.line)])]
            run = []
        else:
            run.append(Row([*cells, None], "faint"))
    return Table(_COLUMNS, _without_repeats([*rows, *_shortened(run)]))


def _shortened(run: list[Row]) -> list[Row]:
    if (left := len(run) - 2 * _LIBRARY_ENDS) <= 1:
        return run
    return [*run[:_LIBRARY_ENDS], Row(["...", f"{left:,} more frames", None], "faint"), *run[-_LIBRARY_ENDS:]]


def _without_repeats(rows: list[Row]) -> list[Row]:
    """Recursion takes two rows."""
    kept: list[Row] = []
    repeats = 0
    for row, following in zip(rows, [*rows[1:], None], strict=True):
        if following and following.cells[:2] == row.cells[:2]:
            repeats += 1
            continue
        kept.append(row)
        if repeats:
            kept.append(Row(["...", units.counted(repeats, "more time"), None], "faint"))
        repeats = 0
    return kept


def records(tables: Tables) -> list[Record]:
    """A row for each thread, and for each group of asyncio tasks.

    - `blocked_ns`: for how long it has not run
    - `collective`: the one that it waits in
    - `tasks`: how many are suspended here
    - `frames`: the outermost first, each a `function` whose `kind` is `user`, `library`, `import`, `compile`
      or `range`
    """

    def row(one: Thread | Tasks, **fields: object) -> Record:
        frames = [
            {"function": f.name, "file": f.file or None, "line": f.line or None, "kind": f.category}
            for f in one.frames
        ]
        empty = dict.fromkeys(("thread", "tasks", "state", "collective", "blocked_ns"))
        process = {"pid": one.process.pid, "rank": one.process.rank, "role": one.process.role}
        return process | empty | fields | {"frames": frames}

    return [
        row(t, thread=t.name, state=t.state, collective=t.collective, blocked_ns=t.position and t.blocked_ns)
        for t in threads_of(tables)
    ] + [row(tasks, tasks=tasks.row.count) for tasks in tasks_of(tables)]
