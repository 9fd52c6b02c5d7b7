"""Rows of several processes as one: counts, times and `allocated` add up; levels take the maximum."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

from msgspec import structs

from proflens.model.figures import pooled, total
from proflens.model.modules import Module
from proflens.model.rows import ROLES, Call, Function, Line, Memory, Role
from proflens.model.tables import Tables

Totals = TypeVar("Totals", Line, Function, Call, Module)
FunctionKey = tuple[str, int, str]


def key_of(row: Line | Function) -> FunctionKey:
    """The function that a line belongs to, or the function itself."""
    if isinstance(row, Line):
        return row.file, row.function_line, row.function
    return row.file, row.first_line, row.name


def merged_lines(tables: Tables) -> dict[Role, list[Line]]:
    """In source order. A line whose text was edited and run again has a row for each text."""
    return _by_role(tables, tables.lines, lambda row: (row.file, row.line, key_of(row), row.source or ""))


def merged_functions(tables: Tables) -> dict[Role, list[Function]]:
    return _by_role(tables, tables.functions, key_of)


def _by_role(
    tables: Tables, rows: Iterable[Totals], key: Callable[[Totals], Any]
) -> dict[Role, list[Totals]]:
    groups: dict[Role, dict[Hashable, list[Totals]]] = {role: defaultdict(list) for role in ROLES}
    for row in rows:
        groups[tables.process(row.process).role][key(row)].append(row)
    return {
        role: [combined(found[key]) for key in sorted(found)]  # type: ignore[type-var]
        for role, found in groups.items()
        if found
    }


def combined(rows: Sequence[Totals]) -> Totals:
    """One row for rows that measure the same thing."""
    first = rows[0]
    if len(rows) == 1:
        return first
    merged: dict[str, Any] = {
        name: total(getattr(row, name) for row in rows) for name in _summed_fields(type(first))
    }
    for field in (name for name in first.__struct_fields__ if name.endswith("memory")):
        found = [(row.process, getattr(row, field)) for row in rows]
        merged[field] = {
            device: _memory([(process, memory[device]) for process, memory in found if device in memory])
            for device in dict.fromkeys(device for _, memory in found for device in memory)
        }
    if saved := [row.saved_bytes for row in rows if isinstance(row, Module) and row.saved_bytes is not None]:
        merged["saved_bytes"] = max(saved)
    if calls := [row for row in rows if isinstance(row, Call)]:
        merged["laps"] = pooled(call.laps for call in calls)
        names = dict.fromkeys(name for call in calls for name in call.metrics)
        merged["metrics"] = {name: pooled(call.metrics.get(name) for call in calls) for name in names}
    return structs.replace(first, **merged)


@cache
def _summed_fields(kind: type) -> list[str]:
    names = (field.name for field in structs.fields(kind))
    return [name for name in names if name.endswith("_ns") or name in ("hits", "calls", "count", "flops")]


def _memory(found: list[tuple[int, Memory]]) -> Memory:
    nets: dict[int, int] = defaultdict(int)  # changes add up within a process; each process has its own level
    for process, memory in found:
        nets[process] += memory.net
    return Memory(
        allocated=sum(memory.allocated for _, memory in found),
        net=max(nets.values()),
        peak=max(memory.peak for _, memory in found),
        rise=max(memory.rise for _, memory in found),
        reserved_peak=max((m.reserved_peak for _, m in found if m.reserved_peak is not None), default=None),
    )
