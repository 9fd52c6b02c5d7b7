"""Figures of a training loop over all the processes of a profile: percentiles, rates, trend and compiles."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import structs

from proflens.analysis.caching import once_per_profile
from proflens.model.steps import PHASES, Compile, Steps, StepSpan, combined
from proflens.model.tables import Tables

_LEAST_FOR_TREND = 12  # steps
_LEAST_SPANS = 8
_LEAST_RISE = 0.1  # of the whole change, from one quarter to the next


class Trend(NamedTuple):
    """The usual step of the first and of the last quarter of the steps."""

    first_ns: int
    last_ns: int
    phase: str  # the one that changed most
    is_steady: bool  # each quarter goes on from the one before, as a busy machine would not


@once_per_profile
def merged_steps(tables: Tables) -> Steps | None:
    return combined(tables.steps) if tables.steps else None


def percentile(durations: Sequence[tuple[int, int]], share: float) -> int | None:
    """Between the two nearest steps, as numpy has it. `durations` are times in order, each with a count."""
    position = share * (sum(count for _, count in durations) - 1)

    def time_at(index: int) -> int:
        for ns, count in durations:
            if (index := index - count) < 0:
                return ns
        return durations[-1][0]

    if not durations:
        return None
    below, above = time_at(int(position)), time_at(int(position) + 1)
    return round(below + (above - below) * (position % 1))


def samples_per_second(tables: Tables) -> float | None:
    """Of all ranks together, while they are in steps."""
    rates = [row.samples * 1e9 / row.time_ns for row in tables.steps if row.samples and row.time_ns]
    return sum(rates) if rates else None


def loop_time(steps: Steps) -> int:
    return steps.time_ns + sum((steps.outside or {}).values())


def leading_spans(tables: Tables) -> list[StepSpan]:
    """Those of the process with the most steps. Ranks keep pace with each other."""
    leader = max(tables.steps, key=lambda row: row.count, default=None)
    return [span for span in tables.step_spans if leader and span.process == leader.process]


def trend(tables: Tables) -> Trend | None:
    spans = leading_spans(tables)
    count = sum(span.count for span in spans)
    if count < _LEAST_FOR_TREND or len(spans) < _LEAST_SPANS:
        return None
    quarters: list[list[StepSpan]] = [[], [], [], []]
    done = 0
    for span in spans:
        for quarter in quarters[4 * done // count : 4 * (done + span.count - 1) // count + 1]:
            quarter.append(span)
        done += span.count
    times = [_usual(quarter, PHASES) for quarter in quarters]
    changes = {phase: abs(_usual(quarters[-1], [phase]) - _usual(quarters[0], [phase])) for phase in PHASES}
    whole = times[-1] - times[0]
    is_steady = bool(whole) and all(
        (after - before) / whole >= _LEAST_RISE for before, after in pairwise(times)
    )
    return Trend(times[0], times[-1], max(changes, key=changes.__getitem__), is_steady)


def _usual(spans: list[StepSpan], phases: Sequence[str]) -> int:
    means = [(sum(span.split[phase] for phase in phases) // span.count, span.count) for span in spans]
    return percentile(sorted(means), 0.5) or 0


def merged_compiles(tables: Tables) -> list[Compile]:
    """The longest first. Each rank compiles for itself, so the count is that of one process."""
    groups = defaultdict(list)
    for row in tables.compiles:
        groups[row.name, row.file, row.line].append(row)
    merged = [
        structs.replace(
            max(rows, key=lambda row: row.count),
            time_ns=sum(row.time_ns for row in rows),
            graph_breaks=tuple(dict.fromkeys(found for row in rows for found in row.graph_breaks)),
            hit_limit=any(row.hit_limit for row in rows),
        )
        for rows in groups.values()
    ]
    return sorted(merged, key=lambda row: -row.time_ns)
