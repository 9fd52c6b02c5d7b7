"""Event streams: too many rows for objects, so each field is a numpy column of one length.

Times are nanoseconds since the process's `started_ns`.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.int64]

ABSENT = np.iinfo(np.int64).min  # a cell that was not measured


def _no_rows() -> NDArray[np.int32]:
    return np.empty(0, np.int32)


@dataclass(frozen=True, kw_only=True, eq=False)
class Stream:
    process: int


@dataclass(frozen=True, kw_only=True, eq=False)
class CallEvents(Stream):
    """One row per call or resumption of a `timeline` node, in the order in which they began."""

    serial: Column  # rises, from 1
    parent: Column  # the serial of the enclosing event, or 0 where the parent node is no timeline node
    call: Column  # Call.id
    start_ns: Column
    time_ns: Column
    resumed: Column  # 1 where a generator or coroutine went on, rather than began


@dataclass(frozen=True, kw_only=True, eq=False)
class CallMemory(Stream):
    """The memory figures of single `call_events` on one device."""

    device: str
    serial: Column
    allocated: Column
    net: Column
    peak: Column
    rise: Column


@dataclass(frozen=True, kw_only=True, eq=False)
class CallMetric(Stream):
    """One component's value for single `call_events`."""

    name: str
    unit: str
    serial: Column
    value: NDArray[np.float64]


@dataclass(frozen=True, kw_only=True, eq=False)
class MemoryBuckets(Stream):
    """A device's live total in equal stretches of time. Stretches without a change are left out."""

    device: str
    width_ns: int
    start_ns: Column
    low: Column
    high: Column
    last: Column
    reserved: Column  # the highest; ABSENT on a device without a caching allocator


@dataclass(frozen=True, kw_only=True, eq=False)
class MemoryEvents(Stream):
    """A device's allocations and frees, in order of time."""

    device: str
    time_ns: Column
    address: Column
    bytes: Column  # negative for a free
    allocated: Column  # the totals after the event
    reserved: Column
    call: Column  # the innermost open Call.id, or ABSENT
    place: Column  # an index into `places`, or ABSENT
    places: tuple[tuple[str, int], ...] = ()  # file and line
    # The rest is set by importers only. There a row may have 0 bytes, when just `reserved` changed.
    span: NDArray[np.int32] = field(default_factory=_no_rows)  # its operator in Spans, or -1
    operator: NDArray[np.int32] = field(default_factory=_no_rows)  # into `operators`, or -1
    operators: tuple[str, ...] = ()
    relative: bool = False  # `allocated` is the running sum of `bytes`, as the source has no totals
    inherited: int = 0  # so many first rows are not events, but blocks that were alive at the start
