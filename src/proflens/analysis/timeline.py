"""The single calls of `timeline` nodes, as rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from proflens.model.rows import Call, Memory, Spread
from proflens.model.streams import ABSENT
from proflens.model.tables import Tables


class Event(NamedTuple):
    serial: int
    parent: int  # a serial, or 0
    start_ns: int
    call: Call  # the node, with the figures of this call alone; `count` is 0 for a resumption


def single_calls(tables: Tables, process: int, nodes: Mapping[int, Call]) -> list[Event]:
    """In the order in which they began."""
    memory, metrics = _memory(tables, process), _metrics(tables, process)
    found: list[tuple[int, ...]] = []
    for s in tables.call_events:
        if s.process == process:
            columns = (s.serial, s.parent, s.call, s.start_ns, s.time_ns, s.resumed)
            found.extend(zip(*(column.tolist() for column in columns), strict=True))
    found = sorted(row for row in found if row[2] in nodes and nodes[row[2]].timeline)
    in_children: dict[int, int] = defaultdict(int)
    for _, parent, _, _, time_ns, _ in found:
        in_children[parent] += max(time_ns, 0)
    # The time in a merged child cannot be dealt out to the single calls of its parent.
    unknown_self = {node.parent for node in nodes.values() if not node.timeline}
    events = []
    for serial, parent, node_id, start_ns, time_ns, resumed in found:
        node = nodes[node_id]
        timed = time_ns != ABSENT
        own = timed and node_id not in unknown_self and not (node.flat and serial not in in_children)
        call = structs.replace(
            node,
            count=1 - resumed,
            time_ns=time_ns if timed else None,
            self_ns=max(0, time_ns - in_children.get(serial, 0)) if own else None,
            overhead_ns=_part_of(node.overhead_ns, time_ns, node.time_ns) if timed else None,
            wait_ns=None,
            gpu_time_ns=None,
            laps=_sample(time_ns, "ns") if timed else None,
            memory=memory.get(serial, {}),
            metrics=metrics.get(serial, {}),
        )
        if node.count == 1 and time_ns == node.time_ns:
            call = node  # its only call: the node knows all that the event does, and more
        events.append(Event(serial, parent, start_ns, call))
    return events


def without(node: Call, singles: Sequence[Call]) -> Call | None:
    """What is left of a node after its single calls: those past the cap on events, if any."""
    if not singles:
        return node
    count = node.count - sum(call.count for call in singles)
    if count <= 0:
        return None
    left: dict[str, int | None] = {}
    for name in ("time_ns", "self_ns", "overhead_ns"):
        whole, parts = getattr(node, name), [getattr(call, name) for call in singles]
        left[name] = None if whole is None or None in parts else max(0, whole - sum(parts))
    return structs.replace(node, count=count, laps=None, memory={}, metrics={}, **left)


def _part_of(overhead_ns: int | None, time_ns: int, whole_ns: int | None) -> int | None:
    return overhead_ns * time_ns // whole_ns if overhead_ns is not None and whole_ns else None


def _sample(value: float, unit: str) -> Spread:
    return Spread(1, value, value, value, float(value) * value, unit)


def _memory(tables: Tables, process: int) -> dict[int, dict[str, Memory]]:
    found: dict[int, dict[str, Memory]] = defaultdict(dict)
    for s in tables.call_memory:
        if s.process == process:
            columns = (s.serial, s.allocated, s.net, s.peak, s.rise)
            for serial, *figures in zip(*(column.tolist() for column in columns), strict=True):
                if ABSENT not in figures:
                    found[serial][s.device] = Memory(*figures)
    return found


def _metrics(tables: Tables, process: int) -> dict[int, dict[str, Spread]]:
    found: dict[int, dict[str, Spread]] = defaultdict(dict)
    for s in tables.call_metrics:
        if s.process == process:
            for serial, value in zip(s.serial.tolist(), s.value.tolist(), strict=True):
                if value == value:  # NaN: not measured
                    found[serial][s.name] = _sample(value, s.unit)
    return found
