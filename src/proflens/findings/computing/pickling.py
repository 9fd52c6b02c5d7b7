"""Passing data to and from worker processes that costs more than their work."""

from collections import Counter
from collections.abc import Iterator

from proflens.analysis.time.sampled_run import SampledProcess, sampled_run
from proflens.analysis.time.stacks import Place
from proflens.findings.libraries import DATA_LOADERS, PROCESS_POOLS, TRANSFERS, matching
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import BLOCKED, ON_A_CORE
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.35


class Pickling(Evidence, kw_only=True):
    time_ns: int  # CPU time, of all the processes
    work_ns: int

    def details(self) -> dict[str, object]:
        return {"work_ns": self.work_ns}


def detect(tables: Tables) -> Iterator[Pickling]:
    run = sampled_run(tables)
    workers = [sampled for sampled in run.processes if sampled.process.role == "worker"]
    if not workers or any(sampled.stacks.where(matching(DATA_LOADERS)).any() for sampled in workers):
        return
    transfer = {sampled: _transfer(sampled) for sampled in run.processes}
    # Only some of many workers are looked at.
    each_for = sum(process.role == "worker" for process in tables.processes) / len(workers)
    transfer_ns = sum(ns * (each_for if sampled in workers else 1) for sampled, ns in transfer.items())
    work_ns = each_for * sum(_work(sampled) for sampled in workers)
    lost_ns = run.total(transfer.__getitem__)
    if transfer_ns <= work_ns or not run.matters(lost_ns, _LEAST_SHARE):
        return
    callers: Counter[Place] = Counter()
    for sampled in run.processes:
        if sampled.process.role == "main":
            in_pool = sampled.inside(matching(PROCESS_POOLS))
            callers += sampled.by_line(sampled.time(ON_A_CORE + BLOCKED) * in_pool)
    file, line = max(callers, key=callers.__getitem__, default=(None, None))
    yield Pickling(
        work_ns=round(work_ns),
        file=file,
        line=line,
        gain=run.share(lost_ns),
        time_ns=round(transfer_ns),
        saves_ns=run.at_most(lost_ns),
    )


def _transfer(sampled: SampledProcess) -> int:
    return int(sampled.time(ON_A_CORE)[sampled.inside(matching(TRANSFERS))].sum())


def _work(sampled: SampledProcess) -> int:
    """A worker that waits for the network is working too, unlike one that waits for its next task."""
    ns = sampled.time(ON_A_CORE) + sampled.time(["io", "sleep"]) * (sampled.stacks.owner >= 0)
    return int(ns[~sampled.inside(matching(TRANSFERS))].sum())


def describe(slow: Pickling) -> Words:
    whose = f"the workers of {labels.place(slow.file, slow.line)}" if slow.file else "the workers"
    return Words(
        f"Pickling and sending data to and from {whose} takes {units.duration(slow.time_ns)} of CPU time, "
        f"while their own work takes {units.duration(slow.work_ns)}.",
        "Send less: give the workers shared data once, through an `initializer`, and pass indices. For many "
        "small tasks raise `chunksize`, or do without processes.",
    )


RULE = Rule(
    id="pickling",
    needs=("samples",),
    detect=detect,
    describe=describe,
    checks="pickling",
    explains=("hot_line",),
    explains_anywhere=("garbage_collection",),
)
