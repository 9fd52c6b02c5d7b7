"""When a job was stopped. It unwinds and shuts down after that, so its end does not show where it was."""

from collections.abc import Iterator

from proflens.analysis.caching import once_per_profile
from proflens.analysis.time.frames import can_wait_for_ranks, walk
from proflens.model.rows import Process
from proflens.model.tables import Tables

_SHUTDOWN_NS = 10 * 10**9  # the longest way from there to a process's end


def end_of(process: Process) -> int:
    return (process.started_ns or 0) + (process.wall_ns or 0)


def _was_signalled(process: Process) -> bool:
    return process.ending.startswith("SIG") if process.ending else not process.complete


@once_per_profile
def stopped_at(tables: Tables) -> int | None:
    """Since the Unix epoch. None for a job that runs on, or that came to its end by itself."""
    leaders = [process for process in tables.processes if process.role != "worker"]
    if any(process.is_running for process in leaders):
        return None
    moments = [end_of(process) for process in leaders if _was_signalled(process)]
    moments += _broken_waits(tables, {process.id: process for process in leaders})
    last = max(map(end_of, leaders), default=0)
    # A launcher may have restarted a rank long ago.
    return min((moment for moment in moments if last - moment < 6 * _SHUTDOWN_NS), default=None)


def _broken_waits(tables: Tables, leaders: dict[int, Process]) -> Iterator[int]:
    """The ends of those from whose line a signal, or a collective's timeout, took the main thread."""
    stacks = {stream.process: stream for stream in tables.stacks}
    for wait in (row for row in tables.positions if row.is_over and row.is_main and row.process in leaders):
        process, (_, frames) = leaders[wait.process], walk(stacks[wait.process], wait.stack)
        own = [(frame.file, frame.line) for frame in frames if frame.category == "user"]
        is_there = own[-1:] == [(process.last_file, process.last_line)]
        is_broken = _was_signalled(process) or (process.exception and any(map(can_wait_for_ranks, frames)))
        if is_there and is_broken and (process.wall_ns or 0) - wait.until_ns < _SHUTDOWN_NS:
            yield (process.started_ns or 0) + wait.until_ns
