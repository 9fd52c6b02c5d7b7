"""Operators, steps and collectives over all the processes of a profile."""

from collections import defaultdict

from msgspec import structs

from proflens.model.activity import Collective, GpuIdle, Operator
from proflens.model.figures import total
from proflens.model.tables import Tables


def merged_operators(tables: Tables) -> list[Operator]:
    """The highest self time first."""
    groups = defaultdict(list)
    for row in tables.operators:
        groups[row.kind, row.name].append(row)
    figures: tuple[str, ...] = ("count", "time_ns", "self_ns", "gpu_time_ns", "self_gpu_time_ns")
    figures += ("timed_count", "backward_self_ns", "bytes")
    merged = [
        structs.replace(
            max(rows, key=lambda row: row.time_ns),
            **{name: total(getattr(row, name) for row in rows) for name in figures},
        )
        for rows in groups.values()
    ]
    return sorted(merged, key=lambda row: (-row.self_ns, row.name))


def collectives_by_rank(tables: Tables) -> list[tuple[int | None, Collective]]:
    """By rank, then the longest first."""
    ranks = {process.id: process.rank for process in tables.processes}
    groups = defaultdict(list)
    for row in tables.communication:
        groups[ranks[row.process], row.backend, row.name].append(row)
    merged = []
    for (rank, _, _), rows in groups.items():
        sizes = [row.bytes for row in rows]
        summed = structs.replace(
            rows[0],
            count=sum(row.count for row in rows),
            bytes=None if None in sizes else total(sizes),
            time_ns=total(row.time_ns for row in rows),
        )
        merged.append((rank, summed))
    return sorted(merged, key=lambda pair: (pair[0] or 0, -(pair[1].time_ns or 0)))


def worst_idle(tables: Tables) -> list[GpuIdle]:
    """For each cause, the GPU that it stops most; the largest share first."""
    worst: dict[str, GpuIdle] = {}
    for row in sorted(tables.gpu_idle, key=lambda row: -row.share):
        worst.setdefault(row.cause, row)
    return list(worst.values())
