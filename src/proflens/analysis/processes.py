"""Choosing among the processes of a profile."""

from typing import Any

from proflens.base.errors import ProflensError
from proflens.model.builder import TABLE_TYPES
from proflens.model.rows import Process
from proflens.model.tables import Tables


def only_rank(tables: Tables, rank: int) -> Tables:
    kept = {process.id for process in tables.processes if process.rank == rank}
    if not kept:
        ranks = sorted({process.rank for process in tables.processes if process.rank is not None})
        if not ranks and rank == 0:
            return tables  # a program on its own is a job of one rank
        listed = ", ".join(map(str, ranks if len(ranks) <= 8 else [*ranks[:3], "...", ranks[-1]]))
        raise ProflensError(
            f"the profile has no rank {rank}; it has {f'ranks {listed}' if ranks else 'no ranks'}"
        )

    def belongs(row: Any) -> bool:
        return (
            row.id in kept if isinstance(row, Process) else not hasattr(row, "process") or row.process in kept
        )

    return Tables(**{name: tuple(filter(belongs, getattr(tables, name))) for name in TABLE_TYPES})


def delays(tables: Tables) -> dict[int, int]:
    """By its id, how long after the first process each one started."""
    first = min((p.started_ns for p in tables.processes if p.started_ns is not None), default=0)
    return {p.id: 0 if p.started_ns is None else p.started_ns - first for p in tables.processes}
