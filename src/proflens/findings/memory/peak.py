"""Where each device peaked, what was alive then, and whether float64 crept into float32 work.

Where the resident size of RAM is known, `resident_peak` tells of that, and this rule only of the float64.
"""

from collections.abc import Iterator, Sequence

from proflens.analysis.memory.peaks import blocks_at, notable_peaks
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import Block, Peak
from proflens.model.tables import Tables
from proflens.wording import labels, units

_TEMPORARY = "temporary"
_NAMED = 5
_WORTH_NAMING = 0.01  # of the peak
_WIDENED_SHARE = 0.1


class AtPeak(Evidence, kw_only=True):
    peak: Peak
    blocks: tuple[Block, ...]
    widened: tuple[Block, ...]


def detect(tables: Tables) -> Iterator[AtPeak]:
    for peak in sorted(notable_peaks(tables.peaks), key=lambda peak: -peak.bytes):
        blocks = [b for b in blocks_at(tables, peak) if b.bytes >= _WORTH_NAMING * peak.bytes]
        widened = _widened(peak, blocks)
        if peak.device == "cpu" and tables.resident_levels and not widened:
            continue
        names = dict.fromkeys(block.name for block in blocks if block.name and block.name != _TEMPORARY)
        yield AtPeak(
            peak=peak,
            blocks=tuple(blocks),
            widened=tuple(widened),
            file=peak.file,
            line=peak.line,
            gain=_size(widened) / 2 / peak.bytes if widened else 0.0,
            alarm=bool(widened),
            bytes=peak.bytes,
            variables=tuple(names)[:_NAMED] or None,
            device=peak.device,
        )


def _size(blocks: Sequence[Block]) -> int:
    return sum(block.bytes for block in blocks)


def _widened(peak: Peak, blocks: Sequence[Block]) -> list[Block]:
    """Large float64 temporaries, when a float32 block of as many elements is alive beside them."""
    narrow = {2 * block.bytes for block in blocks if block.dtype == "float32"}
    wide = [b for b in blocks if b.name == _TEMPORARY and b.dtype == "float64" and b.bytes in narrow]
    return wide if _size(wide) >= _WIDENED_SHARE * peak.bytes else []


def describe(seen: AtPeak) -> Words:
    peak, widened = seen.peak, seen.widened
    where = f", in {labels.place(peak.file, peak.line)}" if peak.file else ""
    message = f"{labels.memory_name(peak.device)} peaks at {units.size(peak.bytes)}{where}."
    if not widened:
        return Words(message)
    first = f", such as {labels.quoted(widened[0].expression)}" if widened[0].expression else ""
    sources = [b.name for b in seen.blocks if b.dtype == "float64" and b.name and b.name != _TEMPORARY]
    culprit = f"{labels.quoted(sources[0])} is float64" if sources else "An operand is float64"
    return Words(
        f"{message} Of that, {units.size(_size(widened))} is float64 temporaries in float32 work{first}.",
        f"{culprit}, which widens all that it meets. Make it float32, if that is precise enough.",
        tuple(block.expression for block in widened[:1] if block.expression),
    )


RULE = Rule(id="peak", needs=("peaks",), detect=detect, describe=describe)
