"""Memory events as blocks, and as totals for each operator."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from proflens.model.lifetimes import lifetimes
from proflens.model.nesting import NONE, Index, climb, nearest, pick, slices
from proflens.model.rows import Call
from proflens.model.spans import Spans
from proflens.model.streams import ABSENT, Column, MemoryEvents
from proflens.model.tables import Tables


class Window(NamedTuple):
    """Both ends are included."""

    start_ns: int = -(2**62)
    end_ns: int = 2**62


class Blocks(NamedTuple):
    """Columns with a row per block. A time outside the window is ABSENT."""

    bytes: Column
    allocated_ns: Column
    released_ns: Column
    allocation: Column  # its row of MemoryEvents, or NONE


class OperatorMemory(NamedTuple):
    """The plain figures include callees. A free counts for the operator that runs at the free."""

    name: str
    calls: int | None
    net: int
    self_net: int
    blocks: int
    self_blocks: int
    allocated: int
    self_allocated: int


class _Owners(NamedTuple):
    """A tree, and the node that each event belongs to."""

    node: Index
    parent: Index
    name: Index  # into `names`; NONE for a node that is passed over
    names: list[str]
    calls: Counter[str] | None
    nested: Index | None = None  # `name`, less the nodes that must not count again above themselves


def blocks_in(events: MemoryEvents, window: Window) -> Blocks:
    """First those with both ends in the window, by release; then the kept, the older, and the lasting."""
    allocation, release, lost_at = lifetimes(events)
    first, last = _rows_in(events, window)
    begins_inside, ends_inside = ((first <= rows) & (rows < last) for rows in (allocation, release))
    alive = (allocation < last) & (np.where(release == NONE, lost_at, release) >= first)
    group = 2 * ~begins_inside + ~ends_inside
    order = np.lexsort((np.where(ends_inside, release, allocation), group))
    order = order[alive[order]]
    return Blocks(
        bytes=np.abs(events.bytes[np.where(allocation == NONE, release, allocation)])[order],
        allocated_ns=np.where(begins_inside, events.time_ns[allocation], ABSENT)[order],
        released_ns=np.where(ends_inside, events.time_ns[release], ABSENT)[order],
        allocation=allocation[order],
    )


def owner_names(tables: Tables, events: MemoryEvents, rows: Column) -> list[str | None]:
    """The operator of each event; in a recording, its call or range."""
    if len(events.operator):
        return [None if n == NONE else events.operators[n] for n in pick(events.operator, rows).tolist()]
    names = {call.id: call.name for call in _calls(tables, events)}
    return [names.get(call) for call in pick(events.call, rows, ABSENT).tolist()]


def operator_memory(tables: Tables, events: MemoryEvents, window: Window) -> list[OperatorMemory]:
    """By name, without the operators whose figures are all 0."""
    owners = _owners(tables, events, window)
    total, own = np.zeros((2, 3, len(owners.names)), np.int64)

    def add(figures: Column, name: Index, size: Column) -> None:
        name, size = name[name != NONE], size[name != NONE]
        for row, values in zip(figures, (size, (size > 0).astype(np.int64), size.clip(0)), strict=True):
            np.add.at(row, name, values)

    first, last = _rows_in(events, window)
    for part in slices(last, first):
        node, size = owners.node[part], events.bytes[part]
        add(own, pick(owners.name, node), size)
        for positions, rows in climb(owners.parent, node):
            add(total, (owners.name if owners.nested is None else owners.nested)[rows], size[positions])
    columns = np.stack([total, own], axis=1).reshape(6, -1).T.tolist() if owners.names else []
    return sorted(
        OperatorMemory(name, None if owners.calls is None else owners.calls[name], *values)
        for name, values in zip(owners.names, columns, strict=True)
        if any(values)
    )


def _rows_in(events: MemoryEvents, window: Window) -> tuple[int, int]:
    first = max(int(np.searchsorted(events.time_ns, window.start_ns)), events.inherited)
    return first, max(int(np.searchsorted(events.time_ns, window.end_ns, "right")), first)


def _owners(tables: Tables, events: MemoryEvents, window: Window) -> _Owners:
    spans = next((spans for spans in tables.operator_spans if spans.process == events.process), None)
    if spans and len(events.span):
        return _span_owners(spans, events, window)
    if len(events.operator):  # a snapshot knows neither callers nor calls that allocate nothing
        each = np.arange(len(events.operators), dtype=np.int32)
        return _Owners(events.operator, np.full_like(each, NONE), each, list(events.operators), None)
    return _call_owners(_calls(tables, events), events)


def _span_owners(spans: Spans, events: MemoryEvents, window: Window) -> _Owners:
    counted = spans.of_kind("operator") & ~spans.repeats
    names = [name for _, name in spans.labels]
    inside = counted & (spans.end_ns >= window.start_ns) & (spans.start_ns <= window.end_ns)
    calls = Counter(
        {names[n]: count for n, count in enumerate(np.bincount(spans.label[inside]).tolist()) if count}
    )
    parent = pick(nearest(spans.parent, counted), spans.parent)
    return _Owners(events.span, parent, spans.label, names, calls)


def _call_owners(calls: list[Call], events: MemoryEvents) -> _Owners:
    row_of: dict[int | None, int] = {call.id: row for row, call in enumerate(calls)}
    numbers = {name: number for number, name in enumerate(dict.fromkeys(call.name for call in calls))}
    parent = np.array([row_of.get(call.parent, NONE) for call in calls], np.int32)
    name = np.array([numbers[call.name] for call in calls], np.int32)
    outermost = name.copy()  # recursion counts once, as everywhere in a recording
    for rows, ancestors in climb(parent, parent):
        outermost[rows[name[ancestors] == name[rows]]] = NONE
    counts = Counter[str]()
    for call in calls:
        counts[call.name] += call.count or 0
    ids, of_event = np.unique(events.call, return_inverse=True)
    node = np.array([row_of.get(id, NONE) for id in ids.tolist()], np.int32)[of_event]
    return _Owners(node, parent, name, list(numbers), counts, outermost)


def _calls(tables: Tables, events: MemoryEvents) -> list[Call]:
    return [call for call in tables.calls if call.process == events.process]
