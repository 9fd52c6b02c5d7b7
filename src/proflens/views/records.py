"""Unrounded rows of plain values, for JSON and CSV."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, structs

from proflens.analysis.memory.peaks import blocks_at, highest_peaks, memory_split, uncounted
from proflens.analysis.merge import merged_functions
from proflens.analysis.time.libraries import Inside, libraries_of
from proflens.analysis.time.states import scaled
from proflens.analysis.time.trees import Node, call_tree
from proflens.analysis.time.work import work_of
from proflens.model.figures import deviation, mean, overall
from proflens.model.rows import ROLES, Line, Memory, Stats
from proflens.model.tables import Tables

Record = dict[str, Any]

_FUNCTIONS = 10  # of each kind, under one line


def record(row: Struct, *left_out: str) -> Record:
    """A row's fields, without the ids that mean something only inside a profile."""
    fields = structs.asdict(row)
    for name in ("process", *left_out):
        fields.pop(name, None)
    for name, value in fields.items():
        if isinstance(value, tuple):
            fields[name] = list(value)
    for name in ("memory", "backward_memory"):
        if isinstance(fields.get(name), dict):
            fields[name] = {device: _memory(memory) for device, memory in fields[name].items()}
    return fields


def flat_rows(records: Iterable[Record]) -> tuple[list[str], list[Record]]:
    """The columns and the rows. A key that is nested in some rows gets no column for its nulls."""
    rows = [dict(_flattened(record)) for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    nested = {name.partition(".")[0] for name in names if "." in name}
    return [name for name in names if name not in nested], rows


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _memory(memory: Memory) -> Record:
    return {name: value for name, value in structs.asdict(memory).items() if value is not None}


def origins(tables: Tables) -> dict[int, Record]:
    """By process id, the keys that open a row which belongs to one process."""
    return {process.id: {"pid": process.pid, "rank": process.rank} for process in tables.processes}


def processes(tables: Tables) -> list[Record]:
    return [record(process, "id", "clock_base_ns", "arena_refills") for process in tables.processes]


def functions(tables: Tables) -> list[Record]:
    """Those whose lines were measured. Recursion counts once in all but `calls`."""
    return [{"role": role, **record(row)} for role, rows in merged_functions(tables).items() for row in rows]


def lines(tables: Tables) -> list[Record]:
    """A row for each measured line.

    - `library_functions`: the ten Python functions that take most of its work by themselves, and the
      innermost that has most of it, each with a `name`
    - `native_functions`: the same for compiled code, each with its `library` and `function`
    """
    work, libraries = work_of(tables), libraries_of(tables)
    return [
        {"role": role, **_line(row, libraries[role].inside((row.file, row.line)))}
        for role in ROLES
        if role in work
        for row in work[role].lines
    ]


def _line(line: Line, inside: Inside | None) -> Record:
    fields = {**record(line), "states": scaled(line.states, line.self_ns)}
    fields["resident"] = line.resident and structs.asdict(line.resident)
    if inside is None:
        return fields | {"library_functions": None, "native_functions": None}
    busiest = [function for function in inside.functions[:_FUNCTIONS] if function.self_ns]
    return fields | {
        "library_functions": [
            {"name": frame.name, "file": frame.file, "line": frame.first_line, "time_ns": ns, "self_ns": own}
            for frame, ns, own in dict.fromkeys(filter(None, [*busiest, inside.innermost()]))
        ],
        "native_functions": [function._asdict() for function in inside.native[:_FUNCTIONS]],
    }


def calls(tables: Tables) -> list[Record]:
    """Each node comes before its subtree.

    - `min_ns`, `max_ns`, `stddev_ns`: over its calls and resumptions; null for a sampled function, as is
      `count`
    - `metrics`: each component's `sum`, `min`, `max`, `mean`, `stddev` (by n - 1) and `unit`
    """
    return [_call(index, node) for index, node in enumerate(call_tree(tables))]


def _call(index: int, node: Node) -> Record:
    call = node.call
    laps = call.laps if call.laps and call.laps.samples else None
    return {
        "id": index,
        "parent": node.parent,
        "depth": node.depth,
        "role": node.role,
        **record(call, "id", "parent", "laps", "metrics"),
        "states": scaled(call.states, call.self_ns),
        "start_ns": node.start_ns,
        "min_ns": laps and _rounded(laps.min),
        "max_ns": laps and _rounded(laps.max),
        "stddev_ns": laps and _rounded(deviation(laps)),
        "metrics": {name: _metric(spread) for name, spread in call.metrics.items() if spread.samples},
    }


def _rounded(ns: float) -> int | None:
    return round(ns) if math.isfinite(ns) else None


def _metric(spread: Stats) -> Record:
    figures = {"sum": overall(spread), "min": spread.min, "max": spread.max}
    figures |= {"mean": mean(spread), "stddev": deviation(spread)}
    return {**{name: _number(value) for name, value in figures.items()}, "unit": spread.unit}


def _number(value: float) -> float | None:
    """JSON has no NaN, and whole nanoseconds, bytes and counts should read as integers."""
    return None if not math.isfinite(value) else int(value) if value == int(value) else value


def memory(tables: Tables) -> dict[str, Record]:
    """For each device, the highest `peak` of requested bytes in any process.

    - `split`: its bytes of `parameters`, `gradients`, `optimizer`, `activations` and `other`
    - `split_maxima`: each use's own maximum
    - `split_uncounted`: bytes that are no part of the peak: mapped, shared, or older than the recording
    - `blocks`: the large ones that were alive then, with the place that allocated them
    """
    return {
        device: {
            "peak": peak.bytes,
            "pid": tables.process(peak.process).pid,
            "rank": tables.process(peak.process).rank,
            "role": tables.process(peak.process).role,
            **dict(zip(("split", "split_maxima"), memory_split(tables, peak), strict=True)),
            "split_uncounted": uncounted(tables, peak) or None,
            **record(peak, "device", "bytes"),
            "blocks": [record(block, "device") for block in blocks_at(tables, peak)],
        }
        for device, peak in highest_peaks(tables.peaks).items()
    }


def allocator_stats(tables: Tables) -> list[Record]:
    """The rows of `torch.cuda.memory_summary()` at the end."""
    origin_of = origins(tables)
    return [origin_of[stat.process] | record(stat) for stat in tables.allocator_stats]
