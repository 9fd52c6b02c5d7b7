"""Where each device's requests peaked, and whether float64 crept into float32 work.

Where the resident size of RAM is known, `resident_peak` tells of that instead.
"""

from collections.abc import Iterator

from proflens.analysis.memory.peaks import blocks_at, notable_peaks
from proflens.analysis.memory.widening import Widening, widening_at
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import Peak
from proflens.model.tables import Tables
from proflens.wording import labels, units

_NAMED = 5
_WORTH_NAMING = 0.01  # of the peak


class AtPeak(Evidence, kw_only=True):
    peak: Peak
    widening: Widening | None


def detect(tables: Tables) -> Iterator[AtPeak]:
    for peak in sorted(notable_peaks(tables.peaks), key=lambda peak: -peak.bytes):
        if peak.device == "cpu" and tables.resident_levels:
            continue
        blocks = [b for b in blocks_at(tables, peak) if b.bytes >= _WORTH_NAMING * peak.bytes]
        names = dict.fromkeys(block.name for block in blocks if block.name and block.name != "temporary")
        widening = widening_at(tables, peak)
        yield AtPeak(
            peak=peak,
            widening=widening,
            file=peak.file,
            line=peak.line,
            gain=widening.bytes / 2 / peak.bytes if widening else 0.0,
            alarm=bool(widening),
            bytes=peak.bytes,
            variables=tuple(names)[:_NAMED] or None,
            device=peak.device,
        )


def describe(seen: AtPeak) -> Words:
    peak = seen.peak
    where = f", in {labels.place(peak.file, peak.line)}" if peak.file else ""
    words = Words(f"{labels.memory_name(peak.device)} peaks at {units.size(peak.bytes)}{where}.")
    return with_widening(words, seen.widening)


def with_widening(words: Words, widening: Widening | None) -> Words:
    if not widening:
        return words
    size = units.size(widening.bytes)
    first = f", such as {labels.quoted(widening.expression)}" if widening.expression else ""
    culprit = f"{labels.quoted(widening.source)} is float64" if widening.source else "An operand is float64"
    return Words(
        f"{words.message} Of the peak, {size} is float64 temporaries in float32 work{first}.",
        f"{culprit}, which widens all that it meets. Make it float32, if that is precise enough.",
        (*words.quotes, *filter(None, [widening.expression])),
    )


RULE = Rule(id="peak", needs=("peaks",), detect=detect, describe=describe)
