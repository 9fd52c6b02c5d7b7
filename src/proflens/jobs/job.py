"""A job is all the processes of one recording. Each writes a log into the job's folder.

Processes that are not forked learn of their jobs from the environment. This module needs no extension.
"""

from __future__ import annotations

import marshal
import os

from proflens.base import notices
from proflens.jobs import scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

    from proflens.jobs.launchers import Rank

    JobFiles = list[tuple[str, bytes | bytearray]]  # the name and content of each

VARIABLE = "PROFLENS_INHERITED"
BOOTSTRAP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bootstrap")
PARTS_SUFFIX = ".parts"  # after the name of the profile, for the folder that holds those of its jobs
LOG_SUFFIX = ".log"
NOTICE_SUFFIX = ".notice"
OPEN_SUFFIX = ".log.open"  # marks a log that lacks its last checkpoint
ENDED_SUFFIX = ".ended"  # holds an exit status, or minus a signal, as the process's parent saw it
READ_SUFFIXES = (LOG_SUFFIX, NOTICE_SUFFIX, OPEN_SUFFIX, ENDED_SUFFIX)
OWN_LOG = "own.log"  # of a process that leads a job, and keeps its log in memory
EARLIER = "earlier-"  # starts the names of files from before a switch added measures
CLOSED = "closed"  # the job takes no more data
SEAT = "seat"  # says which larger job this folder is a part of


class Job:
    def __init__(
        self,
        folder: str,
        request: dict[str, Any],
        has_main: bool,
        parent: str | None = None,
        rank: Rank | None = None,
    ) -> None:
        self.folder = folder
        self.request = request
        self.has_main = has_main  # so any further process is a worker, unless a launcher gave it a new rank
        self.parent = parent  # the name of the nearest recorded process
        self.rank = rank  # as that process had it from its launcher

    @property
    def is_open(self) -> bool:
        return os.path.isdir(self.folder) and not os.path.exists(os.path.join(self.folder, CLOSED))

    @classmethod
    def in_temporary_folder(cls, request: dict[str, Any]) -> Job | None:
        for parent in (os.environ.get("TMPDIR"), "/tmp", "/dev/shm"):
            try:
                if parent:
                    name = scratch.prefix_in(parent) + os.urandom(8).hex()
                    folder = os.path.join(os.path.abspath(parent), name)
                    os.mkdir(folder, 0o700)
                    return cls(folder, request, has_main=True)
            except OSError:
                continue
        return None

    def file_of(self, pid: int | str, suffix: str) -> str:
        return os.path.join(self.folder, f"{os.uname().nodename}@{pid}{suffix}")

    def new_file(self, suffix: str) -> str:
        return self.file_of(os.getpid(), f".{os.urandom(4).hex()}{suffix}")

    def take_seat(self, seat: dict[str, Any]) -> None:
        """The first one holds."""
        try:
            with open(os.path.join(self.folder, SEAT), "x", encoding="ascii") as file:
                file.write(ascii(seat))
        except OSError:
            return

    def leave_notice(self, sentence: str) -> None:
        """For a process that cannot keep a log."""
        try:
            with open(self.new_file(NOTICE_SUFFIX), "w", encoding="utf-8", errors="replace") as file:
                file.write(sentence)
        except OSError:
            return

    def move_beside(self, output: str, files: JobFiles) -> bool:
        """Takes a folder in `<output>.parts`, with these files in it. Not once children are writing."""
        folder = os.path.join(output + PARTS_SUFFIX, os.urandom(8).hex())
        try:
            if os.listdir(self.folder):
                return False
            os.makedirs(folder)
            for name, content in files:
                with open(os.path.join(folder, name), "wb") as file:
                    file.write(content)
            os.rmdir(self.folder)
        except OSError:
            return False
        self.withdraw(os.environ)
        self.folder = folder
        self.publish(os.environ)
        return True

    def rename(self, path: str, name: str) -> None:
        try:
            os.rename(path, os.path.join(self.folder, name))
        except OSError:  # the log could not be written
            return

    def take_files(self) -> JobFiles:
        """Reads the folder, and removes it."""
        files: JobFiles = []
        taken = f"{self.folder}.done"  # renamed first, so that a living child adds nothing more
        try:
            os.rename(self.folder, taken)
            for name in sorted(os.listdir(taken)):
                if name.endswith(READ_SUFFIXES):
                    with open(os.path.join(taken, name), "rb") as file:
                        files.append((name, file.read()))
                os.unlink(os.path.join(taken, name))
            os.rmdir(taken)
            if (parts := os.path.dirname(taken)).endswith(PARTS_SUFFIX) and not os.listdir(parts):
                os.rmdir(parts)
        except OSError as error:
            files.append((NOTICE_SUFFIX, notices.CHILD_LOGS_LOST(error=error).encode()))
        return files

    def publish(self, environment: MutableMapping[str, str]) -> None:
        _store([*(job for job in inherited(environment) if job.folder != self.folder), self], environment)

    def withdraw(self, environment: MutableMapping[str, str]) -> None:
        _store([job for job in inherited(environment) if job.folder != self.folder], environment)


def host_and_pid(name: str) -> tuple[str, int]:
    """Of the process that a file in a job's folder is about. The pid is 0 for a name of any other form."""
    host, _, rest = name.rpartition("@")
    pid = rest.partition(".")[0]
    return host, int(pid) if pid.isdecimal() else 0


def inherited(environment: MutableMapping[str, str]) -> list[Job]:
    try:
        return [Job(*fields) for fields in marshal.loads(bytes.fromhex(environment.get(VARIABLE, "")))]
    except (EOFError, ValueError, TypeError):
        return []


def _set_variable(value: str, environment: MutableMapping[str, str]) -> None:
    """Each recording has a value of its own, and through `os.environ` none would ever be freed."""
    if environment is os.environ and hasattr(environment, "_data"):
        from proflens.recorder import _native

        _native.put_changing_variable(f"{VARIABLE}={value}".encode())
        environment._data[VARIABLE.encode()] = value.encode()
    else:
        environment[VARIABLE] = value


def _store(jobs: list[Job], environment: MutableMapping[str, str]) -> None:
    if jobs:
        _set_variable(marshal.dumps([tuple(vars(job).values()) for job in jobs], 2).hex(), environment)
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
