"""The single calls, operators and kernels of a stretch. One that crosses an edge is cut there."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from proflens.analysis.stretches.window import Window
from proflens.model.nesting import NONE, Index, Mask, pick
from proflens.model.rows import Call
from proflens.model.streams import CallEvents, Stream
from proflens.model.tables import Tables

_Stream = TypeVar("_Stream", bound=Stream)


def only(stream: _Stream, rows: Mask, **changed: Any) -> _Stream:
    """Those rows of each column. `changed` are whole columns, or other fields."""
    fields = {field.name: getattr(stream, field.name) for field in dataclasses.fields(stream)} | changed
    is_column = {
        name for name, value in fields.items() if isinstance(value, np.ndarray) and len(value) == len(rows)
    }
    return type(stream)(
        **{name: value[rows] if name in is_column else value for name, value in fields.items()}
    )


def rows(own: Tables, window: Window) -> Iterator[Any]:
    for whole in own.call_events:
        start_ns, end_ns = whole.start_ns, whole.start_ns + whole.time_ns
        times = {
            "start_ns": window.shifted(start_ns),
            "time_ns": window.shifted(end_ns) - window.shifted(start_ns),
        }
        events = only(whole, window.touches(start_ns, end_ns), **times)
        yield events
        yield from _calls(own, events)
    new_row = span_rows(own, window)
    for spans in own.operator_spans:
        times = {"start_ns": window.shifted(spans.start_ns), "end_ns": window.shifted(spans.end_ns)}
        yield only(spans, new_row != NONE, parent=pick(new_row, spans.parent), **times)
    for kernels in own.kernels:
        times = {"start_ns": window.shifted(kernels.start_ns), "end_ns": window.shifted(kernels.end_ns)}
        inside = window.touches(kernels.start_ns, kernels.end_ns)
        yield only(kernels, inside, launch=pick(new_row, kernels.launch), **times)


def span_rows(own: Tables, window: Window) -> Index:
    """For each span, its row in the stretch, or NONE."""
    if not own.operator_spans:
        return np.empty(0, np.int32)
    (spans,) = own.operator_spans
    inside = window.touches(spans.start_ns, spans.end_ns)
    return np.where(inside, np.cumsum(inside) - 1, NONE).astype(np.int32)


def _calls(own: Tables, events: CallEvents) -> Iterator[Call]:
    counts: Counter[int] = Counter(events.call[events.resumed == 0].tolist())
    times: Counter[int | None] = Counter()
    for id, time_ns in zip(events.call.tolist(), events.time_ns.tolist(), strict=True):
        times[id] += time_ns
    in_callees: Counter[int | None] = Counter()
    for call in reversed(own.calls):
        if call.id in times or call.id in in_callees:
            in_callees[call.parent] += times[call.id]
    for call in (call for call in own.calls if call.id in times or call.id in in_callees):
        kept = (
            "process",
            "id",
            "parent",
            "thread",
            "kind",
            "name",
            "file",
            "line",
            "library",
            "flat",
            "timeline",
        )
        time_ns = times.get(call.id)
        yield Call(
            **{name: getattr(call, name) for name in kept},
            count=counts[call.id],
            time_ns=time_ns,
            self_ns=None if time_ns is None else max(time_ns - in_callees[call.id], 0),
        )
