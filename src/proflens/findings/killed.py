"""Processes that did not finish."""

import math
from collections.abc import Iterator

from proflens.analysis.memory.job import Job, fullest_job
from proflens.analysis.memory.resident import histories_of
from proflens.analysis.time.interruption import end_of
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import Process
from proflens.model.tables import Tables
from proflens.wording import endings, resident, units

_MOST = 8  # a job that loses one rank soon loses all


class Killed(Evidence, kw_only=True):
    process: Process
    how: str
    job: Job | None


def detect(tables: Tables) -> Iterator[Killed]:
    """Launchers stop the survivors with SIGTERM, so any other ending is likelier the cause."""
    stopped = [process for process in tables.processes if _was_stopped(process)]
    stopped.sort(key=lambda p: (p.ending == "SIGTERM", end_of(p)))
    for process in stopped[:_MOST]:
        peaks = (peak.bytes for peak in tables.peaks if (peak.process, peak.device) == (process.id, "cpu"))
        history = histories_of(tables).get(process.id)
        yield Killed(
            job=fullest_job(tables),
            process=process,
            how=endings.unfinished(tables, process),
            file=process.last_file,
            line=process.last_line,
            gain=math.inf,
            bytes=int(history.levels.high.max()) if history else next(peaks, None),
            time_ns=process.wall_ns,
            rank=process.rank,
        )


def _was_stopped(process: Process) -> bool:
    """SIGTERM is the usual way to end a pool's workers, or a server that handles it."""
    ending = process.ending or ""
    signalled = process.role == "main" and ending.startswith("SIG") and ending != "SIGTERM"
    return process.origin == "recording" and (signalled or not process.complete)


def describe(killed: Killed) -> Words:
    message = killed.how
    if killed.time_ns:
        message += f" It had run for {units.duration(killed.time_ns)}"
        message += f", and its RAM had reached {units.size(killed.bytes)}." if killed.bytes else "."
    if killed.job and killed.process.ending in (None, "SIGKILL") and (limit := resident.limit(killed.job)):
        message += f" {limit}"
    return Words(message, _advice(killed.process))


def _advice(process: Process) -> str | None:
    if process.oom_killed:
        return "Give it more memory, or hold less at once: `--view memory` shows what held it at the end."
    if process.ending in (None, "SIGKILL"):
        return (
            "If you did not stop it, look for the out-of-memory killer in `dmesg`, or a limit in the "
            "scheduler's log. `--view memory` shows what was alive."
        )
    if process.ending in endings.CRASHES:
        return "Native code failed below that line; `python -X faulthandler` prints the whole stack."
    return None


RULE = Rule(id="killed", needs=("processes",), detect=detect, describe=describe)
