"""Allocations paired with their frees."""

from typing import NamedTuple

import numpy as np

from proflens.model.nesting import NONE
from proflens.model.streams import ABSENT, Column, MemoryEvents


class Lifetimes(NamedTuple):
    """One row per block, as rows of MemoryEvents. NONE stands for an end that was not seen."""

    allocation: Column
    release: Column
    lost_at: Column  # where its address was handed out again without a free, else the number of events


def lifetimes(events: MemoryEvents) -> Lifetimes:
    rows = np.flatnonzero((events.address != ABSENT) & (events.bytes != 0))
    rows = rows[np.argsort(events.address[rows], kind="stable")]
    allocates, address = events.bytes[rows] > 0, events.address[rows]
    followed = np.zeros(len(rows), bool)  # by an event at the same address
    followed[:-1] = address[1:] == address[:-1]
    following = np.roll(rows, -1)
    freed = allocates & followed & ~np.roll(allocates, -1)
    kept = allocates | ~np.roll(freed, 1)
    return Lifetimes(
        allocation=np.where(allocates, rows, NONE)[kept],
        release=np.where(allocates, np.where(freed, following, NONE), rows)[kept],
        lost_at=np.where(followed, following, len(events.bytes))[kept],
    )
