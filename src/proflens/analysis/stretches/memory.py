"""The memory curves of a stretch, and their peaks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import structs

from proflens.analysis.stretches.events import only, span_rows
from proflens.analysis.stretches.window import Window
from proflens.model.nesting import Mask, pick
from proflens.model.resident import ResidentHolders, ResidentLevels
from proflens.model.rows import Peak
from proflens.model.streams import ABSENT, Column, MemoryBuckets, MemoryEvents
from proflens.model.tables import Tables


def widest_bucket(own: Tables) -> int:
    widths = [int((levels.end_ns - levels.start_ns).max(initial=0)) for levels in own.resident_levels]
    return max([*widths, *(buckets.width_ns for buckets in own.memory_buckets)], default=0)


def _held_or_changed(window: Window, start_ns: Column, end_ns: Column) -> tuple[Mask, Mask]:
    """A curve has buckets only where it changed. The last one before the stretch says how that begins."""
    inside = window.takes(start_ns, end_ns)
    before = np.flatnonzero(~inside & (start_ns < window.start_ns))[-1:]
    begins_unchanged = not inside.any() or start_ns[inside][0] > window.start_ns
    return np.isin(np.arange(len(inside)), before) & begins_unchanged, inside


def rows(own: Tables, window: Window) -> Iterator[Any]:
    yield from _resident(own, window)
    peaks: dict[str, Peak] = {}
    for whole in own.memory_events:
        inside = window.touches(whole.time_ns, whole.time_ns)
        inside[: whole.inherited] = False
        call = whole.call if own.call_events else np.full(len(inside), ABSENT)
        span = pick(span_rows(own, window), whole.span) if len(whole.span) else whole.span
        events = only(whole, inside, time_ns=window.shifted(whole.time_ns), inherited=0, call=call, span=span)
        if inside.any():
            yield events
            peaks[events.device] = _peak_of_events(events)
    for found in own.memory_buckets:
        held, inside = _held_or_changed(window, found.start_ns, found.start_ns + found.width_ns)
        flat = {name: np.where(held, found.last, getattr(found, name)) for name in ("low", "high")}
        buckets = only(found, held | inside, start_ns=window.shifted(found.start_ns), **flat)
        if len(buckets.high):
            yield buckets
            peaks.setdefault(buckets.device, _peak_of_buckets(buckets))
    for peak in own.peaks:
        if _is_inside(peak.at_ns, window):
            peaks[peak.device] = structs.replace(peak, at_ns=(peak.at_ns or 0) - window.start_ns)
            yield from (block for block in own.blocks if block.device == peak.device)
    yield from peaks.values()
    for failure in (row for row in own.out_of_memory if _is_inside(row.at_ns, window)):
        yield structs.replace(failure, at_ns=(failure.at_ns or 0) - window.start_ns)


def _resident(own: Tables, window: Window) -> Iterator[ResidentLevels | ResidentHolders]:
    """A bucket knows the moment of its high. The last one before the stretch gives the level at its start."""
    for whole, holders in zip(own.resident_levels, own.resident_holders, strict=True):
        inside = (window.start_ns < whole.at_ns) & (whole.at_ns <= window.end_ns)
        held = np.isin(np.arange(len(inside)), np.flatnonzero(whole.at_ns <= window.start_ns)[-1:])
        columns = {name: np.where(held, whole.last, getattr(whole, name)) for name in ("low", "high")}
        columns |= {name: window.shifted(getattr(whole, name)) for name in ("start_ns", "end_ns", "at_ns")}
        columns["shared"] = np.minimum(whole.shared, columns["high"])
        columns["stack"] = np.where(held, ABSENT, whole.stack)
        yield only(whole, held | inside, **columns)
        still_holds = held & (whole.high == whole.last)
        moments = np.isin(holders.at_ns, whole.at_ns[inside | still_holds])
        yield only(holders, moments, at_ns=window.shifted(holders.at_ns))


def _is_inside(at_ns: int | None, window: Window) -> bool:
    return at_ns is not None and window.start_ns <= at_ns <= window.end_ns


def _peak_of_buckets(buckets: MemoryBuckets) -> Peak:
    row = int(buckets.high.argmax())
    return _peak(buckets, int(buckets.high[row]), int(buckets.start_ns[row]))


def _peak_of_events(events: MemoryEvents) -> Peak:
    row = int(events.allocated.argmax())
    file, line = (None, None) if events.place[row] == ABSENT else events.places[events.place[row]]
    peak = _peak(events, int(events.allocated[row]), int(events.time_ns[row]))
    return structs.replace(peak, file=file, line=line, relative=events.relative)


def _peak(curve: MemoryBuckets | MemoryEvents, size: int, at_ns: int) -> Peak:
    reserved = int(curve.reserved.max())
    return Peak(
        process=curve.process,
        device=curve.device,
        bytes=size,
        reserved_peak=reserved if reserved > 0 else None,
        at_ns=at_ns,
    )
