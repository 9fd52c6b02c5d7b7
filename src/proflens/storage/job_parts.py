"""`FILE.parts`: a folder of logs for each `proflens run`, and which of those folders make one job.

Where each rank or node has its own `proflens run`, every folder has identities. Successive jobs can share a
key, so folders belong together only if their runs were alive at the same time: one has met the other. That
needs no clock, and nothing is agreed at run time: whoever reads the folders comes to the same jobs.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from proflens.jobs import directory
from proflens.jobs.launchers import RankIdentity


@dataclass(frozen=True)
class Part:
    folder: str

    @cached_property
    def _kinds(self) -> list[str]:
        names = (name for name in directory.names_in(self.folder) if name.endswith(directory.IDENTITY_SUFFIX))
        kinds = sorted(name.removesuffix(directory.IDENTITY_SUFFIX) for name in names)
        return [kind for kind in directory.IDENTITY_KINDS if kind in kinds][:1] or kinds

    @property
    def has_one_identity(self) -> bool:
        """So its job has as many folders as identities."""
        return any(kind in directory.IDENTITY_KINDS for kind in self._kinds)

    @cached_property
    def identities(self) -> list[RankIdentity]:
        """All with the same key and count."""
        contents = (
            directory.read_file(self.folder, kind + directory.IDENTITY_SUFFIX) for kind in self._kinds
        )
        identities = [identity for identity in map(RankIdentity.decode, contents) if identity]
        return [
            identity
            for identity in identities
            if (identity.key, identity.count) == (identities[0].key, identities[0].count)
        ]

    @property
    def has_logs(self) -> bool:
        return any(name.endswith(directory.LOG_SUFFIX) for name in directory.names_in(self.folder))

    def replaces(self, output: str) -> bool:
        """Whether that is still the file that was there when this part began."""
        return directory.read_file(self.folder, directory.REPLACES) == directory.version_of(output).encode()


@dataclass
class JobParts:
    parts: list[Part]
    indices: set[int]  # of their identities
    names: set[str]
    met: set[str]

    @classmethod
    def of(cls, part: Part) -> Self:
        met = os.fsdecode(directory.read_file(part.folder, directory.MET)).split()
        return cls(
            [part],
            {identity.index for identity in part.identities},
            {os.path.basename(part.folder)},
            set(met),
        )

    @property
    def folders(self) -> list[str]:
        return sorted(part.folder for part in self.parts)

    @property
    def identity(self) -> RankIdentity | None:
        return next(iter(self.parts[0].identities), None)

    @property
    def is_whole(self) -> bool:
        return not self.identity or len(self.indices) >= self.identity.count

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
        identity = piece.identity
        earlier = by_key.setdefault((identity.key, identity.count), []) if identity else []
        for job in reversed(earlier):
            belongs = job.has_met(piece) or (by_key_alone and identity and identity.is_unique)
            if belongs and job.indices.isdisjoint(piece.indices):
                job.add(piece)
                break
        else:
            earlier.append(piece)
            jobs.append(piece)
    return jobs
