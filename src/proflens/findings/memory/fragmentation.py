"""Freed memory that a few survivors keep from going back to the system, so that the peak comes on top."""

from collections.abc import Iterator

from proflens.analysis.memory.resident import Moment, fullest
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.evidence import HeapUse, Holding
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES, _LEAST_SHARE = 48 * 2**20, 0.3  # of the peak
_SPARSE = 1 / 3  # of the heap that they are scattered over, the most that survivors fill


class Fragmented(Evidence, kw_only=True):
    in_arenas: bool  # else in glibc's heap
    peak: int
    survivors: Holding | None


def detect(tables: Tables) -> Iterator[Fragmented]:
    peak = fullest(tables)
    use = next((row for row in tables.heap_use if peak and row.process == peak.process), None)
    if not peak or not use:
        return
    wasted, kind = _wasted(peak, use)
    if wasted < max(_LEAST_BYTES, _LEAST_SHARE * peak.bytes):
        return
    own = (row for row in tables.holdings if row.process == peak.process)
    sparse = (row for row in own if row.spread >= wasted / 2 and row.bytes <= _SPARSE * wasted)
    survivors = max(sparse, key=lambda row: row.spread, default=None)
    # Without them, glibc's holes are what any allocator keeps for reuse.
    if survivors or kind == "objects":
        maker = next((holder for holder in peak.holders if holder.kind == kind and holder.file), None)
        yield Fragmented(
            in_arenas=kind == "objects",
            peak=peak.bytes,
            survivors=survivors,
            file=maker.file if maker else None,
            line=maker.line if maker else None,
            gain=wasted / peak.bytes,
            bytes=wasted,
            saves_bytes=wasted,
            variables=(survivors.name,) if survivors else None,
            rank=tables.process(peak.process).rank,
            device="cpu",
        )


def _wasted(peak: Moment, use: HeapUse) -> tuple[int, str]:
    """The heaps were read a little before or after the peak, so its own holders must agree."""
    is_sparse = use.objects <= use.arenas / 2
    in_arenas = min(use.arenas, peak.of_kind("objects")) - use.objects if is_sparse else 0
    return max((in_arenas, "objects"), (min(use.holes, peak.of_kind("free", "untracked")), "free"))


def describe(fragmented: Fragmented) -> Words:
    survivors = fragmented.survivors
    heap = "Python's heap" if fragmented.in_arenas else "the C heap"
    made = f" from {labels.place(fragmented.file, fragmented.line)}" if fragmented.file else ""
    who = (
        f"the {survivors.shape[0]:,} items of {labels.quoted(survivors.name)} ({units.size(survivors.bytes)})"
        if survivors
        else "the few that are left"
    )
    return Words(
        f"{units.size(fragmented.bytes or 0)} of the {units.size(fragmented.peak)} peak is fragmentation of "
        f"{heap}. Most objects{made} were freed, but {who} are scattered among them and pin their pages.",
        "Filter as the objects are made, so that those that stay lie together; or use a subprocess.",
        (survivors.name,) if survivors else (),
    )


RULE = Rule(
    id="fragmentation", needs=("resident_holders",), detect=detect, describe=describe, checks="fragmentation"
)
