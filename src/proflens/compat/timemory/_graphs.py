"""From the recorder's one call tree to timemory's tree per component."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

from msgspec import structs

from proflens.analysis.time.timeline import Timeline
from proflens.compat.timemory._components import WALL_CLOCK, Component, catalogue
from proflens.compat.timemory._recording import Part, recording
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._tracing import tracing
from proflens.compat.timemory._warn import warn_once
from proflens.compat.timemory.profiler import config as profiler_config
from proflens.compat.timemory.trace import config as trace_config
from proflens.exporters.timemory_tree import Entry
from proflens.model.rows import Call, Stats

Graphs = dict[Component, list[Entry]]  # each in pre-order


class _Item(NamedTuple):
    """A merged node, or one call of a timeline."""

    serial: int  # of its event; for a merged node, of the last event before it appeared
    node: int  # 0 for an event
    parent: tuple[int, int] | None  # the first two fields of its parent
    call: Call


def current(names: tuple[str, ...] | None = None) -> Graphs:
    """Of the components that have data, and of `wall_clock`, which always comes first."""
    roots: dict[str, Entry] = defaultdict(lambda: Entry("", -1))
    threads: dict[str, int] = {}
    _add_lines(roots[WALL_CLOCK])
    for number, part in enumerate(recording.parts()):
        for sentence in part.tables.notices:
            warn_once(sentence)
        items = _items(part)
        measured = {name for call in part.tables.calls for name in call.metrics}
        for name in measured.union(*(region.components for region in part.open_regions)) - part.cleared:
            _add_calls(roots[name], name, part, number, items, threads)
    graphs: Graphs = {}
    for name, component in catalogue().items():
        entries = list(roots[name].descendants(settings.max_depth)) if names is None or name in names else []
        if entries or name == WALL_CLOCK:
            graphs[component] = entries
    return graphs


def _items(part: Part) -> list[_Item]:
    """Parents come first, and siblings in order of first appearance."""
    nodes = {call.id: call for call in part.tables.calls}
    events = Timeline(part.tables, 0, nodes).events() if part.tables.call_events else []
    ended = {event.serial for event in events}
    serials: dict[int, list[int]] = defaultdict(list)
    for event in events:
        serials[event.call.id].append(event.serial)
    whole: dict[int, _Item] = {}  # merged nodes, and the calls of a timeline that are still open
    open_since: dict[int, int] = {}  # an open call began before the first event below it that has no parent
    for event in events:
        above = None if event.parent else event.call.parent
        while above is not None and above not in open_since:
            open_since[above], above = event.serial - 1, nodes[above].parent

    def parent_of(call: Call, serial: int) -> tuple[int, int] | None:
        if call.parent is None:
            return None
        if call.parent in whole and whole[call.parent].serial <= serial:
            return whole[call.parent][:2]
        laps = serials[call.parent]
        return (laps[max(bisect_right(laps, serial) - 1, 0)], 0) if laps else whole[call.parent][:2]

    for id, call in nodes.items():
        if call.timeline and (call.count or 0) <= len(serials[id]) > 0:
            continue
        before = bisect_left(part.progress, (id, 0))
        serial = part.progress[before - 1][1] if before else 0
        if call.timeline:
            serial = open_since.get(id, max(ended, default=0))
            call = structs.replace(call, metrics={})
        parent = parent_of(call, serial)
        whole[id] = _Item(max(serial, parent[0] if parent else 0), id, parent, call)
    singles = [
        _Item(serial, 0, (parent, 0) if parent in ended else parent_of(call, serial), call)
        for serial, parent, _, call in events
    ]
    return sorted([*whole.values(), *singles], key=lambda item: item[:2])


def _label(call: Call) -> str | None:
    """None for a function that the config leaves out."""
    if call.kind != "function" or not call.file:
        return call.name
    name = call.name.rpartition(".")[2]
    if not profiler_config.lists(name, call.file):
        return None
    place = profiler_config.place(call.file, call.line)
    return f"[{name}]{place}" if place else name


def _add_calls(
    root: Entry, name: str, part: Part, number: int, items: list[_Item], threads: dict[str, int]
) -> None:
    """What lacks this component, or is left out, hands its children to its parent."""
    labels = {call.id: _label(call) for call in part.tables.calls}
    still_open = {region.label for region in part.open_regions if name in region.components}
    placed: dict[tuple[int, int] | None, tuple[Entry, int]] = {}  # with the number of functions down to it
    for item in items:
        call, label = item.call, labels[item.call.id]
        entry, stack_depth = placed.get(item.parent, (root, 0))
        stack_depth += call.kind != "range"
        measured = name in call.metrics or (call.kind == "range" and not call.metrics and label in still_open)
        if (
            label is not None
            and measured
            and (call.kind == "range" or stack_depth <= profiler_config.max_stack_depth)
        ):
            thread = None if settings.collapse_threads else threads.setdefault(call.thread, len(threads))
            entry = entry.child(label, thread, (number, *item[:2]) if call.timeline else None)
            entry.add(call.metrics.get(name))
        placed[item[:2]] = entry, stack_depth


def _add_lines(root: Entry) -> None:
    for (file, line, function, source), (hits, time_ns) in sorted(tracing.totals().items()):
        if trace_config.lists(function, file):
            label = f"{source.rstrip():<60} [{function}]{trace_config.place(file, line)}"
            root.child(label, None).add(Stats(hits, time_ns, math.nan, math.nan, math.nan, "ns"))
