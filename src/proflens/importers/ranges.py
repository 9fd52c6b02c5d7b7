"""The user's ranges in a trace, as the call tree that a recording would have."""

from dataclasses import dataclass

import numpy as np

from proflens.model.nesting import NONE, Index, nearest, pick
from proflens.model.rows import Call
from proflens.model.spans import Spans


@dataclass
class _Node:
    id: int
    count: int = 0
    time_ns: int = 0
    in_children: int = 0


def range_tree(spans: Spans) -> tuple[list[Call], Index]:
    """The tree, and for every span the Call.id of its innermost range."""
    is_range = spans.of_kind("range", "step")
    enclosing = nearest(spans.parent, is_range)
    names = ["ProfilerStep" if kind == "step" else name for kind, name in spans.labels]
    nodes: dict[tuple[int, int, str], _Node] = {}
    by_id: list[_Node] = []
    call = np.full(len(is_range), NONE, np.int32)
    rows = np.flatnonzero(is_range)
    took = spans.end_ns[rows] - spans.start_ns[rows]
    for row, outer, time_ns in zip(rows, pick(enclosing, spans.parent[rows]), took, strict=True):
        parent = int(call[outer]) if outer != NONE else NONE
        key = int(spans.track[row]), parent, names[spans.label[row]]
        if key not in nodes:
            by_id.append(nodes.setdefault(key, _Node(len(nodes))))
        node = nodes[key]
        node.count += 1
        node.time_ns += int(time_ns)
        if parent != NONE:
            by_id[parent].in_children += int(time_ns)
        call[row] = node.id
    calls = [
        Call(
            process=spans.process,
            id=node.id,
            parent=None if parent == NONE else parent,
            thread=spans.tracks[track],
            kind="range",
            name=name,
            count=node.count,
            time_ns=min(node.time_ns, 2**63 - 1),
            self_ns=min(max(node.time_ns - node.in_children, 0), 2**63 - 1),
        )
        for (track, parent, name), node in nodes.items()
    ]
    return calls, pick(call, enclosing)
