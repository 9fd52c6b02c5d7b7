"""The findings, as parts of a report and as JSON."""

from collections.abc import Iterator

from proflens.findings import ranked
from proflens.model.findings import Finding
from proflens.model.tables import Tables
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import Record, record
from proflens.views.sources import Sources
from proflens.wording import units

__all__ = ["parts", "ranked", "records"]

_SHOWN = 5
_ALWAYS_THERE = ("kind", "message", "file", "line")


def records(tables: Tables) -> list[Record]:
    return [
        {name: value for name, value in fields.items() if value is not None or name in _ALWAYS_THERE}
        for fields in (
            dict.fromkeys(_ALWAYS_THERE) | record(finding, "details", "gain", "quotes") | finding.details
            for finding in ranked(tables)
        )
    ]


def next_step(finding: Finding) -> str | None:
    """The advice, and the most that following it can win."""
    if finding.saves_ns:
        return f"{finding.advice} That can save up to {units.duration(finding.saves_ns)}."
    if finding.saves_bytes:
        return f"{finding.advice} That can take up to {units.size(finding.saves_bytes)} off the peak."
    return finding.advice


def parts(tables: Tables) -> Iterator[Part]:
    """Those to act on. The other findings have sections of their own, and the opening tells of a kill."""
    alarms = [
        finding
        for finding in ranked(tables)
        if (finding.alarm or finding.advice)
        and not finding.caused_by
        and finding.kind not in ("killed", "hot_line")
    ]
    if not alarms:
        return
    yield Heading("Findings")
    sources = Sources(tables)
    for number, finding in enumerate(alarms[:_SHOWN], 1):
        yield Paragraph(
            f"{number}. {finding.message}", "strong", indent=3, hanging=True, quotes=finding.quotes
        )
        if text := sources.line(finding.file, finding.line):
            place = sources.place(finding.file, finding.line)
            yield Paragraph(f"{place}  {text.strip()}", "faint", indent=3, quotes=())
        if step := next_step(finding):
            yield Paragraph(step, indent=3)
    if more := len(alarms[_SHOWN:]):
        yield Paragraph(
            f"{units.counted(more, 'more finding')}: `proflens report FILE --format json`", "faint"
        )
