"""Memory curves, with the ranges beside them and the lifetimes of their blocks."""

from collections.abc import Iterator

import numpy as np

from proflens.analysis.memory.allocations import owner_names
from proflens.analysis.memory.curves import (
    Curve,
    curve_of,
    devices_with_curves,
    leading_curves,
    resident_curve,
    thinned,
)
from proflens.analysis.memory.peaks import peak_of
from proflens.analysis.memory.resident import histories_of, resident_peak
from proflens.analysis.processes import delays
from proflens.model.lifetimes import lifetimes
from proflens.model.nesting import NONE, pick
from proflens.model.streams import ABSENT, Column, MemoryEvents
from proflens.model.tables import Tables
from proflens.reporters.html import parts
from proflens.views import memory
from proflens.views.memory import resident
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels, units

_CURVES = 16
# The first curve gets this many, and the others share as many again.
_POINTS = 60_000
_BLOCKS = 30_000
_RANGES = 2_000
_HOLDERS = 12


def curves(tables: Tables) -> list[Record]:
    """Each device's fullest process, the highest first; then other processes, while there is room."""
    leading = sorted(leading_curves(tables), key=lambda curve: -int(curve.allocated.max()))
    heights = {(peak.process, peak.device): peak.bytes for peak in tables.peaks}
    taken = {(curve.process, curve.device) for curve in leading}
    others = sorted(
        (key for key in devices_with_curves(tables) if key not in taken), key=lambda key: -heights.get(key, 0)
    )
    more = (curve_of(tables, *key) for key in others[: max(_CURVES - len(leading), 0)])
    chosen = [*leading, *(curve for curve in more if curve)]
    peaks = (moment for moment in resident.leading_peaks(tables) if resident.matters(tables, moment))
    held = [resident_curve(histories_of(tables)[moment.process].levels) for moment in peaks]
    chosen = [*chosen, *held] if tables.memory_events else [*held, *chosen]  # a timeline's blocks lead
    sources = Sources(tables)
    return [_curve(tables, sources, curve, len(chosen) - 1 if n else 1) for n, curve in enumerate(chosen)]


def _curve(tables: Tables, sources: Sources, whole: Curve, sharing: int) -> Record:
    curve = thinned(whole, _POINTS // 4 // sharing)
    process = tables.process(curve.process)
    key = curve.process, curve.device
    events = next((e for e in tables.memory_events if (e.process, e.device) == key and len(e.bytes)), None)
    name = labels.device_name(curve.device)
    if curve.device == "cpu" and curve.process in histories_of(tables) and not curve.resident:
        name = "Requested RAM"
    end_ns = max(process.wall_ns or 0, int(curve.time_ns[-1]), 1000)
    failures = (failure for failure in tables.out_of_memory if (failure.process, failure.device) == key)
    return {
        "name": labels.joined(name, labels.process_name(tables, process)),
        "ramOf": process.id if curve.device == "cpu" else None,
        "device": curve.device,
        "rank": process.rank,
        "role": process.role,
        "delayNs": delays(tables)[process.id],
        "endNs": end_ns,
        "timeNs": _steps(curve.time_ns),
        "allocated": _steps(curve.allocated),
        "reserved": _steps(curve.reserved.clip(-1)) if curve.has_reserved else None,
        "relative": curve.relative,
        "thinned": curve is not whole,
        "peak": _peak(tables, sources, whole),
        "failuresNs": [failure.at_ns for failure in failures if failure.at_ns is not None],
        "ranges": _ranges(tables, curve.process, _RANGES // sharing),
        "blocks": _blocks(tables, sources, events, end_ns, _BLOCKS // sharing)
        if events and not curve.resident
        else None,
        "residency": _residency(tables, sources, curve.process) if curve.resident else None,
        "noBlocks": _why_no_blocks(tables, whole),
        "parts": parts.encoded(
            resident.process_parts(tables, curve.process)
            if curve.resident
            else memory.device_parts(tables, whole, in_detail=True)
        ),
    }


def _steps(column: Column) -> Column:
    """Differences compress far better than levels."""
    return np.diff(column, prepend=0)


def _peak(tables: Tables, sources: Sources, curve: Curve) -> Record:
    row = curve.allocated.argmax()
    peak = peak_of(tables, curve.process, curve.device)
    size = peak.bytes if peak else int(curve.allocated[row])
    where = peak and (sources.place(peak.file, peak.line) or peak.operator or peak.range)
    at_ns = int(curve.time_ns[row])
    if curve.resident:
        moment = resident_peak(tables, curve.process)
        at_ns, size, where = moment.at_ns, moment.bytes, sources.place(*moment.place)
    return {"atNs": at_ns, "bytes": size, "size": units.size(size), "where": where}


def _residency(tables: Tables, sources: Sources, process: int) -> Record:
    """Who held the highest level of each bucket."""
    history = histories_of(tables)[process]
    moments = (history.moment(row) for row in range(len(history.levels.high)))
    return {
        "startNs": history.levels.start_ns,
        "atNs": history.levels.at_ns,
        "bytes": history.levels.high,
        "holders": [parts.encoded(resident.holder_parts(sources, moment, _HOLDERS)) for moment in moments],
        "layers": [{"name": layer.label, "bytes": layer.bytes} for layer in resident.layers(tables, process)],
    }


def _why_no_blocks(tables: Tables, curve: Curve) -> str:
    origin = tables.process(curve.process).origin
    if curve.device == "cpu" and curve.process in histories_of(tables):
        return "The curve of resident RAM shows what was alive at any moment."
    if origin == "recording":
        return "To see what was alive at any moment, record with `--timeline`."
    return f"This {origin} does not pair allocations with frees, so what was alive at a moment is not known."


def _ranges(tables: Tables, process: int, limit: int) -> list[tuple[int, int, str]]:
    """The longest, as start, length and name. The user's functions stand in where there are no ranges."""
    found = list(_traced_ranges(tables, process, limit))
    for kind in ("range", "function"):
        found = found or list(_recorded_calls(tables, process, kind, limit))
    longest = sorted(found, key=lambda span: -span[1])[:limit]
    return sorted(longest, key=lambda span: (span[0], -span[1]))


def _traced_ranges(tables: Tables, process: int, limit: int) -> Iterator[tuple[int, int, str]]:
    for spans in tables.operator_spans:
        if spans.process == process:
            time_ns = spans.end_ns - spans.start_ns
            for row in _largest(time_ns, np.flatnonzero(spans.of_kind("range", "step")), limit).tolist():
                yield int(spans.start_ns[row]), int(time_ns[row]), spans.name(row)


def _recorded_calls(tables: Tables, process: int, kind: str, limit: int) -> Iterator[tuple[int, int, str]]:
    if not tables.call_events:
        return
    calls = (call for call in tables.calls if call.process == process and call.kind == kind)
    names = {
        call.id: labels.call_name(call)
        for call in calls
        if kind == "range" or not (call.library or call.name == "<module>")
    }
    for events in tables.call_events:
        if events.process == process:
            for row in _largest(events.time_ns, np.flatnonzero(np.isin(events.call, list(names))), limit):
                yield int(events.start_ns[row]), int(events.time_ns[row]), names[int(events.call[row])]


def _largest(values: Column, rows: Column, limit: int) -> Column:
    return np.sort(rows[np.argsort(-values[rows], kind="stable")[:limit]])


def _blocks(tables: Tables, sources: Sources, events: MemoryEvents, end_ns: int, limit: int) -> Record | None:
    allocation, release, lost_at = lifetimes(events)
    if not len(allocation):
        return None
    sizes = np.abs(events.bytes[np.where(allocation == NONE, release, allocation)])
    kept = _largest(sizes, np.arange(len(sizes)), limit)
    kept = kept[np.argsort(allocation[kept], kind="stable")]
    rows = allocation[kept]
    start_ns = np.where(rows == NONE, min(int(events.time_ns[0]), 0), events.time_ns[rows])
    until_ns = np.r_[events.time_ns, end_ns + 1][np.where(release == NONE, lost_at, release)[kept]]

    holders: dict[tuple[str | None, int], int] = {}
    places = pick(events.place, rows, ABSENT).tolist()
    names = owner_names(tables, events, rows)
    holder = [holders.setdefault(key, len(holders)) for key in zip(names, places, strict=True)]

    def described(name: str | None, place: int) -> tuple[str, str, str]:
        file, line = events.places[place] if place >= 0 else (None, None)
        return name or "", sources.place(file, line) or "", (sources.line(file, line) or "").strip()

    return {
        "bytes": sizes[kept],
        "startNs": _steps(start_ns),
        "lifeNs": until_ns - start_ns,
        "holder": np.array(holder),
        "holders": [described(*key) for key in holders],
        "total": len(sizes),
    }
