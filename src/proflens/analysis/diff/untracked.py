"""The part of a peak of RAM that no hooked allocator reported: a library's own, shared or copied pages."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from proflens.analysis.caching import once_per_profile
from proflens.analysis.diff.peak_parts import held_by_imports
from proflens.analysis.memory.peaks import highest_peaks
from proflens.analysis.memory.resident import Moment, histories_of
from proflens.model.nesting import sums
from proflens.model.resident import KINDS, ResidentHolders, ResidentLevels
from proflens.model.rows import Role
from proflens.model.streams import Column
from proflens.model.tables import Tables

# Stacks of threads, and the pages that an allocator touches for itself, come and go by less than this.
LEAST_BYTES = 8 * 2**20
_SPREAD = 0.1  # a pool of threads does not take the same memory in each run


class Untracked(NamedTuple):
    peak: int  # with the hooked allocators' bytes at that moment
    bytes: int
    moment: Moment


def spread_of(size: int) -> int:
    """By how much so many untracked bytes can differ between identical runs."""
    return round(LEAST_BYTES + _SPREAD * size)


@once_per_profile
def untracked_peak(run: Tables) -> Untracked | None:
    """None where it stays below the requested peak, which is then exact."""
    requested = highest_peaks(run.peaks).get("cpu")
    if not requested:
        return None
    found, imports = None, held_by_imports(run)
    for levels, holders in zip(run.resident_levels, run.resident_holders, strict=True):
        shared = _by_row(levels, holders, "shared")
        unseen = _by_row(levels, holders, "untracked", "copied") + (shared - shared[0]).clip(0)
        # Imports count as they do in the requested peak, so that the two compare.
        imported = np.minimum(_by_row(levels, holders, "imports"), imports)
        peaks = (unseen + imported + _by_row(levels, holders, "blocks", "objects")) * (unseen >= LEAST_BYTES)
        row = int(peaks.argmax())
        if peaks[row] > (found.peak if found else requested.bytes):
            found = Untracked(
                int(peaks[row]), int(unseen[row]), histories_of(run)[levels.process].moment(row)
            )
    return found


def most_by_line(run: Tables) -> Counter[tuple[Role, str | None, int | None]]:
    """What each line held of such memory at the resident peak of any process."""
    most: Counter[tuple[Role, str | None, int | None]] = Counter()
    for process, history in histories_of(run).items():
        role = run.process(process).role
        unseen = (
            holder for holder in history.peak().holders if holder.kind in ("untracked", "shared", "copied")
        )
        held: Counter[tuple[Role, str | None, int | None]] = Counter()
        for holder in unseen:
            held[role, holder.file, holder.line] += holder.bytes
        most |= held
    return most


def _by_row(levels: ResidentLevels, holders: ResidentHolders, *kinds: str) -> Column:
    wanted = np.array([kind in kinds for kind in KINDS])[holders.kind]
    return sums(np.searchsorted(levels.at_ns, holders.at_ns), holders.bytes * wanted, len(levels.at_ns))
