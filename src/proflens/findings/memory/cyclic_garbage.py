"""Large blocks that nothing uses any more, but that reference cycles keep until the collector runs."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.memory.peaks import blocks_at, peak_of
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES, _LEAST_SHARE = 16 * 2**20, 0.2  # of the peak
_PLUMBING = ("dict", "tuple", "cell")  # between the classes that a reader knows


class Cycles(Evidence, kw_only=True):
    cycle: tuple[str, ...]
    blocks: int

    def details(self) -> dict[str, object]:
        return {"cycle": list(self.cycle)}


def detect(tables: Tables) -> Iterator[Cycles]:
    by_device = defaultdict(list)
    for row in tables.garbage:
        by_device[row.process, row.device].append(row)
    found = []
    for (process, device), rows in by_device.items():
        if not (peak := peak_of(tables, process, device)):
            continue
        most, lines = max(rows, key=lambda row: row.bytes), {(row.file, row.line) for row in rows}
        seen = sum(row.bytes for row in rows)
        # Looks grow rarer as garbage piles up, so the peak may have more from the same lines.
        at_peak = sum(b.bytes for b in blocks_at(tables, peak) if (b.file, b.line) in lines)
        if seen >= max(_LEAST_BYTES, _LEAST_SHARE * peak.bytes):
            size = min(max(seen, at_peak), peak.bytes)
            cycle = tuple(name for name in most.cycle if name not in _PLUMBING) or most.cycle
            found.append(
                Cycles(
                    cycle=cycle,
                    blocks=sum(row.blocks for row in rows),
                    file=most.file,
                    line=most.line,
                    gain=size / peak.bytes,
                    bytes=seen,
                    saves_bytes=size,
                    rank=tables.process(process).rank,
                    device=device,
                )
            )
    yield from sorted(found, key=lambda cycles: -cycles.gain)[:1]


def describe(cycles: Cycles) -> Words:
    cycle = " > ".join([*cycles.cycle, cycles.cycle[0]])
    made = f", allocated in {labels.place(cycles.file, cycles.line)}," if cycles.file else ""
    how = (
        "A kept exception holds its frames' variables: keep its text instead"
        if "traceback" in cycles.cycle
        else "Break the cycle, with a `weakref` or by clearing one link when done"
    )
    return Words(
        f"At least {units.size(cycles.bytes or 0)} of {labels.memory_name(cycles.device or 'cpu')}{made} was "
        f"garbage that only a reference cycle kept alive: {labels.quoted(cycle)}.",
        f"{how}. The collector counts objects, not bytes, so it comes late; `gc.collect()` calls it.",
        (cycle,),
    )


RULE = Rule(
    id="cyclic_garbage",
    needs=("peaks",),
    detect=detect,
    describe=describe,
    checks="reference cycles",
    explains=("growth",),
)
