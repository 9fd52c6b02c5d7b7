"""Operators, steps and collectives over all the processes of a profile."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import structs

from proflens.model.activity import PHASES, Collective, Operator, Steps
from proflens.model.rows import Peak
from proflens.model.tables import Tables

_CURRENT = 0.99  # of the peak, that a killed process must have reached at its last split


def merged_operators(tables: Tables) -> list[Operator]:
    """The highest self time first."""
    groups = defaultdict(list)
    for row in tables.operators:
        groups[row.kind, row.name].append(row)
    figures = ("count", "time_ns", "self_ns", "gpu_time_ns", "self_gpu_time_ns")
    merged = [
        structs.replace(
            max(rows, key=lambda row: row.time_ns),
            **{name: _measured_sum(getattr(row, name) for row in rows) for name in figures},
        )
        for rows in groups.values()
    ]
    return sorted(merged, key=lambda row: (-row.self_ns, row.name))


def merged_steps(tables: Tables) -> Steps | None:
    if not tables.steps:
        return None
    return Steps(
        process=tables.steps[0].process,
        count=sum(steps.count for steps in tables.steps),
        time_ns=sum(steps.time_ns for steps in tables.steps),
        split={phase: sum(steps.split.get(phase, 0) for steps in tables.steps) for phase in PHASES},
        warmup=_measured_sum(steps.warmup for steps in tables.steps),
    )


def memory_split(tables: Tables, peak: Peak) -> tuple[dict[str, int] | None, dict[str, int] | None]:
    """The bytes of each use at the peak, and each use's own maximum."""
    for split in tables.memory_splits:
        if (split.process, split.device) == (peak.process, peak.device):
            other = max(peak.bytes - sum(split.at_peak.values()), 0)
            is_current = split.peak >= _CURRENT * peak.bytes
            return split.at_peak | {"other": other} if is_current else None, dict(split.maxima)
    return None, None


def uncounted(tables: Tables, peak: Peak) -> dict[str, int]:
    """The bytes of each use that are no part of the peak, though the program had them."""
    own = (split for split in tables.memory_splits if split.process == peak.process)
    return next((dict(split.uncounted or {}) for split in own if split.device == peak.device), {})


def collectives_by_rank(tables: Tables) -> list[tuple[int | None, Collective]]:
    """By rank, then the longest first."""
    ranks = {process.id: process.rank for process in tables.processes}
    groups = defaultdict(list)
    for row in tables.communication:
        groups[ranks[row.process], row.backend, row.name].append(row)
    merged = []
    for (rank, _, _), rows in groups.items():
        sizes = [row.bytes for row in rows]
        total = structs.replace(
            rows[0],
            count=sum(row.count for row in rows),
            bytes=None if None in sizes else _measured_sum(sizes),
            time_ns=_measured_sum(row.time_ns for row in rows),
        )
        merged.append((rank, total))
    return sorted(merged, key=lambda pair: (pair[0] or 0, -(pair[1].time_ns or 0)))


def _measured_sum(values: Iterable[int | None]) -> int | None:
    measured = [value for value in values if value is not None]
    return sum(measured) if measured else None
