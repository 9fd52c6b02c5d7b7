"""GPU use, collectives and operators: as parts of reports, and as JSON."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.torch.activity import collectives_by_rank, merged_operators, worst_idle
from proflens.model.activity import Operator
from proflens.model.tables import Tables
from proflens.views.columns import fraction
from proflens.views.parts import Column, Heading, Paragraph, Part, Row, Table
from proflens.views.records import Record, origins, record
from proflens.wording import labels

_BRIEF = 8  # rows of each table in the summary
_JOB_ROWS = 32  # of tables that have rows for each rank


def operator_records(tables: Tables) -> list[Record]:
    """Summed over processes. As in torch's `key_averages()`, recursion counts twice in the total."""
    return [
        record(row)
        | {"input_shapes": None if row.input_shapes is None else list(map(list, row.input_shapes))}
        for row in merged_operators(tables)
    ]


def collective_records(tables: Tables) -> list[Record]:
    """Collectives and MPI calls, by rank. In a trace, the time is that of their kernels if they have any."""
    return [{"rank": rank, **record(row)} for rank, row in collectives_by_rank(tables)]


def gpu_records(tables: Tables) -> list[Record]:
    """A row for each GPU of each process. A trace adds:

    - `busy_ns`, `idle_ns`: the time in which any stream ran a kernel, copy or fill, and the rest
    - `idle_causes`: a row for each `cause`. See docs/traces.md#why-the-gpu-was-idle.
    """
    models = {(row.process, row.device): row for row in tables.devices}
    uses = {(row.process, row.device): row for row in tables.gpu_use}
    origin_of, rows, causes = origins(tables), [], defaultdict(list)
    for idle in sorted(tables.gpu_idle, key=lambda idle: -idle.time_ns):
        causes[idle.process, idle.device].append(record(idle, "device"))
    for process, device in {**uses, **models}:
        model, use = models.get((process, device)), uses.get((process, device))
        rows.append(
            origin_of[process]
            | {"device": device, "name": model and model.name, "capacity": model and model.capacity}
            | {"busy_ns": use and use.busy_ns, "idle_ns": use and use.idle_ns}
            | {"idle_causes": causes[process, device]}
        )
    return rows


def gpu_parts(tables: Tables, limit: int = _JOB_ROWS) -> Iterator[Part]:
    ranks = {process.id: process.rank for process in tables.processes}
    names = {(device.process, device.device): device.name for device in tables.devices}
    columns = [Column("Busy", "duration"), Column("Share", "share"), Column("Idle", "duration")]
    columns += [Column("Rank", "count"), Column("Device", "label"), Column("Model", "name")]
    rows = []
    for use in sorted(tables.gpu_use, key=lambda use: ranks[use.process] or 0):
        share, name = fraction(use.busy_ns, use.busy_ns + use.idle_ns), names.get((use.process, use.device))
        rows.append(Row([use.busy_ns, share, use.idle_ns, ranks[use.process], use.device, name]))
    yield from _table(Heading("GPU use", "of the whole profile"), columns, rows, limit)
    yield from _idle_parts(tables, limit)


def _idle_parts(tables: Tables, limit: int) -> Iterator[Part]:
    columns = [Column("Time", "duration"), Column("Share", "share"), Column("Gaps", "count", spare=1)]
    columns += [Column("Rank", "count"), Column("Cause", "label"), Column("Most at", "name", clip=True)]
    rows = []
    for idle in worst_idle(tables):
        where = labels.joined(idle.operator, labels.place(idle.file, idle.line)) or None
        rank = tables.process(idle.process).rank
        rows.append(Row([idle.time_ns, idle.share, idle.count, rank, idle.cause, where]))
    window = "during the steps" if tables.steps else "from its first kernel to its last"
    window += ", on the worst GPU for each cause" if tables.gpu_use[1:] else ""
    yield from _table(Heading("Why the GPU did not compute", window), columns, rows, limit)


def collective_parts(tables: Tables, limit: int = _JOB_ROWS) -> Iterator[Part]:
    columns = [Column("Time", "duration"), Column("Calls", "count"), Column("Sent", "size")]
    columns += [Column("Rank", "count"), Column("Backend", "label"), Column("Collective", "name")]
    rows = [
        Row([c.time_ns, c.count, c.bytes, rank, c.backend, c.name]) for rank, c in collectives_by_rank(tables)
    ]
    yield from _table(Heading("Communication"), columns, rows, limit)


def operator_parts(tables: Tables, limit: int) -> Iterator[Part]:
    merged = merged_operators(tables)
    on_host = [row for row in merged if row.kind in ("operator", "runtime")]
    whole = sum(row.self_ns for row in on_host)
    columns = [Column("Self", "duration"), Column("Share", "share"), Column("Total", "duration")]
    columns += [Column("GPU self", "duration", spare=1), Column("GPU", "duration")]
    columns += [Column("Calls", "count"), Column("Allocated", "size", spare=2), Column("Operator", "name")]
    columns += [Column("Mostly from", "place", spare=3), Column("Module", "place", spare=4)]
    rows = [
        Row(
            [
                r.self_ns,
                fraction(r.self_ns, whole),
                r.time_ns,
                r.self_gpu_time_ns,
                r.gpu_time_ns,
                r.count,
                r.bytes or None,
                r.name,
                labels.place(r.file, r.line) if r.file else None,
                r.module or None,
            ]
        )
        for r in on_host
    ]
    title = "Operators and runtime calls" if any(row.timed_count is None for row in on_host) else "Operators"
    heading = Heading(title, labels.joined("by self time on the CPU", _estimated_from(on_host)))
    yield from _table(heading, columns, rows, limit)
    yield from _kernel_parts([row for row in merged if row.kind not in ("operator", "runtime")], limit)


def _estimated_from(rows: list[Operator]) -> str | None:
    calls = sum(row.count for row in rows)
    timed = sum(row.count if row.timed_count is None else row.timed_count for row in rows)
    return f"times estimated from {timed:,} of {calls:,} calls" if timed < calls else None


def _kernel_parts(kernels: list[Operator], limit: int) -> Iterator[Part]:
    whole = sum(row.time_ns for row in kernels)
    columns = [Column("Time", "duration"), Column("Share", "share"), Column("Calls", "count")]
    columns += [Column("Kernel", "name", clip=True), Column("Launched by", "name", clip=True)]
    rows = [
        Row([row.time_ns, fraction(row.time_ns, whole), row.count, _short(row.name), row.launched_by])
        for row in kernels
    ]
    yield from _table(Heading("Kernels and copies", "by time on the GPU"), columns, rows, limit)


def _short(kernel: str) -> str:
    """Without the words that most kernels begin with."""
    return kernel.removeprefix("void ").replace("at::native::", "").replace("(anonymous namespace)::", "")


def summary_parts(tables: Tables) -> Iterator[Part]:
    yield from gpu_parts(tables, _BRIEF)
    yield from operator_parts(tables, _BRIEF)
    yield from collective_parts(tables, _BRIEF)


def _table(heading: Heading, columns: list[Column], rows: list[Row], limit: int) -> Iterator[Part]:
    if rows:
        yield heading
        yield Table(columns, rows[:limit]).measured()
        if len(rows) > limit:
            yield Paragraph(f"... and {len(rows) - limit:,} more.", "faint")
