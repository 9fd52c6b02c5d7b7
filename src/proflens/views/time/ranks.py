"""The ranks of a job side by side: who works, who waits, and in which lines they differ."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from proflens.analysis.memory.peaks import device_order, notable_peaks
from proflens.analysis.time.ranks import ByRank, Rank, range_times, ranks_of, waiting_times, working_times
from proflens.analysis.time.stacks import Place
from proflens.analysis.time.work import lines_with_work
from proflens.model.tables import Tables
from proflens.views import overview
from proflens.views.parts import Column, Heading, Kind, Paragraph, Part, Row, Table
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.views.time import marks
from proflens.wording import labels, units

_RANKS = 16  # listed one by one; of more, those that work most and least
_LINES = 12
_WAITS = 6
_SMALL_SHARE = 0.005  # of the longest rank's time
_NO_WAITING = "No waiting was measured. MPI needs `--wrap mpi`; NCCL waits on the GPU, where it is not seen."
NO_RANKS = (
    "This profile has no ranks. Use `proflens run -- torchrun ...`, or have mpiexec, srun or torchrun start "
    "`proflens run` on each rank."
)


def parts(tables: Tables) -> Iterator[Part]:
    return overview.around(tables, body(tables))


def body(tables: Tables, listed: int = _RANKS) -> Iterator[Part]:
    ranks = ranks_of(tables)
    if seen := [rank for rank in ranks if rank.time_ns is not None]:
        yield Heading(units.counted(len(ranks), "rank"), "waiting is the time blocked in communication")
        yield _totals(seen, {peak.device for peak in notable_peaks(tables.peaks)})
        if all(rank.waiting_ns is None for rank in seen):
            yield Paragraph(_NO_WAITING, "faint")
        yield from marks.explained(tables, _one_by_one(tables, ranks, listed))
        yield from _differences(tables, seen)
    else:
        yield from (Heading("No ranks"), Paragraph(NO_RANKS))


def records(tables: Tables) -> list[Record]:
    rows = [rank._asdict() for rank in ranks_of(tables)]
    for row in rows:
        row["memory"] = {device: {"peak": peak} for device, peak in row.pop("peaks").items()}
    return rows


def _spread(by_rank: Mapping[int, int]) -> list[Any]:
    """The minimum, mean and maximum, and the rank with the maximum."""
    values = by_rank.values()
    return [min(values), round(sum(values) / len(values)), max(values), max(by_rank, key=by_rank.__getitem__)]


def _spread_columns(kind: Kind) -> list[Column]:
    return [*(Column(title, kind) for title in ("Min", "Mean", "Max")), Column("Max at rank", "count")]


def _totals(ranks: Sequence[Rank], devices: set[str]) -> Table:
    quantities = [
        ("Time", units.duration, [rank.time_ns for rank in ranks]),
        ("Working", units.duration, [rank.working_ns for rank in ranks]),
        ("Waiting", units.duration, [rank.waiting_ns for rank in ranks]),
        ("Peak RSS", units.size, [rank.peak_rss for rank in ranks]),
    ]
    shown = {device for rank in ranks for device in rank.peaks} & devices
    for device in sorted(shown, key=device_order)[:_RANKS]:
        peaks = [rank.peaks.get(device) for rank in ranks]
        quantities.append((f"Peak {labels.device_name(device)}", units.size, peaks))
    rows = []
    for name, write, values in quantities:
        if by_rank := {r.rank: value for r, value in zip(ranks, values, strict=True) if value is not None}:
            *figures, highest = _spread(by_rank)
            rows.append(Row([name, *map(write, figures), highest]))
    return Table([Column("", "label"), *_spread_columns("figure")], rows)


def _one_by_one(tables: Tables, ranks: Sequence[Rank], listed: int) -> Iterator[Part]:
    by_work = sorted(ranks, key=lambda rank: rank.working_ns or rank.time_ns or 0)
    shown = {rank.rank for rank in by_work[: listed // 2] + by_work[-listed // 2 :]}
    measured: Counter[int | None] = Counter()
    for process in tables.processes:
        measured[process.rank] += (process.wall_ns or 0) * (process.role == "main")
    columns = [Column("Rank", "count"), Column("Time", "duration"), marks.MEASURED]
    columns += [Column("Working", "duration"), Column("Waiting", "duration")]
    columns += [Column("Peak RSS", "size"), Column("Host", "name"), Column("Ended", "label")]
    rows = [
        Row([r.rank, *times, r.working_ns, r.waiting_ns, r.peak_rss, r.host, r.ending])
        for r in ranks
        if r.rank in shown
        for times in [marks.traced(r.time_ns, measured[r.rank], measured[r.rank] - (r.time_ns or 0))]
    ]
    yield Heading("By rank", "" if len(rows) == len(ranks) else "those that work most and least", level=2)
    yield Table(columns, rows).measured()


def _differences(tables: Tables, ranks: Sequence[Rank]) -> Iterator[Part]:
    sources = Sources(tables)
    smallest = _SMALL_SHARE * max(rank.time_ns or 0 for rank in ranks)

    def widest(times: Iterable[tuple[Any, ByRank]], limit: int) -> list[tuple[Any, list[Any]]]:
        """A rank that never came there spent no time there."""
        spreads = [
            (key, _spread({rank.rank: by_rank.get(rank.rank, 0) for rank in ranks}))
            for key, by_rank in times
            if max(by_rank.values()) > smallest
        ]
        return sorted(spreads, key=lambda found: (found[1][0] - found[1][2], -found[1][2]))[:limit]

    functions = {(line.file, line.line): labels.function_name(line.function) for line in tables.lines}

    def line_row(place: Place, spread: list[Any]) -> Row:
        return Row([*spread, sources.place(*place), functions[place], sources.code(*place)])

    columns = [*_spread_columns("duration"), Column("Line", "place"), Column("Function", "name")]
    columns.append(Column("Source", "code", clip=True))
    working, waiting = working_times(tables, lines_with_work(tables)), waiting_times(tables)
    for title, times, limit in (("Working", working, _LINES), ("Waiting", waiting, _WAITS)):
        if rows := [line_row(*found) for found in widest(times.items(), limit)]:
            yield Heading(f"{title} time by line", "the widest spread first")
            yield Table(columns, rows).measured()
    if rows := [Row([*spread, name]) for name, spread in widest(range_times(tables).items(), _LINES)]:
        yield Heading("Time by range", "the widest spread first")
        yield Table([*_spread_columns("duration"), Column("Range", "name")], rows)
