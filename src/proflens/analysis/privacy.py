"""Takes out of a new profile the source that its figures do not need. docs/sharing.md has the rules.

A statement outside functions is kept from a least share of the run, of bytes or of hits, or if it is among
the hottest lines. A line that is left out keeps its figures, and a checksum by which `diff` knows it again.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import structs

from proflens.analysis.memory.growth import Judge
from proflens.analysis.memory.savings import all_savings
from proflens.analysis.source import locks, scopes
from proflens.analysis.source.imports import only_imports
from proflens.analysis.source.thread_settings import lines_that_set_threads
from proflens.analysis.source.trimming import GAP, trimmed
from proflens.analysis.time.work import busy_roles
from proflens.model.figures import net_time
from proflens.model.rows import Line, Source
from proflens.model.samples import ARENA_BYTES
from proflens.model.tables import Tables

# What makes a statement outside any function worth showing.
_LEAST_NS, _LEAST_SHARE = 200_000, 0.001  # of its process's time
_LEAST_SAMPLES = 2
_LEAST_BYTES = 64 * 1024
_LEAST_HITS = 100


def without_private_source(tables: Tables) -> Tables:
    """Whatever needs a whole file is worked out first, and stored."""
    growth = tuple(Judge(tables).verdicts()) if tables.growth else ()
    tables = dataclasses.replace(tables, growth=growth, savings=tuple(all_savings(tables)))
    lines, named = defaultdict(list), defaultdict(set)
    for line in tables.lines:
        lines[line.file].append(line)
    for file, number in _named_places(tables):
        named[file].add(number or 0)
    files = {
        source.file: _File(tables, source, lines[source.file], named[source.file])
        for source in tables.sources
    }

    def is_hidden(file: str | None, number: int | None) -> bool:
        return file in files and number in files[file].omitted

    return dataclasses.replace(
        tables,
        sources=tuple(file.source for file in files.values()),
        lines=tuple(
            structs.replace(line, source=GAP) if line.source and files[line.file].hides(line) else line
            for line in tables.lines
        ),
        blocks=tuple(
            structs.replace(block, expression=None) if is_hidden(block.file, block.line) else block
            for block in tables.blocks
        ),
    )


def _named_places(tables: Tables) -> Iterator[tuple[str | None, int | None]]:
    """The lines that a report quotes, whatever their own figures."""
    yield from ((p.last_file, p.last_line) for p in tables.processes if p.exception or not p.complete)
    yield from ((line.file, line.line) for work in busy_roles(tables) for line in work.listed())
    yield from ((row.file, row.line) for row in tables.savings)
    yield from ((row.file, row.line) for row in tables.garbage)
    yield from ((row.file, row.line) for row in tables.out_of_memory)
    yield from ((block.file, block.line) for block in tables.blocks if block.bytes >= _LEAST_BYTES)
    for growth in tables.growth:
        if growth.verdict != "none":
            yield from filter(None, [growth.loop, growth.retained, *(row[:2] for row in growth.allocations)])


class _File:
    def __init__(self, tables: Tables, whole: Source, lines: Sequence[Line], named: set[int]) -> None:
        self._text = whole.text.split("\n")
        self._has_cost = partial(_has_cost, tables)
        self._rows = defaultdict(list)
        for line in filter(self._is_current, lines):
            self._rows[line.line].append(line)
        module = scopes.parse(whole.text)
        self._defined = {function.name for function in scopes.functions_in(module)} if module else None
        if module and tables.positions:  # these say who holds the lock that a thread waits for
            named = named | locks.lines_of_calls(module)
        if module and any(demand.threads.any() for demand in tables.core_demand):  # the cause of too many
            settings = lines_that_set_threads(whole.text)
            named = named | {number for number in settings if scopes.scope_at(module, number) is module}
        spans = {
            (line.function_line, line.line + 1)
            for rows in self._rows.values()
            for line in rows
            if self._is_in_function(line)
        }
        self.source = trimmed(whole, [range(*span) for span in spans], self._lines_have_cost, named)
        self.omitted = {number for number, _ in self.source.omitted}

    def hides(self, line: Line) -> bool:
        if self._is_current(line):
            return line.line in self.omitted
        return not self._is_in_function(line) and not self._has_cost([line])

    def _is_current(self, line: Line) -> bool:
        """Else it ran before the file was edited."""
        return 0 < line.line <= len(self._text) and line.source == self._text[line.line - 1]

    def _is_in_function(self, line: Line) -> bool:
        """Rather than in the body of a module or a class."""
        name = line.function.rpartition(".")[2]
        return name in self._defined if self._defined is not None else name != "<module>"

    def _lines_have_cost(self, numbers: range) -> bool:
        return self._has_cost([line for number in numbers for line in self._rows.get(number, ())])


def _has_cost(tables: Tables, lines: Sequence[Line]) -> bool:
    by_process = defaultdict(list)
    for line in lines:
        by_process[line.process].append(line)
    return any(
        _takes_time(own, tables.process(process).wall_ns or 0) or any(map(_stands_out, own))
        for process, own in by_process.items()
    )


def _takes_time(lines: Sequence[Line], wall_ns: int) -> bool:
    """One sample can fall on any line."""
    seen = (
        any(line.hits is not None for line in lines) or sum(r.samples or 0 for r in lines) >= _LEAST_SAMPLES
    )
    own = sum(map(_own_doing, lines)) if seen else 0
    others = sum(ns or 0 for line in lines for ns in (line.wait_ns, line.backward_ns, line.gpu_time_ns))
    return own + others >= max(_LEAST_NS, _LEAST_SHARE * wall_ns)


def _own_doing(line: Line) -> int:
    """The scheduler and the garbage collector strike any line."""
    return (net_time(line) or 0) - line.states.get("descheduled", 0) - line.states.get("gc", 0)


def _stands_out(line: Line) -> bool:
    """An import's name is in the call tree anyway."""
    if (line.hits or 0) >= _LEAST_HITS or only_imports(line.source):
        return True
    if line.resident and max(line.resident.rise, abs(line.resident.net)) >= 2 * ARENA_BYTES:
        return True
    # When sampled, any line can be the one that needs a new arena, and ends a batch of small blocks.
    chance = {"cpu": ARENA_BYTES + _LEAST_BYTES} if line.hits is None else {}
    return any(
        max(memory.allocated, abs(memory.net)) >= chance.get(device, 0) + _LEAST_BYTES
        for device, memory in line.memory.items()
    )
