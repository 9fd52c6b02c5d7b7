"""A small view that keeps a large block alive at the peak."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from proflens.analysis.memory.peaks import any_item, blocks_at, highest_peaks
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES, _LEAST_SHARE = 16 * 2**20, 0.15  # of the peak


class Pinned(Evidence, kw_only=True):
    name: str
    used: int
    blocks: int


def detect(tables: Tables) -> Iterator[Pinned]:
    for peak in highest_peaks(tables.peaks).values():
        pins = {(pin.name, pin.bytes): pin for pin in tables.pins if pin.process == peak.process}
        groups = defaultdict(list)
        for block in blocks_at(tables, peak):
            if pin := pins.get((block.name or "", block.bytes)):
                groups[any_item(pin.name)].append((pin, block))
        for name, found in groups.items():
            size, used = sum(pin.bytes for pin, _ in found), sum(pin.used for pin, _ in found)
            if size - used >= max(_LEAST_BYTES, _LEAST_SHARE * peak.bytes):
                ((file, line), _), *_ = Counter((block.file, block.line) for _, block in found).most_common()
                yield Pinned(
                    name=name if found[1:] else found[0][0].name,
                    used=used,
                    blocks=len(found),
                    file=file,
                    line=line,
                    gain=(size - used) / peak.bytes,
                    bytes=size,
                    saves_bytes=size - used,
                    variables=(re.split(r"\W", name)[0],),
                    rank=tables.process(peak.process).rank,
                    device=peak.device,
                )


def describe(pinned: Pinned) -> Words:
    whole = f"{pinned.blocks} blocks" if pinned.blocks > 1 else "a block"
    made = f", allocated in {labels.place(pinned.file, pinned.line)}" if pinned.file else ""
    return Words(
        f"{labels.quoted(pinned.name)} is a view of only {units.size(pinned.used)}, but at the peak it alone "
        f"keeps {whole} of {units.size(pinned.bytes or 0)} alive{made}.",
        "A slice shares the memory of the whole. Keep a `.copy()` of it instead, or `.clone()` for a tensor.",
        (pinned.name,),
    )


RULE = Rule(id="pinned_buffer", needs=("peaks",), detect=detect, describe=describe, checks="views")
