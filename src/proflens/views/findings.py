"""The findings, as parts of a report and as JSON."""

from collections.abc import Iterator

from proflens.findings import checked, ranked
from proflens.model.findings import Finding
from proflens.model.tables import Tables
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import Record, record
from proflens.views.sources import Sources
from proflens.wording import units

__all__ = ["parts", "ranked", "records"]

_SHOWN = 10
_ALWAYS_THERE = ("kind", "message", "file", "line")


def records(tables: Tables) -> list[Record]:
    """The most important first, each with a `kind`, `message` and `advice`. See docs/findings.md.

    - `alarm`: false for a mere fact, and for a symptom, whose `caused_by` is the kind that explains it
    - `saves_ns`, `saves_bytes`: the most that a fix can win
    - `time_ns`, `bytes`, `variables`, `rank`, `module`: what it is about, as in the message

    Some kinds have more:

    - `gil`, `contended_lock`, `blocked_event_loop`: `time_ns` is how long it was held, `longest_ns` the most
      at a time, and `waited_ns` the sum of all threads' waits; `state` is the holder's
    - `serial_io`, `slowing_loop`, `growth`: `loop_file` and `loop_line`; `factor`, the time of the last
      quarter of the passes over that of the first
    - `oversubscribed`, `throttled`: `threads` and `cores`, or the `quota` in cores
    - `list_search`: `items`; `pickling`: the workers' own `work_ns`; `checkpoint`: `saves`; `recompile`:
      `compiles`; `slow_module`: `phase`
    - `straggler`: the others lose `time_ns` in all, and `step_ns` in a step
    - `peak`: `job_peak`; `cyclic_garbage`: the classes of the `cycle`; `copy_on_write`: the `workers` that
      ran at once
    - `saving`: it saves at least `bytes`; the new line `edit`, on the `side` (`after` or `before`) of `line`,
      which assigns `None` where a `del` could fail; `next_file` and `next_line`, where the peak would
      then be
    - `growth`: `bytes` per step and `steps`, or else `bytes_per_second`; `allocations`, by place; the
      `holder`, the `path` from it to one block, and its `bound` in items
    - `killed`: its peak RAM in `bytes`, and how long it ran
    - Stuck jobs: `time_ns` is how long it has stood still; `threads` has each `thread`, the one to blame
      first
    """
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


def parts(tables: Tables, most: int = _SHOWN) -> Iterator[Part]:
    """Those to act on. The other findings have sections of their own, and the opening tells of a kill."""
    found = ranked(tables)
    shown = [
        finding
        for finding in found
        if (finding.alarm or finding.advice)
        and not finding.caused_by
        and finding.kind not in ("killed", "hot_line")
    ]
    if any(finding.alarm for finding in found):
        yield from [Heading("Findings")] if shown else []
    elif topics := checked(tables):
        yield Heading("No fault found")
        yield Paragraph(f"Checked: {', '.join(topics)}.", "faint")
    elif shown:
        yield Heading("Findings")
    sources = Sources(tables)
    for number, finding in enumerate(shown[:most], 1):
        lead = f"{number}. " if finding.alarm else "Note: "
        yield Paragraph(lead + finding.message, "strong", indent=3, hanging=True, quotes=finding.quotes)
        if text := sources.line(finding.file, finding.line):
            place = sources.place(finding.file, finding.line)
            yield Paragraph(f"{place}  {text.strip()}", "faint", indent=3, quotes=())
        if step := next_step(finding):
            yield Paragraph(step, indent=3)
    if more := len(shown[most:]):
        option = "--view details" if most < _SHOWN else "--format json"
        yield Paragraph(f"{units.counted(more, 'more finding')}: `proflens report FILE {option}`", "faint")
