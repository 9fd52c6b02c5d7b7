"""Processes that did not finish."""

import math
from collections.abc import Iterator

from proflens.model.findings import Finding
from proflens.model.rows import Process
from proflens.model.tables import Tables
from proflens.wording import endings, units

_MOST = 8  # a job that loses one rank soon loses all


def find(tables: Tables) -> Iterator[Finding]:
    """Launchers stop the survivors with SIGTERM, so any other ending is likelier the cause."""
    stopped = [process for process in tables.processes if _was_stopped(process)]
    stopped.sort(key=lambda p: (p.ending == "SIGTERM", (p.started_ns or 0) + (p.wall_ns or 0)))
    for process in stopped[:_MOST]:
        peaks = (peak.bytes for peak in tables.peaks if (peak.process, peak.device) == (process.id, "cpu"))
        peak = next(peaks, None)
        message = endings.unfinished(tables, process)
        if process.wall_ns:
            message += f" It had run for {units.duration(process.wall_ns)}"
            message += f", and its RAM had reached {units.size(peak)}." if peak else "."
        yield Finding(
            kind="killed",
            message=message,
            advice=_advice(process),
            file=process.last_file,
            line=process.last_line,
            gain=math.inf,
            bytes=peak,
            time_ns=process.wall_ns,
            rank=process.rank,
        )


def _was_stopped(process: Process) -> bool:
    """SIGTERM is the usual way to end a pool's workers, or a server that handles it."""
    ending = process.ending or ""
    signalled = process.role == "main" and ending.startswith("SIG") and ending != "SIGTERM"
    return process.origin == "recording" and (signalled or not process.complete)


def _advice(process: Process) -> str | None:
    if process.ending in (None, "SIGKILL"):
        return (
            "If you did not stop it, look for the out-of-memory killer in `dmesg`, or a limit in the "
            "scheduler's log. `--view memory` shows what was alive."
        )
    if process.ending in endings.CRASHES:
        return "Native code failed below that line; `python -X faulthandler` prints the whole stack."
    return None
