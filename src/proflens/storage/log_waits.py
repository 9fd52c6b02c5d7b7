"""The run's length depends neither on a wait for busy workers, nor on a worker's wait for its next task."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from proflens.model.nesting import Mask, sums
from proflens.model.samples import CATEGORIES
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.storage.log_context import LogContext
from proflens.storage.log_samples import LogSamples, State

_POOLS = re.compile(
    r"(/python[\d.]+t?|/Lib|-packages)/"
    r"(multiprocessing|concurrent/futures|joblib|loky|dask|distributed|torch/utils/data"
    r"|torch/distributed/elastic|deepspeed/launcher)/"
)
_QUEUES = re.compile(r"/(multiprocessing|loky/backend)/(connection|queues|synchronize)\.py$")
_SUBPROCESS = "/subprocess.py"


class Waits(NamedTuple):
    """What the other logs of a job need to know of one. Times count from its own start."""

    # By bucket:
    start_ns: Column
    end_ns: Column
    busy_ns: Column  # of all its threads
    # By row of samples that may have been a wait for workers:
    bucket: Column
    position: Column  # in the stream
    critical_ns: Column
    line: Column  # the id of the line whose work it is, or 0
    at_queue: Mask  # blocked on a queue or a pipe between processes
    # By the id of such a line: its file and number, and all its sampled work.
    lines: dict[int, tuple[tuple[str | None, int | None], int]]


def read_waits(context: LogContext, sampled: LogSamples) -> Waits:
    rows, stacks = sampled.rows, sampled.stacks
    files = [label.file if CATEGORIES[label.category] == "library" else "" for label in context.labels]

    def inside(matches: Iterable[bool]) -> Mask:
        return stacks.inside(np.array([False, *matches]))[rows.stack]

    in_pool, in_subprocess = (
        inside(map(_is_pool, files)),
        inside(file.endswith(_SUBPROCESS) for file in files),
    )
    blocked, line = (
        rows.in_state(State.LOCK, State.IO, State.SLEEP, State.CHILD),
        stacks.user_line[rows.stack],
    )
    running = rows.in_state(State.PYTHON, State.NATIVE, State.GC, State.DESCHEDULED)
    # A worker that waits for its next task is idle, whatever line of the user's started its loop.
    held_up = (line > 0) & ~(blocked & in_pool)
    busy = np.where(running, rows.time_ns, rows.critical_ns * held_up)

    waiting = blocked | rows.in_state(State.DESCHEDULED)  # a loop that polls its workers competes with them
    may_wait = rows.in_state(State.LOCK, State.CHILD) | waiting & (in_pool | in_subprocess)
    chosen = np.flatnonzero(may_wait & (rows.critical_ns > 0))
    worked_for = (line * sampled.is_work)[chosen]
    return Waits(
        sampled.bucket_start_ns,
        sampled.bucket_end_ns,
        sums(rows.bucket, busy, len(sampled.bucket_start_ns)),
        rows.bucket[chosen],
        sampled.position_in_stream[chosen],
        rows.critical_ns[chosen],
        worked_for,
        (blocked & inside(bool(_QUEUES.search(file)) for file in files))[chosen],
        {id: (context.place(id), sampled.lines.work_ns[id]) for id in np.unique(worked_for).tolist() if id},
    )


@lru_cache(maxsize=4096)
def _is_pool(file: str) -> bool:
    return bool(_POOLS.search(file))


def discounted(tables: Tables, waits: Waits, descendants: list[tuple[int, Waits]]) -> Tables:
    """`tables` hold one process. Each descendant comes with how much later it started."""
    if not len(waits.position):
        return tables
    busy = np.zeros(len(waits.start_ns))
    if descendants:
        edges, busy_until = _busy_time(descendants)
        busy = np.interp(waits.end_ns, edges, busy_until) - np.interp(waits.start_ns, edges, busy_until)
    # Within a bucket the order is lost. Workers are taken to have been busy when their parent waited.
    blocked = np.minimum(sums(waits.bucket, waits.critical_ns, len(busy)), waits.end_ns - waits.start_ns)
    share = np.clip(busy / np.maximum(blocked, 1), 0, 1)
    is_idle = waits.at_queue & (tables.processes[0].role == "worker")
    removed = np.rint(waits.critical_ns * np.where(is_idle, 1, share[waits.bucket])).astype(np.int64)

    (samples,) = tables.samples
    critical_ns = samples.critical_ns - sums(waits.position, removed, len(samples.critical_ns))
    by_line = sums(waits.line, removed, waits.line.max() + 1)
    left: Counter[object] = Counter()
    before: Counter[object] = Counter()
    for id, (place, work_ns) in waits.lines.items():
        before[place] += work_ns
        left[place] += work_ns - int(by_line[id])
    # A traced line's work was scaled to its exact time, so it is the share that carries over.
    lines = (
        structs.replace(line, work_ns=line.work_ns * left[place] // before[place])
        if line.work_ns and (place := (line.file, line.line)) in before
        else line
        for line in tables.lines
    )
    stream = dataclasses.replace(samples, critical_ns=critical_ns)
    return dataclasses.replace(tables, samples=(stream,), lines=tuple(lines))


def _busy_time(descendants: list[tuple[int, Waits]]) -> tuple[Column, NDArray[np.float64]]:
    """Moments, and for how long any of them had been busy until each."""
    moments, changes = [], []
    for delay_ns, waits in descendants:
        rate = waits.busy_ns / np.maximum(waits.end_ns - waits.start_ns, 1)
        moments += [waits.start_ns + delay_ns, waits.end_ns + delay_ns]
        changes += [rate, -rate]
    edges = np.concatenate(moments)
    order = np.argsort(edges, kind="stable")
    rates = np.clip(np.cumsum(np.concatenate(changes)[order]), 0, 1)
    return edges[order], np.concatenate(([0], np.cumsum(rates[:-1] * np.diff(edges[order]))))
