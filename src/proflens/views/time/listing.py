"""A function's total, and its source beside the figures of each line."""

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from proflens.analysis.merge import combined, key_of
from proflens.analysis.time.hotspots import self_time
from proflens.analysis.time.precision import has_large_overhead
from proflens.model.figures import net_time, total
from proflens.model.rows import Function, Line
from proflens.views.columns import LineMemoryColumns, fraction
from proflens.views.parts import Code, Column, Heading, Part, Row, Table, Tone
from proflens.views.sources import Sources
from proflens.views.time import marks
from proflens.wording import labels, units

_STRONG_SHARE = 0.2
_OVERLAP = 1.02  # the lines' sum over their function's time, beyond rounding


def _time_columns(repeated: bool) -> list[Column]:
    return [
        Column("Line", "figure"),
        Column("Hits", "count"),
        Column("Time", "duration"),
        marks.MEASURED,
        Column("Per hit", "duration", spare=3 if repeated else 7),  # with one hit it only repeats the time
        Column("Share", "share"),
        marks.state_column(spare=8),
        Column("Wait", "duration"),
        Column("Backward", "duration", spare=2),
        Column("GPU time", "duration"),
    ]


@dataclass(frozen=True, eq=False)
class Listing:
    function: Function
    lines: Sequence[Line]  # in source order

    @property
    def time_ns(self) -> int | None:
        """Never below a line's: an estimate of overhead that overshoots must not eat the time of others."""
        ns = net_time(self.function)
        own = sum(map(self_time, self.lines))
        return None if ns is None else max(ns, min(own, self.function.time_ns or 0))

    @property
    def lines_ns(self) -> int | None:
        """What shares are shares of. They add up to 100%, unless recursion makes the lines overlap."""
        measured = total(line.time_ns for line in self.lines)
        if measured and self.function.time_ns and measured > _OVERLAP * self.function.time_ns:
            return self.time_ns
        return total(map(line_time, self.lines))


def line_time(line: Line) -> int | None:
    """With its callees, and net of overhead."""
    return None if line.time_ns is None else max(net_time(line) or 0, self_time(line))


def _seen_time(line: Line) -> int | None:
    """None for a line that is known only by its allocations."""
    return None if line.hits is None and not line.time_ns else line_time(line)


def listings(functions: Sequence[Function], lines: Sequence[Line]) -> list[Listing]:
    known = {key_of(function): function for function in functions}
    grouped = defaultdict(list)
    # A function that was edited and defined again is listed once.
    for (key, _), versions in itertools.groupby(lines, lambda line: (key_of(line), line.line)):
        grouped[key].append(combined(list(versions)))
    return [Listing(known.get(key) or _made_from(found), found) for key, found in grouped.items()]


def _made_from(lines: Sequence[Line]) -> Function:
    return Function(
        process=lines[0].process,
        file=lines[0].file,
        name=lines[0].function,
        first_line=lines[0].function_line,
        last_line=lines[-1].line,
        calls=None,
        time_ns=total(line.time_ns for line in lines),
        overhead_ns=total(line.overhead_ns for line in lines),
    )


def listing_parts(
    listing: Listing,
    sources: Sources,
    shown: Collection[int],
    shortest_fold: int,
    *,
    brief: bool = False,
) -> Iterator[Part]:
    """Runs of `shortest_fold` lines or more that are not in `shown` become one row."""
    function = listing.function
    title = f"{labels.function_name(function.name)}  {sources.place(function.file, function.first_line)}"
    yield Heading(title, _totals(listing), level=2)

    measured = {line.line: line for line in listing.lines}
    numbers = range(max(1, min(function.first_line, *measured)), max(function.last_line, *measured) + 1)
    found = {n: text for n in numbers if (text := sources.line(function.file, n)) is not None}
    text = textwrap.dedent("\n".join(found.get(n, "").replace("\n", " ").expandtabs(4) for n in numbers))
    code = text.split("\n")
    memory = LineMemoryColumns(listing.lines)
    repeated = any((line.hits or 0) > 1 and line.line in shown for line in listing.lines)
    columns = [*_time_columns(repeated), *memory.columns, Column("Source", "code", height=2 if brief else 8)]
    blank = [None] * (len(columns) - 2)
    whole = listing.lines_ns
    signature = _signature(function, found)

    def row(number: int) -> Row:
        source = Code(code, number - numbers.start) if number in found else None
        if (line := measured.get(number)) is None:
            return Row([number, *blank, source], "faint")
        time_ns = _seen_time(line)
        share = fraction(time_ns, whole)
        per_hit = time_ns / line.hits if line.hits and time_ns is not None else None
        figures: list[object] = [line.hits, *marks.total_time(time_ns, line), per_hit, share]
        figures += [marks.own_states(line), line.wait_ns or None]
        figures += [line.backward_ns or None, line.gpu_time_ns or None, *memory.cells(line)]
        tone: Tone = (
            "faint" if number not in shown else "strong" if (share or 0) >= _STRONG_SHARE else "plain"
        )
        return Row([number, *figures, source], tone)

    rows: list[Row] = []
    worth_a_row = (n for n in numbers if n in measured or found.get(n))
    for is_shown, group in itertools.groupby(worth_a_row, lambda n: n in shown or n == signature):
        run = list(group)
        if is_shown or len(run) < shortest_fold:
            rows.extend(map(row, run))
            continue
        if signature is not None and run[-1] < min(measured):
            continue  # decorators, parameters and the docstring
        time_ns = total(_seen_time(measured[n]) for n in run if n in measured)
        figures = [None, None, time_ns, None, None, fraction(time_ns, whole), *blank[5:]]
        rows.append(Row([*figures, f"... lines {run[0]}-{run[-1]}"], "faint"))
    yield Table(columns, rows)


def _signature(function: Function, found: dict[int, str]) -> int | None:
    """The line of the `def`, which decorators precede."""
    if function.name.endswith(">"):
        return None
    return next((n for n, text in found.items() if text.lstrip().startswith(("def ", "async def "))), None)


def _totals(listing: Listing) -> str:
    function = listing.function
    calls = units.counted(function.calls, "call") if function.calls else ""
    if listing.time_ns is not None:
        calls = units.duration(listing.time_ns) + (f" in {calls}" if calls else "")
        if has_large_overhead(function.time_ns, function.overhead_ns):
            calls = f"~{calls}, measured {units.duration(function.time_ns or 0)}"
    names = {"cpu": "requested" if LineMemoryColumns(listing.lines).has_resident else "RAM"}
    waited = total(line.wait_ns for line in listing.lines)
    return labels.joined(
        calls,
        f"waited {units.duration(waited)}" if waited else None,
        *(
            f"{names.get(device, device)} rise {units.size(memory.rise)}, net {units.change(memory.net)}"
            for device, memory in function.memory.items()
            if memory.rise or memory.net
        ),
    )
