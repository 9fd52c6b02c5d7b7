"""`FILE.parts`: a folder of logs for each `proflens run`, and which of those folders make one job.

Where a launcher starts `proflens run` on each rank or node, every folder has a seat. Nothing is agreed at
run time: whoever reads the seats comes to the same jobs.
"""

import ast
import os
from dataclasses import dataclass
from functools import cached_property

import msgspec

from proflens.jobs.job import LOG_SUFFIX, SEAT

_START_SKEW = 2.0  # seconds between ranks whose launcher does not make them wait for each other


class Seat(msgspec.Struct, frozen=True):
    key: str  # shared by the parts of a job
    index: int
    count: int
    age: float | None  # of the job when the seat was taken, in seconds; None if no other job has this key


@dataclass(frozen=True)
class Part:
    folder: str
    seat: Seat | None
    seated_at: float  # every time here is on the clock of the file system, which all hosts share

    @cached_property
    def last_active(self) -> float:
        return max([self.seated_at, *(changed_at(path) for path in _entries(self.folder))])

    @cached_property
    def last_logged(self) -> float:
        logs = (path for path in _entries(self.folder) if path.endswith(LOG_SUFFIX))
        return max(map(changed_at, logs), default=0.0)


def jobs_in(parts_folder: str) -> list[list[Part]]:
    jobs: list[list[Part]] = []
    open_jobs: dict[tuple[str, int], list[dict[int, Part]]] = {}
    parts = (part_at(path) for path in _entries(parts_folder) if os.path.isdir(path))
    for part in sorted(parts, key=lambda part: (part.seated_at, part.folder)):
        if part.seat is None:
            jobs.append([part])
            continue
        candidates = open_jobs.setdefault((part.seat.key, part.seat.count), [])
        job = next((job for job in candidates if _belongs(part, part.seat, job)), None)
        if job is None:
            candidates.append(job := {})
        job[part.seat.index] = part
    return jobs + [list(job.values()) for candidates in open_jobs.values() for job in candidates]


def _belongs(part: Part, seat: Seat, job: dict[int, Part]) -> bool:
    if seat.index in job:
        return False
    began = None if seat.age is None else part.seated_at - (seat.age or _START_SKEW)
    return began is None or any(other.last_active >= began for other in reversed(job.values()))


def part_at(folder: str) -> Part:
    path = os.path.join(folder, SEAT)
    try:
        with open(path, encoding="ascii") as file:
            return Part(folder, msgspec.convert(ast.literal_eval(file.read()), Seat), changed_at(path))
    except (OSError, ValueError, SyntaxError, msgspec.ValidationError):
        return Part(folder, None, 0.0)


def changed_at(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0


def _entries(folder: str) -> list[str]:
    """Another process may remove any of this at any time."""
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder)]
    except OSError:
        return []
