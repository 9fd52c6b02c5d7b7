"""Streams of single operator calls and of the GPU work that they launched.

A kernel's `launch` is a row of its process's Spans. That row gives the launching thread, time and source
line, and its ancestors give the operator and the user's ranges.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from proflens.model.nesting import NONE, Index, Mask, nearest, pick
from proflens.model.streams import Column, Stream

SpanKind = Literal["operator", "runtime", "range", "step", "collective", "python"]
KernelKind = Literal["kernel", "memcpy", "memset"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Spans(Stream):
    """A trace's events on the host. They are sorted by track, then by start, the longer first.

    Python frames have tracks of their own, because they do not nest with ranges.
    """

    start_ns: Column
    end_ns: Column
    track: Index  # into `tracks`
    parent: Index  # the innermost span of the track that wholly contains this one
    label: Index  # into `labels`
    place: Index  # into `places`: the innermost frame of the user's code
    tracks: tuple[str, ...] = ()  # the names of their threads
    labels: tuple[tuple[SpanKind, str], ...] = ()
    places: tuple[tuple[str, int], ...] = ()  # file and line

    def of_kind(self, *kinds: SpanKind) -> Mask:
        return np.array([kind in kinds for kind, _ in self.labels], bool)[self.label]

    def named(self, matches: Callable[[str], object]) -> Mask:
        return np.array([bool(matches(name)) for _, name in self.labels], bool)[self.label]

    def name(self, row: int) -> str:
        return self.labels[int(self.label[row])][1]

    def open_at(self, track: Index, time_ns: Column) -> Index:
        """The innermost span that runs on each track at each time."""
        found = np.full(len(track), NONE, np.int32)
        order = np.argsort(track, kind="stable")
        for asked in np.split(order, np.flatnonzero(np.diff(track[order])) + 1) if len(track) else ():
            first, last = np.searchsorted(self.track, track[asked[0]] + np.array([0, 1], np.int32))
            begun = np.searchsorted(self.start_ns[first:last], time_ns[asked], "right")
            found[asked] = np.where(begun > 0, first + begun - 1, NONE)
        looking = np.flatnonzero(found >= 0)
        while len(looking := looking[self.end_ns[found[looking]] <= time_ns[looking]]):
            found[looking] = self.parent[found[looking]]
            looking = looking[found[looking] >= 0]
        return found

    @cached_property
    def caller(self) -> Index:
        """The enclosing operator, step or collective: the parent, once the user's ranges are left out."""
        return pick(nearest(self.parent, self.of_kind("operator", "step", "collective")), self.parent)

    @cached_property
    def repeats(self) -> Mask:
        """Operators that are the only callee of their namesake. PyTorch counts the two as one call."""
        callees = np.zeros(len(self.label) + 1, np.int32)  # the last counts those without a caller
        np.add.at(callees, self.caller[self.of_kind("operator", "collective")], np.int32(1))
        alone = callees[:-1] == 1
        same = pick(self.label, self.caller) == self.label
        repeats: Mask = same & self.of_kind("operator") & pick(alone, self.caller, False)
        return repeats


@dataclass(frozen=True, kw_only=True, eq=False)
class Kernels(Stream):
    """The kernels, copies and fills of one GPU, sorted by start."""

    device: str
    start_ns: Column
    end_ns: Column
    stream: Column
    label: Index  # into `labels`
    launch: Index  # the runtime call, else the operator, that launched it; NONE if the trace lacks both
    labels: tuple[tuple[KernelKind, str], ...] = ()
