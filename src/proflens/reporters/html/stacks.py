"""The samples of all processes in one table of stacks, from which the page sums any stretch of the run."""

from typing import NamedTuple

import numpy as np

from proflens.analysis.processes import delays
from proflens.model.rows import STATES, Role
from proflens.model.samples import Category
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.reporters.html.flames import is_generated
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels

_STACKS = 20_000
_ROWS = 60_000
_KINDS = {"user": "function", "range": "range"}


class Function(NamedTuple):
    role: Role
    category: Category
    name: str
    file: str
    line: int


class Merged(NamedTuple):
    functions: list[Function]
    # For each stack. Parents come first.
    parent: Column
    function: Column
    line: Column
    # For each row of samples.
    stack: Column
    column: Column
    state: Column
    time_ns: Column
    samples: Column


def merged(tables: Tables, edges: Column) -> Merged:
    """The processes of a role together. A bucket counts for the column that holds its middle."""
    functions: dict[Function, int] = {}
    ids: dict[tuple[int, int, int], int] = {}
    renumbered = {}
    for stacks in tables.stacks:
        role = tables.process(stacks.process).role
        known = [functions.setdefault(Function(role, *found), len(functions)) for found in stacks.functions]
        new: list[int] = []
        for parent, function, line in np.column_stack((stacks.parent, stacks.function, stacks.line)).tolist():
            new.append(ids.setdefault((new[parent] if parent >= 0 else -1, known[function], line), len(ids)))
        renumbered[stacks.process] = np.array(new, np.int64)
    delay, rows = delays(tables), []
    for found in tables.samples:
        middle = (found.start_ns + found.end_ns) // 2 + delay[found.process]
        column = (np.searchsorted(edges, middle, "right") - 1).clip(0, len(edges) - 2)
        rows.append(
            (renumbered[found.process][found.stack], column, found.state, found.time_ns, found.samples)
        )
    stack_columns = np.array(list(ids), np.int64).T
    return Merged(list(functions), *stack_columns, *map(np.concatenate, zip(*rows, strict=True)))


def record(tables: Tables, whole: Merged) -> Record:
    """Past the limits, the lightest stacks count for their callers."""
    weight = np.bincount(whole.stack, whole.time_ns, len(whole.parent))
    parents = whole.parent.tolist()
    for stack in reversed(range(len(parents))):
        if parents[stack] >= 0:
            weight[parents[stack]] += weight[stack]
    heaviest = np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)]  # callers before callees
    limit = _STACKS
    while True:
        kept = np.union1d(heaviest[:limit], np.flatnonzero(whole.parent < 0))
        number = _renumbered(parents, kept)
        columns = int(whole.column.max()) + 1
        keys = (number[whole.stack] * len(STATES) + whole.state) * columns + whole.column
        keys, position = np.unique(keys, return_inverse=True)
        if len(keys) <= _ROWS or not limit:
            break
        limit = min(limit, len(heaviest)) // 2
    used, function = np.unique(whole.function[kept], return_inverse=True)
    sources, with_text = Sources(tables), {source.file for source in tables.sources}
    return {
        "functions": [_function(tables, sources, with_text, whole.functions[n]) for n in used.tolist()],
        "parent": np.where(whole.parent[kept] < 0, -1, number[whole.parent[kept]]),
        "function": function,
        "line": whole.line[kept],
        "leftOut": len(np.setdiff1d(heaviest, kept)),
        "stack": np.diff(keys // columns // len(STATES), prepend=0),
        "state": keys // columns % len(STATES),
        "column": keys % columns,
        "timeNs": np.bincount(position, whole.time_ns).astype(np.int64),
        "samples": np.bincount(position, whole.samples).astype(np.int64),
    }


def _renumbered(parents: list[int], kept: Column) -> Column:
    """For each stack, the position among the kept ones of itself or its nearest caller."""
    number = np.full(len(parents), -1)
    number[kept] = np.arange(len(kept))
    found = number.tolist()
    for stack, parent in enumerate(parents):
        if found[stack] < 0:
            found[stack] = found[parent]
    return np.array(found, np.int64)


def _function(tables: Tables, sources: Sources, with_text: set[str], function: Function) -> Record:
    is_thread = function.category == "thread"
    return {
        "name": labels.joined(function.name, labels.role_name(tables, function.role))
        if is_thread
        else labels.function_name(function.name),
        "kind": "library"
        if is_generated(function.file, with_text)
        else _KINDS.get(function.category, "library"),
        "role": function.role,
        "path": function.file if function.category == "user" else None,
        "place": sources.place(function.file, function.line),
    }
