"""A job is all the processes of one recording. Each writes a log into the job's folder.

Processes that are not forked learn of their jobs from the environment. This module needs no extension.
"""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

VARIABLE = "PROFLENS_INHERITED"
BOOTSTRAP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bootstrap")
LOG_SUFFIX = ".log"
NOTICE_SUFFIX = ".notice"


class Job:
    def __init__(self, folder: str, request: dict[str, Any], has_main: bool) -> None:
        self.folder = folder
        self.request = request
        self.has_main = has_main  # so any further process is a worker

    @classmethod
    def in_temporary_folder(cls, request: dict[str, Any]) -> Job | None:
        for parent in (os.environ.get("TMPDIR"), "/tmp", "/dev/shm"):
            try:
                if parent:
                    folder = os.path.join(os.path.abspath(parent), f"proflens-{os.urandom(8).hex()}")
                    os.mkdir(folder, 0o700)
                    return cls(folder, request, has_main=True)
            except OSError:
                continue
        return None

    def new_file(self, suffix: str) -> str:
        return os.path.join(self.folder, f"{os.getpid()}-{os.urandom(4).hex()}{suffix}")

    def leave_notice(self, sentence: str) -> None:
        """For a process that cannot keep a log."""
        try:
            with open(self.new_file(NOTICE_SUFFIX), "w", encoding="utf-8", errors="replace") as file:
                file.write(sentence)
        except OSError:
            return

    def publish(self, environment: MutableMapping[str, str]) -> None:
        _store([*(job for job in inherited(environment) if job.folder != self.folder), self], environment)

    def withdraw(self, environment: MutableMapping[str, str]) -> None:
        _store([job for job in inherited(environment) if job.folder != self.folder], environment)


def inherited(environment: MutableMapping[str, str]) -> list[Job]:
    try:
        return [Job(*fields) for fields in marshal.loads(bytes.fromhex(environment.get(VARIABLE, "")))]
    except (EOFError, ValueError, TypeError):
        return []


def _store(jobs: list[Job], environment: MutableMapping[str, str]) -> None:
    if jobs:
        environment[VARIABLE] = marshal.dumps([tuple(vars(job).values()) for job in jobs], 2).hex()
    else:
        environment.pop(VARIABLE, None)

    # Where only decorated functions are measured, the first decoration joins the job.
    needs_bootstrap = any(not job.request["only_decorated"] for job in jobs)
    path = environment.get("PYTHONPATH", "").split(os.pathsep)
    if needs_bootstrap and BOOTSTRAP_FOLDER not in path:
        environment["PYTHONPATH"] = os.pathsep.join([BOOTSTRAP_FOLDER, *(path if path != [""] else [])])
    elif not needs_bootstrap and path == [BOOTSTRAP_FOLDER]:
        del environment["PYTHONPATH"]
    elif not needs_bootstrap and BOOTSTRAP_FOLDER in path:
        environment["PYTHONPATH"] = os.pathsep.join(entry for entry in path if entry != BOOTSTRAP_FOLDER)
