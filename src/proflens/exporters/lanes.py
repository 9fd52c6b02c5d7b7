"""Slices of time in lanes where they nest. Viewers drop or refuse any that do not."""

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple

from proflens.exporters.names import Frame

_ROUNDING_NS = 2  # starts and durations are converted from clock ticks separately


class Slice(NamedTuple):
    start_ns: int
    end_ns: int
    frame: Frame
    launch: int | None = None  # shared by GPU work and the call that launched it


def lanes_of(slices: Iterable[Slice]) -> list[list[Slice]]:
    """Each goes into the first lane where it nests. Only tasks and crossing ranges need a second."""
    first = _Lane()
    in_order = sorted(slices, key=lambda found: (found.start_ns, -found.end_ns))
    others = _further_lanes([found for found in in_order if not first.take(found)])
    return [lane.slices for lane in (first, *others) if lane.slices]


class _Lane:
    def __init__(self) -> None:
        self.slices: list[Slice] = []
        self._ends: list[int] = []  # of those that are open, the outermost first

    def take(self, found: Slice) -> bool:
        """False if it does not nest here. It may move by the clock's rounding."""
        ends, depth = self._ends, len(self._ends)
        start = max(found.start_ns, self.slices[-1].start_ns) if ends else found.start_ns
        while depth and (ends[depth - 1] <= start or _follows(found, ends[depth - 1])):
            depth -= 1
            start = max(start, ends[depth])
        limit = ends[depth - 1] if depth else found.end_ns
        if found.end_ns > limit + _ROUNDING_NS:
            return False
        end = max(min(found.end_ns, limit), start)
        self.slices.append(found if (start, end) == found[:2] else Slice(start, end, *found[2:]))
        ends[depth:] = [end]
        return True

    def limit(self, now: int) -> float:
        """The end of the innermost slice that lasts beyond `now`."""
        return next((end for end in reversed(self._ends) if end > now), math.inf)


def _follows(found: Slice, earlier_end: int) -> bool:
    """Whether it would begin after an earlier slice, but for rounding."""
    return earlier_end <= found.start_ns + _ROUNDING_NS and earlier_end + _ROUNDING_NS < found.end_ns


def _further_lanes(slices: list[Slice]) -> list[_Lane]:
    """Each of thousands of concurrent tasks has a lane, so lanes are looked up by their limits, not tried."""
    lanes: list[_Lane] = []
    limits = _Limits(len(slices))
    changes: list[tuple[int, int]] = []  # a heap of the times at which a lane's limit passes, with the lane
    for found in slices:
        now = found.start_ns + _ROUNDING_NS
        while changes and changes[0][0] <= now:
            _, number = heapq.heappop(changes)
            limits.set(number, lanes[number].limit(now))
        number = limits.first_reaching(found.end_ns - _ROUNDING_NS)
        if number == len(lanes):
            lanes.append(_Lane())
        lane = lanes[number]
        lane.take(found)  # which cannot fail below the lane's limit
        limits.set(number, lane.limit(now))
        heapq.heappush(changes, (lane.slices[-1].end_ns, number))
    return lanes


class _Limits:
    """A binary tree in a list: the lanes are its leaves, and a parent holds the larger of its children."""

    def __init__(self, lanes: int) -> None:
        self._leaves = 1 << lanes.bit_length()
        self._tree = [math.inf] * (2 * self._leaves)  # an unused lane takes anything

    def set(self, lane: int, limit: float) -> None:
        tree, node = self._tree, self._leaves + lane
        while node and tree[node] != limit:
            tree[node] = limit
            limit, node = max(limit, tree[node ^ 1]), node // 2

    def first_reaching(self, end_ns: int) -> int:
        node = 1
        while node < self._leaves:
            node = 2 * node + (self._tree[2 * node] < end_ns)
        return node - self._leaves
