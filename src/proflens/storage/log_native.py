"""A log's calls into MPI, OpenMP, malloc, NCCL and torch.distributed, as nodes and as communication."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum, IntFlag
from typing import NamedTuple

from proflens.base import notices
from proflens.model.activity import Collective
from proflens.model.rows import Call, Stats
from proflens.storage.log_context import LogContext, read_stats
from proflens.storage.log_format import Log

OTHER_THREADS = "(other threads)"

_FIRST_ROOT = 1  # the tree of the thread that started the recording


class Family(IntEnum):
    MPI = 0
    OPENMP = 1
    MALLOC = 2
    NCCL = 3
    TORCH_COLLECTIVE = 4
    TORCH_WAIT = 5


class _Flag(IntFlag):
    FLAT = 1
    TOO_DEEP = 2


class NativeRow(NamedTuple):
    family: Family
    name: str
    node: int  # the call that it was made in; 0 on a thread that has no tree
    root: int
    line: int
    flags: int
    calls: int
    time_ns: int | None  # with that of the calls that are still running
    laps: Stats | None
    metrics: dict[str, Stats]

    @property
    def own_time_ns(self) -> int | None:
        """On the calling thread. One of torch's collectives runs beside it."""
        return None if self.family == Family.TORCH_COLLECTIVE else self.time_ns


def read_rows(context: LogContext) -> list[NativeRow]:
    log, rate = context.log, context.ns_per_tick
    functions = {function.id: function for function in log.rows("native_functions")}
    roots = [0]
    for id, parent in enumerate(log["nodes"]["parent"].tolist() if functions else (), 1):
        roots.append(roots[parent] or id)
    rows = []
    for row in log.rows("native_calls"):
        function = functions[row.function]
        metrics = {
            "bytes": read_stats(row, "bytes", "bytes"),
            "threads": read_stats(row, "threads", "threads", weight=float(row.threads_samples)),
            "imbalance": read_stats(row, "imbalance", "ns", rate),
        }
        time = context.ns(row.laps_sum + row.open_time) if row.laps_samples or row.open_laps else None
        known = {metric: found for metric, found in metrics.items() if found}
        place = (row.node, roots[row.node], row.line, row.flags)
        laps = read_stats(row, "laps", "ns", rate)
        rows.append(NativeRow(Family(function.family), function.name, *place, row.count, time, laps, known))
    return rows


def callers(rows: list[NativeRow]) -> dict[int, int]:
    """The nodes that have these calls below them, and the time that the calls take out of their self time."""
    below: dict[int, int] = defaultdict(int)
    for row in rows:
        if row.node and not row.flags & _Flag.TOO_DEEP:
            below[row.node] += row.own_time_ns or 0
    return dict(below)


def read_calls(context: LogContext, rows: list[NativeRow], threads: dict[int, str]) -> Iterator[Call]:
    """Their ids follow those of the other nodes. Flat ones of the same name are merged by the views."""
    for id, row in enumerate(rows, context.log.count("nodes") + 1):
        if row.flags & _Flag.TOO_DEEP:
            continue
        flat = bool(row.flags & _Flag.FLAT)
        file, line = context.place(0 if flat else row.line)
        yield Call(
            process=context.process,
            id=id,
            parent=None if flat or row.node == row.root else row.node,
            thread=threads.get(row.root, OTHER_THREADS),
            kind="native",
            name=row.name,
            file=file,
            line=line,
            flat=flat,
            count=row.calls,
            time_ns=row.own_time_ns,
            self_ns=row.own_time_ns,
            laps=None if row.own_time_ns is None else row.laps,
            metrics=row.metrics,
        )


def read_collectives(context: LogContext, rows: list[NativeRow]) -> Iterator[Collective]:
    by_name = defaultdict(list)
    for row in rows:
        if backend := _backend(row):
            by_name[backend, row.name.rpartition(":")[2]].append(row)
    for (backend, name), found in by_name.items():
        yield Collective(
            process=context.process,
            name=name,
            backend=backend,
            count=sum(row.calls for row in found),
            bytes=_total(row.metrics["bytes"].sum for row in found if "bytes" in row.metrics),
            time_ns=_total(row.time_ns for row in found if row.time_ns is not None),
        )


def _backend(row: NativeRow) -> str | None:
    if row.family == Family.TORCH_COLLECTIVE:
        return row.name.rpartition(":")[0]
    return row.family.name.lower() if row.family in (Family.MPI, Family.NCCL) else None


def _total(values: Iterable[float]) -> int | None:
    known = list(values)
    return min(round(sum(known)), 2**63 - 1) if known else None


def waiting_time(rows: list[NativeRow]) -> int | None:
    """How long the first thread was held up by other ranks. NCCL waits on the GPU, where it is not seen."""
    if any(_backend(row) == "nccl" for row in rows):
        return None
    waits = [row for row in rows if row.family in (Family.MPI, Family.TORCH_WAIT)]
    return sum(row.time_ns or 0 for row in waits if row.root == _FIRST_ROOT) if waits else None


def libraries_called(log: Log) -> dict[str, bool]:
    """For each name that `wrap` was given."""
    called = {Family(function.family).name.lower() for function in log.rows("native_functions")}
    return {name: name in called for name in log.metadata.get("wrap", ())}


def notices_of_absence(logs: Iterable[dict[str, bool]]) -> Iterator[str]:
    """One for each library that no process of the job called."""
    called: dict[str, bool] = defaultdict(bool)
    for found in logs:
        for name, was_called in found.items():
            called[name] |= was_called
    for name in (name for name, was_called in called.items() if not was_called):
        yield (notices.WRAPPED_NOTHING(name=name))
