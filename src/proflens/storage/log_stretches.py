"""A switch that adds measures starts a new log. Here the stretches of that process become one again."""

import dataclasses
from typing import Any, TypeVar

import numpy as np
from msgspec import structs

from proflens.base import notices
from proflens.model.builder import TABLE_TYPES, Builder
from proflens.model.figures import total
from proflens.model.rows import Process
from proflens.model.steps import combined
from proflens.model.streams import ABSENT, Column, Stream
from proflens.model.tables import Tables

# Whoever reads these adds up the rows that measure the same thing.
_ADDED = (
    "notices",
    "sources",
    "functions",
    "lines",
    "modules",
    "module_runs",
    "communication",
    "growth",
    "loop_passes",
    "operands",
)
# Each stretch counts live bytes from its own start, so a device has those of the one that peaked highest.
_OF_THE_PEAK = ("peaks", "blocks", "highs", "memory_splits", "memory_buckets")
_POSITION_TIMES = ("line_since_ns", "since_ns", "until_ns")

_Stream = TypeVar("_Stream", bound=Stream)


def joined(earlier: Tables, later: Tables) -> Tables:
    """Each holds one process. A switch records no timeline, so only curves and samples have to be moved."""
    (first,), (second,) = earlier.processes, later.processes
    delay_ns = max((second.started_ns or 0) - (first.started_ns or 0), 0)
    later = _delayed(later, delay_ns, first_id=max((call.id + 1 for call in earlier.calls), default=0))
    later_peaks = {peak.device: peak.bytes for peak in later.peaks}
    early = {peak.device for peak in earlier.peaks if peak.bytes > later_peaks.get(peak.device, -1)}

    rows: dict[str, Any] = {name: getattr(later, name) or getattr(earlier, name) for name in TABLE_TYPES}
    for name in (*_ADDED, "calls", "out_of_memory", "step_spans", "compiles"):
        rows[name] = getattr(earlier, name) + getattr(later, name)
    for name in _OF_THE_PEAK:
        rows[name] = (
            *(row for row in getattr(earlier, name) if row.device in early),
            *(row for row in getattr(later, name) if row.device not in early),
        )
    if earlier.steps and later.steps:
        rows["steps"] = (combined(earlier.steps + later.steps),)
    if earlier.stacks and later.stacks:
        rows |= _samples(earlier, later)
    if earlier.resident_levels and later.resident_levels:
        rows |= _resident(earlier, later, delay_ns)
    rows["processes"] = (_process(first, second, delay_ns),)

    builder = Builder()
    builder.include(Tables(**rows))
    added = ", ".join(f"`{name}`" for name in second.measures if name not in first.measures)
    builder.notice(notices.MEASURES_ADDED(seconds=delay_ns / 1e9, measures=added))
    return builder.build()


def _delayed(tables: Tables, delay_ns: int, first_id: int) -> Tables:
    def moved(row: Any) -> Any:
        return row if row.at_ns is None else structs.replace(row, at_ns=row.at_ns + delay_ns)

    return dataclasses.replace(
        tables,
        calls=tuple(
            structs.replace(c, id=c.id + first_id, parent=None if c.parent is None else c.parent + first_id)
            for c in tables.calls
        ),
        stacks=tuple(dataclasses.replace(s, call=_raised(s.call, first_id)) for s in tables.stacks),
        samples=tuple(
            dataclasses.replace(
                samples, start_ns=samples.start_ns + delay_ns, end_ns=samples.end_ns + delay_ns
            )
            for samples in tables.samples
        ),
        positions=tuple(
            structs.replace(row, **{name: getattr(row, name) + delay_ns for name in _POSITION_TIMES})
            for row in tables.positions
        ),
        step_spans=tuple(
            structs.replace(span, start_ns=span.start_ns + delay_ns, end_ns=span.end_ns + delay_ns)
            for span in tables.step_spans
        ),
        compiles=tuple(
            structs.replace(row, spans=tuple((start + delay_ns, ns) for start, ns in row.spans))
            for row in tables.compiles
        ),
        core_demand=tuple(
            dataclasses.replace(row, start_ns=row.start_ns + delay_ns, end_ns=row.end_ns + delay_ns)
            for row in tables.core_demand
        ),
        peaks=tuple(map(moved, tables.peaks)),
        out_of_memory=tuple(map(moved, tables.out_of_memory)),
        memory_buckets=tuple(
            dataclasses.replace(curve, start_ns=curve.start_ns + delay_ns) for curve in tables.memory_buckets
        ),
    )


def _samples(earlier: Tables, later: Tables) -> dict[str, Any]:
    """The later stacks get the ids after the earlier ones."""
    (first,), (second,) = earlier.stacks, later.stacks
    count = len(first.parent)
    second = dataclasses.replace(
        second,
        parent=np.where(second.parent < 0, -1, second.parent + count),
        function=second.function + len(first.functions),
    )

    def moved(rows: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(structs.replace(row, stack=row.stack + count) for row in rows)

    samples = [*earlier.samples, *(dataclasses.replace(s, stack=s.stack + count) for s in later.samples)]
    return {
        "stacks": (_chained(first, second, functions=first.functions + second.functions),),
        "samples": (_chained(*samples),) if samples[1:] else tuple(samples),
        "native_times": (*earlier.native_times, *moved(later.native_times)),
        "event_loop_holds": (*earlier.event_loop_holds, *moved(later.event_loop_holds)),
        "positions": moved(later.positions),
        "pending_tasks": moved(later.pending_tasks),
    }


def _resident(earlier: Tables, later: Tables, delay_ns: int) -> dict[str, Any]:
    (first,), (levels,), (holders,) = earlier.resident_holders, later.resident_levels, later.resident_holders
    count = sum(len(stacks.parent) for stacks in earlier.stacks)
    levels = dataclasses.replace(
        levels,
        stack=_raised(levels.stack, count),
        **{name: getattr(levels, name) + delay_ns for name in ("start_ns", "end_ns", "at_ns")},
    )
    holders = dataclasses.replace(
        holders,
        at_ns=holders.at_ns + delay_ns,
        stack=_raised(holders.stack, count),
        specimen=_raised(holders.specimen, len(first.specimens)),
    )
    return {
        "resident_levels": (_chained(earlier.resident_levels[0], levels),),
        "resident_holders": (_chained(first, holders, specimens=first.specimens + holders.specimens),),
    }


def _raised(ids: Column, by: int) -> Column:
    return np.where(ids == ABSENT, ABSENT, ids + by)


def _chained(first: _Stream, second: _Stream, **others: Any) -> _Stream:
    columns = [name for name, value in vars(first).items() if isinstance(value, np.ndarray)]
    joined: dict[str, Any] = {
        name: np.concatenate((getattr(first, name), getattr(second, name))) for name in columns
    }
    return dataclasses.replace(first, **joined, **others)


def _process(first: Process, second: Process, delay_ns: int) -> Process:
    restart_ns = max(delay_ns - (first.wall_ns or 0), 0)
    return structs.replace(
        second,
        started_ns=first.started_ns,
        wall_ns=(first.wall_ns or 0) + restart_ns + (second.wall_ns or 0),
        overhead_ns=(first.overhead_ns or 0) + restart_ns + (second.overhead_ns or 0),
        waiting_ns=total((first.waiting_ns, second.waiting_ns)),
        cpu_ns=total((first.cpu_ns, second.cpu_ns)),
        samples=total((first.samples, second.samples)),
    )
