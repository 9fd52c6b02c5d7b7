"""The peak of a device's memory events, and the blocks that were alive at it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from proflens.model.lifetimes import lifetimes
from proflens.model.rows import Block, Call, Peak
from proflens.model.streams import ABSENT, MemoryEvents

MAX_BLOCKS = 10_000  # the largest are kept


def peak_and_blocks(events: MemoryEvents, calls: Sequence[Call]) -> Iterator[Peak | Block]:
    first = max(events.inherited - 1, 0)
    row = first + int(events.allocated[first:].argmax())
    total, reserved = int(events.allocated[row]), int(events.reserved.max())
    alive = lifetimes(events).alive_after(row)
    addressed = bool((events.address != ABSENT).any()) and not events.relative
    yield Peak(
        process=events.process,
        device=events.device,
        bytes=max(total, 0),
        reserved=reserved if reserved > 0 else None,  # the CPU has no caching allocator, and reports 0
        at_ns=int(events.time_ns[row]),
        relative=events.relative,
        earlier=max(total - int(events.bytes[alive].sum()), 0) if addressed else None,
        **(_origin(events, row, calls) if row >= events.inherited and events.bytes[row] > 0 else {}),
    )
    for block in alive[np.argsort(-events.bytes[alive], kind="stable")[:MAX_BLOCKS]].tolist():
        size = int(events.bytes[block])
        yield Block(process=events.process, device=events.device, bytes=size, **_origin(events, block, calls))


def _origin(events: MemoryEvents, row: int, calls: Sequence[Call]) -> dict[str, Any]:
    operator, call, place = events.operator[row], events.call[row], events.place[row]
    file, line = events.places[place] if place >= 0 else (None, None)
    return {
        "operator": events.operators[operator] if operator >= 0 else None,
        "range": calls[call].name if call >= 0 else None,
        "file": file,
        "line": line,
    }
