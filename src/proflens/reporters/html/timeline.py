"""The run over time: a lane for each thread, below tracks of steps, ranges, compiles and findings."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from proflens.analysis.processes import delays
from proflens.analysis.time import lanes
from proflens.model.findings import Finding
from proflens.model.nesting import Index, Mask, nearest
from proflens.model.rows import STATES
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.reporters.html import stacks
from proflens.reporters.html.findings import kind_name
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels, units

_LANES = 64
_NAMED = 3  # of a lane's threads
_FINDINGS = 4
_MARKED = 0.05  # of a column's time, from which a track marks it

Span = tuple[int, int, str]  # start, length and name


def timeline(tables: Tables, findings: Sequence[Finding]) -> Record | None:
    edges = lanes.column_edges(tables)
    if len(edges) < 2:
        return None
    found, merged = lanes.lanes(tables, edges), stacks.merged(tables, edges)
    return {
        "edgesNs": edges,
        "lanes": [
            {
                "name": _name(tables, lane),
                "percents": np.rint(100 * lane.shares.T).astype(int),
                "parked": lane.is_parked,
            }
            for lane in found[:_LANES]
        ],
        "threadsLeftOut": sum(len(lane.threads) for lane in found[_LANES:]),
        "tracks": [track for track in _tracks(tables, findings, merged, edges) if track["spans"]],
        "stacks": stacks.record(tables, merged),
    }


def _name(tables: Tables, lane: lanes.Lane) -> str:
    names = [labels.joined(labels.process_name(tables, process), name) for process, name in lane.threads]
    if len(names) == 1:
        return names[0]
    names.sort(key=lambda name: (len(name), name))  # rank 2 before rank 10
    more = "; ..." if len(names) > _NAMED else ""
    return f"The mean of {units.counted(len(names), 'thread')}: {'; '.join(names[:_NAMED])}{more}"


def _tracks(
    tables: Tables, findings: Sequence[Finding], merged: stacks.Merged, edges: Column
) -> Iterator[Record]:
    def track(kind: str, name: str, spans: Iterable[Span], finding: int | None = None) -> Record:
        return {"kind": kind, "name": name, "spans": sorted(spans), "finding": finding}

    def within(is_wanted: Mask) -> Index:
        """For each row of samples, the nearest wanted frame of its stack, or -1."""
        return nearest(merged.parent.astype(np.int32), is_wanted)[merged.stack]

    def runs(rows: Mask, name: str) -> Iterator[Span]:
        time_ns = np.bincount(merged.column[rows], merged.time_ns[rows], len(edges) - 1)
        changes = np.flatnonzero(np.diff(np.r_[False, time_ns >= _MARKED * np.diff(edges), False]))
        return ((start, end - start, name) for start, end in edges[changes].reshape(-1, 2).tolist())

    yield track("steps", "Steps", _steps(tables))
    is_range = np.array([f.category == "range" and f.role == "main" for f in merged.functions])
    ranges = within(is_range[merged.function])
    of_range = np.where(ranges >= 0, merged.function[ranges], -1)
    for function in np.argsort(-np.bincount(of_range + 1, merged.time_ns)[1:])[:_FINDINGS].tolist():
        if is_range[function]:
            name = merged.functions[function].name
            yield track("range", f"Range {name}", runs(within(merged.function == function) >= 0, name))
    delay = delays(tables)
    yield track(
        "compiles",
        "Compiles",
        ((start + delay[row.process], ns, row.name) for row in tables.compiles for start, ns in row.spans),
    )
    yield track("gc", "Garbage collection", runs(merged.state == STATES.index("gc"), "garbage collection"))
    sources = Sources(tables)
    for number, finding in [(n, f) for n, f in enumerate(findings) if f.alarm and f.line][:_FINDINGS]:
        in_file = np.array([function.file == finding.file for function in merged.functions])
        place = sources.place(finding.file, finding.line) or ""
        spans = runs(within(in_file[merged.function] & (merged.line == finding.line)) >= 0, place)
        yield track("finding", f"{kind_name(finding)}, {place}", spans, number)


def _steps(tables: Tables) -> Iterator[Span]:
    """Of one process, since ranks step together."""
    delay = delays(tables)
    for span in tables.step_spans:
        if span.process == tables.step_spans[0].process:
            last = f" to {span.first + span.count - 1}" if span.count > 1 else ""
            yield span.start_ns + delay[span.process], span.end_ns - span.start_ns, f"{span.first}{last}"
