"""What could still wake a waiting thread. A job is stuck when only its own waiting threads could."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from proflens.analysis.caching import once_per_profile
from proflens.analysis.source import locks
from proflens.analysis.source.locks import Lock
from proflens.analysis.source.statements import statements_of
from proflens.analysis.time.threads import Thread, threads_of
from proflens.model.rows import BLOCKED
from proflens.model.tables import Tables

A_WHILE_NS = 5 * 10**9
PROOF_NS = 2 * 10**9  # where the waits themselves show that they cannot end

# Their own threads wake by the clock or wait for a service, and never end one of the program's waits.
_HOUSEKEEPERS = (
    *("/tqdm/", "/wandb/", "/tensorboard", "/mlflow/", "/comet_ml/", "/sentry_sdk/", "/opentelemetry/"),
    *("/torch/", "/multiprocessing/", "/concurrent/futures/process.py", "/joblib/", "/loky/", "/rich/"),
)
_SYNCHRONISING = ("/threading.py", "/queue.py", "/multiprocessing/", "/concurrent/futures/", "/joblib/")
_JOB_PIPES = ("/multiprocessing/connection.py", "/multiprocessing/popen_")


class Held(NamedTuple):
    lock: Lock
    file: str


class Stalls:
    def __init__(self, tables: Tables) -> None:
        self.threads = threads_of(tables)
        self.in_job = len(tables.processes) > 1
        self.by_process: dict[int, list[Thread]] = defaultdict(list)
        for thread in self.threads:
            self.by_process[thread.process.id].append(thread)
        self.mains = [thread for thread in self.threads if thread.is_main]
        self._module_of = statements_of(tables).module

    def children_of(self, thread: Thread) -> list[Thread]:
        """The main threads of its process's children."""
        parent = thread.process.host, thread.process.pid
        return [main for main in self.mains if (main.process.host, main.process.parent_pid) == parent]

    def takes(self, thread: Thread) -> list[Lock]:
        """The locks that its line may be waiting for."""
        frame = thread.user_frame
        module = self._module_of(frame.file) if frame and not thread.library_frames else None
        return locks.taken_at(module, frame.line) if frame and module else []

    def holds(self, thread: Thread) -> list[Held]:
        frames = ((f, self._module_of(f.file)) for f in dict.fromkeys(thread.frames) if f.category == "user")
        return [
            Held(lock, f.file) for f, module in frames if module for lock in locks.held_at(module, f.line)
        ]

    def waits_for_the_job(self, thread: Thread) -> bool:
        """Rather than for the clock, a client, or a library's native threads."""
        if thread.wait in ("thread", "process"):
            return thread.is_in(*_SYNCHRONISING) or bool(self.takes(thread))
        if thread.wait == "child":
            children = self.children_of(thread)
            # It may also wait for a program that is not Python, and that we cannot see.
            return any(c.wait == "write" for c in children) or (bool(children) and thread.is_in(*_JOB_PIPES))
        if thread.wait == "write" and thread.process.parent_pid and not thread.library_frames:
            return any(m.wait == "child" and m.process.pid == thread.process.parent_pid for m in self.mains)
        is_accepting = any(frame.name.endswith(".accept") for frame in thread.library_frames)
        is_piped = thread.state == "io" and thread.is_in(*_JOB_PIPES) and not is_accepting
        return is_piped and len(self.by_process) > 1


@once_per_profile
def stalls_of(tables: Tables) -> Stalls:
    return Stalls(tables)


def is_housekeeping(thread: Thread) -> bool:
    is_known = not thread.is_main and not thread.user_frame and thread.is_in(*_HOUSEKEEPERS)
    return is_known and thread.wait != "write" and thread.state in BLOCKED


def still_ns(threads: Iterable[Thread]) -> int:
    """For how long none of them has run."""
    return min((thread.blocked_ns for thread in threads if not is_housekeeping(thread)), default=0)
