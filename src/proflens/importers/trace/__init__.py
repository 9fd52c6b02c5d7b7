"""Reads a trace of torch.profiler.

Memory grows with the number of events, not with the text: about 28 bytes for a span and 60 for a memory
event, and up to half as much again during the import.
"""

import dataclasses
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from proflens.base import limits, notices
from proflens.base.errors import ProflensError
from proflens.importers.peaks import peak_and_blocks
from proflens.importers.ranges import range_tree
from proflens.importers.source import GZIP_MAGIC, InputFile
from proflens.importers.trace import operators
from proflens.importers.trace.collectives import collective_rows
from proflens.importers.trace.collector import Collector
from proflens.importers.trace.devices import kernel_devices
from proflens.importers.trace.idle import idle_rows
from proflens.importers.trace.memory import memory_events
from proflens.importers.trace.splitter import Splitter
from proflens.importers.trace.steps import Timeline, step_rows
from proflens.model.builder import Builder
from proflens.model.nesting import NONE, Index, Mask, depth_of, nearest, parents_of, pick, slices
from proflens.model.rows import Call, Device
from proflens.model.spans import Kernels, Spans
from proflens.model.streams import Column, MemoryEvents
from proflens.model.tables import Tables


def recognises(head: bytes) -> bool:
    """True of any JSON or gzip file: `read` can say best why one is refused."""
    text = head.decode(json.detect_encoding(head), "replace").lstrip(" \t\r\n\ufeff")
    return head.startswith(GZIP_MAGIC) or text[:1] in ("{", "[", "")


def read(path: str) -> Tables:
    found = Collector()
    with InputFile(path) as source:
        splitter = Splitter(source.utf8(), path)
        try:
            for batch in splitter.batches():
                found.add(batch)
                _check_limits(source, found, splitter)
                if found.seen + splitter.skipped > 100_000 and not _has_events(found):
                    break  # some other large file
        except ProflensError:
            if not source.damage:
                raise
        if not _has_events(found):
            raise ProflensError(f"{path} {_why_no_events(source, splitter, found)}")
        return _Import(os.path.basename(path), found, splitter, source.damage).tables()


def _check_limits(source: InputFile, found: Collector, splitter: Splitter) -> None:
    path, names = source.path, max(len(found.span_labels), len(found.kernel_labels), len(found.places))
    limits.check(path, "events", source.in_all(found.seen), limits.EVENTS)
    limits.check(path, "events that are not valid JSON", splitter.skipped, limits.NAMES)
    limits.check(path, "different names", names, limits.NAMES)
    limits.check(path, "threads", max(len(found.threads), len(found.thread_names)), limits.NAMES)
    limits.check(path, "devices", len(found.devices), limits.DEVICES)


def _has_events(found: Collector) -> bool:
    return bool(found.spans or found.kernels or found.memory or found.windows)


def _why_no_events(source: InputFile, splitter: Splitter, found: Collector) -> str:
    if source.damage:
        return f"has no whole event: {source.damage}"
    if not splitter.closed and found.seen + splitter.skipped < 100:
        return "ends before its first whole operator, kernel or memory event"
    return "is not a PyTorch trace: it has no operators, kernels or memory events"


class _Import:
    def __init__(self, name: str, found: Collector, splitter: Splitter, damage: str | None) -> None:
        self._name, self._found, self._builder = name, found, Builder()
        self._origin, end = self._extent()
        self._wall_ns = end - self._origin
        header, pid = splitter.header, next(iter(found.threads), ("",))[0]
        if not damage and not splitter.closed:
            damage = "it is cut short"
        elif not damage and splitter.header_lost:
            damage = "the text around its events, with the rank, devices and time base, is cut or unreadable"
        self._process = self._builder.add_process(
            pid=int(pid) if pid.isdecimal() and len(pid) < 18 else None,
            host=header.host,
            rank=header.distributed.rank,
            origin="trace",
            command=name,
            started_ns=header.base_ns + self._origin,
            clock_base_ns=header.base_ns,
            wall_ns=self._wall_ns,
            complete=not damage,
        )
        self._gpus, is_sure = kernel_devices(found, header)
        if not is_sure:
            self._notice(notices.TRACE_GPUS_RENUMBERED())
        names = list(found.devices)
        used = {*self._gpus.values(), *(names[number] for number, _ in found.memory)} - {"cpu"}
        by_index = {device.partition(":")[2]: device for device in sorted(used, reverse=True)}
        for position, gpu in enumerate(header.devices):
            if device := by_index.get(str(position if gpu.id is None else gpu.id)):
                self._builder.add(
                    Device(process=self._process, device=device, name=gpu.name, capacity=gpu.capacity)
                )
        if damage:
            self._notice(notices.TRACE_DAMAGED(damage=damage, events=found.seen))
        for member in splitter.unread:
            self._notice(notices.TRACE_HEADER_UNREADABLE(member=member))
        if count := splitter.repaired:
            self._notice(notices.TRACE_REPAIRED(events=_events(count), were=_were(count)))
        if count := splitter.skipped + found.unusable:
            self._notice(notices.TRACE_EVENTS_SKIPPED(events=_events(count), were=_were(count)))

    def tables(self) -> Tables:
        add = self._builder.extend
        spans, link, sizes = self._spans()
        launched = list(self._kernels(spans, link)) if len(self._found.kernels) else []
        gpus = [kernels for kernels, _ in launched]
        del link
        add([spans, *gpus])
        calls: list[Call] = []
        call_of_span = np.full(len(spans.label), NONE, np.int32)
        with self._on_its_own("ranges"):
            calls, call_of_span = range_tree(spans)
            add(calls)
        with self._on_its_own("memory figures"):
            for row in list(memory_events(self._found, self._origin, spans, call_of_span)):
                add([row])
                if isinstance(row, MemoryEvents):
                    add(peak_and_blocks(row, calls))
                    if row.relative:
                        self._notice(notices.TRACE_MEMORY_RELATIVE())
        del call_of_span, self._found
        with self._on_its_own("operators"):
            in_children, overlaps = operators.time_in_children(spans)
            if overlaps:
                self._notice(notices.TRACE_EVENTS_OVERLAP(events=_events(overlaps), were=_were(overlaps)))
            add(operators.host_operators(spans, gpus, in_children))
        with self._on_its_own("kernels"):
            add(operators.gpu_operators(spans, gpus))
        with self._on_its_own("GPU busy times"):
            add(operators.gpu_use(gpus, self._wall_ns))
        timeline = Timeline(spans, gpus, [queued for _, queued in launched])
        with self._on_its_own("steps"):
            add(step_rows(timeline))
        with self._on_its_own("causes of idle time"):
            add(idle_rows(timeline) if gpus else ())
        with self._on_its_own("collectives"):
            add(collective_rows(spans, gpus, sizes))
        return self._builder.build()

    @contextmanager
    def _on_its_own(self, what: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            self._notice(notices.TRACE_ANALYSIS_FAILED(what=what, error=f"{type(error).__name__}: {error}"))

    def _notice(self, sentence: notices.Sentence) -> None:
        self._builder.notice(f"{self._name}: {sentence}")

    def _extent(self) -> tuple[int, int]:
        found = self._found
        starts = [columns.view("time") for columns in found.memory.values()]
        ends = starts.copy()
        for columns in (found.spans, found.windows):
            starts.append(columns.view("start"))
            ends.append(columns.view("end"))
        # CUPTI gives the time 0 to a kernel that it failed to time.
        start = found.kernels.view("start")
        self._timed = (start != 0) | (min((t.min() for t in starts if len(t)), default=0) < 10**10)
        found.unusable += int((~self._timed).sum())
        starts.append(start[self._timed])
        ends.append(found.kernels.view("end")[self._timed])
        return min(int(t.min()) for t in starts if len(t)), max(int(t.max()) for t in ends if len(t))

    def _spans(self) -> tuple[Spans, Column, dict[int, int]]:
        """The spans, their links, and the sizes of messages by row."""
        found, take = self._found, self._found.spans.take
        # A new column is made only once an old one is gone: this is the peak of a large import.
        link, end, view = take("link"), take("end"), found.spans.view
        link = link if len(found.kernels) else link[:0].copy()
        order = np.lexsort((np.negative(end, out=end), view("start"), view("track"))).astype(np.int32)
        end = np.negative(end, out=end)[order]
        start, track, label, place = (take(name)[order] for name in ("start", "track", "label", "place"))
        link = link[order] if len(link) else link
        start -= self._origin
        end -= self._origin
        sized = np.zeros(len(order), bool)
        sized[list(found.message_bytes)] = True
        sizes = {row: found.message_bytes[order[row]] for row in np.flatnonzero(sized[order]).tolist()}
        del order
        names = [found.thread_names.get(thread, f"thread {thread[1]}") for thread in found.threads]
        spans = Spans(
            process=self._process,
            start_ns=start,
            end_ns=end,
            track=track,
            parent=parents_of(start, end, track),
            label=label,
            place=place,
            tracks=tuple(name for name in names for _ in range(2)),
            labels=tuple(found.span_labels),
            places=found.places.all(),
        )
        limits.check(self._name, "events inside one another", depth_of(spans.parent), limits.SPAN_DEPTH)
        return dataclasses.replace(spans, place=_places(spans)) if spans.places else spans, link, sizes

    def _kernels(self, spans: Spans, link: Column) -> Iterator[tuple[Kernels, Column]]:
        """Those of each GPU, with the times at which they were launched."""
        column, is_runtime = self._found.kernels.take, spans.of_kind("runtime")
        correlation, external = column("correlation"), column("external")
        launch = _find(correlation, link, is_runtime)
        queued = _queued(correlation, link, is_runtime, spans)
        # Some versions give a runtime call no usable thread; others repeat the correlation as external id.
        lost = np.flatnonzero((pick(spans.parent, launch) == NONE) & (external != correlation))
        operator = _find(external[lost], link, spans.of_kind("operator", "collective", "range"))
        launch[lost[operator != NONE]] = operator[operator != NONE]
        start, end, on, stream, label = map(column, ("start", "end", "device", "stream", "label"))
        order = np.argsort(start, kind="stable")
        for number, device in self._gpus.items():
            if len(rows := order[(on[order] == number) & self._timed[order]]):
                kernels = Kernels(
                    process=self._process,
                    device=device,
                    start_ns=start[rows] - self._origin,
                    end_ns=end[rows] - self._origin,
                    stream=stream[rows],
                    label=label[rows],
                    launch=launch[rows],
                    labels=tuple(self._found.kernel_labels),
                )
                yield kernels, np.minimum(queued[rows], kernels.start_ns)


def _queued(correlation: Column, link: Column, is_runtime: Mask, spans: Spans) -> Column:
    """Correlations rise with time, which also places a launch that the trace lacks."""
    rows = np.flatnonzero(is_runtime & (link != 0))
    rows = rows[np.argsort(link[rows], kind="stable")]
    latest = np.searchsorted(link[rows], correlation, "right") - 1
    queued = pick(spans.start_ns[rows], latest, -1)  # before the trace
    return np.where((correlation != 0) & bool(len(rows)), queued, np.iinfo(np.int64).max)


def _places(spans: Spans) -> Index:
    """A span without a stack of its own takes its parent's, or that of the Python frames around its start."""
    place = pick(spans.place, nearest(spans.parent, spans.place != NONE))
    if (spans.track % 2).any():
        for part in slices(len(place)):
            rows = part.start + np.flatnonzero((place[part] == NONE) & (spans.track[part] % 2 == 0))
            place[rows] = pick(place, spans.open_at(spans.track[rows] + 1, spans.start_ns[rows]))
    return place


def _find(wanted: Column, link: Column, among: Mask) -> Index:
    """The rows that have the wanted links; 0 is no link."""
    rows = np.flatnonzero(among & (link != 0)).astype(np.int32)
    if not len(rows) or not len(wanted):
        return np.full(len(wanted), NONE, np.int32)
    rows = rows[np.argsort(link[rows], kind="stable")]
    closest = rows[np.minimum(np.searchsorted(link[rows], wanted), len(rows) - 1)]
    return np.where(link[closest] == wanted, closest, np.int32(NONE))


def _events(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"


def _were(count: int) -> str:
    return "was" if count == 1 else "were"
