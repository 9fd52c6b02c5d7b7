"""Memory over time, what was alive at the peak, and who allocated most."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from proflens.analysis.memory.allocations import Window, operator_memory
from proflens.analysis.memory.curves import (
    Curve,
    curve_of,
    devices_with_curves,
    leading_curves,
    notable,
    resident_curve,
    thinned,
)
from proflens.analysis.memory.job import Steps
from proflens.analysis.memory.peaks import peak_of
from proflens.analysis.memory.resident import histories_of
from proflens.model.streams import ABSENT
from proflens.model.tables import Tables
from proflens.views import overview
from proflens.views.memory import allocator, chart, failures, peaks, resident
from proflens.views.parts import Column, Drawing, Heading, Paragraph, Part, Row, Table
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels, units

_STRETCHES = 4096  # many to a column of any terminal
_HOLDERS = 12
_ALLOCATORS = 10
_DEVICES = 3  # in detail; a large job has many


def why_no_memory(tables: Tables) -> str:
    origins = {process.origin for process in tables.processes}
    if origins == {"snapshot"}:
        return "This snapshot has no segments and no history: no CUDA memory was in use when it was taken."
    if "trace" in origins:
        return (
            "This trace has no memory events. Record it with torch.profiler.profile(profile_memory=True). "
            "If that was set: ProfilerActivity.CPU must be among the activities, tensors must be allocated "
            "in an active step of the schedule and on a profiled thread, and a cut file may have lost them."
        )
    return 'Memory was not measured. Use `proflens run --measure memory`, or `proflens.record("memory")`.'


def parts(tables: Tables) -> Iterator[Part]:
    return overview.around(tables, body(tables))


def body(tables: Tables) -> Iterator[Part]:
    yield from failures.parts(tables)
    yield from resident.parts(tables)
    curves = leading_curves(tables)
    curves.sort(key=lambda curve: -int(curve.allocated.max()))
    for curve in curves:
        yield from device_parts(tables, curve, in_detail=curve in notable(curves)[:_DEVICES])
    if len(devices_with_curves(tables)) > len(curves):
        yield Paragraph("Each device shows its fullest process; `--rank N` shows another.", "faint")
    if not curves and not tables.resident_levels:
        yield from list(peaks.peak_parts(tables)) or (Heading("No memory"), Paragraph(why_no_memory(tables)))
    yield from peaks.split_parts(tables)
    yield from allocator.parts(tables)


def records(tables: Tables) -> list[Record]:
    """Every point of every curve."""
    keys = dict.fromkeys(
        [*devices_with_curves(tables), *((process, "cpu") for process in histories_of(tables))]
    )
    return [point for key in keys for point in _points(tables, *key)]


def _points(tables: Tables, process: int, device: str) -> Iterator[Record]:
    """RAM has a point wherever the requested or the resident bytes change."""
    history = histories_of(tables).get(process) if device == "cpu" else None
    curve, held = curve_of(tables, process, device), history and resident_curve(history.levels)
    times = curve.time_ns if curve else np.empty(0, np.int64)
    rows = np.arange(len(times))
    if held:
        more = np.setdiff1d(held.time_ns, times)
        order = np.argsort(np.r_[times, more], kind="stable")
        rows = np.r_[rows, (np.searchsorted(times, more) - 1).clip(0)][order]
        times = np.r_[times, more][order]
    nothing = [None] * len(times)
    live, reserved = (
        (curve.allocated[rows].tolist(), curve.reserved[rows].tolist()) if curve else (nothing,) * 2
    )
    levels = Steps(held.time_ns, held.allocated).at(times).tolist() if held else nothing
    for at_ns, *sizes in zip(times.tolist(), live, reserved, levels, strict=True):
        yield {
            "pid": tables.process(process).pid,
            "rank": tables.process(process).rank,
            "device": device,
            "at_ns": at_ns,
            "live": sizes[0],
            "reserved": None if sizes[1] == ABSENT else sizes[1],
            "relative": bool(curve and curve.relative),
            "bucket_ns": curve.bucket_ns if curve else None,
            "resident": sizes[2],
        }


def caveat(curve: Curve) -> str | None:
    if curve.relative:
        return "relative to the start of the trace"
    if curve.bucket_ns:
        return f"in buckets of {units.duration(curve.bucket_ns)}"
    return None


def device_parts(tables: Tables, curve: Curve, in_detail: bool) -> Iterator[Part]:
    sources, peak = Sources(tables), peak_of(tables, curve.process, curve.device)
    yield peaks.peak_heading(tables, sources, peak) if peak else Heading(labels.memory_name(curve.device))
    if not in_detail:
        return
    if len(curve.time_ns) > 1:
        yield Drawing(partial(chart.draw, thinned(curve, _STRETCHES)))
    if note := caveat(curve):
        yield Paragraph(f"The curve is {note}.", "faint")
    row = curve.allocated.argmax()
    allocated, reserved = int(curve.allocated[row]), int(curve.reserved[row])
    if reserved > 0 and reserved >= allocated:
        unused = f"{units.size(reserved - allocated)} ({units.share(1 - allocated / reserved)})"
        yield Paragraph(f"At the peak {units.size(reserved)} was reserved, of which {unused} was not in use.")
    if peak and (holders := list(peaks.holder_parts(tables, sources, peak, _HOLDERS))):
        yield Heading("Alive at the peak", level=2)
        yield from holders
    yield from _allocators(tables, curve)


def _allocators(tables: Tables, curve: Curve) -> Iterator[Part]:
    for events in tables.memory_events:
        if (events.process, events.device) != (curve.process, curve.device):
            continue
        found = [row for row in operator_memory(tables, events, Window()) if row.self_allocated]
        found.sort(key=lambda row: -row.self_allocated)
        if found:
            yield Heading("Allocated most", "without callees", level=2)
            columns = [Column("Allocated", "size"), Column("Net", "change"), Column("Blocks", "count")]
            columns += [
                Column("Calls", "count"),
                Column("Operator" if len(events.operator) else "Call", "name"),
            ]
            rows = [
                Row([r.self_allocated, r.self_net, r.self_blocks, r.calls, r.name])
                for r in found[:_ALLOCATORS]
            ]
            yield Table(columns, rows).measured()
