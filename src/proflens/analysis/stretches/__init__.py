"""A profile of one stretch of a run, made from what was kept over time. Every view can then show it.

A total of the whole run cannot be cut, so each table that no module here handles is left out, and named.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import structs

from proflens.analysis.processes import delays
from proflens.analysis.stretches import events, memory, samples, steps
from proflens.analysis.stretches.window import Window
from proflens.analysis.time.sampled_waits import with_sampled_waits
from proflens.base import notices
from proflens.base.errors import ProflensError
from proflens.model.builder import TABLE_TYPES, Builder
from proflens.model.rows import Process
from proflens.model.stretch import Stretch
from proflens.model.tables import Tables

_TIMELESS = ("devices", "gpu_input_waits")  # only the ratio of the latter is used
# The fields of a process that hold for any stretch, and for one that reaches its end.
_IDENTITY: tuple[str, ...] = ("id", "pid", "parent_pid", "forked", "host", "rank", "world_size", "role")
_IDENTITY += ("origin", "command", "python", "cores", "memory_limit", "clock_base_ns")
_ENDING = ("complete", "ending", "exit_status", "exception", "oom_killed", "last_file", "last_line")
_SLACK = 0.02  # of a stretch's length, by which its edges may move without a word
_EVIDENCE = ("operands", "event_loop_holds", "core_demand", "loop_passes", "model_uses", "savings")
_LEFT_OUT = {
    "modules": "modules",
    "operators": "operators",
    "compiles": "compiles",
    "communication": "collectives",
    "native_times": "native functions",
    "blocks": "the names of blocks",
    "growth": "growth",
    "garbage": "cyclic garbage",
    "allocator_stats": "the allocator's statistics",
    "gpu_use": "GPU use",
    "gpu_idle": "why a GPU was idle",
    "memory_splits": "memory by use",
}


def length_ns(tables: Tables) -> int:
    return max((delay + (p.wall_ns or 0) for p, delay in _delays(tables)), default=0)


def _delays(tables: Tables) -> list[tuple[Process, int]]:
    return list(zip(tables.processes, delays(tables).values(), strict=True))


def cut(tables: Tables, stretch: Stretch, totals_of_spans: Callable[[Tables], Iterable[Any]]) -> Tables:
    """Its times count from the stretch's start."""
    start_ns, end_ns = _edges(tables, stretch)
    rows: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name in TABLE_TYPES.keys() - {"notices", "processes", "sources"}:
        for row in getattr(tables, name):
            rows[row.process][name].append(row)
    builder, processes, windows = Builder(), [], []
    for process, delay_ns in _delays(tables):
        own = Tables(processes=(process,), **{name: tuple(found) for name, found in rows[process.id].items()})
        low, high = max(start_ns - delay_ns, 0), min(end_ns - delay_ns, process.wall_ns or 0)
        if low < high:
            window = samples.snapped(own, Window(low, high))
            builder.extend(_rows(own, window))
            processes.append(_process(own, window, delay_ns))
            windows.append((own, window))
    if not processes:
        raise ProflensError(f"no process was recorded from {_seconds(start_ns)} to {_seconds(end_ns)}")
    builder.extend(totals_of_spans(dataclasses.replace(builder.build(), processes=tuple(processes))))
    found = dataclasses.replace(builder.build(), processes=tuple(processes), sources=tables.sources)
    if not any(getattr(found, name) for name in ("samples", "call_events", "operator_spans", "peaks")):
        raise ProflensError("this profile has only totals of its whole run, so it has no stretch to show")
    on_gpu = {row.process for row in tables.peaks if row.device != "cpu"}
    found = with_sampled_waits(found, {p.id for p in tables.processes if p.waiting_ns is not None} - on_gpu)
    said = [*_resolution(windows, end_ns - start_ns), *_left_out(tables, found)]
    return dataclasses.replace(found, notices=(*said, *tables.notices))


def _edges(tables: Tables, stretch: Stretch) -> tuple[int, int]:
    """A stretch that is only partly inside the run is that part."""
    whole_ns = length_ns(tables)
    if stretch.start_ns >= whole_ns > 0:
        so_far = " so far" * any(process.ending == "running" for process in tables.processes)
        raise ProflensError(
            f"the stretch starts at {_seconds(stretch.start_ns)}, after the end of the run, which has lasted "
            f"{_seconds(whole_ns)}{so_far}"
        )
    if not whole_ns:
        raise ProflensError("this profile has no times, so it has no stretch to show")
    start_ns = max(whole_ns + stretch.start_ns, 0) if stretch.start_ns < 0 else stretch.start_ns
    return start_ns, min(whole_ns if stretch.end_ns is None else stretch.end_ns, whole_ns)


def _seconds(ns: int) -> str:
    return f"{ns / 1e9:,.3f}".rstrip("0").rstrip(".") + " s"


def _rows(own: Tables, window: Window) -> Iterator[Any]:
    for name in _TIMELESS:
        yield from getattr(own, name)
    yield from samples.rows(own, window, with_calls=not own.call_events)
    yield from events.rows(own, window)
    yield from memory.rows(own, window)
    yield from steps.rows(own, window)
    if _reaches_end(own, window):
        yield from (_moved_position(row, window) for row in own.positions if row.until_ns > window.start_ns)
        yield from own.pending_tasks


def _moved_position(row: Any, window: Window) -> Any:
    """It may have got there before the stretch began."""
    names = ("line_since_ns", "since_ns", "until_ns")
    return structs.replace(row, **{name: getattr(row, name) - window.start_ns for name in names})


def _reaches_end(own: Tables, window: Window) -> bool:
    last_ns = max(
        (int(s.end_ns.max()) for s in own.samples if len(s.end_ns)), default=own.processes[0].wall_ns
    )
    return window.end_ns >= (last_ns or 0)


def _process(own: Tables, window: Window, delay_ns: int) -> Process:
    (process,) = own.processes
    names = _IDENTITY + _ENDING * _reaches_end(own, window)
    measures = ("samples",) * bool(own.samples) + ("calls",) * bool(own.call_events)
    offset_ns = process.stretch_ns[0] if process.stretch_ns else delay_ns
    return Process(
        **{name: getattr(process, name) for name in names},
        measures=measures or process.measures,
        started_ns=None if process.started_ns is None else process.started_ns + window.start_ns,
        wall_ns=window.length_ns,
        stretch_ns=(offset_ns + window.start_ns, offset_ns + window.end_ns),
        samples=samples.ticks(own, window),
    )


def _resolution(windows: list[tuple[Tables, Window]], asked_ns: int) -> Iterator[str]:
    widest = max(
        max(samples.widest_bucket(own, window), steps.widest_bucket(own, window), memory.widest_bucket(own))
        for own, window in windows
    )
    if widest > 2 * _SLACK * asked_ns:
        yield notices.STRETCH_IS_COARSE(width=_seconds(widest))


def _left_out(whole: Tables, found: Tables) -> Iterator[str]:
    names = [words for name, words in _LEFT_OUT.items() if getattr(whole, name) and not getattr(found, name)]
    names += ["steps"] * bool(whole.steps and not whole.step_spans)
    names += ["hits and counts"] * any(line.hits is not None for line in whole.lines)
    names += ["memory by line"] * any(line.memory or line.resident for line in whole.lines)
    names += ["time at awaits"] * any(line.wait_ns for line in whole.lines)
    names += ["the evidence for some findings"] * any(getattr(whole, name) for name in _EVIDENCE)
    if names:
        yield notices.STRETCH_LEAVES_OUT(what=", ".join(names))
    if found.samples and any(process.overhead_ns for process in whole.processes):
        yield notices.STRETCH_OF_TRACED_RUN()
