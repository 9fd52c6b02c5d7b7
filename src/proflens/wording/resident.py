"""Resident memory in words."""

from statistics import median

from proflens.analysis.memory.job import Job
from proflens.analysis.memory.resident import Holder, Moment
from proflens.model.rows import Peak
from proflens.wording import labels, units

KINDS = {
    "blocks": "large blocks",
    "objects": "small objects",
    "untracked": "library's allocator",
    "shared": "shared memory",
    "copied": "copied since the fork",
    "free": "freed, but kept",
    "imports": "imports",
    "earlier": "older than the recording",
    "profiler": "proflens itself",
    "rest": "the rest",
}
# Why more is resident than was asked for.
_CAUSES = {
    "untracked": "is in allocators that proflens cannot see into",
    "shared": "is shared memory",
    "free": "was freed, but its allocator keeps it",
    "earlier": "is older than the recording",
}
_NOTABLE_BYTES, _NOTABLE_SHARE = 32 * 2**20, 0.25


def kind_name(holder: Holder, moment: Moment) -> str:
    if holder.kind == "untracked" and not moment.saw_requests:
        return "taken by the line"
    return "inherited at the fork" if holder.kind == "earlier" and moment.inherited else KINDS[holder.kind]


def library_functions(holder: Holder) -> list[str]:
    """The one that the line calls, and the innermost one if that is another."""
    return [labels.function_name(name) for name in dict.fromkeys([holder.entry, holder.function]) if name]


def difference(moment: Moment, requested: Peak | None) -> str | None:
    """Why the two peaks differ, if they differ much."""
    if not requested:
        return None
    gap, asked = moment.bytes - requested.bytes, units.size(requested.bytes)
    if moment.falls_short_of(requested.bytes):
        where = f" in {labels.place(requested.file, requested.line)}" if requested.file else ""
        return f"Requests peak at {asked}{where}, but a page takes no RAM until it is written."
    if gap < max(_NOTABLE_BYTES, _NOTABLE_SHARE * moment.bytes):
        return None
    kind = max(_CAUSES, key=moment.of_kind)
    if 2 * moment.of_kind(kind) < gap:
        return None
    cause = "came with the fork" if kind == "earlier" and moment.inherited else _CAUSES[kind]
    return f"Requests peak at only {asked}: {units.size(moment.of_kind(kind))} {cause}."


def whole_job(job: Job, fullest: int) -> str | None:
    """Nothing where the other processes add little."""
    if job.peak < 1.1 * fullest:
        return None
    alive = job.at_peak()
    phrases = []
    for role, noun in (("main", "main process"), ("worker", "worker"), ("launcher", "launcher")):
        sizes = [size for member, size in alive if member.process.role == role]
        if role == "worker":  # a pool's helpers, such as its resource tracker, are not what users count
            sizes = [size for size in sizes if 10 * size >= sizes[0]]
        if sum(sizes) >= 0.05 * job.peak:
            count = units.counted(len(sizes), noun, "main processes" if role == "main" else None)
            amount = f"about {units.size(median(sizes))} each" if sizes[1:] else units.size(sizes[0])
            is_even = 2 * sizes[-1] >= sizes[0]
            phrases.append(f"{count} with {amount if is_even else f'{units.size(sum(sizes))} together'}")
    if (shared := job.peak - sum(size for _, size in alive)) >= 0.05 * job.peak:
        phrases.append(f"{units.size(shared)} that they share")
    return f"The whole job peaks at {units.size(job.peak)}: {labels.joined(*phrases)}."


def limit(job: Job) -> str | None:
    if not job.limit:
        return None
    return f"The job reached {job.peak / job.limit:.0%} of its cgroup's limit of {units.size(job.limit)}."
