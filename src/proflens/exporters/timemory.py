"""timemory's `.tree.json`, with a tree for each component and rank. Times are as measured.

It has `wall_clock` in s, `allocated` in MB (`allocated_cuda0` on a GPU) and any metrics. Hatchet reads it
with `GraphFrame.from_timemory`, given a recursion limit of twice the depth. Its `tree()` takes
`metric_column="sum.wall_clock (inc)"`.
"""

import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import msgspec

from proflens.analysis.time.span_trees import with_span_trees
from proflens.exporters.names import frame_of
from proflens.exporters.timemory_tree import Data, Entry, Unit, as_json, tree
from proflens.exporters.totals import check_counted, no_calls
from proflens.model.rows import Call, Stats
from proflens.model.tables import Tables

_UNITS = {"ns": ("sec", 10**9), "bytes": ("MB", 10**6), "%": ("%", 1)}
_READ_AS_A_PLACE = re.compile(r"[@/]|:\d|^\[")


class _Component(NamedTuple):
    name: str
    unit: Unit


def write(tables: Tables, stream: BinaryIO) -> None:
    """A rank's threads and workers are summed, as timemory does by default."""
    ranks = {p.id: p.rank or 0 for p in tables.processes if p.role != "launcher"}
    pids = {p.rank or 0: p.pid or 0 for p in tables.processes if p.role == "main"}
    by_rank = defaultdict(list)
    for call in with_span_trees(tables).calls:
        if call.process in ranks:
            by_rank[ranks[call.process]].append(call)
    check_counted((call for calls in by_rank.values() for call in calls), "timemory")
    trees: dict[_Component, dict[int, Data]] = defaultdict(dict)
    for rank, calls in by_rank.items():
        for component, root in _roots(calls).items():
            trees[component][rank] = _tree(component, root, pids.get(rank, 0))
    if not trees:
        raise no_calls("timemory")
    size = max(by_rank) + 1 if len(by_rank) > 1 else 1  # a rank on its own is like any single process
    document = {component.name: _described(component, found, size) for component, found in trees.items()}
    stream.write(as_json({"timemory": document}, msgspec.json.encode))


def _figures(call: Call) -> Iterator[tuple[str, Stats]]:
    assert call.count is not None
    count = call.count

    def total(amount: int, unit: str) -> Stats:
        return Stats(max(count, 1), amount, math.nan, math.nan, math.nan, unit)

    if call.laps and call.laps.samples == count > 0 and call.time_ns is not None:
        yield "wall_clock", msgspec.structs.replace(call.laps, sum=call.time_ns)
    elif call.time_ns is not None:  # a generator has more laps than calls
        yield "wall_clock", total(call.time_ns, "ns")
    for device, memory in call.memory.items():
        suffix = "" if device == "cpu" else f"_{device.replace(':', '')}"
        yield f"allocated{suffix}", total(memory.allocated, "bytes")
    for name, spread in call.metrics.items():
        if spread.samples and (name != "wall_clock" or call.time_ns is None):
            yield name, spread


def _roots(calls: list[Call]) -> dict[_Component, Entry]:
    """Every component has every path, as Hatchet joins them by path. It tells siblings apart by name only."""
    figures = [{_Component(n, _UNITS.get(s.unit, ("", 1))): s for n, s in _figures(call)} for call in calls]
    roots = {component: Entry("", -1) for found in figures for component in found}
    prefixes: dict[tuple[int, str], str] = {}
    for component, root in roots.items():
        placed: dict[tuple[int, int | None], Entry] = {}
        for call, found in zip(calls, figures, strict=True):
            parent = placed.get((call.process, call.parent), root)
            key = parent.rolling_hash, call.name
            if key not in prefixes:
                prefixes[key] = _prefix(call)
            entry = placed[call.process, call.id] = parent.child(prefixes[key], None)
            entry.add(found.get(component))
    return roots


def _prefix(call: Call) -> str:
    """In the one of timemory's forms from which Hatchet gets the whole name back."""
    name, _, file, line = frame_of(call)
    place = f"{os.path.basename(file)}:{line or 0}" if file else ""
    if place and not re.search(r"[\s@/]", name + place):
        return f"{name}@{place}"
    return f"[{name}][{place}]" if place or _READ_AS_A_PLACE.search(name) else name


def _tree(component: _Component, root: Entry, pid: int) -> Data:
    top = tree(component.unit, root.descendants(sys.maxsize), pid)
    branches = list(top["children"])
    for branch in branches:
        branches += branch["children"]
        for figures in (branch["node"]["inclusive"], branch["node"]["exclusive"]):
            if not figures["entry"]["laps"]:  # this component was not measured here
                figures["stats"] = dict.fromkeys(figures["stats"])
    return top


def _described(component: _Component, trees: dict[int, Data], size: int) -> Data:
    name, (unit, unit_value) = component
    graphs = [[trees[rank]] if rank in trees else [] for rank in (range(size) if size > 1 else trees)]
    return {
        "properties": {"enum": name.upper(), "id": name, "ids": [name]},
        "type": name,
        "description": name.replace("_", " "),
        "unit_value": unit_value,
        "unit_repr": unit,
        "thread_scope_only": False,
        "thread_count": 1,
        "mpi_size": size,
        "upcxx_size": 1,
        "process_count": size,
        "mpi" if size > 1 else "graph": graphs,  # only under `mpi` does Hatchet keep ranks apart
    }
