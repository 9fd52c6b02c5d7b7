"""Whole files, with the figures of each measured line."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from proflens.analysis.merge import merged_lines
from proflens.analysis.time.hotspots import self_time, whole_time
from proflens.model.figures import net_time
from proflens.model.rows import Line, Role
from proflens.model.tables import Tables
from proflens.reporters.html import parts
from proflens.views.columns import MemoryColumns, fraction
from proflens.views.parts import Column, Row, Table
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels, units

_COLUMNS = (
    Column("Hits", "count", spare=1),
    Column("Time", "duration"),
    Column("Self", "duration", spare=9),
    Column("Wait", "duration", spare=1),
    Column("Backward", "duration", spare=1),
    Column("GPU time", "duration", spare=1),
)


def files(tables: Tables) -> list[Record]:
    """Roles apart, and the hottest file first."""
    sources = Sources(tables)
    return [
        file for role, lines in merged_lines(tables).items() for file in _files(tables, sources, role, lines)
    ]


def _files(tables: Tables, sources: Sources, role: Role, lines: Sequence[Line]) -> Iterator[Record]:
    whole = whole_time(tables, role, lines)
    by_file = defaultdict(list)
    for line in lines:
        by_file[line.file].append(line)
    own = {path: sum(map(self_time, found)) for path, found in by_file.items()}
    for path in sorted(by_file, key=lambda path: -own[path]):
        found = by_file[path]
        timed = any(line.time_ns is not None for line in found)
        yield {
            "name": sources.place(path) or path,
            "path": path,
            "role": role,
            "processes": labels.role_name(tables, role),
            "time": units.duration(own[path]) if timed else None,
            "share": fraction(own[path], whole) if timed else None,
            "text": _text(sources, path, found[-1].line),
            "figures": parts.table(_figures(found)),
            "lines": [_line(sources, line) for line in found],
        }


def _text(sources: Sources, path: str, last_measured: int) -> list[str]:
    text: list[str] = []
    while (line := sources.line(path, len(text) + 1)) is not None or len(text) < last_measured:
        text.append((line or "").expandtabs(4))
    return text[:-1] if len(text) > last_measured and not text[-1] else text


def _figures(lines: Sequence[Line]) -> Table:
    memory = MemoryColumns(line.memory for line in lines)
    rows = []
    for line in lines:
        own = None if line.time_ns is None else self_time(line)
        times = [net_time(line), own, line.wait_ns or None, line.backward_ns, line.gpu_time_ns]
        rows.append(Row([line.hits, *times, *memory.cells(line.memory)]))
    return Table([*_COLUMNS, *memory.columns], rows)


def _line(sources: Sources, line: Line) -> Record:
    edited = line.source is not None and line.source.rstrip() != sources.line(line.file, line.line)
    return {
        "number": line.line,
        "function": labels.function_name(line.function),
        "earlierText": (line.source or "").rstrip().expandtabs(4) if edited else None,
    }
