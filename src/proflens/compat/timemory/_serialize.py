"""timemory's layouts of plain data, for `get()` and the JSON files."""

import os
from typing import Any

from proflens.compat.timemory._components import Component, catalogue
from proflens.compat.timemory._entries import Entry
from proflens.compat.timemory._graphs import Graphs
from proflens.recorder.components import ALIASES

Data = dict[str, Any]


def both_shapes(graphs: Graphs, hierarchy: bool) -> Data:
    """In the older layout, `ranks` lists components, and `value0` is the first MPI rank."""
    by_key, older = {}, []
    for component, entries in graphs.items():
        by_key[component.key] = data = of_component(component, entries, hierarchy)
        graph = data["graph"][0] if hierarchy else data["ranks"][0]["graph"]
        rank = {"rank": 0, "concurrency": 1, "graph_size": len(entries), "graph": graph}
        older.append({"value0": _description(component) | rank})
    return {"timemory": by_key | {"ranks": older}}


def of_component(component: Component, entries: list[Entry], hierarchy: bool) -> Data:
    aliases = [alias for alias, names in ALIASES.items() if names == (component.name,)]
    properties = {
        "value": list(catalogue()).index(component.name),
        "enum": component.key.upper(),
        "id": component.name,
        "ids": sorted([component.name, *aliases]),
    }
    data = {"properties": properties, **_description(component)}
    data["thread_scope_only"] = component.name.startswith("thread_")
    data["thread_count"] = data["concurrency"] = len({entry.thread for entry in entries}) or 1
    data |= dict.fromkeys(("mpi_size", "upcxx_size", "process_count", "num_ranks"), 1)
    if hierarchy:
        return data | {"graph": [[_tree(component, entries)] if entries else []]}
    graph = [_listed(component, entry) for entry in entries]
    return data | {"ranks": [{"rank": 0, "graph_size": len(graph), "graph": graph}]}


def _description(component: Component) -> Data:
    unit, size = component.unit
    return {
        "type": component.label,
        "description": component.description,
        "unit_value": size,
        "unit_repr": unit,
    }


def _listed(component: Component, entry: Entry) -> Data:
    place = {
        "hash": entry.hash,
        "rolling_hash": entry.rolling_hash,
        "prefix": entry.prefix,
        "depth": entry.depth,
    }
    return place | _figures(component, entry.laps, entry.total, entry.stats(component.unit[1]))


def _figures(component: Component, laps: int, total: float, stats: Data) -> Data:
    unit, size = component.unit
    raw = total if unit == "%" else round(total)
    entry = {
        "laps": laps,
        "value": raw,
        "accum": raw,
        "repr_data": total / size,
        "repr_display": total / size,
    }
    return {"entry": entry | {"is_transient": True, "units": size, "display_units": unit}, "stats": stats}


def _tree(component: Component, entries: list[Entry]) -> Data:
    path = [_branch(component, Entry("unknown-hash=0", -1))]
    for entry in entries:
        path[entry.depth + 1 :] = [_branch(component, entry)]
        path[entry.depth]["children"].append(path[-1])
    return path[0]


def _branch(component: Component, entry: Entry) -> Data:
    size = component.unit[1]
    stats = entry.stats(size)
    own = entry.total if entry.exclusive is None else entry.exclusive
    own_stats = stats
    if own != entry.total:  # the children's part of each single call is not known
        own_stats = dict.fromkeys(stats) | {
            "sum": own / size,
            "count": entry.laps,
            "mean": own / size / entry.laps,
        }
    node = {
        "hash": entry.hash,
        "prefix": entry.label,
        "tid": [entry.thread or 0],
        "pid": [os.getpid()],
        "depth": entry.depth + 1,
        "is_dummy": entry.depth < 0,
        "inclusive": _figures(component, entry.laps, entry.total, stats),
        "exclusive": _figures(component, entry.laps, own, own_stats),
    }
    return {"node": node, "children": []}
