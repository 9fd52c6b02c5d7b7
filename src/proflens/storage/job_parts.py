"""`FILE.parts`: a folder of logs for each `proflens run`, and which of those folders make one job.

Where each rank or node has its own `proflens run`, every folder has seats. Successive jobs can share a key,
so folders belong together only if their runs were alive at the same time: one has met the other. That needs
no clock, and nothing is agreed at run time: whoever reads the folders comes to the same jobs.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from proflens.jobs import directory
from proflens.jobs.launchers import Seat


@dataclass(frozen=True)
class Part:
    folder: str

    @cached_property
    def _kinds(self) -> list[str]:
        names = (name for name in directory.names_in(self.folder) if name.endswith(directory.SEAT_SUFFIX))
        kinds = sorted(name.removesuffix(directory.SEAT_SUFFIX) for name in names)
        return [kind for kind in directory.SEAT_KINDS if kind in kinds][:1] or kinds

    @property
    def is_one_seat(self) -> bool:
        """So its job has as many folders as seats."""
        return any(kind in directory.SEAT_KINDS for kind in self._kinds)

    @cached_property
    def seats(self) -> list[Seat]:
        """All with the same key and count."""
        contents = (directory.read_file(self.folder, kind + directory.SEAT_SUFFIX) for kind in self._kinds)
        seats = [seat for seat in map(Seat.decode, contents) if seat]
        return [seat for seat in seats if (seat.key, seat.count) == (seats[0].key, seats[0].count)]

    @property
    def has_logs(self) -> bool:
        return any(name.endswith(directory.LOG_SUFFIX) for name in directory.names_in(self.folder))

    def replaces(self, output: str) -> bool:
        """Whether that is still the file that was there when this part began."""
        return directory.read_file(self.folder, directory.REPLACES) == directory.version_of(output).encode()


@dataclass
class JobParts:
    parts: list[Part]
    indices: set[int]  # of their seats
    names: set[str]
    met: set[str]

    @classmethod
    def of(cls, part: Part) -> Self:
        met = os.fsdecode(directory.read_file(part.folder, directory.MET)).split()
        return cls([part], {seat.index for seat in part.seats}, {os.path.basename(part.folder)}, set(met))

    @property
    def folders(self) -> list[str]:
        return sorted(part.folder for part in self.parts)

    @property
    def seat(self) -> Seat | None:
        return next(iter(self.parts[0].seats), None)

    @property
    def is_whole(self) -> bool:
        return not self.seat or len(self.indices) >= self.seat.count

    def has_met(self, other: Self) -> bool:
        return not (self.met.isdisjoint(other.names) and other.met.isdisjoint(self.names))

    def add(self, other: Self) -> None:
        self.parts += other.parts
        self.indices |= other.indices
        self.names |= other.names
        self.met |= other.met


def jobs_in(parts_folder: str) -> list[JobParts]:
    paths = (os.path.join(parts_folder, name) for name in sorted(directory.names_in(parts_folder)))
    jobs = _joined([JobParts.of(Part(path)) for path in paths if os.path.isdir(path)], by_key_alone=False)
    return _joined(jobs, by_key_alone=True)  # a rank that is so late that it has met no other


def _joined(pieces: list[JobParts], *, by_key_alone: bool) -> list[JobParts]:
    jobs: list[JobParts] = []
    by_key: dict[tuple[str, int], list[JobParts]] = {}
    for piece in pieces:
        seat = piece.seat
        earlier = by_key.setdefault((seat.key, seat.count), []) if seat else []
        for job in reversed(earlier):
            belongs = job.has_met(piece) or (by_key_alone and seat and seat.is_unique)
            if belongs and job.indices.isdisjoint(piece.indices):
                job.add(piece)
                break
        else:
            earlier.append(piece)
            jobs.append(piece)
    return jobs
