"""Each thread's stack and state at the end of a profile, or now in a job that is running."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from proflens.analysis.caching import once_per_profile
from proflens.model.positions import PendingTasks, Position
from proflens.model.rows import STATES, Process
from proflens.model.samples import Category, Samples, Stacks
from proflens.model.tables import Tables

_SHUTDOWN_NS = 10 * 10**9  # the longest way from an interruption to a process's end
_LAST_SECONDS_NS = 2 * 10**9
_LOOP_FRAMES = ("Handle._run", "BaseEventLoop._run_once", "Runner.run")
_TORCH_COLLECTIVE = re.compile(
    r"(all_|reduce|broadcast|gather|scatter|barrier|monitored_barrier|i?send|i?recv|batch_isend"
    r"|init_process_group|new_group).*"
)
# mpi4py's methods are compiled, so they are on no stack.
_MPI_CALL = re.compile(
    r"(?:comm|COMM|world)\w*\.((?i:barrier|bcast|(?:all)?(?:reduce|gatherv?)|scatterv?|alltoallv?|s?send|recv))\("
)


class StackFrame(NamedTuple):
    category: Category
    name: str
    file: str
    line: int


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
        is_blocked = self.position and self.state in ("lock", "io", "sleep")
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
    """Without those that had finished well before the others."""
    ends = {process.id: (process.started_ns or 0) + (process.wall_ns or 0) for process in tables.processes}
    last = max(ends.values(), default=0)
    return [
        process
        for process in tables.processes
        if _was_interrupted(process) or process.is_running or last - ends[process.id] <= _LAST_SECONDS_NS
    ]


def _was_interrupted(process: Process) -> bool:
    if process.is_running:
        return False
    return not process.complete or bool(process.exception) or (process.ending or "").startswith("SIG")


@once_per_profile
def threads_of(tables: Tables) -> list[Thread]:
    """By process, and the main thread first. An interrupted job has its threads where they were waiting."""
    stacks, positions = {stream.process: stream for stream in tables.stacks}, defaultdict(list)
    for position in tables.positions:
        positions[position.process].append(position)
    samples = {stream.process: stream for stream in tables.samples}
    is_cut_short = any(_was_interrupted(process) for process in tables.processes if process.role != "worker")
    collectives = _Collectives(tables)
    threads = []
    for process in (process for process in last_processes(tables) if process.id in stacks):
        own = stacks[process.id]
        if process.id in positions:
            chosen = _chosen(positions[process.id], process, is_cut_short and not process.is_running)
            found = [Thread(process, *_walk(own, row.stack), row.state, row) for row in chosen]
        else:
            found = list(_from_samples(process, own, samples[process.id])) if process.id in samples else []
        found.sort(key=lambda thread: (not thread.is_main, thread.name))
        threads += [thread._replace(collective=collectives.of(thread)) for thread in found]
    return threads


def _chosen(positions: Sequence[Position], process: Process, was_interrupted: bool) -> list[Position]:
    chosen = {row.thread_id: row for row in positions if not row.is_over}
    for wait in (row for row in positions if row.is_over and was_interrupted):
        if (process.wall_ns or 0) - wait.until_ns < min(wait.until_ns - wait.line_since_ns, _SHUTDOWN_NS):
            now = chosen.get(wait.thread_id)  # a signal's handler may have run in the middle of that wait
            collective = now.collective if now and now.stack == wait.stack else None
            chosen[wait.thread_id] = structs.replace(wait, collective=collective)
    return list(chosen.values())


def _from_samples(process: Process, stacks: Stacks, samples: Samples) -> Iterator[Thread]:
    """Where each thread spent most of the last bucket."""
    rows = np.flatnonzero(samples.end_ns == samples.end_ns.max(initial=0))
    seen = set()
    for row in rows[np.argsort(-samples.time_ns[rows], kind="stable")].tolist():
        root = stack = int(samples.stack[row])
        while stacks.parent[root] >= 0:
            root = int(stacks.parent[root])
        if root not in seen:
            seen.add(root)
            yield Thread(process, *_walk(stacks, stack), STATES[samples.state[row]])


def _walk(stacks: Stacks, stack: int) -> tuple[str, tuple[StackFrame, ...]]:
    """The thread's name, and the frames."""
    frames = []
    while stack >= 0:
        category, name, file, _ = stacks.functions[stacks.function[stack]]
        frames.append(StackFrame(category, name, file, int(stacks.line[stack])))
        stack = int(stacks.parent[stack])
    return frames[-1].name, tuple(frames[-2::-1])


def tasks_of(tables: Tables) -> list[Tasks]:
    """Each from its own coroutine on."""
    stacks = {stream.process: stream for stream in tables.stacks}
    processes = {process.id: process for process in last_processes(tables)}
    found = []
    for row in (row for row in tables.pending_tasks if row.process in processes):
        _, frames = _walk(stacks[row.process], row.stack)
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
