"""Samples, single calls, operators and kernels on the tracks of their threads and streams."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from proflens.exporters.lanes import Slice, lanes_of
from proflens.exporters.names import Frame, frame_of, text
from proflens.exporters.sampled_slices import slices_by_thread
from proflens.exporters.totals import rests_on_samples
from proflens.model.nesting import Index
from proflens.model.streams import Column
from proflens.model.tables import Tables


class Track(NamedTuple):
    name: str
    slices: list[Slice]  # by start, callers first
    on_gpu: bool = False


def tracks_of(tables: Tables, process: int) -> Iterator[Track]:
    readers = _of_samples, _of_calls, _of_spans, _of_kernels
    for track in (track for read in readers for track in read(tables, process)):
        for number, lane in enumerate(lanes_of(track.slices)):
            name = f"{track.name} (overlapping {number})" if number else track.name
            yield Track(text(name), lane, track.on_gpu)


def _of_samples(tables: Tables, process: int) -> Iterator[Track]:
    """Not beside a timeline of traced functions, which says the same exactly."""
    has_events = any(events.process == process for events in tables.call_events)
    if has_events and process not in rests_on_samples(tables):
        return
    for samples in (samples for samples in tables.samples if samples.process == process):
        stacks = next(stacks for stacks in tables.stacks if stacks.process == process)
        for thread, slices in slices_by_thread(stacks, samples):
            yield Track(f"{thread} (sampled)", slices)


def _of_calls(tables: Tables, process: int) -> Iterator[Track]:
    streams = [events for events in tables.call_events if events.process == process]
    calls = (call for call in tables.calls if call.process == process) if streams else ()
    known = {call.id: (call.thread, frame_of(call)) for call in calls}
    threads = defaultdict(list)
    for events in streams:
        for id, start, time in _rows(events.call, events.start_ns, events.time_ns.clip(0)):
            if id in known:
                thread, frame = known[id]
                threads[thread].append(Slice(start, start + time, frame))
    return (Track(*thread) for thread in threads.items())


def _of_spans(tables: Tables, process: int) -> Iterator[Track]:
    launches = {row for found in tables.kernels if found.process == process for row in found.launch.tolist()}
    for spans in (spans for spans in tables.operator_spans if spans.process == process):
        frames = [Frame(text(name), kind) for kind, name in spans.labels]
        tracks = defaultdict(list)
        columns = spans.track, spans.label, spans.start_ns, spans.end_ns
        for row, (track, label, start, end) in enumerate(_rows(*columns)):
            tracks[track].append(Slice(start, end, frames[label], row if row in launches else None))
        for track, slices in tracks.items():
            yield Track(spans.tracks[track] + " (Python)" * (slices[0].frame.kind == "python"), slices)


def _of_kernels(tables: Tables, process: int) -> Iterator[Track]:
    for kernels in (kernels for kernels in tables.kernels if kernels.process == process):
        frames = [Frame(text(name), kind) for kind, name in kernels.labels]
        streams = defaultdict(list)
        columns = kernels.stream, kernels.label, kernels.start_ns, kernels.end_ns, kernels.launch
        for stream, label, start, end, launch in _rows(*columns):
            streams[stream].append(Slice(start, end, frames[label], launch if launch >= 0 else None))
        for stream in sorted(streams):
            yield Track(f"{kernels.device} stream {stream}", streams[stream], on_gpu=True)


def _rows(*columns: Column | Index) -> Iterator[tuple[int, ...]]:
    return zip(*(column.tolist() for column in columns), strict=True)
