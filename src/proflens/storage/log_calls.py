"""The call trees and timelines of a log."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from proflens.model.rows import Call, CallKind, Spread
from proflens.model.streams import CallEvents, CallMemory, CallMetric, Column
from proflens.storage import log_native
from proflens.storage.log_context import LogContext, Owner, spread

_KINDS: tuple[CallKind, ...] = ("function", "range", "native")
_FLAT, _TIMELINE = 1, 2


def read_calls(context: LogContext, native: list[log_native.NativeRow]) -> Iterator[Call]:
    nodes = context.log.rows("nodes")
    running = _time_of_open_nodes(context)
    metrics = _metrics(context)
    native_time = log_native.callers(native)
    # A range that moved up to its caller leaves an empty node behind.
    kept = {id for id, row in enumerate(nodes, 1) if row.laps_samples} | running.keys() | native_time.keys()
    for id in range(len(nodes), 0, -1):
        if id in kept:
            kept.add(nodes[id - 1].parent)

    threads: dict[int, str] = {}
    names = {row.root: row.name for row in context.log.rows("threads")}
    ns, on_gpu = context.ns, context.log.facts.get("range_gpu", {})
    for id, row in enumerate(nodes, 1):
        parent, time = row.parent, row.laps_sum
        threads[id] = threads[parent] if parent else names.get(id, f"thread {id}")
        if not parent or id not in kept:
            continue
        label = context.labels[row.label - 1]
        kind = _KINDS[label.kind]
        timed = kind != "function" or "calls" in context.measures
        open_time, open_self_time = running.get(id, (0, 0))
        yield Call(
            process=context.process,
            id=id,
            parent=parent if nodes[parent - 1].parent else None,
            thread=threads[id],
            kind=kind,
            name=label.name,
            file=label.file or None,
            line=label.line or None,
            library=bool(label.library),
            flat=bool(row.scope & _FLAT),
            timeline=bool(row.scope & _TIMELINE),
            count=row.count + (id in running),
            time_ns=ns(time + open_time) if timed else None,
            self_ns=max(ns(row.self + open_self_time) - native_time.get(id, 0), 0) if timed else None,
            overhead_ns=ns(min(row.overhead, time)) if timed else None,
            wait_ns=ns(row.wait) if timed else None,
            gpu_time_ns=on_gpu.get(id),
            laps=spread(row, "laps", "ns", context.ns_per_tick) if timed else None,
            memory=context.memory(Owner.NODE, id),
            metrics=metrics.get(id, {}),
        )
    yield from log_native.read_calls(context, native, threads)


def _time_of_open_nodes(context: LogContext) -> dict[int, tuple[int, int]]:
    """The total and self ticks of calls that were still running at the checkpoint."""
    stack = context.log.rows("open_nodes")
    running: dict[int, tuple[int, int]] = {}
    for position, call in enumerate(stack):
        elapsed = max(context.summary.end - call.start, 0)
        is_innermost = position + 1 == len(stack) or stack[position + 1].thread != call.thread
        running.setdefault(call.id, (elapsed, elapsed * is_innermost))
    return running


def _metrics(context: LogContext) -> dict[int, dict[str, Spread]]:
    found: dict[int, dict[str, Spread]] = defaultdict(dict)
    for row in context.log.rows("metrics"):
        name, unit = _component(context, row.metric)
        if values := spread(row, "value", unit, weight=row.weight or None):
            found[row.node][name] = values
    return found


def _component(context: LogContext, metric: int) -> tuple[str, str]:
    known: list[tuple[str, str]] = context.log.facts["components"]
    return known[metric] if metric < len(known) else (f"component {metric}", "")


def read_timeline(context: LogContext) -> Iterator[CallEvents | CallMemory | CallMetric]:
    events = context.log["call_events"]
    if not len(events):
        return
    order = np.argsort(events["serial"], kind="stable")  # they are logged as they end

    def column(name: str) -> Column:
        return events[name].astype(np.int64)[order]

    parent_and_resumed = column("parent_and_resumed")
    yield CallEvents(
        process=context.process,
        serial=column("serial"),
        parent=parent_and_resumed & (2**31 - 1),
        call=column("node"),
        start_ns=context.ns_column(column("start") - context.summary.start),
        time_ns=context.ns_column(column("time")),
        resumed=parent_and_resumed >> 31,
    )

    memory = context.log["call_memory"]
    for place, device in context.devices.items():
        rows = memory[memory["device"] == place]
        names = ("serial", "allocated", "net", "peak", "rise")
        columns = {name: rows[name].astype(np.int64) for name in names}
        yield CallMemory(process=context.process, device=device, **columns)

    values = context.log["call_metrics"]
    for metric in np.unique(values["metric"]).tolist():
        rows = values[values["metric"] == metric]
        name, unit = _component(context, metric)
        serial, value = rows["serial"].astype(np.int64), rows["value"].copy()
        yield CallMetric(process=context.process, name=name, unit=unit, serial=serial, value=value)
