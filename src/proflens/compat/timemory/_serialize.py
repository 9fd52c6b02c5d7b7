"""timemory's layouts of plain data, for `get()` and the JSON files."""

import os

from proflens.compat.timemory._components import Component, catalogue
from proflens.compat.timemory._graphs import Graphs
from proflens.compat.timemory._ranks import own_place
from proflens.exporters.timemory_tree import Data, Entry, figures, tree
from proflens.recorder.components import ALIASES


def both_shapes(graphs: Graphs, hierarchy: bool) -> Data:
    """In the older layout, `ranks` lists components, and `value0` is the first MPI rank."""
    by_key, older = {}, []
    for component, entries in graphs.items():
        by_key[component.key] = data = of_component(component, entries, hierarchy)
        graphs_of_ranks = data["graph"] if hierarchy else [rank["graph"] for rank in data["ranks"]]
        values = [
            {"rank": rank, "concurrency": 1, "graph_size": len(own), "graph": graph}
            for (rank, own), graph in zip(_by_rank(entries).items(), graphs_of_ranks, strict=True)
        ]
        older.append({f"value{n}": _description(component) | value for n, value in enumerate(values)})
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
    by_rank, size = _by_rank(entries), own_place()[1]
    data |= {"mpi_size": size, "upcxx_size": 1, "process_count": size, "num_ranks": len(by_rank)}
    if hierarchy:
        return data | {
            "graph": [[tree(component.unit, own, os.getpid())] if own else [] for own in by_rank.values()]
        }
    ranks = [
        {"rank": rank, "graph_size": len(own), "graph": [_listed(component, entry) for entry in own]}
        for rank, own in by_rank.items()
    ]
    return data | {"ranks": ranks}


def _by_rank(entries: list[Entry]) -> dict[int, list[Entry]]:
    by_rank: dict[int, list[Entry]] = {}
    for entry in entries:
        by_rank.setdefault(entry.rank, []).append(entry)
    return by_rank or {own_place()[0]: []}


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
    return place | figures(component.unit, entry.laps, entry.total, entry.stats(component.unit[1]))
