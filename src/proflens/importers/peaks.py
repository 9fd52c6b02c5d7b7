"""The peak of a device's memory events, and the blocks that were alive at it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from proflens.model.activity import OutOfMemory
from proflens.model.nesting import slices
from proflens.model.rows import Block, Call, Peak
from proflens.model.streams import ABSENT, Column, MemoryEvents

MAX_BLOCKS = 10_000  # the largest are kept


def peak_and_blocks(events: MemoryEvents, calls: Sequence[Call]) -> Iterator[Peak | Block]:
    first = max(events.inherited - 1, 0)
    row = first + int(events.allocated[first:].argmax())
    total, reserved = int(events.allocated[row]), int(events.reserved.max())
    alive = _alive_after(events, row)
    addressed = bool((events.address != ABSENT).any()) and not events.relative
    yield Peak(
        process=events.process,
        device=events.device,
        bytes=max(total, 0),
        reserved_peak=reserved if reserved > 0 else None,  # the CPU has no caching allocator, and reports 0
        at_ns=int(events.time_ns[row]),
        relative=events.relative,
        earlier=max(total - int(events.bytes[alive].sum()), 0) if addressed else None,
        **(_origin(events, row, calls) if row >= events.inherited and events.bytes[row] > 0 else {}),
    )
    for block in alive[np.argsort(-events.bytes[alive], kind="stable")[:MAX_BLOCKS]].tolist():
        size = int(events.bytes[block])
        yield Block(process=events.process, device=events.device, bytes=size, **_origin(events, block, calls))


def out_of_memory(events: MemoryEvents, row: int, requested: int, free: int | None = None) -> OutOfMemory:
    reserved = int(events.reserved[row])
    return OutOfMemory(
        process=events.process,
        device=events.device,
        requested=requested,
        live=None if events.relative else int(events.allocated[row]),
        reserved=None if reserved == ABSENT else reserved,
        free=free,
        at_ns=int(events.time_ns[row]),
        **_code(events, row),
    )


def _alive_after(events: MemoryEvents, row: int) -> Column:
    """The allocations that are the last event at their address, up to and with `row`."""
    alive = np.empty(0, np.int64)
    for part in slices(row + 1):
        changes = np.flatnonzero((events.address[part] != ABSENT) & (events.bytes[part] != 0)) + part.start
        newest_first = np.r_[alive, changes][::-1]
        last = newest_first[np.unique(events.address[newest_first], return_index=True)[1]]
        alive = last[events.bytes[last] > 0]
    return np.sort(alive)


def _origin(events: MemoryEvents, row: int, calls: Sequence[Call]) -> dict[str, Any]:
    return {"range": calls[events.call[row]].name if events.call[row] >= 0 else None, **_code(events, row)}


def _code(events: MemoryEvents, row: int) -> dict[str, Any]:
    operator, place = events.operator[row], events.place[row]
    file, line = events.places[place] if place >= 0 else (None, None)
    return {"operator": events.operators[operator] if operator >= 0 else None, "file": file, "line": line}
