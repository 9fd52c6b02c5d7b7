"""Resident memory: what the kernel keeps in RAM for a process and cannot drop, private and shared."""

from dataclasses import dataclass
from typing import Literal, get_args

from proflens.model.rows import Row
from proflens.model.streams import Column, Stream

Kind = Literal[
    "blocks",  # large ones, by the part of them that is resident
    "objects",  # Python's arenas, and the small blocks of malloc
    "untracked",  # an allocator that no hook sees into
    "shared",
    "copied",  # on write, since a fork
    "free",  # kept by an allocator; its stack had allocated it
    "imports",
    "earlier",  # than the recording, or than the fork
    "profiler",
]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True, kw_only=True, eq=False)
class ResidentLevels(Stream):
    """The resident size, in at most 256 equal buckets of time. Those without a change are left out."""

    start_ns: Column
    end_ns: Column
    low: Column
    high: Column
    last: Column
    # The rest is of the moment at which it stood at `high`.
    at_ns: Column
    stack: Column  # that had last raised it, or ABSENT
    shared: Column
    mapped: Column  # files, which are no part of the level
    inherited: Column  # the private pages that it still has in common with the process that forked it
    own_shared: Column  # of `shared`, with each page divided among the processes that map it


class Specimen(Row):
    """The largest block of a holder."""

    bytes: int
    name: str | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ResidentHolders(Stream):
    """Who held each bucket's `high`. They add up to a little less, or to all of it.

    A small holder has only the stack of its line, and a very small one has none.
    """

    at_ns: Column  # that of its row of ResidentLevels
    kind: Column  # an index into KINDS
    stack: Column  # or ABSENT
    bytes: Column
    blocks: Column  # how many large ones
    specimen: Column  # an index into `specimens`, or ABSENT
    unsure: Column  # 1 where other threads made it resident while this line went on with something else
    specimens: tuple[Specimen, ...] = ()
