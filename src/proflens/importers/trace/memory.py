"""The memory events of a trace, each with its operator, range and source line."""

from collections.abc import Iterator

import numpy as np

from proflens.importers.peaks import out_of_memory
from proflens.importers.trace.collector import Collector, Columns
from proflens.model.activity import OutOfMemory
from proflens.model.nesting import NONE, Index, nearest, or_absent, pick, slices
from proflens.model.spans import Spans
from proflens.model.streams import ABSENT, Column, MemoryEvents


def memory_events(
    found: Collector, origin: int, spans: Spans, call_of_span: Index
) -> Iterator[MemoryEvents | OutOfMemory]:
    if not found.memory:
        return
    owners, devices = _Owners(spans, call_of_span), list(found.devices)
    for (device, failed), columns in found.memory.items():
        events = _stream(devices[device], columns, origin, owners)
        if failed:
            yield from (out_of_memory(events, row, int(size)) for row, size in enumerate(events.bytes))
        else:
            yield events


class _Owners:
    """Finds what was running on a track at a time."""

    def __init__(self, spans: Spans, call_of_span: Index) -> None:
        self.spans, self._call = spans, call_of_span
        self.operators: dict[str, int] = {}
        is_operator = spans.of_kind("operator")
        # As in torch_tb_profiler, what a step or a collective allocates itself has no operator.
        self._operator = nearest(
            spans.parent, spans.of_kind("operator", "step", "collective") & ~spans.repeats
        )
        self._operator[~pick(is_operator, self._operator, False)] = NONE
        self._is_empty = spans.named(lambda name: name.startswith("aten::empty"))
        engine = spans.named(lambda name: name.startswith("autograd::engine::"))
        self._in_autograd = nearest(spans.parent, engine) != NONE
        others = spans.track[is_operator & ~self._in_autograd] if engine.any() else ()
        self._main_track = np.bincount(others, minlength=1).argmax()

    def at(self, track: Index, time: Column) -> tuple[Index, Index, Index, Index]:
        """The operator's span and name, the range and the place."""
        innermost, call, place = self._context(track, time)
        # On a GPU, autograd has threads of its own. They work for the range and line that wait in backward().
        rows = np.flatnonzero(pick(self._in_autograd, innermost, False))
        _, *waiting = self._context(np.full(len(rows), self._main_track, np.int32), time[rows])
        for own, theirs in zip((call, place), waiting, strict=True):
            own[rows] = np.where(own[rows] == NONE, theirs, own[rows])
        span = pick(self._operator, innermost)
        return span, self._names(span), call, place

    def _context(self, track: Index, time: Column) -> tuple[Index, Index, Index]:
        spans = self.spans
        innermost = spans.open_at(track, time)
        of_frames = pick(spans.place, spans.open_at(track + 1, time))
        place = np.where(of_frames != NONE, of_frames, pick(spans.place, innermost))
        return innermost, pick(self._call, innermost), place

    def _names(self, span: Index) -> Index:
        """`aten::empty` is PyTorch's malloc, and says little without its caller."""
        spans, owned, width = self.spans, span[span != NONE], len(self.spans.labels) + 1
        caller = np.where(self._is_empty[owned], pick(spans.label, spans.caller[owned]), NONE)
        keys, key_of = np.unique(
            spans.label[owned].astype(np.int64) * width + caller + 1, return_inverse=True
        )
        numbers = []
        for key in keys.tolist():
            name, outer = spans.labels[key // width][1], key % width - 1
            name = name if outer == NONE else f"{spans.labels[outer][1]} ({name})"
            numbers.append(self.operators.setdefault(name, len(self.operators)))
        operator = np.full_like(span, NONE)
        operator[span != NONE] = np.array(numbers, np.int32)[key_of]
        return operator


def _stream(device: str, columns: Columns, origin: int, owners: _Owners) -> MemoryEvents:
    order = np.argsort(columns.view("time"), kind="stable").astype(np.int32)
    time, track, address, size, allocated, reserved = (
        columns.take(name)[order] for name in ("time", "track", "address", "bytes", "allocated", "reserved")
    )
    del order
    time -= origin
    span, operator, call, place = (np.empty(len(time), np.int32) for _ in range(4))
    for part in slices(len(time)):
        span[part], operator[part], call[part], place[part] = owners.at(track[part], time[part])
    return MemoryEvents(
        process=owners.spans.process,
        device=device,
        time_ns=time,
        address=address,
        bytes=size,
        allocated=_totals(size, allocated),
        reserved=_carried_forward(reserved),
        call=or_absent(call),
        place=or_absent(place),
        places=owners.spans.places,
        span=span,
        operator=operator,
        operators=tuple(owners.operators),
        relative=bool((allocated == ABSENT).all()),
    )


def _totals(size: Column, given: Column) -> Column:
    """The given totals; a missing one follows from the closest before it, else from the running sum."""
    known = given != ABSENT
    if known.all():
        return given
    running = np.cumsum(size)
    if not known.any():
        return running
    offset = _carried_forward(np.where(known, given - running, ABSENT))
    return running + np.where(offset == ABSENT, offset[known.argmax()], offset)


def _carried_forward(values: Column) -> Column:
    known = values != ABSENT
    if known.all() or not known.any():
        return values
    return values[np.maximum.accumulate(np.where(known, np.arange(len(values)), 0))]
