"""Resident memory: who holds the peak, the other humps of the curve, and the processes of the job."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from proflens.analysis.memory.curves import Curve, resident_curve
from proflens.analysis.memory.job import Job, fullest_job
from proflens.analysis.memory.peaks import peak_of
from proflens.analysis.memory.resident import Holder, Moment, fullest, histories_of, resident_peak
from proflens.model.rows import ROLES
from proflens.model.streams import Column as Numbers
from proflens.model.tables import Tables
from proflens.views.columns import fraction
from proflens.views.memory import chart
from proflens.views.parts import Code, Column, Drawing, Heading, Paragraph, Part, Row, Table
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels, resident, units

_BRIEF_ROWS, _ROWS = 8, 16
_WORTH_A_ROW = 0.01  # of the level
_REST = 0.1  # while more is left, a table may have twice its rows
_SMALL_BYTES = 16 * 2**20  # a worker with no more of its own gets only a line
_HUMPS, _HUMP_SHARE = 5, 0.15
_MEMBERS = 12
_LAYERS = 8


def leading_peaks(tables: Tables) -> list[Moment]:
    """That of each role's fullest process."""
    return [moment for role in ROLES if (moment := fullest(tables, role))]


def summary_parts(tables: Tables, rows: int | None = None) -> Iterator[Part]:
    """A table has at most `rows` holders, and then the rest."""
    sources = Sources(tables)
    for moment in leading_peaks(tables):
        yield _heading(tables, sources, moment)
        if matters(tables, moment):
            yield from holder_parts(sources, moment, rows or _BRIEF_ROWS, is_strict=bool(rows))
            yield from _remarks(tables, moment)
    yield from _job_remarks(tables)


def parts(tables: Tables) -> Iterator[Part]:
    for moment in leading_peaks(tables):
        yield from process_parts(tables, moment.process)
    yield from job_parts(tables)


def process_parts(tables: Tables, process: int) -> Iterator[Part]:
    sources, moment = Sources(tables), resident_peak(tables, process)
    yield _heading(tables, sources, moment)
    if not matters(tables, moment):
        return
    curve = resident_curve(histories_of(tables)[process].levels)
    if len(curve.time_ns) > 1 and curve.allocated.min() < 0.9 * moment.bytes:  # a forked worker's is flat
        yield Drawing(partial(chart.draw, curve))
    yield Heading("Held at the peak", level=2)
    yield from holder_parts(sources, moment, _ROWS)
    yield from _remarks(tables, moment)
    yield from _humps(tables, sources, moment)


def matters(tables: Tables, moment: Moment) -> bool:
    role = tables.process(moment.process).role
    return role == "main" or (role == "worker" and moment.bytes - moment.inherited >= _SMALL_BYTES)


def _heading(tables: Tables, sources: Sources, moment: Moment) -> Heading:
    place, requested = sources.place(*moment.place), peak_of(tables, moment.process, "cpu")
    detail = labels.joined(
        "resident",
        labels.process_name(tables, tables.process(moment.process)),
        f"after {units.duration(moment.at_ns)}",
        f"{units.size(requested.bytes)} requested" if requested else None,
        f"{units.size(moment.inherited)} inherited" if moment.inherited else None,
    )
    return Heading(
        f"RAM peaks at {units.size(moment.bytes)}{f' in {place}' if place else ''}",
        detail,
        role=tables.process(moment.process).role,
    )


def _remarks(tables: Tables, moment: Moment) -> Iterator[Part]:
    sentences = [resident.difference(moment, peak_of(tables, moment.process, "cpu"))]
    if moment.mapped >= max(moment.bytes / 4, 8 * _SMALL_BYTES):
        mapped = units.size(moment.mapped)
        sentences.append(f"`top` also counts {mapped} of mapped files, which the kernel can drop.")
    if any(holder.unsure for holder in moment.holders if holder.bytes >= _WORTH_A_ROW * moment.bytes):
        sentences.append("A ? marks work in the background, which an earlier line may have started.")
    if any(sentences):
        yield Paragraph(" ".join(filter(None, sentences)), quotes=("top",))


def holder_parts(sources: Sources, moment: Moment, limit: int, *, is_strict: bool = False) -> Iterator[Part]:
    """Of any moment, such as `histories_of(tables)[process].at(time_ns)`. The rows add up to its level."""
    shown: list[Holder] = []
    rest = moment.bytes
    for holder in (holder for holder in _imports_as_one(moment) if holder.kind != "rest"):
        most = limit if is_strict or rest < _REST * moment.bytes else 2 * limit
        if len(shown) >= most or holder.bytes < _WORTH_A_ROW * moment.bytes:
            break
        shown.append(holder)
        rest -= holder.bytes
    rows = []
    for holder in shown:
        place = sources.place(holder.file, holder.line)
        cells = [holder.bytes, fraction(holder.bytes, moment.bytes), _what(holder, moment)]
        cells += [
            place and place + "?" * holder.unsure,
            holder.function and labels.function_name(holder.function),
        ]
        rows.append(Row([*cells, Code.alone(holder.expression or sources.line(holder.file, holder.line))]))
    if rest > 0:
        what = "smaller holders" if rest >= 2 * moment.of_kind("rest") else resident.KINDS["rest"]
        rows.append(Row([rest, fraction(rest, moment.bytes), what, None, None, None], "faint"))
    columns = [Column("Resident", "size"), Column("Share", "share", spare=2), Column("What", "name")]
    columns += [
        Column("Where", "place"),
        Column("Function", "place", spare=3),
        Column("Source", "code", clip=True),
    ]
    yield Table(columns, rows).measured()


def _imports_as_one(moment: Moment) -> list[Holder]:
    """Unless one import is most of them."""
    imports = [holder for holder in moment.holders if holder.kind == "imports"]
    if not imports:
        return list(moment.holders)
    size, largest = moment.of_kind("imports"), imports[0]
    file, line = (largest.file, largest.line) if largest.bytes >= 0.9 * size else (None, None)
    others = (holder for holder in moment.holders if holder.kind != "imports")
    return sorted(
        [*others, Holder(kind="imports", bytes=size, file=file, line=line)], key=lambda holder: -holder.bytes
    )


def _what(holder: Holder, moment: Moment) -> str:
    words = [holder.name]
    if holder.shape is not None:
        words += [holder.dtype, f"[{','.join(map(str, holder.shape))}]"]
    what = " ".join(filter(None, words))
    if holder.kind == "untracked" and holder.entry and not what:
        return f"inside {labels.function_name(holder.entry)}"
    if holder.kind != "blocks":
        return labels.joined(what, resident.kind_name(holder, moment))
    return labels.joined(
        what, units.counted(holder.blocks, "block") if holder.blocks > 1 or not what else None
    )


def _humps(tables: Tables, sources: Sources, peak: Moment) -> Iterator[Part]:
    """The highest for each line that holds most, so that a loop's humps take one row."""
    history = histories_of(tables)[peak.process]
    by_place: dict[tuple[str | None, int | None], list[Moment]] = {}
    for row in sorted(
        history.humps(int(_HUMP_SHARE * peak.bytes)), key=lambda row: -history.levels.high[row]
    ):
        moment = history.moment(row)
        by_place.setdefault(moment.place, []).append(moment)
    by_place.pop(peak.place, None)
    rows = []
    for place, (moment, *others) in sorted(
        list(by_place.items())[:_HUMPS], key=lambda item: item[1][0].at_ns
    ):
        held = [holder for holder in moment.holders if (holder.file, holder.line) == place]
        cells: list[object] = [
            moment.at_ns,
            moment.bytes,
            1 + len(others),
            sum(holder.bytes for holder in held) or None,
        ]
        cells += [_what(held[0], moment) if held else None, sources.place(*place), sources.code(*place)]
        rows.append(Row(cells))
    if rows:
        yield Heading("Other humps", "each with the line that holds most", level=2)
        columns = [Column("After", "duration"), Column("Level", "size"), Column("Times", "count", spare=2)]
        columns += [Column("Line's part", "size"), Column("What", "name", spare=1), Column("Where", "place")]
        yield Table([*columns, Column("Source", "code", clip=True)], rows)


def _job_remarks(tables: Tables) -> Iterator[Part]:
    job, moment = fullest_job(tables), fullest(tables)
    if job and moment and any(sentences := (resident.whole_job(job, moment.bytes), resident.limit(job))):
        yield Paragraph(" ".join(filter(None, sentences)))


def job_parts(tables: Tables) -> Iterator[Part]:
    job = fullest_job(tables)
    if not job or len(job.members) < 2:
        yield from _job_remarks(tables)
        return
    host = job.members[0].process.host if len({process.host for process in tables.processes}) > 1 else None
    detail = labels.joined(
        host and f"on {host}", f"after {units.duration(job.at_ns)}", "shared pages count once"
    )
    yield Heading(f"The job peaks at {units.size(job.peak)}", detail)
    time_ns, level = job.total
    curve = Curve(process=0, device="cpu", time_ns=time_ns, allocated=level, reserved=np.zeros_like(level))
    yield Drawing(partial(chart.draw, curve, name="resident, all processes"))
    yield _members(tables, job)
    if more := len(job.members[_MEMBERS:]):
        yield Paragraph(f"{units.counted(more, 'smaller process', 'smaller processes')} not shown.", "faint")
    if sentence := resident.limit(job):
        yield Paragraph(sentence)


def _members(tables: Tables, job: Job) -> Table:
    sources, then = Sources(tables), {member.process.id: size for member, size in job.at_peak()}
    rows = []
    for member in sorted(job.members, key=lambda member: -member.own.level.max())[:_MEMBERS]:
        moment, own = resident_peak(tables, member.process.id), member.own
        history = histories_of(tables)[member.process.id]
        copied = history.moment(len(history.levels.high) - 1).of_kind("copied") or moment.of_kind("copied")
        cells = [
            labels.process_name(tables, member.process),
            then.get(member.process.id),
            int(own.level.max()),
        ]
        cells += [chart.sparkline(own.time_ns, own.level, int(job.total.time_ns[-1]))]
        rows.append(Row([*cells, copied or None, moment.shared or None, sources.place(*moment.place)]))
    columns = [Column("Process", "label"), Column("Private then", "size"), Column("Private peak", "size")]
    columns += [Column("Over time, 0 to 9", "sparkline", spare=1), Column("Copied", "size", spare=2)]
    return Table([*columns, Column("Shared", "size", spare=3), Column("Most in", "place")], rows).measured()


class Layer(NamedTuple):
    label: str
    file: str | None
    line: int | None
    bytes: Numbers  # for each row of the process's ResidentLevels


def layers(tables: Tables, process: int, most: int = _LAYERS) -> list[Layer]:
    """The curve stacked by holder, in the order in which they appear. The layers add up to each `high`."""
    history, sources = histories_of(tables)[process], Sources(tables)
    high = history.levels.high
    found: dict[tuple[str | None, int | None, str], Numbers] = {}
    for row in range(len(high)):
        moment = history.moment(row)
        for holder in moment.holders:
            is_line = holder.file and holder.kind not in ("imports", "free")
            key = (
                (holder.file, holder.line, "")
                if is_line
                else (None, None, resident.kind_name(holder, moment))
            )
            if holder.kind != "rest":
                found.setdefault(key, np.zeros(len(high), np.int64))[row] += holder.bytes
    largest = sorted(found, key=lambda key: -found[key].max())[:most]
    kept = [
        Layer(sources.place(file, line) or kind, file, line, sizes)
        for (file, line, kind), sizes in found.items()
        if (file, line, kind) in largest and sizes.max() >= _WORTH_A_ROW * high.max()
    ]
    return [*kept, Layer(resident.KINDS["rest"], None, None, high - sum(layer.bytes for layer in kept))]


def record(tables: Tables) -> Record | None:
    """The resident `peak` of the fullest process, at the line that holds most; or `null`.

    - `private`, `shared`: its two parts. Pages of `mapped` files are no part of it.
    - `job_peak`, `limit`: the most on one host, and the limit of its cgroup
    - `holders`: rows whose `bytes` add up to the peak, each with its `kind` and the library `function` that
      has most of it; its `name`, `dtype` and `shape` if known; and whether its line is `unsure`
    """
    moment, job = fullest(tables), fullest_job(tables)
    if not moment or not job:
        return None
    process, (file, line) = tables.process(moment.process), moment.place
    return {
        "peak": moment.bytes,
        "pid": process.pid,
        "rank": process.rank,
        "role": process.role,
        "file": file,
        "line": line,
        "at_ns": moment.at_ns,
        "private": moment.private,
        "shared": moment.shared,
        "mapped": moment.mapped,
        "job_peak": job.peak,
        "limit": job.limit,
        "holders": _holder_records(moment.holders, moment),
    }


def _holder_records(holders: Sequence[Holder], moment: Moment) -> list[Record]:
    """What is no line's doing is `rest`, and its name says what it is."""
    return [
        {
            "bytes": holder.bytes,
            "kind": "rest" if (is_rest := holder.kind in ("earlier", "profiler")) else holder.kind,
            "file": holder.file,
            "line": holder.line,
            "function": holder.function,
            "name": resident.kind_name(holder, moment) if is_rest else holder.name,
            "dtype": holder.dtype,
            "shape": holder.shape and list(holder.shape),
            "unsure": holder.unsure,
        }
        for holder in holders
    ]
