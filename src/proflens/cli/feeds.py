"""Where `watch` gets a job's tables from, again and again."""

import os
import shlex
import time
from typing import TYPE_CHECKING, Any, Protocol

from proflens.base.errors import ProflensError
from proflens.jobs.directory import PARTS_SUFFIX

if TYPE_CHECKING:
    from proflens.model.tables import Tables

_FIRST_SAMPLES = 0.1  # seconds
_STARTING = 1.5  # for a job that was started just before
_BETWEEN_PROGRAMS = 3.0  # for which a job may have no Python process, as in a shell script


class Feed(Protocol):
    pause: float  # the most seconds until `follow` is due again
    is_over: bool
    last_words: str

    def follow(self) -> None: ...

    def read(self) -> "Tables | None":
        """None while there is nothing to show yet."""


class ProcessFeed:
    def __init__(self, pid: int, selection: dict[str, Any]) -> None:
        from proflens.recorder import extension

        extension.require()
        from proflens.attach.job import AttachedJob
        from proflens.recorder.request import Request

        self._job = AttachedJob(pid, Request(**selection), keeps_old_workers=False)
        self._began = self._followed = time.monotonic()
        self.pause, self.is_over, self.last_words = self._job.pause, False, f"Process {pid} has ended."

    def follow(self) -> None:
        if time.monotonic() >= self._followed + self.pause:
            self.is_over = not self._job.follow()
            self.pause, self._followed = self._job.pause, time.monotonic()

    def read(self) -> "Tables | None":
        time.sleep(max(self._began + _FIRST_SAMPLES - time.monotonic(), 0))
        tables = self._job.tables()
        return tables if tables.samples else None


class LogFeed:
    pause = 1.0

    def __init__(self, path: str) -> None:
        deadline = time.monotonic() + _STARTING
        while not self.finds(path) and time.monotonic() < deadline:
            time.sleep(0.05)
        if not self.finds(path):
            raise ProflensError(
                f"cannot watch {path}: it is no process id, and no job is writing to that path"
            )
        self._path, self._output = path, path.rstrip(os.sep).removesuffix(PARTS_SUFFIX)
        self._last_alive = time.monotonic()
        self.is_over = False
        self.last_words = f"The job has ended: `proflens report {shlex.quote(self._output)}`"

    @staticmethod
    def finds(path: str) -> bool:
        return os.path.exists(path) or os.path.isdir(path + PARTS_SUFFIX)

    def follow(self) -> None:
        """The job's own processes do that."""

    def read(self) -> "Tables | None":
        from proflens.api.loading import load

        has_logs = os.path.isdir(self._output + PARTS_SUFFIX)
        try:
            tables = load(self._path if os.path.exists(self._path) else self._output)._tables
        except ProflensError:
            if has_logs and time.monotonic() < self._last_alive + 10 * _BETWEEN_PROGRAMS:
                return None  # it is starting, or merging its logs
            raise
        if any(process.ending == "running" for process in tables.processes):
            self._last_alive = time.monotonic()
        else:
            self.is_over = not has_logs or time.monotonic() > self._last_alive + _BETWEEN_PROGRAMS
        is_young = all((process.wall_ns or 0) < _STARTING * 1e9 for process in tables.processes)
        has_news = any(process.is_running for process in tables.processes) and (
            tables.samples or not is_young
        )
        return tables if self.is_over or has_news else None
