"""Call trees for the flame graph, with and without the frames inside libraries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from proflens.analysis.hotspots import device_order
from proflens.analysis.merge import net
from proflens.analysis.processes import ROLES
from proflens.analysis.span_trees import with_span_trees
from proflens.analysis.trees import Node, call_tree, self_overheads, without_library_frames
from proflens.model.rows import Call, Role
from proflens.model.tables import Tables
from proflens.views import labels
from proflens.views.records import Record

_FRAMES = 6_000  # in all threads together
_DEPTH = 200


def flames(tables: Tables) -> Record | None:
    whole = call_tree(with_span_trees(tables), timeline=False)
    if not whole:
        return None
    folded = without_library_frames(whole)
    used = {device for node in folded for device, memory in node.call.memory.items() if memory.allocated}
    devices = sorted(used, key=device_order)
    return {
        "timed": any(node.call.time_ns for node in folded),
        "devices": [labels.device_name(device) for device in devices],
        "folded": _forest(tables, folded, devices),
        "whole": _forest(tables, whole, devices) if len(whole) > len(folded) else None,
    }


def _forest(tables: Tables, nodes: Sequence[Node], devices: Sequence[str]) -> Record:
    kept = _heaviest(nodes, devices)
    threads = defaultdict(list)
    for index, node in enumerate(nodes):
        if node.parent is None:
            thread = node.role, node.call.thread
        if index in kept:
            threads[thread].append(index)
    sources, overheads = labels.Sources(tables), self_overheads(nodes)

    def frames(members: Sequence[int]) -> Iterator[Record]:
        position: dict[int | None, int] = {index: n for n, index in enumerate(members)}
        for index in members:
            node, call = nodes[index], nodes[index].call
            time_ns, self_ns = net(call.time_ns, call.overhead_ns), net(call.self_ns, overheads[index])
            yield {
                "parent": position.get(node.parent),
                "name": labels.function_name(call.name) if call.kind == "function" else call.name,
                "kind": _kind(call),
                "place": sources.place(call.file, call.line),
                "count": call.count,
                "timeNs": time_ns,
                "selfNs": None if self_ns is None else min(self_ns, time_ns or 0),
                "allocated": [call.memory[d].allocated if d in call.memory else None for d in devices],
                "folded": node.folded if call.library else 0,
            }

    def order(thread: tuple[Role, str]) -> tuple[int, bool, int]:
        time_ns = sum(nodes[n].call.time_ns or 0 for n in threads[thread] if nodes[n].parent is None)
        return ROLES.index(thread[0]), thread[1] != "MainThread", -time_ns

    return {
        "threads": [
            {
                "name": labels.joined(name, labels.role_name(tables, role)),
                "frames": list(frames(threads[role, name])),
            }
            for role, name in sorted(threads, key=order)
        ],
        "leftOut": len(nodes) - len(kept),
    }


def _kind(call: Call) -> str:
    is_foreign = call.library or call.name.startswith("import ")
    return "library" if call.kind == "function" and is_foreign else call.kind


def _heaviest(nodes: Sequence[Node], devices: Sequence[str]) -> set[int]:
    """By a node's largest share of any measure. Its callers come with it."""
    measures = [[net(node.call.time_ns, node.call.overhead_ns) or 0 for node in nodes]]
    measures += [[m.allocated if (m := n.call.memory.get(d)) else 0 for n in nodes] for d in devices]
    tops = [max(values) or 1 for values in measures]
    weights = [max(v / top for v, top in zip(row, tops, strict=True)) for row in zip(*measures, strict=True)]
    kept: set[int] = set()
    for first in sorted(range(len(nodes)), key=lambda n: -weights[n]):
        if len(kept) >= _FRAMES:
            break
        index = first if nodes[first].depth < _DEPTH else None
        while index is not None and index not in kept:
            kept.add(index)
            index = nodes[index].parent
    return kept
