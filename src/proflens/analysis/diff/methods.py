"""How the runs were measured: that decides what can be compared, and how finely."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from proflens.analysis.diff.peak_parts import in_small_blocks
from proflens.analysis.time.stacks import is_sampled
from proflens.model.samples import ARENA_BYTES
from proflens.model.tables import Tables

_THREAD_BYTES = 64 * 1024  # when sampled, each thread may hold back this much of its small blocks
_SPARE_BYTES = 2 * ARENA_BYTES  # the arena that is being filled, and the empty one that Python keeps
_DEVIATIONS = 2.5


class Methods(NamedTuple):
    sampled: bool  # some run was sampled
    mixed: bool  # and some other was not
    period_ns: float  # the longest mean time between two samples
    total_step_bytes: int  # by how much a total of RAM can differ for the same requests
    arena_bytes: int  # roughly, the most that a run allocated as arenas

    def are_alike(self, quantity: str) -> bool:
        """Tracing slows a program, and sampling does not see small objects come and go."""
        name, _, device = quantity.partition(":")
        return (
            not self.mixed or name in ("peak", "gpu_time", "count") or (name == "allocated" and bool(device))
        )

    def time_error(self, before: Sequence[int], after: Sequence[int]) -> float:
        """Of the difference of the means. Samples fall like a Poisson process, and none is not no time."""
        period = self.period_ns
        variance = sum(period * (sum(side) + period) / len(side) ** 2 for side in (before, after))
        return _DEVIATIONS * math.sqrt(variance)

    def bytes_error(self, size: int) -> float:
        """Of one row's RAM. A whole step is charged to whichever line happens to complete it."""
        variance = ARENA_BYTES * min(size, self.arena_bytes) + _THREAD_BYTES * size
        return _SPARE_BYTES + _DEVIATIONS * math.sqrt(variance) if self.sampled else 0


def methods_of(runs: Sequence[Tables]) -> Methods:
    sampled = list(filter(is_sampled, runs))
    periods = (p.wall_ns / p.samples for run in sampled for p in run.processes if p.wall_ns and p.samples)
    return Methods(
        sampled=bool(sampled),
        mixed=0 < len(sampled) < len(runs),
        period_ns=max(periods, default=0),
        total_step_bytes=max(map(_step_bytes, sampled), default=0),
        arena_bytes=max(map(_arena_bytes, sampled), default=0),
    )


def _step_bytes(run: Tables) -> int:
    threads = max((int((stacks.parent < 0).sum()) for stacks in run.stacks), default=1)
    return _SPARE_BYTES + threads * _THREAD_BYTES


def _arena_bytes(run: Tables) -> int:
    """Beyond the spare ones, which every figure allows for."""
    refills = sum(process.arena_refills for process in run.processes)
    return (refills + 1) * max(in_small_blocks(run) - _SPARE_BYTES, 0) + refills * ARENA_BYTES
