"""The lines that matter most, in a bounded number of rows."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from proflens.analysis.merge import merged_lines
from proflens.analysis.time import hotspots
from proflens.model.figures import net_time
from proflens.model.rows import Line, Role
from proflens.model.tables import Tables
from proflens.views.columns import MemoryColumns, fraction
from proflens.views.parts import Code, Column, Heading, Paragraph, Part, Row, Table
from proflens.views.sources import Sources
from proflens.wording import labels, units

_HOT_LINES = 8
_WAITING_LINES = 3
_COLD_SHARE = 0.01
_DEFERRED_SHARE = 0.05
_STATEMENT = 60  # characters


def parts(tables: Tables) -> Iterator[Part]:
    sources = Sources(tables)
    for role, lines in merged_lines(tables).items():
        whole = hotspots.whole_time(tables, role, lines)
        name = labels.role_name(tables, role)
        ranked = hotspots.hottest(lines)
        work = [line for line in ranked if not hotspots.is_import(line)]
        if ranked:
            yield Heading("Hottest lines", labels.joined(name, "by self time"))
            floor = _COLD_SHARE * sum(map(hotspots.self_time, work))
            hot = [
                line for n, line in enumerate(work[:_HOT_LINES]) if n < 3 or hotspots.self_time(line) >= floor
            ]
            yield _ranking(sources, hot, Column("Self", "duration"), hotspots.self_time, whole)
            yield from _imports(sources, [line for line in ranked if hotspots.is_import(line)], whole)
            yield from _deferred_import(tables, role, whole)
            yield from _compiling(tables, role, whole)
        elif growing := sorted(filter(hotspots.rise, lines), key=hotspots.rise, reverse=True):
            yield Heading("Largest rises of memory", labels.joined(name, "callees included"))
            yield _ranking(sources, growing[:_HOT_LINES], None, hotspots.rise, None)
        waiting = sorted(
            (line for line in lines if hotspots.wait_time(line) > _COLD_SHARE * whole),
            key=hotspots.wait_time,
            reverse=True,
        )
        if waiting:
            yield Heading("Longest waits", labels.joined(name, "suspended at an await, summed over tasks"))
            yield _ranking(
                sources, waiting[:_WAITING_LINES], Column("Wait", "duration"), hotspots.wait_time, None
            )


def _ranking(
    sources: Sources,
    lines: Sequence[Line],
    column: Column | None,
    figure: Callable[[Line], int],
    whole: int | None,
) -> Table:
    memory = MemoryColumns((line.memory for line in lines), rise_only=True)
    columns = [
        column or Column("", "count"),
        Column("Share", "share"),
        Column("Hits", "count", spare=8),
        *memory.columns,
    ]
    columns += [
        Column("Where", "place"),
        Column("Function", "place", spare=20),
        Column("Source", "code", clip=True),
    ]
    rows = []
    for line in lines:
        figures = [
            column and figure(line),
            fraction(figure(line), whole),
            line.hits,
            *memory.cells(line.memory),
        ]
        code = Code.alone(line.source)
        rows.append(
            Row([*figures, sources.place(line.file, line.line), labels.function_name(line.function), code])
        )
    return Table(columns, rows)


def _imports(sources: Sources, imports: Sequence[Line], whole: int) -> Iterator[Part]:
    time_ns = sum(map(hotspots.self_time, imports))
    if imports and time_ns >= _COLD_SHARE * whole:
        slowest = imports[0]
        statement = textwrap.shorten(slowest.source or "", _STATEMENT, placeholder=" ...")
        lead = "Most of the run was imports:" if time_ns > whole / 2 else "Imports took another"
        yield Paragraph(
            f"{lead} {units.duration(time_ns)} ({units.share(time_ns / whole)}), led by "
            f"{labels.quoted(statement)} in {sources.place(slowest.file, slowest.line)}.",
            quotes=(statement,),
        )


def _compiling(tables: Tables, role: Role, whole: int) -> Iterator[Part]:
    """Or a short run of a compiled model looks as if its forward pass were slow."""
    time_ns = hotspots.compile_time(tables, role)
    if time_ns and time_ns >= _DEFERRED_SHARE * whole:
        yield Paragraph(
            f"{units.duration(time_ns)} ({units.share(min(time_ns / whole, 1))}) was `torch.compile` "
            "compiling. That is part of the times of the lines and modules that call compiled code."
        )


def _deferred_import(tables: Tables, role: Role, whole: int) -> Iterator[Part]:
    """Or the line that first calls `torch.optim.Adam` looks like work worth tuning."""
    imports = hotspots.deferred_imports(tables, role)
    for call, caller in imports[:1]:
        in_each_process = (c for c, by in imports if (c.name, by.name) == (call.name, caller.name))
        time_ns = sum(net_time(c) or 0 for c in in_each_process)
        if time_ns >= _DEFERRED_SHARE * whole:
            yield Paragraph(
                f"{units.duration(time_ns)} in {labels.function_name(caller.name)} was a one-time "
                f"{labels.quoted(call.name)} by a library.",
                quotes=(call.name,),
            )
