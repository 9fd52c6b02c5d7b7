"""The peak of each device with the blocks alive at it, and the GPU allocator's own summary."""

import re
from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.hotspots import blocks_at, device_order, notable_peaks, rise_at
from proflens.analysis.processes import ROLES, role_of
from proflens.model.rows import AllocatorStat, Peak
from proflens.model.tables import Tables
from proflens.views import labels, units
from proflens.views.columns import fraction
from proflens.views.parts import Code, Column, Heading, Paragraph, Part, Row, Table

_PLACES = 8  # that hold blocks at a peak
_POSITION = re.compile(r"\[\d+\]")  # the items of one list share a row
_SMALL_BYTES = 16 * 2**20  # a worker's peak below this gets only a line
_DETAILED_GPUS = 2  # the others of a large job get a line each

_STAT_NAMES = {
    "allocated_bytes": "Allocated memory",
    "active_bytes": "Active memory",
    "requested_bytes": "Requested memory",
    "reserved_bytes": "GPU reserved memory",
    "inactive_split_bytes": "Non-releasable memory",
    "allocation": "Allocations",
    "active": "Active allocs",
    "segment": "GPU reserved segments",
    "inactive_split": "Non-releasable allocs",
    "oversize_allocations": "Oversize allocations",
    "oversize_segments": "Oversize GPU segments",
    "num_ooms": "CUDA OOMs",
    "num_alloc_retries": "cudaMalloc retries",
}


def peak_parts(tables: Tables) -> Iterator[Part]:
    sources, roles = labels.Sources(tables), role_of(tables)
    for role in ROLES:
        peaks = notable_peaks(peak for peak in tables.peaks if roles[peak.process] == role)
        gpus = sorted((peak for peak in peaks if peak.device != "cpu"), key=lambda peak: -peak.bytes)
        for peak in peaks:
            yield peak_heading(tables, sources, peak)
            matters = role == "main" or (role == "worker" and peak.bytes >= _SMALL_BYTES)
            if matters and peak not in gpus[_DETAILED_GPUS:]:
                if text := sources.line(peak.file, peak.line):
                    yield Table([Column("", "code")], [Row([Code([text.strip()], 0)], "strong")])
                if (rise := rise_at(tables, peak)) is not None and rise < peak.bytes / 100:
                    yield Paragraph(f"This line adds at most {units.size(rise)}; the rest was already alive.")
                yield from holder_parts(tables, sources, peak)


def peak_heading(tables: Tables, sources: labels.Sources, peak: Peak) -> Heading:
    process = next(process for process in tables.processes if process.id == peak.process)
    device = next((d for d in tables.devices if (d.process, d.device) == (peak.process, peak.device)), None)
    where = " above its start" if peak.relative else ""
    where += f" in {sources.place(peak.file, peak.line)}" if peak.file else ""
    detail = labels.joined(
        peak.operator,
        labels.process_name(tables, process),
        None if peak.at_ns is None else f"after {units.duration(peak.at_ns)}",
        None if peak.reserved_peak is None else f"{units.size(peak.reserved_peak)} reserved",
        f"of {units.size(device.capacity)}" if device and device.capacity else None,
    )
    return Heading(f"{labels.memory_name(peak.device)} peaks at {units.size(peak.bytes)}{where}", detail)


def holder_parts(tables: Tables, sources: labels.Sources, peak: Peak, limit: int = _PLACES) -> Iterator[Part]:
    by_place = defaultdict(list)
    for block in blocks_at(tables, peak):
        name = block.name and _POSITION.sub("[*]", block.name)
        by_place[block.file, block.line, name, block.expression, block.operator, block.range].append(block)
    largest = sorted(by_place.values(), key=lambda group: -sum(block.bytes for block in group))
    rows: list[Row] = []
    for group in largest[:limit]:
        first, size = group[0], sum(block.bytes for block in group)
        if rows and size < peak.bytes / 100:
            break
        text = first.expression or sources.line(first.file, first.line)
        shapes = {(block.dtype, block.shape) for block in group}
        shape = f"[{','.join(map(str, first.shape))}]" if first.shape and len(shapes) == 1 else None
        name = first.name and (_POSITION.sub("[*]", first.name) if group[1:] else first.name)
        what = " ".join(word for word in (name, shape and first.dtype, shape) if word)
        place = sources.place(first.file, first.line)
        cells = [size, fraction(size, peak.bytes), len(group), what or first.operator, first.range, place]
        rows.append(Row([*cells, Code([text.strip()], 0) if text else None], "plain"))
    if rows:
        columns = [
            Column("Alive", "size"),
            Column("Share", "share", spare=2),
            Column("Blocks", "count", spare=1),
        ]
        columns += [
            Column("What", "name"),
            Column("Range", "name", spare=1),
            Column("Allocated in", "place"),
            Column("Source", "code", clip=True),
        ]
        yield Table(columns, rows).measured()
    if peak.earlier:
        share = units.share(peak.earlier / max(peak.bytes, peak.earlier))
        yield Paragraph(f"{units.size(peak.earlier)} ({share}) was allocated before the trace began.")


def allocator_parts(tables: Tables) -> Iterator[Part]:
    by_allocator = defaultdict(list)
    for stat in tables.allocator_stats:
        by_allocator[stat.process, stat.device].append(stat)
    processes = {process.id: process for process in tables.processes}
    names = {(device.process, device.device): device.name for device in tables.devices}
    fullest: dict[str, int] = {}  # a job has many processes on each device name
    for process, device in sorted(by_allocator, key=lambda key: -max(s.peak or 0 for s in by_allocator[key])):
        fullest.setdefault(device, process)
    columns = [Column("Metric", "name")]
    columns += [Column(title, "figure") for title in ("Current", "Peak", "Total allocated", "Total freed")]
    for device in sorted(fullest, key=device_order):
        process = fullest[device]
        detail = labels.joined(names.get((process, device)), labels.process_name(tables, processes[process]))
        yield Heading(f"Allocator of {device} at the end", detail)
        yield Table(columns, [_stat_row(stat) for stat in by_allocator[process, device]]).measured()
    if len(by_allocator) > len(fullest):
        yield Paragraph("Each device shows its fullest process; `--rank N` shows another.", "faint")


def _stat_row(stat: AllocatorStat) -> Row:
    write = units.size if stat.name.endswith("_bytes") else units.count
    figures = (stat.current, stat.peak, stat.allocated, stat.freed)
    return Row([_STAT_NAMES.get(stat.name, stat.name), *(None if n is None else write(n) for n in figures)])
