"""All that the threads of a trace did, as call trees."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proflens.model.nesting import NONE
from proflens.model.rows import Call, CallKind
from proflens.model.spans import SpanKind, Spans
from proflens.model.tables import Tables

_KINDS: dict[SpanKind, CallKind] = {"range": "range", "step": "range", "python": "function"}
_DEPTH = 256  # each level costs a pass over the spans


def with_span_trees(tables: Tables) -> Tables:
    """The calls of a trace, which are only its ranges, give way to all its spans."""
    if not tables.operator_spans:
        return tables
    traced = {spans.process for spans in tables.operator_spans}
    calls = [call for call in tables.calls if call.process not in traced]
    calls += [call for spans in tables.operator_spans for call in span_tree(spans)]
    return replace(tables, calls=tuple(calls))


def span_tree(spans: Spans) -> Iterator[Call]:
    """Spans with the same track and the same path of names are one node. Parents come first."""
    numbers: dict[tuple[CallKind, str], int] = {}
    keys = ((_KINDS.get(kind, "native"), "ProfilerStep" if kind == "step" else n) for kind, n in spans.labels)
    label = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)[spans.label]
    labels = list(numbers)
    time_ns = (spans.end_ns - spans.start_ns).astype(np.float64)
    in_children = np.bincount(spans.parent + 1, time_ns, len(time_ns) + 1)[1:]
    node = np.full(len(time_ns) + 1, NONE, np.int64)  # the last is that of a root's parent
    level, first_id = spans.parent == NONE, 0
    for depth in range(_DEPTH):
        rows = np.flatnonzero(level)
        if not len(rows):
            return
        parents = node[spans.parent[rows]]
        above = parents if depth else spans.track[rows].astype(np.int64)
        _, firsts, group = np.unique(above * len(labels) + label[rows], True, True)
        node[rows] = first_id + group
        sums = (np.bincount(group, weights) for weights in (None, time_ns[rows], in_children[rows]))
        for first, count, total, below in zip(firsts, *sums, strict=True):
            row = rows[first]
            kind, name = labels[label[row]]
            thread = spans.tracks[spans.track[row]]
            yield Call(
                process=spans.process,
                id=int(node[row]),
                parent=int(parents[first]) if depth else None,
                thread=f"{thread} (Python)" if kind == "function" else thread,
                kind=kind,
                name=name,
                count=int(count),
                time_ns=int(total),
                self_ns=max(int(total - below), 0),
            )
        first_id += len(firsts)
        level = np.r_[level, False][spans.parent]
