"""Whole files, with the figures of each measured line."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from proflens.analysis.time.hotspots import rise, self_time, work_time
from proflens.analysis.time.libraries import Libraries, libraries_of
from proflens.analysis.time.precision import own_samples
from proflens.analysis.time.work import Work, work_of
from proflens.model.figures import net_time
from proflens.model.rows import Line
from proflens.model.tables import Tables
from proflens.reporters.html import parts
from proflens.reporters.html.flames import is_generated
from proflens.views.columns import LineMemoryColumns, fraction
from proflens.views.parts import Column, Row, Table
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.views.time import inside, marks
from proflens.wording import labels, units

_LOOKED_INTO = 0.01  # of the work; a colder line has nothing inside that is worth a row
_OPERATORS = 6
_COLUMNS = (
    Column("Hits", "count", spare=2),
    Column("Time", "duration"),
    dataclasses.replace(marks.MEASURED, spare=2),
    Column("Self", "duration", spare=9),
    Column("Work", "duration", spare=1),
    Column("State", "label", spare=1),
    Column("Wait", "duration", spare=2),
    Column("Backward", "duration", spare=2),
    Column("GPU time", "duration", spare=1),
)


def files(tables: Tables) -> list[Record]:
    """Roles apart, and the file with the most work first."""
    sources = Sources(tables)
    return [file for work in work_of(tables).values() for file in _files(tables, sources, work)]


def _files(tables: Tables, sources: Sources, work: Work) -> Iterator[Record]:
    libraries = libraries_of(tables)[work.role]
    omitted = {source.file: [number for number, _ in source.omitted] for source in tables.sources}
    by_file = defaultdict(list)
    for line in work.lines:
        by_file[line.file].append(line)
    own = {path: sum(map(work_time, found)) for path, found in by_file.items()}
    for path in sorted(by_file, key=lambda path: -own[path]):
        found = by_file[path]
        if is_generated(path, set(omitted)) and not any(
            line.time_ns or line.hits or rise(line) for line in found
        ):
            continue
        timed = any(line.time_ns is not None for line in found)
        figures = _figures(found, libraries)
        hot = {line.line for line in found if work_time(line) > _LOOKED_INTO * work.work_ns}
        insides = {number: inside.table(work, libraries, (path, number), sources) for number in sorted(hot)}
        yield {
            "name": sources.place(path) or path,
            "path": path,
            "role": work.role,
            "processes": labels.role_name(tables, work.role),
            "time": units.duration(own[path]) if timed else None,
            "share": fraction(own[path], work.work_ns) if timed else None,
            "text": _text(sources, path, found[-1].line),
            "omitted": omitted.get(path, []),
            "figures": parts.table(figures),
            "lines": [_line(sources, line) for line in found],
            "inside": {number: parts.table(table) for number, table in insides.items() if table.rows},
            "operators": _operators(tables, path, work.role),
            "notes": parts.encoded(marks.note(tables, [figures])),
        }


def _operators(tables: Tables, path: str, role: str) -> dict[int, Record]:
    """By line number, those that take most of its time."""
    times: dict[int, Counter[str]] = defaultdict(Counter)
    for row in tables.operator_places:
        if row.file == path and row.line and tables.process(row.process).role == role:
            times[row.line][row.name] += row.self_ns
    columns = [Column("Self", "duration"), Column("Operator", "name")]
    return {
        number: parts.table(Table(columns, [Row([ns, name]) for name, ns in found.most_common(_OPERATORS)]))
        for number, found in times.items()
    }


def _text(sources: Sources, path: str, last_measured: int) -> list[str]:
    text: list[str] = []
    while (line := sources.line(path, len(text) + 1)) is not None or len(text) < last_measured:
        text.append((line or "").expandtabs(4))
    return text[:-1] if len(text) > last_measured and not text[-1] else text


def _figures(lines: Sequence[Line], libraries: Libraries) -> Table:
    memory = LineMemoryColumns(lines)
    # Findings quote the work, which leaves out callees that are measured, imports and idle waits.
    has_work = any(work_time(line) != net_time(line) for line in lines if work_time(line))
    rows = []
    for line in lines:
        is_unseen = line.hits is None and not line.time_ns  # no sample fell on it
        own = None if line.time_ns is None or is_unseen else self_time(line)
        samples = own_samples(line)
        working = libraries.inside((line.file, line.line)) if line.hits is None else None
        work = marks.sampled(work_time(line), working.samples if working else samples)
        cells: list[object] = [line.hits, *marks.total_time(None if is_unseen else net_time(line), line)]
        cells += [marks.sampled(own, samples) if own and line.hits is None else own]
        cells += [work if has_work and work else None]
        cells += [marks.state_split(line.states, samples)]
        cells += [line.wait_ns or None, line.backward_ns, line.gpu_time_ns]
        rows.append(Row([*cells, *memory.cells(line)]))
    return Table([*_COLUMNS, *memory.columns], rows)


def _line(sources: Sources, line: Line) -> Record:
    edited = line.source is not None and line.source.rstrip() != sources.line(line.file, line.line)
    return {
        "number": line.line,
        "function": labels.function_name(line.function),
        "earlierText": (line.source or "").rstrip().expandtabs(4) if edited else None,
    }
