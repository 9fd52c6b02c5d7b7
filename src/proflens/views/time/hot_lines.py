"""The lines that matter most, in a bounded number of rows."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

from proflens.analysis.source.imports import only_imports
from proflens.analysis.time import hotspots
from proflens.analysis.time.hotspots import work_time
from proflens.analysis.time.libraries import Libraries, libraries_of
from proflens.analysis.time.work import COLD_SHARE, HOT_LINES, Work, busy_roles
from proflens.model.rows import Line
from proflens.model.tables import Tables
from proflens.views.columns import LineMemoryColumns, fraction
from proflens.views.parts import Code, Column, Heading, Paragraph, Part, Row, Table
from proflens.views.sources import Sources
from proflens.views.time import inside, marks
from proflens.wording import labels, units

_WAITING_LINES = 3
_NOTABLE_SHARE = 0.1  # of a role's time, from which a wait that is no work is told
_SECOND_ROLE_SHARE = 0.05
_STARVED_SHARE = 0.25
_STATEMENT = 32  # characters


def parts(tables: Tables) -> Iterator[Part]:
    sources = Sources(tables)
    for work in busy_roles(tables):
        name = labels.role_name(tables, work.role)
        if work.work_ns or any(map(hotspots.self_time, work.lines)):
            libraries = libraries_of(tables)[work.role]
            yield from _hottest(work, libraries, sources, name)
            yield from inside.parts(work, libraries, work.listed(), sources, name)
        elif growing := sorted(filter(hotspots.rise, work.lines), key=hotspots.rise, reverse=True):
            yield Heading("Largest rises of memory", labels.joined(name, "callees included"), role=work.role)
            yield _table(sources, [], [([], line) for line in growing[:HOT_LINES]])
        yield from _awaits(work, sources, name)


def brief_parts(tables: Tables) -> Iterator[Part]:
    """With times alone, and without a role that does little."""
    for n, work in enumerate(busy_roles(tables)):
        if work.work_ns >= _SECOND_ROLE_SHARE * work.run_ns if n else work.work_ns or work.import_ns:
            found = _hottest(
                work, libraries_of(tables)[work.role], Sources(tables), labels.role_name(tables, work.role)
            )
            yield from (_without_sizes(part) if isinstance(part, Table) else part for part in found)


def inside_parts(tables: Tables) -> Iterator[Part]:
    for work in busy_roles(tables)[:1]:
        libraries, name = libraries_of(tables)[work.role], labels.role_name(tables, work.role)
        yield from inside.parts(work, libraries, work.listed(), Sources(tables), name)


def wait_parts(tables: Tables) -> Iterator[Part]:
    for work in busy_roles(tables)[:1]:
        found = _awaits(work, Sources(tables), labels.role_name(tables, work.role))
        yield from (_without_sizes(part) if isinstance(part, Table) else part for part in found)


def _without_sizes(table: Table) -> Table:
    is_kept = [column.kind != "size" for column in table.columns]
    rows = [replace(row, cells=list(compress(row.cells, is_kept))) for row in table.rows]
    return Table(list(compress(table.columns, is_kept)), rows)


def _awaits(work: Work, sources: Sources, name: str) -> Iterator[Part]:
    waiting = [line for line in work.lines if hotspots.wait_time(line) > COLD_SHARE * work.time_ns]
    if waiting := sorted(waiting, key=hotspots.wait_time, reverse=True)[:_WAITING_LINES]:
        yield Heading(
            "Longest waits", labels.joined(name, "suspended at an await, summed over tasks"), role=work.role
        )
        yield _table(sources, [Column("Wait", "duration")], [([line.wait_ns], line) for line in waiting])


def _hottest(work: Work, libraries: Libraries, sources: Sources, name: str) -> Iterator[Part]:
    shown: list[tuple[int, Line | None]] = [(work_time(line), line) for line in work.listed()]
    if work.outside_ns >= max(COLD_SHARE * work.work_ns, 1):
        shown.append((work.outside_ns, None))
    shown.sort(key=lambda pair: -pair[0])
    rows = [(_figures(ns, line, work, libraries), line) for ns, line in shown]
    columns = [Column("Work", "duration"), marks.MEASURED, Column("Share", "share"), marks.state_column()]
    yield Heading(
        "Hottest lines", labels.joined(name, f"of {units.duration(work.work_ns)} of work"), role=work.role
    )
    yield _table(sources, columns, rows)
    yield from _imports(work, sources)
    yield from _compiling(work, sources)
    yield from _waits(work, sources)
    yield from _lack_of_cores(work, libraries)


def _figures(ns: int, line: Line | None, work: Work, libraries: Libraries) -> list[object]:
    found = libraries.inside((line.file, line.line) if line else None)
    if line and line.hits is not None:
        times = marks.traced(ns, line.self_ns, line.self_overhead_ns)
    else:
        times = [marks.sampled(ns, found.samples if found else None), None]
    split = marks.state_split(found.states, found.samples) if found else None
    return [*times, fraction(ns, work.work_ns), split]


def _table(
    sources: Sources, columns: Sequence[Column], rows: Sequence[tuple[Sequence[object], Line | None]]
) -> Table:
    """Each row is the cells of `columns`, and the line that they are about."""
    memory = LineMemoryColumns((line for _, line in rows if line), rise_only=True)

    def about(line: Line | None) -> list[object]:
        if line is None:
            return [None, *memory.cells(None), None, None, inside.NO_LINE]
        place, function = sources.place(line.file, line.line), labels.function_name(line.function)
        return [line.hits, *memory.cells(line), place, function, Code.alone(line.source)]

    # Beside other figures they give way, rather than make a second table.
    rises = [replace(column, spare=column.spare + bool(columns)) for column in memory.columns]
    columns = [*columns, Column("Hits", "count", spare=8), *rises, Column("Where", "place")]
    columns += [Column("Function", "place", spare=20), Column("Source", "code", clip=True)]
    return Table(columns, [Row([*cells, *about(line)]) for cells, line in rows])


def _amount(ns: int, work: Work) -> str:
    return f"{units.duration(ns)} ({units.share(min(ns / work.time_ns, 1))} of the time)"


def _imports(work: Work, sources: Sources) -> Iterator[Part]:
    """A library's late import is named too, or the first call of `Adam` would seem to have vanished."""
    if not work.import_ns or work.import_ns < COLD_SHARE * work.time_ns:
        return
    share = units.share(min(work.import_ns / work.time_ns, 1))
    sentence = f"Imports took another {units.duration(work.import_ns)} ({share})"
    line = max(work.lines, key=lambda line: line.import_ns or 0, default=None)
    if line is None or (line.import_ns or 0) < _NOTABLE_SHARE * work.import_ns:
        yield Paragraph(f"{sentence}.")
        return
    statement = _statement(work, line)
    where = "" if only_imports(line.source) else f" under {sources.place(line.file, line.line)}"
    yield Paragraph(f"{sentence}, led by {labels.quoted(statement)}{where}.", quotes=(statement,))


def _statement(work: Work, line: Line) -> str:
    names = Counter(
        {name: ns for (place, name), ns in work.imports.items() if place == (line.file, line.line)}
    )
    text = names.most_common(1)[0][0] if names and not only_imports(line.source) else line.source
    return textwrap.shorten(text or "import", _STATEMENT, placeholder=" ...")


def _compiling(work: Work, sources: Sources) -> Iterator[Part]:
    if work.compile_ns and work.compile_ns >= COLD_SHARE * work.time_ns:
        line = max(work.lines, key=lambda line: line.compile_ns or 0)
        yield Paragraph(
            f"`torch.compile` took another {_amount(work.compile_ns, work)} to compile, most of all under "
            f"{sources.place(line.file, line.line)}. That is part of the times of steps and modules.",
            quotes=("torch.compile",),
        )


def _waits(work: Work, sources: Sources) -> Iterator[Part]:
    """Those that are no work, since the run's length depends on the line that they wait for."""
    least = max(_NOTABLE_SHARE * work.time_ns, 1)
    gil = Counter({(line.file, line.line): line.states.get("gil", 0) for line in work.lines})
    for times, what in ((gil, "the GIL"), (work.rank_waits, "other ranks")):
        if times.total() >= least:
            place, amount = sources.place(*times.most_common(1)[0][0]), units.duration(times.total())
            yield Paragraph(f"Waiting for {what} took another {amount}, most of all in {place}.", quotes=())
    rest = work.time_ns - work.work_ns - work.import_ns - work.compile_ns - work.rank_waits.total()
    idle = max((line for line in work.lines if line.states), key=_idle_time, default=None)
    if idle and min(rest, _idle_time(idle) - work.rank_waits[idle.file, idle.line]) >= least:
        yield Paragraph(
            f"Waiting for the job's other threads or processes took another {_amount(rest, work)}.", quotes=()
        )


def _lack_of_cores(work: Work, libraries: Libraries) -> Iterator[Part]:
    """Or a busy machine looks like slow code."""
    share = libraries.states()["descheduled"] / max(work.work_ns, 1)
    if share >= _STARVED_SHARE:
        yield Paragraph(f"For {share:.0%} of the work, more threads were ready than there were free cores.")


def _idle_time(line: Line) -> int:
    busy = work_time(line) + (line.import_ns or 0) + (line.compile_ns or 0) + line.states.get("gil", 0)
    return hotspots.self_time(line) - busy
