"""The peaks, curves and memory events of a log."""

from collections.abc import Iterator

import numpy as np

from proflens.model.rows import Block, Peak
from proflens.model.streams import ABSENT, Column, MemoryBuckets, MemoryEvents
from proflens.storage.log_context import LogContext
from proflens.storage.log_format import Record, Table


def read_memory(context: LogContext) -> Iterator[Peak | Block | MemoryBuckets | MemoryEvents]:
    events = context.log.events[Record.MEMORY_EVENTS]
    for place, device in context.devices.items():
        totals = context.totals.devices[place]
        file, line = context.place(totals.peak_line)
        yield Peak(
            process=context.process,
            device=device,
            bytes=totals.peak,
            reserved=totals.reserved_peak if place else None,
            at_ns=context.ns(totals.peak_time - context.summary.start),
            file=file,
            line=line,
        )
        for size, line_id in totals.blocks.tolist():
            file, line = context.place(line_id)
            yield Block(process=context.process, device=device, bytes=size, file=file, line=line)

        curve = totals.curve
        yield MemoryBuckets(
            process=context.process,
            device=device,
            width_ns=max(context.ns(totals.bucket_width), 1),
            start_ns=context.ns_column(curve["index"] * totals.bucket_width),
            low=np.maximum(curve["low"], 0),
            high=np.maximum(curve["high"], 0),
            last=np.maximum(curve["last"], 0),
            reserved=_reserved(curve, place),
        )
        if len(rows := events[events["device"] == place]):
            yield _events(context, rows, place)


def _reserved(rows: Table, place: int) -> Column:
    return rows["reserved"].copy() if place else np.full(len(rows), ABSENT)


def _events(context: LogContext, rows: Table, place: int) -> MemoryEvents:
    line_ids, index = np.unique(rows["line"], return_inverse=True)
    places = [context.place(line_id) for line_id in line_ids.tolist()]
    return MemoryEvents(
        process=context.process,
        device=context.devices[place],
        time_ns=context.ns_column(np.maximum.accumulate(rows["time"]) - context.summary.start),
        address=rows["address"].copy(),
        bytes=rows["size"].copy(),
        allocated=np.maximum(rows["level"], 0),
        reserved=_reserved(rows, place),
        call=np.where(rows["node"] > 0, rows["node"].astype(np.int64), ABSENT),
        place=np.where(rows["line"] > 0, index - int(line_ids[0] == 0), ABSENT),
        places=tuple(found for found in places if found[0] is not None),
    )
