"""Loop passes, operands, holds of the event loop and the demand for cores, from a log."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from proflens.model.causes import CoreDemand, EventLoopHold, LoopPasses, Operands
from proflens.model.rows import STATES, Row
from proflens.model.streams import Stream
from proflens.storage.log_context import LogContext

_CONTAINERS = ("list", "set", "frozenset", "dict")
_LEAST_READINGS = 12  # of one run of a loop, to compare its quarters; and as many passes
_LEAST_OPERAND_READINGS = 3


class _Position(NamedTuple):
    item: int
    cpu_ns: int
    line: int  # its id


def read_causes(context: LogContext) -> Iterator[Row | Stream]:
    log = context.log
    readings, operands = log.rows("readings"), log.rows("operands")
    frames = [list(group) for _, group in groupby(operands, lambda row: (row.reading, row.frame))]
    yield from _loops(context, _runs(readings, frames))
    yield from _operands(context, readings, frames)
    for row in log.rows("event_loop_holds"):
        yield EventLoopHold(
            process=context.process,
            stack=row.stack - 1,
            state=STATES[row.state] if row.state < len(STATES) else "io",
            time_ns=context.ns(row.time),
            longest_ns=context.ns(row.longest),
            other_tasks=row.other_tasks,
        )
    if log.count("core_demands"):
        names = ("threads", "cpu_ns", "delay_ns", "periods", "throttled")
        yield CoreDemand(
            process=context.process,
            start_ns=context.ns_column(log.column("core_demands", "start") - context.summary.start),
            end_ns=context.ns_column(log.column("core_demands", "end") - context.summary.start),
            quota=float(log["core_demands"]["quota"][-1]) or None,
            **{name: log.column("core_demands", name) for name in names},
        )


def _runs(readings: list[Any], frames: list[list[Any]]) -> Iterator[tuple[int, list[_Position]]]:
    """Each run of a loop, with its depth. It lasts while the same iterator of a thread advances."""
    running: dict[tuple[int, int, int, int], list[_Position]] = defaultdict(list)
    last = None
    for frame in frames:
        reading, line = readings[frame[0].reading], frame[0].line
        # The frame of a comprehension is on its caller's line, and the caller has the same iterator.
        if last == (last := (frame[0].reading, line)):
            continue
        for depth, iterator in enumerate(row for row in frame if not row.type):
            if iterator.has_amount:
                run = running[reading.thread, iterator.frame, depth, iterator.address]
                if run and (iterator.amount < run[-1].item or reading.cpu_ns < run[-1].cpu_ns):
                    yield depth, run.copy()
                    run.clear()
                run.append(_Position(iterator.amount, reading.cpu_ns, line))
    yield from ((depth, run) for (_, _, depth, _), run in running.items())


def _loops(context: LogContext, runs: Iterator[tuple[int, list[_Position]]]) -> Iterator[LoopPasses]:
    by_loop = defaultdict(list)
    for depth, run in runs:
        # A finished loop's iterator can stay on the stack.
        while len(run) > 1 and run[-1].item == run[-2].item:
            run.pop()
        if len(run) > 1:
            by_loop[Counter(position.line for position in run).most_common(1)[0][0], depth].append(run)
    for (line, depth), found in by_loop.items():
        file, number = context.place(line)
        long = [run for run in found if min(len(run), run[-1].item - run[0].item) >= _LEAST_READINGS]
        yield LoopPasses(
            process=context.process,
            file=file or "",
            line=number or 0,
            depth=depth,
            passes=sum(run[-1].item - run[0].item for run in found),
            cpu_ns=sum(run[-1].cpu_ns - run[0].cpu_ns for run in found),
            quarters_ns=tuple(np.sum([_quarters(run) for run in long], axis=0).tolist()) if long else None,
        )


def _quarters(run: list[_Position]) -> list[int]:
    index, cpu_ns, _ = np.array(run, np.float64).T
    edges = np.interp(np.linspace(index[0], index[-1], 5), index, cpu_ns)
    return [round(ns) for ns in np.diff(edges).tolist()]


def _operands(context: LogContext, readings: list[Any], frames: list[list[Any]]) -> Iterator[Operands]:
    types = ["", *(row.name for row in context.log.rows("operand_types"))]
    lengths: dict[tuple[int, str], list[int]] = defaultdict(list)  # by line and type, one for each reading
    for frame in frames:
        # What lies below an iterator is not in hand: it is the result that a comprehension builds.
        groups = [list(rows) for is_value, rows in groupby(frame, lambda row: row.type > 0) if is_value]
        values = [(types[row.type], row.amount) for row in groups[-1]] if groups else []
        # What lies above the first container is likely to be left from another line.
        container = next((name for name, _ in values if name in _CONTAINERS), None)
        for name in {name for name, _ in values if name == container or name not in _CONTAINERS}:
            lengths[frame[0].line, name].append(max(length for other, length in values if other == name))
    totals = Counter(reading.line for reading in readings)
    for (line, name), seen in lengths.items():
        if len(seen) >= _LEAST_OPERAND_READINGS:
            file, number = context.place(line)
            third = len(seen) // 3
            yield Operands(
                process=context.process,
                file=file or "",
                line=number or 0,
                type=name,
                readings=len(seen),
                of_readings=totals[line],
                lengths=(median_low(seen[:third]), median_low(seen[-third:])) if name == "list" else None,
            )
