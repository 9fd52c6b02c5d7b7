"""What all processes of one host held at once. A page that several of them map counts once.

Each process counts at its highest in each 1/128 of its run or less, so brief peaks that only come close add
up.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proflens.analysis.caching import once_per_profile
from proflens.model.resident import ResidentLevels
from proflens.model.rows import Process
from proflens.model.streams import Column
from proflens.model.tables import Tables

_SHARERS = 4  # whose shared memory is tried as the floor of all


class Steps(NamedTuple):
    """Each level holds until the next time. Before the first it is 0."""

    time_ns: Column
    level: Column

    def at(self, times: Column) -> Column:
        found: Column = np.r_[0, self.level][np.searchsorted(self.time_ns, times, "right")]
        return found


class Member(NamedTuple):
    """Times count from the start of the host's first process."""

    process: Process
    start_ns: int
    own: Steps  # private pages, without those that it still has in common with the process that forked it
    shared: Steps
    own_shared: Steps


class Job(NamedTuple):
    members: list[Member]
    total: Steps
    peak: int
    at_ns: int
    limit: int | None  # of their cgroup

    def at_peak(self) -> list[tuple[Member, int]]:
        """Those that were alive then, with their own bytes; the largest first."""
        sizes = ((member, int(member.own.at(np.array([self.at_ns]))[0])) for member in self.members)
        return sorted((pair for pair in sizes if pair[1]), key=lambda pair: -pair[1])


@once_per_profile
def fullest_job(tables: Tables) -> Job | None:
    """The part of the job on the host where it peaked highest."""
    hosts = defaultdict(list)
    for levels in tables.resident_levels:
        if len(levels.high):
            process = tables.process(levels.process)
            hosts[process.host].append((process, levels))
    return max(map(_job, hosts.values()), key=lambda job: job.peak, default=None)


def _job(found: Sequence[tuple[Process, ResidentLevels]]) -> Job:
    first_ns = min(process.started_ns or 0 for process, _ in found)
    members = [_member(process, levels, (process.started_ns or 0) - first_ns) for process, levels in found]
    own, divided = _sum([m.own for m in members]), _sum([m.own_shared for m in members])
    # The division is read rarely, and can lag. All of them together have at least what any one has.
    shared = divided.at(own.time_ns)
    for member in sorted(members, key=lambda member: -member.shared.level.max())[:_SHARERS]:
        shared = np.maximum(shared, member.shared.at(own.time_ns))
    total = Steps(own.time_ns, own.level + shared)
    peak = max(int(total.level.max()), *(int(levels.high.max()) for _, levels in found))
    limits = {process.memory_limit for process, _ in found}
    at_ns = int(total.time_ns[total.level.argmax()])
    return Job(members, total, peak, at_ns, limits.pop() if len(limits) == 1 else None)


def _member(process: Process, levels: ResidentLevels, start_ns: int) -> Member:
    """A bucket counts at its highest level. The last level holds until the next bucket, or the end."""
    end_ns = max(process.wall_ns or 0, int(levels.at_ns[-1]) + 1)
    times = np.r_[np.stack([levels.start_ns, levels.end_ns], axis=1).ravel().clip(max=end_ns), end_ns]

    def steps(during: Column, after: Column) -> Steps:
        return Steps(times + start_ns, np.r_[np.stack([during, after], axis=1).ravel().clip(0), 0])

    # What a fall took is known only from the next bucket.
    shared_after = np.minimum(levels.shared, np.r_[levels.shared[1:], levels.last[-1]])
    return Member(
        process,
        start_ns,
        own=steps(
            *(level - levels.inherited for level in (levels.high - levels.shared, levels.last - shared_after))
        ),
        shared=steps(levels.shared, shared_after),
        own_shared=steps(levels.own_shared, np.minimum(levels.own_shared, shared_after)),
    )


def _sum(parts: Sequence[Steps]) -> Steps:
    times, position = np.unique(np.concatenate([part.time_ns for part in parts]), return_inverse=True)
    changes = np.zeros(len(times), np.int64)
    np.add.at(changes, position, np.concatenate([np.diff(part.level, prepend=0) for part in parts]))
    return Steps(times, changes.cumsum())
