"""A process and all the Python processes below it, as they come and go."""

from __future__ import annotations

import dataclasses
import os
import time
from typing import TYPE_CHECKING

from proflens.attach import proc, refusals
from proflens.attach.process import AttachedProcess
from proflens.attach.refusals import Refusal
from proflens.base import notices
from proflens.jobs import processes
from proflens.recorder.request import Request

if TYPE_CHECKING:  # sampling begins before numpy is imported
    from proflens.model.tables import Tables

_PATIENCE = 1.0  # seconds that an interpreter may take to start
_LOOK_SHARE = 0.005  # of a core, for finding new processes
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_MOST_ENDED = 200  # a server can fork for every request
_RECENTLY_ENDED = 16
_NAMED = 5


class AttachedJob:
    """Raises a `Refusal` if there is nothing to sample. `follow` must be called now and then."""

    def __init__(self, pid: int, request: Request, *, keeps_old_workers: bool = True) -> None:
        if not (status := proc.status(pid)):
            raise refusals.no_process(pid)
        self.pid, self._request = int(status["Tgid"]), request  # `top -H` lists threads
        self.running: dict[int, AttachedProcess] = {}
        self.pause = _SHORTEST_PAUSE  # until `follow` is due again
        self._ended: list[tuple[str, bytearray]] = []
        self._keeps_old_workers, self._forgotten = keeps_old_workers, 0
        self._refused: dict[int, tuple[Refusal, float]] = {}  # and when to try again
        self._unreadable: dict[int, Refusal] = {}
        self._on_gpu: set[int] = set()
        self._started_ns: dict[int, int] = {}
        self._root_ending: str | None = None
        self._root_is_running, self._root_ended_at = True, 0.0
        self._stat = proc.stat(self.pid)
        self._begin()

    def _begin(self) -> None:
        if self.pid == os.getpid():
            raise Refusal(self.pid, "that is proflens itself")
        is_young = self._stat and time.time_ns() - self._stat.started_ns < _PATIENCE * 1e9
        deadline = time.monotonic() + _PATIENCE * bool(is_young)
        while self.follow() and not self.running and not self._unreadable and time.monotonic() < deadline:
            time.sleep(0.01)
            self._refused.clear()
        if not self.running:
            refused = [*self._unreadable.values(), *(refusal for refusal, _ in self._refused.values())]
            raise refused[0] if refused else refusals.exited(self.pid)

    def follow(self) -> bool:
        """Takes up new processes, and puts ended ones away. False once there is none left."""
        began = time.thread_time()
        for pid in [pid for pid, known in self.running.items() if known.has_ended()]:
            self._put_away(self.running.pop(pid))
        self._root_is_running = self._root_is_running and processes.is_alive(self.pid)
        # A child whose parent has exited is no longer below it.
        pending: list[tuple[int, AttachedProcess | None]] = [(pid, None) for pid in self.running]
        pending += [(self.pid, None)] * self._root_is_running
        seen = {os.getpid()}
        while pending:
            pid, parent = pending.pop()
            if pid not in seen:
                seen.add(pid)
                process = self.running.get(pid) or self._attach(pid, parent)
                pending += ((child, process or parent) for child in reversed(proc.children(pid)))
        self._refused = {pid: refused for pid, refused in self._refused.items() if pid in seen}
        self.pause = min(max((time.thread_time() - began) / _LOOK_SHARE, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return bool(self.running) or (self._root_is_running and not self._has_left_python())

    def _has_left_python(self) -> bool:
        """A shell that starts one Python after another is followed to its own end."""
        return self._root_ending is not None and time.monotonic() > self._root_ended_at + _PATIENCE

    def _attach(self, pid: int, parent: AttachedProcess | None) -> AttachedProcess | None:
        if pid in self._refused and time.monotonic() < self._refused[pid][1]:
            return None
        try:
            process = self.running[pid] = AttachedProcess(pid, parent, self._request)
        except Refusal as refusal:
            stat = proc.stat(pid)
            age = (time.time_ns() - stat.started_ns) / 1e9 if stat else 0
            self._refused[pid] = refusal, time.monotonic() + min(age / 4, _LONGEST_PAUSE)
            if not refusal.may_pass:
                self._unreadable[pid] = refusal
            return None
        self._started_ns[pid] = process.started_ns
        self._on_gpu |= {pid} if process.launch and proc.has_gpu_driver(pid) else set()
        self._root_ending = None if pid == self.pid else self._root_ending
        return process

    def _put_away(self, process: AttachedProcess) -> None:
        process.stop()
        if process.pid == self.pid:
            self._root_ending, self._root_ended_at = process.ending, time.monotonic()
        if not self._keeps_old_workers:
            self._ended = [*self._ended[-_RECENTLY_ENDED:], (process.log_name, process.log())]
        elif len(self._ended) < _MOST_ENDED or process.is_main:
            self._ended.append((process.log_name, process.log()))
        else:
            self._forgotten += 1

    def stop(self) -> str | None:
        """Returns how the first process has ended, if it has: `exec` or `gone`."""
        for process in self.running.values():
            process.stop()
        root = self.running.get(self.pid)
        ending = root.ending if root else self._root_ending
        return None if ending == "detached" else ending

    def _logs(self) -> list[tuple[str, bytearray]]:
        return [*self._ended, *((process.log_name, process.log()) for process in self.running.values())]

    def tables(self) -> Tables:
        from proflens.analysis.time.sampled_waits import with_sampled_waits
        from proflens.storage.job_logs import read_job_files

        tables = self._explained(read_job_files(self._logs()))
        ranks = (p for p in tables.processes if p.role == "main" and p.rank is not None)
        return with_sampled_waits(tables, {p.id for p in ranks if p.pid not in self._on_gpu})

    def _explained(self, tables: Tables) -> Tables:
        """With what only the whole job can tell. Ranks that are not below it are not missing."""
        seen = tuple(process for process in tables.processes if process.ending != "missing")
        said = [notices.SEEN_FROM_OUTSIDE()]
        if absent := len(tables.processes) - len(seen):
            size = max(process.world_size or 0 for process in seen)
            said.append(notices.RANKS_ELSEWHERE(seen=size - absent, size=size))
        for pid, refusal in list(self._unreadable.items())[:_NAMED]:
            said.append(notices.PROCESS_UNREADABLE(pid=pid, reason=refusal.reason))
        if self._forgotten:
            said.append(notices.PROCESSES_FORGOTTEN(count=self._forgotten, kept=_MOST_ENDED))
        if edited := self._edited(tables):
            said.append(notices.SOURCE_EDITED(files=", ".join(edited[:_NAMED])))
        return dataclasses.replace(tables, processes=seen, notices=(*tables.notices, *said))

    def _edited(self, tables: Tables) -> list[str]:
        """Its text is read from the file, which a deployment may have replaced since the import."""
        started_ns = min(self._started_ns.values()) + 10**8  # the kernel's figure is rough
        root = next((process.root for process in self.running.values()), "")

        def is_newer(file: str) -> bool:
            try:
                return os.stat(root + file).st_mtime_ns > started_ns
            except OSError:
                return False

        return [os.path.basename(source.file) for source in tables.sources if is_newer(source.file)]
