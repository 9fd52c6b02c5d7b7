"""A training loop's steps and what torch.compile did: as parts of reports, and as JSON."""

from collections.abc import Iterator

from msgspec import to_builtins

from proflens.analysis.torch import steps as analysis
from proflens.model.steps import Compile, SlowStep, Steps
from proflens.model.tables import Tables
from proflens.views.columns import fraction
from proflens.views.parts import Column, Heading, Paragraph, Part, Row, Table
from proflens.views.records import Record, record
from proflens.views.time import marks
from proflens.wording import labels, units
from proflens.wording.steps import OUTSIDE_NAMES, culprit_name

_BRIEF = 3  # culprits, slow steps, compiled functions and graph breaks in the summary
_ALL = 32
_EXPLAINED_SHARE = 0.05  # of a step; a smaller `other` rests on too few samples
_SLOW_FACTOR = 1.5  # times the median
_TREND_FACTOR = 1.2


def step_record(tables: Tables) -> Record | None:
    """The training steps of all processes, or `null`.

    - `median_ns`, `p95_ns`: of one step, to 1.6%
    - `samples_per_second`: of all ranks together
    - `trend`: the usual step of the first and last quarter, `first_ns` and `last_ns`; the `phase` that
      changed most; and whether the change `is_steady`
    - `over_time`: up to 128 runs of steps, each from its `first` step
    """
    steps = analysis.merged_steps(tables)
    if not steps:
        return None
    trend, spans = analysis.trend(tables), analysis.leading_spans(tables)
    found: Record = to_builtins(record(steps, "outliers", "durations"))
    return found | {
        "median_ns": analysis.percentile(steps.durations, 0.5),
        "p95_ns": analysis.percentile(steps.durations, 0.95),
        "samples_per_second": analysis.samples_per_second(tables),
        "trend": trend and trend._asdict(),
        "over_time": [record(span) | {"time_ns": span.time_ns} for span in spans],
    }


def compile_records(tables: Tables) -> list[Record]:
    """A row for each function under `torch.compile`, with its backward graph and the pieces after breaks."""
    return [to_builtins(record(row, "spans")) for row in analysis.merged_compiles(tables)]


def summary_parts(tables: Tables) -> Iterator[Part]:
    yield from parts(tables, _BRIEF)


def parts(tables: Tables, limit: int = _ALL) -> Iterator[Part]:
    if steps := analysis.merged_steps(tables):
        yield _heading(tables, steps)
        columns = [Column("Per step", "duration"), Column("Share", "share"), Column("Phase", "name")]
        yield Table(columns, list(_phase_rows(steps, limit)))
        yield from marks.net_of_overhead(tables)
        sentences = (_outside(tables, steps), _trend(tables), _slowest(steps, limit))
        yield from (Paragraph(text, quotes=()) for text in sentences if text)
    yield from _compile_parts(analysis.merged_compiles(tables), limit)


def _heading(tables: Tables, steps: Steps) -> Heading:
    counted = units.counted(steps.count, "step")
    counted += f" over {len(tables.steps)} processes" if len(tables.steps) > 1 else ""
    counted += f", after {steps.warmup:,} of warm-up" if steps.warmup else ""
    mean = units.duration(steps.time_ns / max(steps.count, 1))
    median, p95 = (analysis.percentile(steps.durations, share) for share in (0.5, 0.95))
    if median is None or p95 is None:
        return Heading(f"A step takes {mean}", f"mean of {counted}")
    rate = analysis.samples_per_second(tables)
    figures = labels.joined(
        f"mean {mean}", f"p95 {units.duration(p95)}", f"{units.digits(rate)} samples/s" if rate else None
    )
    return Heading(f"A step takes {units.duration(median)}", f"median of {counted}; {figures}")


def _phase_rows(steps: Steps, limit: int) -> Iterator[Row]:
    def cells(ns: int, name: str) -> list[object]:
        return [ns / max(steps.count, 1), fraction(ns, steps.time_ns), name]

    yield from (Row(cells(ns, phase)) for phase, ns in steps.split.items() if ns)
    if steps.split.get("other", 0) >= _EXPLAINED_SHARE * steps.time_ns:
        for culprit in steps.other[:limit]:
            yield Row(cells(culprit.time_ns, culprit_name(culprit)), "faint", depth=1)


def _outside(tables: Tables, steps: Steps) -> str | None:
    found = sorted(((ns, kind) for kind, ns in (steps.outside or {}).items() if ns), reverse=True)
    whole, processes = analysis.loop_time(steps), len(tables.steps)
    phrases = [
        f"{OUTSIDE_NAMES[kind]} {units.duration(ns / processes)} ({units.share(ns / whole)})"
        for ns, kind in found
    ]
    return f"Outside the steps: {', '.join(phrases)}." if phrases else None


def _trend(tables: Tables) -> str | None:
    trend = analysis.trend(tables)
    if not trend or not trend.is_steady:
        return None
    if max(trend.first_ns, trend.last_ns) < _TREND_FACTOR * min(trend.first_ns, trend.last_ns):
        return None
    return (
        f"Steps get {'slower' if trend.last_ns > trend.first_ns else 'quicker'}, mostly in {trend.phase}: "
        f"{units.duration(trend.first_ns)} in the first quarter, {units.duration(trend.last_ns)} in the last."
    )


def _slowest(steps: Steps, limit: int) -> str | None:
    least = _SLOW_FACTOR * (analysis.percentile(steps.durations, 0.5) or 0)
    slow = [step for step in steps.slowest[:limit] if step.time_ns >= least]
    phrases = [f"step {step.step}, {units.duration(step.time_ns)}, in {_cause(step)}" for step in slow]
    return f"Slowest: {'; '.join(phrases)}." if phrases else None


def _cause(step: SlowStep) -> str:
    if step.culprit:
        return culprit_name(step.culprit)
    return "garbage collection" if step.cause == "gc" else step.cause


def _compile_parts(compiles: list[Compile], limit: int) -> Iterator[Part]:
    if not compiles:
        return
    yield Heading("Compiling", "by torch.compile")
    columns = [Column("Time", "duration"), Column("Times", "count"), Column("Function", "name")]
    columns += [Column("Where", "place"), Column("Last guard that failed", "name")]
    rows = [
        Row(
            [
                row.time_ns,
                row.count,
                labels.function_name(row.name),
                labels.place(row.file, row.line),
                row.reasons[-1] if row.reasons else None,
            ]
        )
        for row in compiles[:limit]
    ]
    yield Table(columns, rows).measured()
    breaks = list(dict.fromkeys(found for row in compiles for found in row.graph_breaks))
    for found in breaks[:limit]:
        where = f" at {labels.place(found.file, found.line)}" if found.file else ""
        yield Paragraph(f"Graph break{where}: {found.reason}", quotes=())
    if max(len(compiles), len(breaks)) > limit:
        more = "--view operators" if limit == _BRIEF else "--format json"
        in_all = f"{units.counted(len(compiles), 'function')} and {units.counted(len(breaks), 'graph break')}"
        yield Paragraph(f"`{more}` has all {in_all}.", "faint")
