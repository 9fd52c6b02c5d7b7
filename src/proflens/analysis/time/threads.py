"""Each thread's stack and state at the end of a profile, or now in a job that is running."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from proflens.analysis.caching import once_per_profile
from proflens.analysis.time.frames import StackFrame, root_of, walk
from proflens.analysis.time.interruption import end_of, stopped_at
from proflens.model.positions import PendingTasks, Position
from proflens.model.rows import BLOCKED, STATES, Process
from proflens.model.samples import Samples, Stacks
from proflens.model.tables import Tables

_LAST_SECONDS_NS, _WAKING_NS = 2 * 10**9, 10**9
_LOOP_FRAMES = ("Handle._run", "BaseEventLoop._run_once", "Runner.run")
_TORCH_COLLECTIVE = re.compile(
    r"(all_|reduce|broadcast|gather|scatter|barrier|monitored_barrier|i?send|i?recv|batch_isend"
    r"|init_process_group|new_group).*"
)
# mpi4py's methods are compiled, so they are on no stack.
_MPI_CALL = re.compile(
    r"(?:comm|COMM|world)\w*\.((?i:barrier|bcast|(?:all)?(?:reduce|gatherv?)|scatterv?|alltoallv?|s?send|recv))\("
)


class Thread(NamedTuple):
    process: Process
    name: str
    frames: tuple[StackFrame, ...]  # the outermost first
    state: str
    position: Position | None = None  # None if only its samples are known
    collective: str | None = None

    @property
    def user_frame(self) -> StackFrame | None:
        """The innermost."""
        return next((frame for frame in reversed(self.frames) if frame.category == "user"), None)

    @property
    def frame(self) -> StackFrame | None:
        """The one to name it by."""
        return self.user_frame or next((frame for frame in reversed(self.frames) if frame.file), None)

    @property
    def is_main(self) -> bool:
        return self.position.is_main if self.position else self.name == "MainThread"

    @property
    def wait(self) -> str | None:
        return self.position.wait if self.position else None

    @property
    def blocked_ns(self) -> int:
        """For how long it has not run at all."""
        is_blocked = self.position and self.state in BLOCKED
        return self.position.until_ns - self.position.since_ns if self.position and is_blocked else 0

    @property
    def on_line_ns(self) -> int:
        """For how long it has been under one line, though it may have woken there."""
        return self.position.until_ns - self.position.line_since_ns if self.position else 0

    def is_in(self, *parts_of_paths: str) -> bool:
        """Whether its innermost line of the user's has called into such a file."""
        return any(part in frame.file for frame in self.library_frames for part in parts_of_paths)

    @property
    def library_frames(self) -> tuple[StackFrame, ...]:
        """Those below the innermost line of the user's."""
        users = [depth for depth, frame in enumerate(self.frames) if frame.category == "user"]
        return self.frames[users[-1] + 1 :] if users else self.frames


class Tasks(NamedTuple):
    process: Process
    frames: tuple[StackFrame, ...]
    row: PendingTasks


def last_processes(tables: Tables) -> list[Process]:
    """Without those that had finished well before the job did, or before it was stopped."""
    last = stopped_at(tables) or max(map(end_of, tables.processes), default=0)
    return [p for p in tables.processes if p.is_running or last - end_of(p) <= _LAST_SECONDS_NS]


@once_per_profile
def threads_of(tables: Tables) -> list[Thread]:
    """By process, and the main thread first. A job that was stopped has its threads as they were then."""
    stacks, positions = {stream.process: stream for stream in tables.stacks}, defaultdict(list)
    for position in tables.positions:
        positions[position.process].append(position)
    samples = {stream.process: stream for stream in tables.samples}
    stop, collectives, threads = stopped_at(tables), _Collectives(tables), []
    for process in (process for process in last_processes(tables) if process.id in stacks):
        own, rows = stacks[process.id], positions[process.id]
        at_ns = None if stop is None else min(stop, end_of(process)) - (process.started_ns or 0)
        rows = [row for row in rows if not row.is_over] if at_ns is None else _positions_at(rows, at_ns)
        found = [Thread(process, *walk(own, row.stack), row.state, row) for row in rows]
        if process.id in samples and (at_ns is not None or not rows):
            placed = {root_of(own, row.stack) for row in rows}
            found += _from_samples(process, own, samples[process.id], at_ns, placed)
        found.sort(key=lambda thread: (not thread.is_main, thread.name))
        threads += [thread._replace(collective=collectives.of(thread)) for thread in found]
    return threads


def _positions_at(positions: Sequence[Position], at_ns: int) -> list[Position]:
    """A thread that has moved on since has one only if it was in a long wait."""
    last = {row.thread_id: row for row in positions if not row.is_over}
    moment = min(at_ns, max((row.until_ns for row in positions), default=0))
    chosen = {id: row for id, row in last.items() if row.since_ns <= moment}
    for wait in (row for row in positions if row.is_over):
        now = last.get(wait.thread_id)
        # A signal's handler, or a timeout in a loop, may have woken it there.
        is_still_there = now and now.stack == wait.stack and moment - wait.until_ns < _WAKING_NS
        if wait.since_ns < moment and (is_still_there or wait.until_ns >= moment):
            collective = now.collective if now and is_still_there else None
            chosen[wait.thread_id] = structs.replace(wait, collective=collective)
    return list(chosen.values())


def _from_samples(
    process: Process, stacks: Stacks, samples: Samples, at_ns: int | None, placed: set[int]
) -> Iterator[Thread]:
    """Where each other thread spent most of the last bucket that had begun by then."""
    begun = samples.start_ns if at_ns is None else samples.start_ns[samples.start_ns < at_ns]
    rows = np.flatnonzero(samples.start_ns == begun.max(initial=-1))
    for row in rows[np.argsort(-samples.time_ns[rows], kind="stable")].tolist():
        if (root := root_of(stacks, stack := int(samples.stack[row]))) not in placed:
            placed.add(root)
            yield Thread(process, *walk(stacks, stack), STATES[samples.state[row]])


def tasks_of(tables: Tables) -> list[Tasks]:
    """Each from its own coroutine on."""
    stacks = {stream.process: stream for stream in tables.stacks}
    processes = {process.id: process for process in last_processes(tables)}
    found = []
    for row in (row for row in tables.pending_tasks if row.process in processes):
        _, frames = walk(stacks[row.process], row.stack)
        loop = [
            n for n, frame in enumerate(frames) if frame.name in _LOOP_FRAMES and "/asyncio/" in frame.file
        ]
        found.append(Tasks(processes[row.process], frames[loop[-1] + 1 :] if loop else frames, row))
    return found


class _Collectives:
    """Where the recorder saw none begin, as from outside, the stack or the line may still name one."""

    def __init__(self, tables: Tables) -> None:
        self._sources = {(line.file, line.line): line.source for line in tables.lines if line.source}
        self._made_at = {
            (call.file, call.line): call.name.rpartition(":")[2]
            for call in tables.calls
            if call.kind == "native" and call.name.count(":") == 1
        }

    def of(self, thread: Thread) -> str | None:
        called = (f.name for f in thread.library_frames if f.file.endswith("/distributed_c10d.py"))
        if name := next(filter(_TORCH_COLLECTIVE.fullmatch, called), None):
            return name
        if thread.position and thread.position.collective:
            return thread.position.collective
        if not (frame := thread.user_frame) or thread.process.rank is None:
            return None
        if thread.library_frames:
            is_backward = thread.state == "lock" and thread.is_in("/torch/autograd/")
            return self._made_at.get((frame.file, frame.line)) if is_backward else None
        call = _MPI_CALL.search(self._sources.get((frame.file, frame.line), ""))
        return f"MPI_{call[1].capitalize()}" if call else None
