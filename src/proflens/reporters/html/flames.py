"""Call trees for the flame graph, with and without the frames inside libraries."""

from collections.abc import Iterator, Sequence

import numpy as np

from proflens.analysis.memory.peaks import device_order
from proflens.analysis.time.precision import FEW_SAMPLES
from proflens.analysis.time.span_trees import with_span_trees
from proflens.analysis.time.trees import (
    Node,
    Thread,
    by_thread,
    self_time_by_index,
    summed_outline,
    summed_tree,
    total_times,
    with_callers,
)
from proflens.model.rows import ON_A_CORE, ROLES
from proflens.model.tables import Tables
from proflens.reporters.html import parts
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels, states

_FRAMES = 6_000  # in all threads together
_DEPTH = 200


def flames(tables: Tables, limit: int = _FRAMES) -> Record | None:
    with_spans = with_span_trees(tables)
    whole, folded = summed_tree(with_spans), summed_outline(with_spans)
    if not whole:
        return None
    used = {device for node in folded for device, memory in node.call.memory.items() if memory.allocated}
    is_flat = any(node.call.flat for node in whole)  # then totals overlap, and only self times add up
    devices = [] if is_flat else sorted(used, key=device_order)
    return {
        "timed": any(node.call.time_ns for node in folded),
        "flat": is_flat,
        "withOperators": bool(tables.operator_spans),
        "devices": [labels.device_name(device) for device in devices],
        "folded": _forest(tables, folded, devices, limit),
        "whole": _forest(tables, whole, devices, limit) if len(whole) > len(folded) else None,
    }


def _forest(tables: Tables, nodes: Sequence[Node], devices: Sequence[str], limit: int) -> Record:
    totals = total_times(nodes)
    kept = _heaviest(nodes, totals, devices, limit)
    threads = {key: [n for n in members if n in kept] for key, members in by_thread(nodes).items()}
    sources, own = Sources(tables), self_time_by_index(nodes)
    cpu, with_text = _cpu_times(nodes), {source.file for source in tables.sources}

    def frames(members: Sequence[int]) -> Iterator[Record]:
        position: dict[int | None, int] = {index: n for n, index in enumerate(members)}
        for index in members:
            node, call = nodes[index], nodes[index].call
            yield {
                "parent": position.get(node.parent),
                "name": labels.call_name(call),
                "kind": "library"
                if call.kind == "function" and is_generated(call.file, with_text)
                else labels.call_kind(call),
                "place": sources.place(call.file, call.line),
                "count": call.count,
                "samples": call.samples if call.count is None else None,
                "rough": call.count is None and (call.samples or 0) < FEW_SAMPLES,
                "states": parts.shares(states.split(call.states)),
                "timeNs": own(index) if call.flat else totals[index],
                "cpuNs": cpu[index],
                "selfNs": own(index),
                "allocated": [call.memory[d].allocated if d in call.memory else None for d in devices],
                "folded": node.folded if call.library else 0,
            }

    def order(thread: Thread) -> tuple[int, bool, int]:
        time_ns = sum(nodes[n].call.time_ns or 0 for n in threads[thread] if nodes[n].parent is None)
        return ROLES.index(thread[0]), thread[1] != "MainThread", -time_ns

    return {
        "threads": [
            {
                "name": labels.joined(name, labels.role_name(tables, role)),
                "role": role,
                "frames": list(frames(threads[role, name])),
            }
            for role, name in sorted(filter(threads.get, threads), key=order)
        ],
        "leftOut": len(nodes) - len(kept),
    }


def is_generated(file: str | None, with_text: set[str]) -> bool:
    """Such as a dataclass's `__init__`. A notebook's cell has no file either, but it has its text."""
    return (file or "").startswith("<") and file not in with_text


def _cpu_times(nodes: Sequence[Node]) -> list[int]:
    """With callees."""
    times = [
        sum(ns for s, ns in n.call.states.items() if s in ON_A_CORE) if n.call.states else 0 for n in nodes
    ]
    for index in reversed(range(len(nodes))):
        if times[index] and (parent := nodes[index].parent) is not None:
            times[parent] += times[index]
    return times


def _heaviest(
    nodes: Sequence[Node], times: Sequence[int | None], devices: Sequence[str], limit: int
) -> set[int]:
    """By a node's largest share of any measure. Its callers come with it."""
    sizes = ([m.allocated if (m := n.call.memory.get(d)) else 0 for n in nodes] for d in devices)
    measures = np.array([[ns or 0 for ns in times], *sizes], np.float64)
    weights = (measures / measures.max(axis=1, keepdims=True).clip(1)).max(axis=0)
    by_weight = np.argsort(-weights, kind="stable").tolist()
    return with_callers(nodes, (n for n in by_weight if nodes[n].depth < _DEPTH), limit)
