"""Thread pools that, over all processes of a host, want far more cores than there are."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from proflens.analysis.source.thread_settings import lines_that_set_threads
from proflens.analysis.time.sampled_run import SampledProcess, sampled_processes, sampled_run
from proflens.findings.libraries import THREAD_POOLS, ThreadPool
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.causes import CoreDemand
from proflens.model.rows import ON_A_CORE
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.wording import units

_LEAST_SHARE, _LEAST_NS = 0.3, 0.4e9
_CROWDED = 1.6  # ready threads for each core; other programs cannot raise that beyond the pools' sizes
_POOL_SHARE = 0.25  # of those threads
_CELLS = 200


class Oversubscribed(Evidence, kw_only=True):
    time_ns: int
    processes: int
    threads: int  # in each
    cores: int
    pool: ThreadPool

    def details(self) -> dict[str, object]:
        return {"threads": self.processes * self.threads, "cores": self.cores}


def detect(tables: Tables) -> Iterator[Oversubscribed]:
    by_host = defaultdict(list)
    for demand in tables.core_demand:
        if demand.threads.any() and (sampled := sampled_processes(tables).get(demand.process)):
            by_host[sampled.process.host].append((sampled, demand))
    found = filter(None, (_on_host(tables, processes) for processes in by_host.values()))
    yield from sorted(found, key=lambda crowd: -crowd.gain)[:1]


def _on_host(tables: Tables, found: Sequence[tuple[SampledProcess, CoreDemand]]) -> Oversubscribed | None:
    began = min(sampled.process.started_ns or 0 for sampled, _ in found)
    starts = [(sampled.process.started_ns or 0) - began for sampled, _ in found]
    end = max(start + int(demand.end_ns[-1]) for start, (_, demand) in zip(starts, found, strict=True))
    edges = np.linspace(0, end, _CELLS + 1)
    # In each cell of time, the mean number of threads.
    in_pools, in_python, on_core = np.zeros((3, _CELLS))
    sizes = np.zeros((len(found), _CELLS))
    for n, (start, (sampled, demand)) in enumerate(zip(starts, found, strict=True)):
        pool = demand.start_ns, demand.end_ns
        python = sampled.start_ns, sampled.start_ns + sampled.width_ns
        in_pools += _rates(edges - start, *pool, demand.cpu_ns + demand.delay_ns)
        in_python += _rates(edges - start, *python, sampled.by_bucket((*ON_A_CORE, "descheduled")))
        on_core += _rates(edges - start, *pool, demand.cpu_ns)
        on_core += _rates(edges - start, *python, sampled.by_bucket(ON_A_CORE))
        # A thread that gets no core for a while is still in its pool.
        working = np.flatnonzero(demand.threads)
        is_alive = (edges[1:] - start > demand.start_ns[working[0]]) & (
            edges[:-1] - start < demand.end_ns[working[-1]]
        )
        sizes[n] = is_alive * np.percentile(demand.threads[working], 75, method="higher")

    # Processes that are pinned to cores of their own use more together than one of them may.
    allowed = max(min(s.process.cores or math.inf, math.ceil(d.quota or 2**31)) for s, d in found)
    cores = round(max(allowed, float(np.median(on_core))))
    ready, has_pool = in_pools + in_python, sizes > 0
    threads, processes = (sizes + has_pool).sum(axis=0), has_pool.sum(axis=0)
    # Several libraries of one process can each have a pool that fits.
    too_many = threads >= 2 * cores + (processes == 1)
    crowded = too_many & (ready >= _CROWDED * cores) & (in_pools >= _POOL_SHARE * ready)
    ns = float(crowded.sum() * end / _CELLS)
    run = sampled_run(tables)
    length_ns = run.wall_ns - max(sampled.start_up_ns for sampled, _ in found)
    if ns < max(_LEAST_NS, _LEAST_SHARE * length_ns) or not (library := _library(tables)):
        return None
    count = round(float(np.median(processes[crowded])))
    lost_ns = ns * (1 - cores / float(ready[crowded].mean()))
    file, line = _place(tables)
    return Oversubscribed(
        processes=count,
        threads=round(float(np.median(threads[crowded])) / count),
        cores=cores,
        pool=library,
        file=file,
        line=line,
        gain=min(lost_ns / length_ns, 1),
        time_ns=round(ns),
        saves_ns=round(lost_ns),
    )


def _rates(edges: NDArray[np.float64], start: Column, end: Column, amounts: Column) -> NDArray[np.float64]:
    """Per nanosecond between the edges, with each amount spread evenly from its start to its end."""
    reached = np.cumsum(amounts)
    moments = np.column_stack((start, end)).ravel()
    totals = np.column_stack((reached - amounts, reached)).ravel()
    return np.diff(np.interp(edges, moments, totals)) / np.diff(edges)


def _library(tables: Tables) -> ThreadPool | None:
    times: Counter[ThreadPool] = Counter()
    for row in tables.native_times:
        if pool := next((pool for pool in THREAD_POOLS if re.search(pool.library, row.library)), None):
            times[pool] += row.time_ns
    return max(times, key=times.__getitem__, default=None)


def _place(tables: Tables) -> tuple[str, int] | tuple[None, None]:
    """The line that sets the number of threads, if the profile has it; else the one that they serve most."""
    for source in tables.sources:
        if numbers := lines_that_set_threads(source.text):
            return source.file, numbers[0]
    lines = sampled_run(tables).by_line(lambda sampled: sampled.time(["native", "descheduled"]))
    return max(lines, key=lines.__getitem__, default=(None, None))


def describe(crowd: Oversubscribed) -> Words:
    who = f"{crowd.processes * crowd.threads:,} threads"
    if crowd.processes > 1:
        who += f", {crowd.threads:,} in each of {crowd.processes:,} processes,"
    setting = crowd.pool.setting.format(n=max(crowd.cores // crowd.processes, 1))
    return Words(
        f"{who} compete for {units.counted(crowd.cores, 'core')} for {units.duration(crowd.time_ns)}. "
        "The cores are oversubscribed, so each parallel operation waits for threads that have none.",
        f"Run no more threads than cores: set {setting}{' in each process' if crowd.processes > 1 else ''}.",
    )


RULE = Rule(
    id="oversubscribed",
    needs=("samples", "core_demand"),
    detect=detect,
    describe=describe,
    checks="threads against cores",
    explains_anywhere=("throttled", "slow_module"),
)
