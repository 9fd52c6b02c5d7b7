"""The Trace Event format, which Perfetto and chrome://tracing open. Times are as measured.

There is a process for each rank or worker, lined up by wall clock, with a track for each thread and GPU
stream, counters of memory, and arrows from launches to kernels. Ranges that cross move to `THREAD
(overlapping 1)`. Calls past the cap on events have no slice.
"""

import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

from proflens.analysis.memory.curves import curve_of, devices_with_curves, resident_curve
from proflens.base.errors import ProflensError
from proflens.exporters.names import text, title_of
from proflens.exporters.tracks import Track, tracks_of
from proflens.model.rows import Process
from proflens.model.streams import ABSENT
from proflens.model.tables import Tables
from proflens.wording import labels

Event = dict[str, Any]
TAKES_GZIP = True
_BATCH = 10_000  # events in memory at a time


def write(tables: Tables, stream: BinaryIO) -> None:
    if not any(
        (tables.samples, tables.call_events, tables.operator_spans, tables.kernels, tables.memory_events)
    ):
        raise ProflensError(
            "the profile has totals, but no single calls to show in Perfetto; record them with "
            "`proflens run --timeline`, or `proflens.record(timeline=True)`"
        )
    events, separator = _Trace(tables).events(), b""
    stream.write(b'{"displayTimeUnit":"ns","traceEvents":[\n')
    while batch := list(itertools.islice(events, _BATCH)):
        stream.write(separator + msgspec.json.encode(batch)[1:-1])
        separator = b",\n"
    notices = msgspec.json.encode([text(notice) for notice in tables.notices])
    stream.write(b'\n],"otherData":{"notices":' + notices + b"}}\n")


class _Trace:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._first_start = min((p.started_ns for p in tables.processes if p.started_ns), default=0)
        self._curves = devices_with_curves(tables)
        self._real_pids = {process.pid for process in tables.processes}
        self._free_ids = (id for id in itertools.count(1) if id not in self._real_pids)
        self._flows = itertools.count(1)

    def events(self) -> Iterator[Event]:
        taken = set()  # processes on different hosts may have the same pid
        for position, process in enumerate(self._tables.processes):
            pid = process.pid if process.pid and process.pid not in taken else next(self._free_ids)
            taken.add(pid)
            title = title_of(self._tables, process)
            yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": title}}
            yield {"ph": "M", "pid": pid, "name": "process_sort_index", "args": {"sort_index": position}}
            offset = process.started_ns - self._first_start if process.started_ns else 0
            yield from self._slices(list(tracks_of(self._tables, process.id)), pid, offset)
            yield from self._counters(process, pid, offset)

    def _slices(self, tracks: list[Track], pid: int, offset: int) -> Iterator[Event]:
        launches: dict[int, Event] = {}
        for track in tracks:  # those of GPUs come last
            where = {"pid": pid, "tid": next(self._free_ids)}
            yield {"ph": "M", **where, "name": "thread_name", "args": {"name": track.name}}
            for start, end, frame, launch in track.slices:
                at = {**where, "ts": (offset + start) / 1000}
                event = {"ph": "X", **at, "dur": (end - start) / 1000, "name": frame.name, "cat": frame.kind}
                if frame.file:
                    event["args"] = {"file": frame.file, "line": frame.line}
                yield event
                if launch is not None and not track.on_gpu:
                    launches[launch] = at
                elif launch in launches:
                    flow = {"id": next(self._flows), "name": "launch", "cat": "launch"}
                    yield {"ph": "s", **launches[launch], **flow}
                    yield {"ph": "f", "bp": "e", **at, **flow}

    def _counters(self, process: Process, pid: int, offset: int) -> Iterator[Event]:
        curves = (curve_of(self._tables, *key) for key in self._curves if key[0] == process.id)
        held = (levels for levels in self._tables.resident_levels if levels.process == process.id)
        for curve in filter(None, (*curves, *map(resident_curve, held))):
            series = {
                "resident" if curve.resident else "change" if curve.relative else "allocated": curve.allocated
            }
            if curve.has_reserved:
                series["reserved"] = curve.reserved
            name, times = text(labels.device_name(curve.device)), curve.time_ns.tolist()
            for key, levels in series.items():
                last = ABSENT
                for time, level in zip(times, levels.tolist(), strict=True):
                    if level not in (last, ABSENT):
                        at = (offset + time) / 1000
                        yield {
                            "ph": "C",
                            "pid": pid,
                            "ts": at,
                            "name": f"{name} {key}",
                            "args": {"bytes": level},
                        }
                        last = level
