"""A profile may come from anyone. These checks come before it is read, and before it is analysed."""

import sqlite3
from collections.abc import Iterator
from typing import Any

import numpy as np

from proflens.base import limits
from proflens.model.builder import TABLE_TYPES
from proflens.model.resident import KINDS
from proflens.model.rows import STATES
from proflens.model.streams import ABSENT, Column
from proflens.model.tables import Tables
from proflens.storage.sql_tables import BLOCKS, sql_names

_LONGEST_DEFAULT = 100  # characters; each row gets a copy


def check_database(database: sqlite3.Connection, path: str, size: int) -> None:
    """SQLite runs what a schema says: a view or a computed column could take any time and memory."""
    database.executescript("PRAGMA trusted_schema = OFF; PRAGMA ignore_check_constraints = ON")
    ours = {name for table, kind in TABLE_TYPES.items() for name in sql_names(table, kind)} | {BLOCKS}
    query = "SELECT type, lower(name), rootpage FROM sqlite_master WHERE lower(type) IN ('table', 'view')"
    present = [row for row in database.execute(query).fetchall() if row[1] in ours]
    for kind, name, page in present:
        if kind != "table" or not page:
            raise ValueError(f"{name} is not a plain table")
        for *_, default, _, hidden in database.execute(f'PRAGMA table_xinfo("{name}")').fetchall():
            if hidden or len(default or "") > _LONGEST_DEFAULT:
                raise ValueError(f"{name} has a computed column")
        # Pages that are used twice would make a small file endless.
        if database.execute(f'PRAGMA quick_check("{name}")').fetchone() != ("ok",):
            raise ValueError(f"the pages of {name} are in disorder")
        (count,) = database.execute(f'SELECT count(*) FROM "{name}"').fetchone()
        limits.check(path, f"rows of {name}", count, limits.ROWS)
        if name == BLOCKS:
            (values,) = database.execute(f"SELECT total(max(length, 0)) FROM {BLOCKS}").fetchone()
            limits.check_expansion(path, 8 * values, size, limits.FILE_BYTES)
    if "processes" not in [name for _, name, _ in present]:
        raise ValueError("it has no table of processes")


def check_references(tables: Tables) -> None:
    """The analyses rely on these, so tables that break them count as damaged."""
    processes = {process.id for process in tables.processes}
    for name in TABLE_TYPES:
        if any(hasattr(row, "process") and row.process not in processes for row in getattr(tables, name)):
            raise ValueError(f"a row of {name} names an unknown process")
    seen: set[tuple[int, int]] = set()
    for call in tables.calls:
        if call.parent is not None and (call.process, call.parent) not in seen:
            raise ValueError("a call names an unknown parent")
        seen.add((call.process, call.id))
    numbers = [n for f in tables.functions for n in (f.first_line, f.last_line)]
    numbers += [n for line in tables.lines for n in (line.line, line.function_line)]
    if max(map(abs, numbers), default=0) > limits.LINE_NUMBER:
        raise ValueError(f"a line's number is over {limits.LINE_NUMBER:,}, the limit")
    for column, start, stop, fault in _indices(tables):
        if ((column < start) | (column >= stop)).any():
            raise ValueError(fault)


def _indices(tables: Tables) -> Iterator[tuple[Any, int, Column | int, str]]:
    """Each column of row numbers, its bounds, and what is wrong if it leaves them."""
    sizes = {stacks.process: len(stacks.parent) for stacks in tables.stacks}
    for stacks in tables.stacks:
        yield stacks.parent, -1, np.arange(len(stacks.parent)), "a stack names an unknown parent"
        yield stacks.function, 0, len(stacks.functions), "a stack names an unknown function"
    for samples in tables.samples:
        yield samples.stack, 0, sizes.get(samples.process, 0), "a sample names an unknown stack"
        yield samples.state, 0, len(STATES), "a sample names an unknown state"
    for levels in tables.resident_levels:
        yield levels.stack, ABSENT, sizes.get(levels.process, 0), "a resident size names an unknown stack"
    moments = {levels.process: levels.at_ns for levels in tables.resident_levels}
    for held in tables.resident_holders:
        yield held.stack, ABSENT, sizes.get(held.process, 0), "a holder names an unknown stack"
        yield held.kind, 0, len(KINDS), "a holder has an unknown kind"
        yield held.specimen, ABSENT, len(held.specimens), "a holder names an unknown block"
        yield np.isin(held.at_ns, moments.get(held.process, ())), 1, 2, "a holder names an unknown moment"
    if not all(0 <= row.stack < sizes.get(row.process, 0) for row in tables.native_times):
        raise ValueError("a native function names an unknown stack")
    if not all(0 <= row.stack < sizes.get(row.process, 0) for row in tables.pending_tasks):
        raise ValueError("a task names an unknown stack")
    if not all(
        0 <= row.stack < sizes.get(row.process, 0) and row.state in STATES for row in tables.positions
    ):
        raise ValueError("a thread has an unknown stack or state")
    if not all(0 <= row.stack < sizes.get(row.process, 0) for row in tables.event_loop_holds):
        raise ValueError("a hold of the event loop names an unknown stack")
    if not all(row.state in STATES for row in tables.event_loop_holds):
        raise ValueError("a hold of the event loop has an unknown state")
    if any(row.depth < 0 for row in tables.loop_passes) or any(r.of_readings < 1 for r in tables.operands):
        raise ValueError("a loop's depth or a line's number of readings is out of range")
    sizes = {spans.process: len(spans.parent) for spans in tables.operator_spans}
    for spans in tables.operator_spans:
        yield spans.parent, -1, np.arange(len(spans.parent)), "a span names an unknown parent"
        yield spans.label, 0, len(spans.labels), "a span has an unknown name"
        yield spans.track, 0, len(spans.tracks), "a span names an unknown thread"
        yield spans.place, -1, len(spans.places), "a span names an unknown line"
    for kernels in tables.kernels:
        yield kernels.label, 0, len(kernels.labels), "a kernel has an unknown name"
        yield kernels.launch, -1, sizes.get(kernels.process, 0), "a kernel names an unknown launch"
    for events in tables.memory_events:
        yield events.place, ABSENT, len(events.places), "a memory event names an unknown line"
        yield events.span, -1, sizes.get(events.process, 0), "a memory event names an unknown span"
        yield events.operator, -1, len(events.operators), "a memory event names an unknown operator"
