"""Rows of several processes as one: counts, times and `allocated` add up; levels take the maximum."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import structs

from proflens.model.figures import pooled, total
from proflens.model.modules import Module
from proflens.model.rows import ROLES, STATES, Call, Function, Line, Memory, Resident, Role, Stats
from proflens.model.tables import Tables

Totals = TypeVar("Totals", Line, Function, Call, Module)
FunctionKey = tuple[str, int, str]
Rule = Callable[[Sequence[Any], str], Any]  # from the rows and a field's name to its merged value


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
    rules = dict.fromkeys(TIMES[type(first)], _sum) | RULES[type(first)]
    return structs.replace(first, **{name: rule(rows, name) for name, rule in rules.items()})


def _sum(rows: Sequence[Any], name: str) -> int | None:
    return total(getattr(row, name) for row in rows)


def _count(rows: Sequence[Any], name: str) -> int | None:
    """A sampled row has no count. Beside its time, the count of the other rows would mislead."""
    counts = [getattr(row, name) for row in rows]
    return None if None in counts else sum(counts)


def _highest(rows: Sequence[Any], name: str) -> int | None:
    return max((value for row in rows if (value := getattr(row, name)) is not None), default=None)


def _pool(rows: Sequence[Any], name: str) -> Stats | None:
    return pooled(getattr(row, name) for row in rows)


def _sum_by_state(rows: Sequence[Any], name: str) -> dict[str, int]:
    found = _by_key(rows, name)
    return {state: sum(ns for _, ns in found[state]) for state in STATES if state in found}


def _pool_by_name(rows: Sequence[Any], name: str) -> dict[str, Stats | None]:
    return {key: pooled(spread for _, spread in found) for key, found in _by_key(rows, name).items()}


def _memory_by_device(rows: Sequence[Any], name: str) -> dict[str, Memory]:
    return {device: _memory(found) for device, found in _by_key(rows, name).items()}


def _by_key(rows: Sequence[Any], name: str) -> dict[str, list[tuple[int, Any]]]:
    """The values of a field that is a dict, each with its process."""
    found = defaultdict(list)
    for row in rows:
        for key, value in getattr(row, name).items():
            found[key].append((row.process, value))
    return found


def _highest_net(found: Iterable[tuple[int, Memory | Resident]]) -> int:
    nets: dict[int, int] = defaultdict(int)  # changes add up within a process; each process has its own level
    for process, figures in found:
        nets[process] += figures.net
    return max(nets.values())


def _resident(rows: Sequence[Any], name: str) -> Resident | None:
    found = [(row.process, figures) for row in rows if (figures := getattr(row, name))]
    return Resident(_highest_net(found), max(figures.rise for _, figures in found)) if found else None


def _memory(found: list[tuple[int, Memory]]) -> Memory:
    return Memory(
        allocated=sum(memory.allocated for _, memory in found),
        net=_highest_net(found),
        peak=max(memory.peak for _, memory in found),
        rise=max(memory.rise for _, memory in found),
        reserved_peak=max((m.reserved_peak for _, m in found if m.reserved_peak is not None), default=None),
    )


_SELF_PARTS = ("self_ns", "self_overhead_ns", "work_ns", "import_ns", "compile_ns")
_FORWARD = ("forward_ns", "forward_self_ns", "forward_outlier_ns")
_BACKWARD = ("backward_ns", "backward_self_ns", "backward_outlier_ns")
TIMES: dict[type, tuple[str, ...]] = {
    Function: ("time_ns", "overhead_ns"),
    Line: ("time_ns", "overhead_ns", *_SELF_PARTS, "wait_ns", "backward_ns", "gpu_time_ns"),
    Call: ("time_ns", "overhead_ns", "self_ns", "wait_ns", "gpu_time_ns"),
    Module: (*_FORWARD, *_BACKWARD, "evaluation_ns", "gpu_time_ns"),
}
# How the other figures merge. The remaining fields say what a row is about, and come from the first row.
RULES: dict[type, dict[str, Rule]] = {
    Function: {"calls": _count, "memory": _memory_by_device},
    Line: {
        "hits": _count,
        "samples": _sum,
        "states": _sum_by_state,
        "memory": _memory_by_device,
        "resident": _resident,
    },
    Call: {
        "count": _count,
        "samples": _sum,
        "states": _sum_by_state,
        "laps": _pool,
        "memory": _memory_by_device,
        "metrics": _pool_by_name,
    },
    Module: {
        "calls": _count,
        "evaluation_calls": _sum,
        "flops": _sum,
        "memory": _memory_by_device,
        "backward_memory": _memory_by_device,
        "saved_bytes": _highest,
    },
}
