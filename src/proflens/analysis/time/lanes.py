"""Each thread's states over the job's time, with threads that behave alike in one lane."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from proflens.analysis.processes import delays
from proflens.model.nesting import nearest
from proflens.model.rows import BLOCKED, ROLES, STATES, Process
from proflens.model.streams import Column
from proflens.model.tables import Tables

_UNFOLDED = 4  # threads of one kind that each keep a lane
_LANES_OF_A_KIND = 8  # the last takes all that are left, however they differ
_ALIKE = 0.15  # of the time, in another state
_PARKED = 0.97  # of its time
_GLANCES = 16  # stretches in which two threads are compared, so that a step's jitter does not part them

Shares = NDArray[np.float32]  # for each column and state, the part of the column's time


class Lane(NamedTuple):
    threads: list[tuple[Process, str]]
    shares: Shares  # the mean of its threads

    @property
    def is_parked(self) -> bool:
        """A helper that waits in one way all its life, such as the feeder of a queue."""
        totals = self.shares.sum(axis=0)
        is_helper = self.threads[0][1] != "MainThread"
        return is_helper and bool(max(totals[STATES.index(s)] for s in BLOCKED) >= _PARKED * totals.sum())


def column_edges(tables: Tables) -> Column:
    """In the job's time: the buckets of the longest process, and as wide ones before and after it."""
    delay = delays(tables)
    edges = [np.union1d(s.start_ns, s.end_ns) + delay[s.process] for s in tables.samples if len(s.stack)]
    if not edges:
        return np.empty(0, np.int64)
    longest = max(edges, key=lambda found: found[-1] - found[0])
    first, last = min(found[0] for found in edges), max(found[-1] for found in edges)
    width = max(np.diff(longest).max(initial=1), (last - first) // 256)
    before, after = np.arange(first, longest[0], width), np.arange(last, longest[-1], -width)
    return np.unique(np.r_[before, longest, after])


def lanes(tables: Tables, edges: Column) -> list[Lane]:
    """Main processes first, and main threads before others. Parked threads come last."""
    kinds: dict[tuple[int, bool, str], list[Lane]] = defaultdict(list)
    for lane in _of_each_thread(tables, edges):
        ((process, name),) = lane.threads
        kinds[ROLES.index(process.role), name != "MainThread", re.sub(r"\d+", "", name)].append(lane)
    found = (lane for kind in sorted(kinds) for lane in _folded(kinds[kind], edges))
    return sorted(found, key=lambda lane: lane.is_parked)


def _natural_order(lane: Lane) -> tuple[int, int, str]:
    """Within a kind, whose names differ only in their numbers."""
    process, name = lane.threads[0]
    return process.id, len(name), name


def _of_each_thread(tables: Tables, edges: Column) -> Iterator[Lane]:
    delay, all_stacks = delays(tables), {stacks.process: stacks for stacks in tables.stacks}
    for samples in tables.samples:
        stacks = all_stacks[samples.process]
        root = nearest(stacks.parent.astype(np.int32), stacks.parent < 0)[samples.stack]
        own_edges = np.union1d(samples.start_ns, samples.end_ns)
        bucket = np.searchsorted(own_edges, samples.end_ns)
        order = np.argsort(root, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(root[order])) + 1) if len(order) else ():
            shares = np.zeros((len(edges) - 1, len(STATES)), np.float32)
            for state in np.unique(samples.state[rows]):
                own = rows[samples.state[rows] == state]
                so_far = np.bincount(bucket[own], samples.time_ns[own], len(own_edges)).cumsum()
                at_edges = np.interp(edges, own_edges + delay[samples.process], so_far)
                shares[:, state] = np.diff(at_edges) / np.diff(edges)
            shares /= shares.sum(axis=1, keepdims=True).clip(1)  # threads of one name share a root
            name = stacks.functions[stacks.function[root[rows[0]]]][1]
            yield Lane([(tables.process(samples.process), name)], shares)


def _folded(found: list[Lane], edges: Column) -> Iterator[Lane]:
    """The largest group of alike threads first, then the odd ones, the oddest first."""
    if len(found) <= _UNFOLDED:
        yield from sorted(found, key=_natural_order)
        return
    shares = np.stack([lane.shares for lane in found])
    starts = np.unique(np.linspace(0, len(edges) - 1, _GLANCES, endpoint=False).astype(int))
    widths = (np.diff(edges) / (edges[-1] - edges[0])).astype(np.float32)
    glances = np.add.reduceat(shares * widths[:, None], starts, axis=1).reshape(len(found), -1)
    left = np.arange(len(found))
    model = usual = np.median(glances, axis=0)
    for lanes_left in reversed(range(_LANES_OF_A_KIND)):
        is_alike = (np.abs(glances[left] - model).sum(axis=1) / 2 <= _ALIKE) | (not lanes_left)
        if is_alike.any():
            members = left[is_alike]
            yield Lane([found[n].threads[0] for n in members], shares[members].mean(axis=0))
        if not len(left := left[~is_alike]):
            return
        model = glances[left[np.abs(glances[left] - usual).sum(axis=1).argmax()]]
