"""The peaks, curves and memory events of a log."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from proflens.model.activity import Alive, OutOfMemory
from proflens.model.rows import Block, Peak
from proflens.model.streams import ABSENT, Column, MemoryBuckets, MemoryEvents
from proflens.storage.log_context import LogContext
from proflens.storage.log_format import Table

# Fetching an item or entering a context has the position of the whole statement, with its body.
_BLOCK_STATEMENT = re.compile(r"(async\s+)?(for|with)\b")
_EXPRESSION_LINES = 6  # a longer one is a whole statement, such as a loop


def read_memory(context: LogContext) -> Iterator[Peak | Block | MemoryBuckets | MemoryEvents]:
    log = context.log
    devices, blocks = log.rows("devices"), log.rows("peak_blocks")
    for place, device in context.devices.items():
        totals, followed = devices[place], place in context.followed_devices
        file, line = context.place(totals.peak_line)
        yield Peak(
            process=context.process,
            device=device,
            bytes=totals.peak,
            reserved_peak=totals.reserved_peak if place else None,
            at_ns=context.ns(totals.peak_time - context.summary.start) if followed else None,
            file=file,
            line=line,
        )
        if not followed:
            continue
        for block in (block for block in blocks if block.device == place):
            file, line = context.place(block.line)
            yield Block(
                process=context.process,
                device=device,
                bytes=block.size,
                file=file,
                line=line,
                name=block.name or ("temporary" if block.temporary else None),
                expression=_expression(context, block),
                shape=tuple(map(int, block.shape.split())) if block.dtype else None,
                dtype=block.dtype or None,
            )

        curve = _of_device(log["gpu_curves"], place) if place else log["cpu_curve"]
        yield MemoryBuckets(
            process=context.process,
            device=device,
            width_ns=max(context.ns(totals.bucket_width), 1),
            start_ns=context.ns_column(curve["index"].astype(np.int64) * totals.bucket_width),
            low=np.maximum(curve["low"], 0),
            high=np.maximum(curve["high"], 0),
            last=np.maximum(curve["last"], 0),
            reserved=_reserved(curve, place),
        )
        if log.count("memory_events") and len(rows := _of_device(log["memory_events"], place)):
            yield _events(context, rows, place)


def read_failures(context: LogContext) -> Iterator[OutOfMemory]:
    alive = context.log.rows("failure_blocks")
    for id, failure in enumerate(context.log.rows("failures"), 1):
        file, line = context.place(failure.line)
        yield OutOfMemory(
            process=context.process,
            device=context.devices[failure.device],
            requested=failure.size,
            live=max(failure.level, 0),
            reserved=failure.reserved if failure.device else None,
            at_ns=context.ns(failure.time - context.summary.start),
            file=file,
            line=line,
            blocks=tuple(
                Alive(block.size, *context.place(block.line)) for block in alive if block.failure == id
            ),
        )


def _expression(context: LogContext, block: Any) -> str | None:
    if not block.line or min(block.first_line, block.column, block.end_column) < 0:
        return None
    source = context.source_of(block.line)
    lines = [text.encode() for text in context.source_lines(source)[block.first_line - 1 : block.end_line]]
    if not lines or len(lines) > _EXPRESSION_LINES:
        return None
    lines[-1] = lines[-1][: block.end_column]  # columns count bytes of UTF-8
    lines[0] = lines[0][block.column :]
    text = b" ".join(line.strip() for line in lines).decode(errors="replace")
    return text if text and not _BLOCK_STATEMENT.match(text) else None


def _of_device(table: Table, place: int) -> Table:
    rows: Table = table[table["device"] == place]
    return rows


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
