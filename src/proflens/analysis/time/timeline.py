"""The single calls of `timeline` nodes, as rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from proflens.model.rows import Call, Memory, Stats
from proflens.model.streams import ABSENT, Column
from proflens.model.tables import Tables


class Event(NamedTuple):
    serial: int
    parent: int  # a serial, or 0
    start_ns: int
    call: Call  # the node, with the figures of this call alone; `count` is 0 for a resumption


class Timeline:
    """The events of one process, whose call tree is `nodes`."""

    def __init__(self, tables: Tables, process: int, nodes: Mapping[int, Call]) -> None:
        self._tables, self._process, self._nodes = tables, process, nodes
        found = [stream for stream in tables.call_events if stream.process == process]
        columns = [
            np.concatenate([np.empty(0, np.int64), *(getattr(stream, name) for stream in found)])
            for name in ("serial", "parent", "call", "start_ns", "time_ns", "resumed")
        ]
        order = np.argsort(columns[0], kind="stable")
        order = order[np.isin(columns[2][order], [node.id for node in nodes.values() if node.timeline])]
        self._serial, parent, self._node, self._start, time, resumed = (column[order] for column in columns)
        time = time.clip(0)

        above = np.searchsorted(self._serial, parent).clip(max=max(len(order) - 1, 0))
        nested = self._serial[above] == parent
        in_children = np.zeros_like(time)
        np.add.at(in_children, above[nested], time[nested])
        self._figures = np.stack([1 - resumed, time, (time - in_children).clip(0)], axis=1)
        nested &= ~np.isin(self._node, [node.id for node in nodes.values() if node.flat])
        self._parent, self._above = np.where(nested, parent, 0), np.where(nested, above, -1)

        # The time in a merged child cannot be dealt out to the single calls of its parent.
        self._unknown_self = {node.parent for node in nodes.values() if not node.timeline}
        self._in_events = {node: sums for (node,), _, sums in self._sums(np.arange(len(order)), self._node)}
        # Nor can a flat node's, unless its events name their callers.
        self._unknown_self |= {
            node.id
            for node in nodes.values()
            if node.flat and node.self_ns != node.time_ns and not in_children[self._node == node.id].any()
        }

    def events(self, limit: int | None = None) -> list[Event]:
        """In the order in which they began.

        With `limit`, only the first and the longest so many are single. The rest are summed by caller.
        """
        single = np.ones(len(self._serial), bool)
        if limit is not None:
            single[limit:] = False
            single[np.argsort(-self._figures[:, 1], kind="stable")[:limit]] = True
        rows = np.flatnonzero(single)
        memory, metrics = self._memory(self._serial[rows]), self._metrics(self._serial[rows])
        found = []
        columns = (self._serial, self._parent, self._start, self._node, self._figures)
        for serial, parent, start_ns, node, figures in zip(*(c[rows].tolist() for c in columns), strict=True):
            call = self._part_of(node, *figures)
            if call is not self._nodes[node]:
                call = structs.replace(
                    call,
                    laps=_sample(figures[1], "ns"),
                    memory=memory.get(serial, {}),
                    metrics=metrics.get(serial, {}),
                )
            found.append(Event(serial, parent, start_ns, call))
        summed = np.flatnonzero(~single & ((self._above < 0) | single[self._above]))
        for (parent, node), row, sums in self._sums(summed, self._parent, self._node):
            found.append(
                Event(int(self._serial[row]), parent, int(self._start[row]), self._part_of(node, *sums))
            )
        return sorted(found, key=lambda event: event.serial)

    def remainder(self, node: Call) -> Call | None:
        """The part of a node that is in no event: its calls past the cap, or all of a merged node."""
        if node.id not in self._in_events:
            return node
        count, time_ns, self_ns = self._in_events[node.id]
        if node.count is None or node.count <= count:
            return None
        left = (max(0, (node.time_ns or 0) - time_ns), max(0, (node.self_ns or 0) - self_ns))
        return self._part_of(node.id, node.count - count, *left)

    def _sums(self, rows: Column, *keys: Column) -> Iterator[tuple[list[int], int, list[int]]]:
        """Each distinct key among `rows`, with its first row and the sums of its figures."""
        if not len(rows):
            return
        rows = rows[np.lexsort([key[rows] for key in keys])]
        values = np.stack([key[rows] for key in keys], axis=1)
        starts = np.flatnonzero(np.r_[True, (values[1:] != values[:-1]).any(axis=1)])
        sums = np.add.reduceat(self._figures[rows], starts)
        yield from zip(values[starts].tolist(), rows[starts].tolist(), sums.tolist(), strict=True)

    def _part_of(self, node_id: int, count: int, time_ns: int, self_ns: int) -> Call:
        node = self._nodes[node_id]
        if (count, time_ns) == (node.count, node.time_ns):
            return node  # the whole of it, and the node knows more than its events
        overhead = node.overhead_ns
        return structs.replace(
            node,
            count=count,
            time_ns=time_ns,
            self_ns=None if node_id in self._unknown_self else self_ns,
            overhead_ns=overhead * time_ns // node.time_ns if overhead is not None and node.time_ns else None,
            samples=None,
            states={},
            wait_ns=None,
            gpu_time_ns=None,
            laps=None,
            memory={},
            metrics={},
        )

    def _memory(self, serials: Column) -> dict[int, dict[str, Memory]]:
        found: dict[int, dict[str, Memory]] = defaultdict(dict)
        for s in self._tables.call_memory:
            if s.process == self._process:
                for serial, *figures in _among(serials, s.serial, s.allocated, s.net, s.peak, s.rise):
                    if ABSENT not in figures:
                        found[serial][s.device] = Memory(*figures)
        return found

    def _metrics(self, serials: Column) -> dict[int, dict[str, Stats]]:
        found: dict[int, dict[str, Stats]] = defaultdict(dict)
        for s in self._tables.call_metrics:
            if s.process == self._process:
                for serial, value in _among(serials, s.serial, s.value):
                    if value == value:  # NaN: not measured
                        found[serial][s.name] = _sample(value, s.unit)
        return found


def _among(wanted: Column, serial: Column, *columns: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    rows = np.isin(serial, wanted)
    return zip(*(column[rows].tolist() for column in (serial, *columns)), strict=True)


def _sample(value: float, unit: str) -> Stats:
    return Stats(1, value, value, value, float(value) * value, unit)
