"""The peaks, curves and memory events of a log."""

import re
from collections.abc import Iterator

import numpy as np

from proflens.model.activity import Alive, OutOfMemory
from proflens.model.rows import Block, Peak
from proflens.model.streams import ABSENT, Column, MemoryBuckets, MemoryEvents
from proflens.storage.log_context import LogContext
from proflens.storage.log_format import Record, Story, Table

# Fetching an item or entering a context has the position of the whole statement, with its body.
_BLOCK_STATEMENT = re.compile(r"(async\s+)?(for|with)\b")
_EXPRESSION_LINES = 6  # a longer one is a whole statement, such as a loop


def read_memory(context: LogContext) -> Iterator[Peak | Block | MemoryBuckets | MemoryEvents]:
    events = context.log.events[Record.MEMORY_EVENTS]
    for place, device in context.devices.items():
        totals = context.totals.devices[place]
        file, line = context.place(totals.peak_line)
        yield Peak(
            process=context.process,
            device=device,
            bytes=totals.peak,
            reserved_peak=totals.reserved_peak if place else None,
            at_ns=context.ns(totals.peak_time - context.summary.start),
            file=file,
            line=line,
        )
        for (size, line_id), story in zip(totals.blocks.tolist(), totals.stories, strict=True):
            file, line = context.place(line_id)
            yield Block(
                process=context.process,
                device=device,
                bytes=size,
                file=file,
                line=line,
                name=story.name or ("temporary" if story.temporary else None),
                expression=_expression(context, line_id, story),
                shape=story.shape if story.dtype else None,
                dtype=story.dtype or None,
            )

        curve = totals.curve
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
        if len(rows := events[events["device"] == place]):
            yield _events(context, rows, place)


def read_failures(context: LogContext) -> Iterator[OutOfMemory]:
    for failure in context.totals.failures:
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
            blocks=tuple(Alive(size, *context.place(line_id)) for size, line_id in failure.blocks.tolist()),
        )


def _expression(context: LogContext, line_id: int, story: Story) -> str | None:
    if not line_id or min(story.line, story.column, story.end_column) < 0:
        return None
    source = context.totals.functions["source"][context.totals.lines[line_id - 1]["function"] - 1]
    lines = [text.encode() for text in context.source_lines(source)[story.line - 1 : story.end_line]]
    if not lines or len(lines) > _EXPRESSION_LINES:
        return None
    lines[-1] = lines[-1][: story.end_column]  # columns count bytes of UTF-8
    lines[0] = lines[0][story.column :]
    text = b" ".join(line.strip() for line in lines).decode(errors="replace")
    return text if text and not _BLOCK_STATEMENT.match(text) else None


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
