"""The GPU allocator's own summary."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.memory.peaks import (
    device_order,
)
from proflens.model.rows import AllocatorStat
from proflens.model.tables import Tables
from proflens.views.parts import Column, Heading, Paragraph, Part, Row, Table
from proflens.wording import labels, units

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


def parts(tables: Tables) -> Iterator[Part]:
    by_allocator = defaultdict(list)
    for stat in tables.allocator_stats:
        by_allocator[stat.process, stat.device].append(stat)
    names = {(device.process, device.device): device.name for device in tables.devices}
    fullest: dict[str, int] = {}  # a job has many processes on each device name
    for process, device in sorted(by_allocator, key=lambda key: -max(s.peak or 0 for s in by_allocator[key])):
        fullest.setdefault(device, process)
    columns = [Column("Metric", "name")]
    columns += [Column(title, "figure") for title in ("Current", "Peak", "Total allocated", "Total freed")]
    for device in sorted(fullest, key=device_order):
        process = fullest[device]
        detail = labels.joined(
            names.get((process, device)), labels.process_name(tables, tables.process(process))
        )
        yield Heading(f"Allocator of {device} at the end", detail)
        yield Table(columns, [_stat_row(stat) for stat in by_allocator[process, device]]).measured()
    if len(by_allocator) > len(fullest):
        yield Paragraph("Each device shows its fullest process; `--rank N` shows another.", "faint")


def _stat_row(stat: AllocatorStat) -> Row:
    write = units.size if stat.name.endswith("_bytes") else units.count
    figures = (stat.current, stat.peak, stat.allocated, stat.freed)
    return Row([_STAT_NAMES.get(stat.name, stat.name), *(None if n is None else write(n) for n in figures)])
