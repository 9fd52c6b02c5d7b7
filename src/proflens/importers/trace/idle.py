"""Why a GPU did not compute.

A gap in its work is the host's doing if the next kernel was launched only after the gap began. Such a gap
goes to the first of these that explains it: the host was fetching input; it had lost its lead in a call that
waited for the GPU; it was busy for long; it was launching.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from proflens.importers.trace.collectives import collective_of, communicates
from proflens.importers.trace.steps import Timeline
from proflens.model.activity import GpuIdle, IdleCause
from proflens.model.nesting import NONE, Index, covered, nearest, pick, sums, union
from proflens.model.spans import Kernels, Spans
from proflens.model.streams import Column

_MAY_WAIT = re.compile(r"Synchronize|Memcpy|Free|[qQ]ueueWait").search
_IS_ENGINE = re.compile("autograd::engine::").match  # it only wraps a node, which has the shorter name
_LEAST_WAIT_NS = 50_000  # a call that merely queues a copy takes less
_LOOKS = 16  # at the host, in a gap that is not about launching
_LONG_GAP_NS = 1_000_000  # no launch takes so long


class _Blame(NamedTuple):
    """Stretches of idle time, each with an operator and a line."""

    time_ns: Column
    operator: Index
    place: Index
    per_gap: int = 1  # stretches


def idle_rows(timeline: Timeline) -> Iterator[GpuIdle]:
    """During the steps or, without any, from each GPU's first work to its last."""
    spans, (starts, ends) = timeline.spans, timeline.steps
    host = _Host(spans, timeline.gpus)
    for kernels, queued in zip(timeline.gpus, timeline.queued, strict=True):
        first, last = (starts[0], ends[-1]) if len(starts) else (kernels.start_ns[0], kernels.end_ns.max())
        blames = dict(_gaps(timeline, host, kernels, queued, first, last))
        blames["communication"] = _exposed(host, kernels, first, last)
        for cause, blame in blames.items():
            if blame.time_ns.any():
                name = _namer(spans, kernels, cause)
                yield GpuIdle(
                    process=spans.process,
                    device=kernels.device,
                    cause=cause,
                    time_ns=int(blame.time_ns.sum()),
                    window_ns=int(last - first),
                    count=int(blame.time_ns.reshape(-1, blame.per_gap).any(axis=1).sum()),
                    **_culprit(spans, blame, name),
                )


class _Host:
    def __init__(self, spans: Spans, gpus: Sequence[Kernels]) -> None:
        self.spans = spans
        # The outermost operator is the one that the user wrote. Outside any, a range says most.
        is_operator = spans.of_kind("operator", "collective") & ~spans.named(_IS_ENGINE)
        in_operator = pick(nearest(spans.parent, is_operator), spans.parent) != NONE
        self._named = nearest(spans.parent, (is_operator | spans.of_kind("range")) & ~in_operator)
        launching = np.unique(np.concatenate([pick(spans.track, kernels.launch) for kernels in gpus]))
        waits = np.flatnonzero(spans.of_kind("runtime") & spans.named(_MAY_WAIT))
        waits = waits[np.isin(spans.track[waits], launching)]
        self.waits = waits[np.argsort(spans.end_ns[waits], kind="stable")].astype(np.int32)

    def of(self, rows: Index) -> tuple[Index, Index]:
        """The label of the operator around each span, else its own; and the line."""
        named = pick(self._named, rows)
        return pick(self.spans.label, np.where(named == NONE, rows, named)), pick(self.spans.place, rows)

    def during(self, launch: Index, start: Column, end: Column, blamed: Column) -> _Blame:
        """What the thread of each launch ran in each gap, from looks at even distances."""
        spans, rows = self.spans, np.flatnonzero(blamed)
        looks = np.arange(_LOOKS)
        shares = (blamed[rows, None] + looks) // _LOOKS
        half = (end - start)[rows, None] // (2 * _LOOKS)
        time: Column = np.ravel(start[rows, None] + half * (2 * looks + 1))
        track = pick(spans.track, launch[rows]).repeat(_LOOKS)
        running, frame = spans.open_at(track, time), spans.open_at(track | 1, time)
        place = pick(spans.place, np.where(frame == NONE, running, frame))
        return _Blame(shares.ravel(), pick(spans.label, pick(self._named, running)), place, _LOOKS)


def _gaps(
    timeline: Timeline, host: _Host, kernels: Kernels, queued: Column, first: int, last: int
) -> Iterator[tuple[IdleCause, _Blame]]:
    busy = union(kernels.start_ns, kernels.end_ns)
    start, end = (np.clip(times, first, last) for times in (np.r_[first, busy[1]], np.r_[busy[0], last]))
    following = np.searchsorted(kernels.start_ns, busy[0])
    is_late = np.r_[queued[following], last] > start
    launch = kernels.launch[np.r_[following, -1]]
    yield "queued", _Blame((end - start) * ~is_late, *host.of(launch))

    start, end, launch = start[is_late], end[is_late], launch[is_late]
    loading = covered(timeline.loading, start, end)
    yield "input", host.during(launch, start, end, loading)

    rest = end - start - loading
    lost, wait = _after_waits(host, busy, end, rest)
    yield "synchronising", _Blame(lost, *host.of(wait))

    is_long = rest >= _LONG_GAP_NS
    yield "host", host.during(launch, start, end, (rest - lost) * is_long)
    yield "launching", _Blame((rest - lost) * ~is_long, *host.of(launch))


def _after_waits(host: _Host, busy: tuple[Column, Column], end: Column, idle: Column) -> tuple[Column, Index]:
    """Without a wait the host would be that much ahead, so it explains as much of the gaps after it."""
    spans, waits = host.spans, host.waits
    waited = covered(busy, spans.start_ns[waits], spans.end_ns[waits])
    waits, waited = waits[waited >= _LEAST_WAIT_NS], waited[waited >= _LEAST_WAIT_NS]
    latest = np.searchsorted(spans.end_ns[waits], end, "right") - 1
    before = np.cumsum(idle) - idle
    since_wait = before - before[np.searchsorted(latest, latest)]
    return np.clip(pick(waited, latest, 0) - since_wait, 0, idle), pick(waits, latest)


def _exposed(host: _Host, kernels: Kernels, first: int, last: int) -> _Blame:
    """Communication while nothing else runs. Its `operator` is the kernel's label."""
    chosen = communicates(kernels)
    start, end = (np.clip(times[chosen], first, last) for times in (kernels.start_ns, kernels.end_ns))
    start = np.maximum(start, np.maximum.accumulate(np.r_[first, end])[:-1])  # overlaps count once
    end = np.maximum(start, end)
    hidden = covered(union(kernels.start_ns[~chosen], kernels.end_ns[~chosen]), start, end)
    return _Blame(end - start - hidden, kernels.label[chosen], host.of(kernels.launch[chosen])[1])


def _namer(spans: Spans, kernels: Kernels, cause: IdleCause) -> Callable[[int], str]:
    if cause == "communication":
        return lambda label: collective_of(kernels.labels[label][1])[1]
    return lambda label: spans.labels[label][1]


def _culprit(spans: Spans, blame: _Blame, name: Callable[[int], str]) -> dict[str, Any]:
    """The operator that has most of the time, and its line that has most."""
    operator = _heaviest(blame.operator, blame.time_ns)
    own = blame.operator == operator
    place = _heaviest(blame.place[own], blame.time_ns[own])
    file, line = (None, None) if place == NONE else spans.places[place]
    return {
        "operator": None if operator == NONE else name(operator),
        "culprit_ns": int(blame.time_ns[own & (blame.place == place)].sum()),
        "file": file,
        "line": line,
    }


def _heaviest(keys: Index, weights: Column) -> int:
    return int(sums(keys + 1, weights, int(keys.max()) + 2).argmax()) - 1
