"""Array algorithms on intervals and on trees that are given as a column of parents."""

from array import array
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proflens.model.streams import ABSENT, Column

Index = NDArray[np.int32]  # row numbers, half the size of a Column
Mask = NDArray[np.bool_]

NONE = -1  # an Index cell that names no row

_SLICE = 1 << 16


def slices(stop: int, start: int = 0) -> Iterator[slice]:
    """Working on a long column a slice at a time keeps the temporaries small."""
    return (slice(low, min(low + _SLICE, stop)) for low in range(start, stop, _SLICE))


def parents_of(start: Column, end: Column, track: Index) -> Index:
    """The innermost interval that wholly contains each one, given the order track, start, longer first."""
    parents = array("i")
    edges = [0, *(np.flatnonzero(np.diff(track)) + 1).tolist(), len(start)]
    for first, last in pairwise(edges):
        rows, ends = [NONE], [2**63]
        for part in slices(last, first):
            # An instant at the very end of an interval is outside it.
            for row, needed in enumerate(np.maximum(end[part], start[part] + 1).tolist(), part.start):
                while ends[-1] < needed:
                    del rows[-1], ends[-1]
                parents.append(rows[-1])
                rows.append(row)
                ends.append(needed)
    found = np.frombuffer(parents, np.int32)
    # Instants hold nothing, but the loop has let them hold the instants that share their time.
    return pick(nearest(found, end > start), found)


def pick(column: NDArray[Any], rows: NDArray[Any], missing: Any = NONE) -> NDArray[Any]:
    """`column[rows]`, with `missing` where a row is NONE."""
    if not len(column):
        return np.full(len(rows), missing, column.dtype)
    picked: NDArray[Any] = column[rows]
    picked[rows < 0] = missing
    return picked


def nearest(parent: Index, wanted: Mask) -> Index:
    """For each row, itself or its closest ancestor that is wanted."""
    found = parent.copy()
    for part in slices(len(parent)):  # parents come first, so those in earlier slices are settled
        looking = np.arange(part.start, part.stop, dtype=np.int32)
        found[part] = np.where(wanted[part], looking, parent[part])
        while len(looking := looking[~pick(wanted, found[looking], True)]):  # each round doubles the reach
            found[looking] = found[found[looking]]
    return found


def depth_of(parent: Index) -> int:
    """The most ancestors that any row has."""
    depth = (parent != NONE).astype(np.int32)
    for part in slices(len(parent)):  # those of earlier slices are settled
        own, reach = depth[part], parent[part].copy()
        while len(rows := np.flatnonzero(reach >= part.start)):  # each round doubles the reach
            own[rows], reach[rows] = own[rows] + depth[reach[rows]], reach[reach[rows] - part.start]
        own += pick(depth, reach, 0)
    return int(depth.max(initial=0))


def climb(parent: Index, rows: NDArray[Any]) -> Iterator[tuple[NDArray[np.intp], Index]]:
    """Yields positions in `rows` with those rows, then with their parents, and so on up to the roots."""
    positions = np.arange(len(rows))
    while (inside := rows >= 0).any():
        positions, rows = positions[inside], rows[inside]
        yield positions, rows
        rows = parent[rows]


def sums(groups: NDArray[Any], values: Column, length: int) -> Column:
    """The exact sum of each group's values; `bincount` would go through floats."""
    totals = np.zeros(length, np.int64)
    np.add.at(totals, groups, values)
    return totals


def union(start: Column, end: Column) -> tuple[Column, Column]:
    """Disjoint intervals, in order, that cover the same time."""
    if not len(start):
        return start, end
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    breaks = start[1:] > reach[:-1]
    return start[np.r_[True, breaks]], reach[np.r_[breaks, True]]


def covered(intervals: tuple[Column, Column], start: Column, end: Column) -> Column:
    """How much of each stretch from `start` to `end` lies inside the result of a `union`."""
    begins, ends = intervals
    before = np.r_[0, np.cumsum(ends - begins)]

    def until(times: Column) -> Column:
        begun = np.searchsorted(begins, times, "right")
        to_come: Column = np.maximum(np.r_[times.min(initial=0), ends][begun] - times, 0)
        return before[begun] - to_come  # type: ignore[no-any-return]

    return until(end) - until(start)


def or_absent(rows: Index) -> Column:
    """Row numbers as a stream's column."""
    if (rows == NONE).all():
        return np.broadcast_to(np.int64(ABSENT), len(rows))  # takes no memory
    return np.where(rows == NONE, ABSENT, rows.astype(np.int64))
