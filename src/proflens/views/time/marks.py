"""The one rule by which every table marks a rough time, and the note that explains the mark."""

from collections.abc import Iterable, Iterator, Mapping

from proflens.analysis.time.precision import FEW_SAMPLES, has_large_overhead, own_samples
from proflens.analysis.time.stacks import is_sampled
from proflens.model.rows import Call, Line
from proflens.model.tables import Tables
from proflens.views.parts import Column, Paragraph, Part, Rough, Table
from proflens.wording import states, units

MEASURED = Column("Measured", "duration")

_OWN_SHARE = 0.1
_FEW_SAMPLES = f"~ marks a figure that rests on fewer than {FEW_SAMPLES} samples."
_OVERHEAD = (
    "~ marks a time from which much overhead was taken, by an estimate: the truth may be as high as the "
    "measured time. The `samples` measure adds no overhead."
)


def state_column(spare: int = 0) -> Column:
    return Column("State", "label", spare=spare, lists=True)


def sampled(ns: int | None, samples: int | None) -> int | None:
    return Rough(ns) if ns is not None and samples is not None and samples < FEW_SAMPLES else ns


def traced(ns: int | None, measured_ns: int | None, overhead_ns: int | None) -> list[int | None]:
    """The cells of a net time and of MEASURED."""
    if ns is not None and has_large_overhead(measured_ns, overhead_ns):
        return [Rough(ns), measured_ns]
    return [ns, None]


def total_time(ns: int | None, row: Line | Call) -> list[int | None]:
    """The cells of a row's time with its callees, and of MEASURED."""
    if (row.hits if isinstance(row, Line) else row.count) is None:
        return [sampled(ns, row.samples), None]
    return traced(ns, row.time_ns, row.overhead_ns)


def call_times(call: Call, time_ns: int | None, self_ns: int | None) -> list[int | None]:
    """The cells of its total, of MEASURED and of its self time, which can be rough under a good total."""
    total, measured = total_time(time_ns, call)
    if call.count is None:
        return [total, measured, self_ns and sampled(self_ns, own_samples(call))]
    overhead_ns = (call.self_ns or 0) - (self_ns or 0)
    if self_ns is not None and _does_much_itself(call) and has_large_overhead(call.self_ns, overhead_ns):
        return [total, call.time_ns, Rough(self_ns)]
    return [total, measured, self_ns]


def state_split(found: Mapping[str, int], samples: int | None) -> str | None:
    return states.split(found, rough=samples is not None and samples < FEW_SAMPLES)


def own_states(row: Line | Call) -> str | None:
    """None beside a time that is nearly all its callees', of which they would say nothing."""
    return state_split(row.states, own_samples(row)) if _does_much_itself(row) else None


def _does_much_itself(row: Line | Call) -> bool:
    return (row.self_ns or 0) >= _OWN_SHARE * (row.time_ns or 0)


def net_of_overhead(tables: Tables) -> Iterator[Part]:
    """For steps and modules, whose rows have no overhead of their own."""
    traced = [
        p for p in tables.processes if p.role == "main" and {"lines", "calls", "memory"} & {*p.measures}
    ]
    measured, overhead = sum(p.wall_ns or 0 for p in traced), sum(p.overhead_ns or 0 for p in traced)
    if has_large_overhead(measured, overhead):
        yield Paragraph(
            "~ These times are rough: the tracer's overhead came off by an estimate, which for the whole run "
            f"was {units.duration(overhead)} of {units.duration(measured)} as measured.",
            "faint",
        )


def explained(tables: Tables, parts: Iterable[Part]) -> Iterator[Part]:
    """The parts, and after them what their marks mean."""
    found = list(parts)
    yield from found
    yield from note(tables, found)


def note(tables: Tables, parts: Iterable[Part]) -> Iterator[Part]:
    rows = (row for part in parts if isinstance(part, Table) for row in part.rows)
    if any(isinstance(cell, Rough) for row in rows for cell in row.cells):
        yield Paragraph(_FEW_SAMPLES if is_sampled(tables) else _OVERHEAD, "faint")
