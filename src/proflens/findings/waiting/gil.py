"""Threads that wait for the GIL, and the line that holds it meanwhile."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proflens.analysis.time.sampled_run import SampledProcess, SampledRun, sampled_run
from proflens.analysis.time.stacks import Place
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.nesting import NONE, sums
from proflens.model.rows import ON_A_CORE
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.5  # of the run, in which one thread holds it and another waits
_LINE_SHARE = 0.1  # of that, which the user's own lines must have


class GilContention(Evidence, kw_only=True):
    time_ns: int
    waited_ns: int  # by all threads together
    waiter: Place | None  # where they wait most, unless that is in the code that holds it

    def details(self) -> dict[str, object]:
        return {"waited_ns": self.waited_ns}


def detect(tables: Tables) -> Iterator[GilContention]:
    run = _by_the_kernel(sampled_run(tables))
    waits = run.by_line(_waiting)
    if not run.matters(waits.total(), _LEAST_SHARE) or all(p.process.cores == 1 for p in run.processes):
        return
    holds = run.by_line(lambda sampled: _holding(tables, sampled))
    if not run.matters(ns := holds.total(), _LEAST_SHARE):
        return
    ((place, _),) = holds.most_common(1)
    others = [other for other, waited in waits.most_common() if holds[other] < _LINE_SHARE * waited]
    is_apart = sum(waits[other] for other in others) >= waits.total() / 2
    cores = max(sampled.process.cores or 2 for sampled in run.processes)
    threads = min(1 + waits.total() / ns, cores)
    saves_ns = ns if is_apart else ns * (1 - 1 / threads)
    yield GilContention(
        waited_ns=waits.total(),
        waiter=others[0] if is_apart else None,
        file=place[0],
        line=place[1],
        victims=(*waits, *holds),
        gain=run.share(saves_ns),
        time_ns=run.at_most(ns),
        saves_ns=run.at_most(saves_ns),
    )


def _by_the_kernel(run: SampledRun) -> SampledRun:
    """On a busy machine a waiter that has just woken seems to run, which the process's CPU time belies."""
    cpu_ns = run.total(lambda sampled: sampled.process.cpu_ns or 0)
    excess_ns = run.total(lambda sampled: sampled.time(ON_A_CORE).sum()) - cpu_ns
    if not cpu_ns or excess_ns <= 0:
        return run
    return replace(run, length_ns=max(run.length_ns - excess_ns, min(cpu_ns, run.length_ns)))


def _waiting(sampled: SampledProcess) -> Column:
    """Without the part for which the holder had no core."""
    running = sampled.by_bucket(ON_A_CORE)
    return sampled.time_during(["gil"], np.minimum(running / sampled.width_ns.clip(1), 1))


def _holding(tables: Tables, sampled: SampledProcess) -> Column:
    """While a thread in the user's code waits for it."""
    waiting = sampled.by_bucket(["gil"], sampled.stacks.owner != NONE)
    contended = np.minimum(waiting / sampled.width_ns.clip(1), 1)
    rows = [(r.stack, r.with_gil_ns) for r in tables.native_times if r.process == sampled.process.id]
    stack, with_gil_ns = np.array(rows, np.int64).reshape(-1, 2).T
    native = sampled.time(["native"])
    keeps_it = np.minimum(sums(stack, with_gil_ns, len(native)) / native.clip(1), 1)
    in_native: Column = (sampled.time_during(["native"], contended) * keeps_it).astype(np.int64)
    return sampled.time_during(["python", "gc"], contended) + in_native


def describe(gil: GilContention) -> Words:
    place, held, waited = labels.place(gil.file, gil.line), *map(units.duration, (gil.time_ns, gil.waited_ns))
    if gil.waiter:
        return Words(
            f"{place} holds the GIL while other threads wait for it, {waited} in all. That makes "
            f"{labels.place(*gil.waiter)} look slow.",
            "Move that work to another process, or into code that releases the GIL.",
        )
    return Words(
        f"The threads do not run in parallel: they take turns at the GIL for {held}, most of all in {place}, "
        f"and wait {waited} in all for it.",
        "Use processes, as with `ProcessPoolExecutor`, or code that releases the GIL.",
    )


RULE = Rule(
    id="gil",
    needs=("samples",),
    detect=detect,
    describe=describe,
    checks="the GIL",
    explains=("hot_line", "serial_io"),
)
