"""The call trees and timelines of a log."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from proflens.model.rows import Call, CallKind, Stats
from proflens.model.streams import CallEvents, CallMemory, CallMetric, Column
from proflens.storage import log_call_times, log_native
from proflens.storage.log_context import LogContext, Owner, read_stats
from proflens.storage.log_samples import LogSamples, scaled_states

_KINDS: tuple[CallKind, ...] = ("function", "range", "native")
_FLAT, _TIMELINE = 1, 2


class _Times(NamedTuple):
    time_ns: int | None = None
    self_ns: int | None = None
    overhead_ns: int | None = None
    wait_ns: int | None = None


def read_calls(
    context: LogContext, sampled: LogSamples, native: list[log_native.NativeRow]
) -> Iterator[Call]:
    nodes = context.log.rows("nodes")
    running = _time_of_open_nodes(context)
    metrics = _metrics(context)
    native_time = log_native.callers(native)
    kinds = {id: _KINDS[context.labels[row.label - 1].kind] for id, row in enumerate(nodes, 1) if row.parent}
    traces_times = "calls" in context.measures

    # A range that moved up to its caller leaves an empty node behind.
    entered = {id for id, row in enumerate(nodes, 1) if row.laps_samples} | running.keys()
    exact = {
        id: _traced_times(context, nodes[id - 1], running.get(id, (0, 0)), native_time.get(id, 0))
        for id, kind in kinds.items()
        if traces_times or kind != "function"
    }
    kept = entered | native_time.keys()
    times = exact
    if "samples" in context.measures and not traces_times:
        timed = {id: exact[id] for id in entered & exact.keys()}
        times = _sampled_times(context, sampled, nodes, timed, native_time)
        kept |= {id for id in kinds if sampled.nodes.time_ns[id] or times[id].wait_ns}
        kept |= {id for id in kinds if context.used_memory(Owner.NODE, id)}
    for id in range(len(nodes), 0, -1):
        if id in kept:
            kept.add(nodes[id - 1].parent)

    threads: dict[int, str] = {}
    on_gpu = context.log.metadata.get("range_gpu", {})
    for id, row in enumerate(nodes, 1):
        threads[id] = threads[row.parent] if row.parent else context.thread_name(id)
        if not row.parent or id not in kept:
            continue
        label, time = context.labels[row.label - 1], times.get(id, _Times())
        counted = context.traces_calls or kinds[id] != "function"
        yield Call(
            process=context.process,
            id=id,
            parent=row.parent if nodes[row.parent - 1].parent else None,
            thread=threads[id],
            kind=kinds[id],
            name=label.name,
            file=label.file or None,
            line=label.line or None,
            library=bool(label.library),
            flat=bool(row.scope & _FLAT),
            timeline=bool(row.scope & _TIMELINE),
            count=row.count + (id in running) if counted else None,
            samples=sampled.nodes.samples[id] if context.has_sampler else None,
            time_ns=time.time_ns,
            self_ns=time.self_ns,
            overhead_ns=time.overhead_ns,
            states=scaled_states(sampled.nodes.states.get(id), time.self_ns),
            wait_ns=time.wait_ns,
            gpu_time_ns=on_gpu.get(id),
            laps=read_stats(row, "laps", "ns", context.ns_per_tick) if id in exact else None,
            memory=context.memory(Owner.NODE, id),
            metrics=metrics.get(id, {}),
        )
    yield from log_native.read_calls(context, native, threads)


def _traced_times(context: LogContext, row: Any, running: tuple[int, int], native_ns: int) -> _Times:
    open_time, open_self_time = running
    return _Times(
        time_ns=context.ns(row.laps_sum + open_time),
        self_ns=max(context.ns(row.self + open_self_time) - native_ns, 0),
        overhead_ns=context.ns(min(row.overhead, row.laps_sum)),
        wait_ns=context.ns(row.wait),
    )


def _sampled_times(
    context: LogContext,
    sampled: LogSamples,
    nodes: list[Any],
    exact: dict[int, _Times],
    native: dict[int, int],
) -> dict[int, _Times]:
    ranges = {id: time.time_ns or 0 for id, time in exact.items()}
    awaiting = {id for id, time in exact.items() if time.wait_ns}
    known = log_call_times.ExactTimes(context.wall_ns, ranges, awaiting, native)
    ran, own = log_call_times.fit([0, *(row.parent for row in nodes)], sampled.nodes, known)
    return {
        id: _Times(
            time_ns=ranges.get(id, ran[id]),
            self_ns=own[id],
            wait_ns=ranges[id] - ran[id] if id in awaiting else context.ns(row.wait),
        )
        for id, row in enumerate(nodes, 1)
    }


def _time_of_open_nodes(context: LogContext) -> dict[int, tuple[int, int]]:
    """The total and self ticks of calls that were still running at the checkpoint."""
    stack = context.log.rows("open_nodes")
    running: dict[int, tuple[int, int]] = {}
    for position, call in enumerate(stack):
        elapsed = max(context.summary.end - call.start, 0)
        is_innermost = position + 1 == len(stack) or stack[position + 1].thread != call.thread
        running.setdefault(call.id, (elapsed, elapsed * is_innermost))
    return running


def _metrics(context: LogContext) -> dict[int, dict[str, Stats]]:
    found: dict[int, dict[str, Stats]] = defaultdict(dict)
    for row in context.log.rows("metrics"):
        name, unit = _component(context, row.metric)
        if values := read_stats(row, "value", unit, weight=row.weight or None):
            found[row.node][name] = values
    return found


def _component(context: LogContext, metric: int) -> tuple[str, str]:
    known: list[tuple[str, str]] = context.log.metadata["components"]
    return known[metric] if metric < len(known) else (f"component {metric}", "")


def read_timeline(context: LogContext) -> Iterator[CallEvents | CallMemory | CallMetric]:
    if not context.log.count("call_events"):
        return
    events = context.log["call_events"]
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
    for place, device in context.followed_devices.items():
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
