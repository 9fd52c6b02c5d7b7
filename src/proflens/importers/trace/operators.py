"""Totals of a trace's operators, runtime calls and GPU work."""

from collections.abc import Iterator, Sequence

import numpy as np

from proflens.model.activity import GpuUse, Operator
from proflens.model.nesting import NONE, Index, climb, nearest, pick, slices, sums, union
from proflens.model.spans import Kernels, Spans
from proflens.model.streams import Column


def time_in_children(spans: Spans) -> tuple[Column, int]:
    """By label, the time that children cover; and how many spans overlap a sibling without nesting.

    Time that two siblings share counts once, so a self time is never negative.
    """
    total, overlaps = np.zeros(len(spans.labels), np.int64), 0
    rows = np.flatnonzero(~spans.of_kind("python")).astype(np.int32)
    rows = rows[np.argsort(spans.parent[rows], kind="stable")]
    for part in slices(len(rows)):
        row = rows[part]
        before = np.r_[rows[max(part.start - 1, 0)], row[:-1]]
        parent, start = spans.parent[row], spans.start_ns[row]
        sibling = (
            (spans.parent[before] == parent) & (spans.track[before] == spans.track[row]) & (before != row)
        )
        shared = np.where(sibling, np.maximum(spans.end_ns[before] - start, 0), 0)
        overlaps += int(np.count_nonzero(shared))
        inner = parent >= 0
        total += sums(spans.label[parent[inner]], (spans.end_ns[row] - start - shared)[inner], len(total))
    return total, overlaps


def host_operators(spans: Spans, gpus: Sequence[Kernels], in_children: Column) -> Iterator[Operator]:
    length, repeats = len(spans.labels), spans.repeats
    time, outermost, count = np.zeros((3, length), np.int64)
    nested = np.zeros(len(repeats), bool)
    for part, reach in _reach_of_namesakes(spans):
        group, start, end = spans.label[part], spans.start_ns[part], spans.end_ns[part]
        nested[part] = (start < reach) & (end <= reach)
        time += sums(group, end - start, length)
        outermost += sums(group, (end - start) * ~nested[part], length)
        count += np.bincount(group[~repeats[part]], minlength=length)
    on_gpu, self_on_gpu = np.zeros(length, np.int64), np.zeros(length, np.int64)
    for kernels, operator in zip(gpus, _launching_operators(spans, gpus), strict=True):
        took = kernels.end_ns - kernels.start_ns
        self_on_gpu += sums(spans.label[operator[operator >= 0]], took[operator >= 0], length)
        for positions, rows in climb(spans.parent, kernels.launch):
            on_gpu += sums(spans.label[rows], took[positions] * ~nested[rows], length)
    for label, (kind, name) in enumerate(spans.labels):
        if (kind == "operator" or kind == "runtime") and count[label]:
            launches = bool(gpus) and kind == "operator"
            yield Operator(
                process=spans.process,
                name=name,
                kind=kind,
                count=int(count[label]),
                time_ns=int(outermost[label]),
                self_ns=int(time[label] - in_children[label]),
                gpu_time_ns=int(on_gpu[label]) if launches else None,
                self_gpu_time_ns=int(self_on_gpu[label]) if launches else None,
            )


def _reach_of_namesakes(spans: Spans) -> Iterator[tuple[slice, Column]]:
    """For each span, the latest end of those before it with its name and track. Recursion counts once."""
    last_track, last_reach = np.full((2, len(spans.labels)), NONE, np.int64)
    for part in slices(len(spans.label)):
        order = np.argsort(spans.label[part], kind="stable")
        label, track, end = spans.label[part][order], spans.track[part][order], spans.end_ns[part][order]
        is_first = np.r_[True, (label[1:] != label[:-1]) | (track[1:] != track[:-1])]
        ends, rank = np.unique(end, return_inverse=True)
        offset = np.cumsum(is_first) * len(ends)  # so that one running maximum starts afresh in each group
        carried = np.where(last_track[label] == track, last_reach[label], NONE)
        with_own = np.maximum(ends[np.maximum.accumulate(offset + rank) - offset], carried)
        is_last = np.r_[label[1:] != label[:-1], True]
        last_track[label[is_last]], last_reach[label[is_last]] = track[is_last], with_own[is_last]
        reach = np.empty_like(end)
        reach[order] = np.where(is_first, carried, np.roll(with_own, 1))
        yield part, reach


def gpu_operators(spans: Spans, gpus: Sequence[Kernels]) -> Iterator[Operator]:
    if not gpus:
        return
    labels = gpus[0].labels  # the GPUs of a trace share them
    label = np.concatenate([kernels.label for kernels in gpus])
    took = np.concatenate([kernels.end_ns - kernels.start_ns for kernels in gpus])
    launcher = pick(spans.label, np.concatenate(_launching_operators(spans, gpus)))
    joined, width = launcher != NONE, len(spans.labels)
    pairs, pair = np.unique(label[joined].astype(np.int64) * width + launcher[joined], return_inverse=True)
    by_time = pairs[np.argsort(sums(pair, took[joined], len(pairs)), kind="stable")]
    launched_by = {key // width: spans.labels[key % width][1] for key in by_time.tolist()}  # the last wins
    count, time = np.bincount(label, minlength=len(labels)), sums(label, took, len(labels))
    for number, (kind, name) in enumerate(labels):
        if count[number]:
            yield Operator(
                process=spans.process,
                name=name,
                kind=kind,
                count=int(count[number]),
                time_ns=int(time[number]),
                self_ns=int(time[number]),
                launched_by=launched_by.get(number),
            )


def gpu_use(gpus: Sequence[Kernels], wall_ns: int) -> Iterator[GpuUse]:
    for kernels in gpus:
        start, end = union(kernels.start_ns, kernels.end_ns)
        busy = int((end - start).sum())
        yield GpuUse(process=kernels.process, device=kernels.device, busy_ns=busy, idle_ns=wall_ns - busy)


def _launching_operators(spans: Spans, gpus: Sequence[Kernels]) -> list[Index]:
    operator = nearest(spans.parent, spans.of_kind("operator"))
    return [pick(operator, kernels.launch) for kernels in gpus]
