"""A job is all the processes of one recording. Its manifest says what to record, and where the logs go.

Processes that are not forked find the manifests of their jobs through the environment.
"""

from __future__ import annotations

import marshal
import os
import sys

from proflens.base import notices
from proflens.jobs import directory, launchers, processes, scratch
from proflens.jobs.directory import MANIFEST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

    from proflens.jobs.directory import JobFiles

    Environment = MutableMapping[str, str]

VARIABLE = "PROFLENS_MANIFEST"  # paths, one on each line
BOOTSTRAP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bootstrap")

_LINK_NAME = os.urandom(12).hex()
_MARSHAL_VERSION = 2  # any Python reads it


class Job:
    def __init__(self, folders: list[str], request: dict[str, Any], supervisor: str | None = None) -> None:
        self.folders = folders  # see `directory`
        self.request = request
        self.supervisor = supervisor  # the name of the `proflens run` process, if there is one

    @property
    def manifests(self) -> list[str]:
        return [os.path.join(folder, MANIFEST) for folder in self.folders]

    @property
    def is_open(self) -> bool:
        return any(map(os.path.exists, self.manifests))

    @property
    def needs_bootstrap(self) -> bool:
        """Where only decorated functions are measured, the first decoration joins the job."""
        return not self.request["only_decorated"]

    def save(self) -> bool:
        """Only the last folder's copy is for other users, since it gives away that folder's name."""
        content = marshal.dumps(vars(self), _MARSHAL_VERSION)
        modes = dict.fromkeys(self.folders, 0o600) | {self.folders[-1]: 0o644}
        saved = [directory.write_file(folder, MANIFEST, content, mode) for folder, mode in modes.items()]
        for folder in self.folders[:-1]:
            directory.write_file(folder, directory.TEMPORARY, os.fsencode(self.folders[-1]), 0o600)
        return any(saved)

    def leave_file(self, name: str, content: bytes | bytearray = b"") -> None:
        for folder in self.folders:  # in each, since the program may empty the first
            directory.write_file(folder, name, content)

    def restore_logs(self) -> None:
        directory.restore_logs(self.folders)
        if len(self.folders) > 1 and not os.path.isdir(self.folders[0]):
            self.leave_notice(notices.LOG_FOLDER_REMOVED(folder=os.path.dirname(self.folders[0])))

    def leave_notice(self, sentence: notices.Sentence) -> None:
        """For a process that keeps no log."""
        self.leave_file(directory.new_name(directory.NOTICE_SUFFIX), sentence.encode(errors="replace"))

    def set_identity(self, kind: str, identity: launchers.RankIdentity) -> None:
        """The first of each kind holds."""
        name = kind + directory.IDENTITY_SUFFIX
        for folder in self.folders if self.supervisor else ():
            if not os.path.exists(os.path.join(folder, name)):
                directory.write_file(folder, name, identity.encode())


class OwnJob(Job):
    """That of `record` or a switch: this process leads it, and reads its logs at the end."""

    @classmethod
    def start(cls, request: dict[str, Any]) -> OwnJob | None:
        """None if no temporary folder can be written."""
        folder = scratch.make_job_folder()
        if not folder:
            return None
        job = cls([folder], request)
        try:
            os.symlink(os.path.join(os.path.basename(folder), MANIFEST), job._link)
            if job.save():
                publish([job._link], os.environ)
                return job
        except OSError:
            pass
        job.remove()
        return None

    @property
    def _link(self) -> str:
        """The same from one recording to the next, because `setenv` never frees a value."""
        return os.path.join(os.path.dirname(self.folders[-1]), _LINK_NAME)

    def add_beside(self, output: str) -> bool:
        """Adds a first folder, in `<output>.parts`."""
        try:
            self.folders = [directory.make_folder_beside(output), *self.folders]
        except OSError:
            return False
        self.save()
        return True

    def withdraw(self) -> None:
        _store([path for path in _paths_in(os.environ) if path != self._link], os.environ)

    def read_files(self) -> JobFiles:
        files: JobFiles = []
        self.restore_logs()
        try:
            os.stat(self.folders[-1])
            for name, path in directory.paths_by_name(self.folders).items():
                if not name.endswith((directory.OWN_LOG, directory.OPEN_SUFFIX)):
                    with open(path, "rb") as file:
                        files.append((name, file.read()))
        except OSError as error:
            files.append((directory.NOTICE_SUFFIX, notices.CHILD_LOGS_LOST(error=error).encode()))
        return files

    def remove(self) -> None:
        scratch.remove(os.path.dirname(self.folders[-1]))
        for folder in self.folders[:-1]:
            for name in directory.names_in(folder):
                directory.remove_file(os.path.join(folder, name))
            try:
                os.rmdir(folder)
                os.rmdir(os.path.dirname(folder))
            except OSError:  # another job is using the parent
                continue


def inherited(environment: Environment) -> list[Job]:
    """The jobs that this process may join, the outermost first."""
    jobs: dict[str, Job] = {}
    for path in _paths_in(environment):
        try:
            job = Job(**marshal.loads(directory.read_file(*os.path.split(path))))
        except (EOFError, ValueError, TypeError):  # it is over, or this copy is out of reach
            continue
        jobs.setdefault(job.folders[-1], job)
    return list(jobs.values())


def publish(manifests: list[str], environment: Environment) -> None:
    _store([*_paths_in(environment), *manifests], environment)
    publish_lineage(environment)


def publish_lineage(environment: Environment) -> None:
    """Makes this process the parent of those that it starts."""
    environment[processes.PARENT_VARIABLE] = processes.own_lineage().entry(launchers.launch_in(os.environ))


def note_process_group(rank: int, size: int) -> None:
    for job in inherited(os.environ) if size > 1 else ():
        job.set_identity(str(rank), launchers.identity_in_group(rank, size, os.environ))


def add_bootstrap_to_path() -> None:
    """For bootstrap/proflens.pth."""
    if any(job.needs_bootstrap for job in inherited(os.environ)):
        sys.path.insert(0, BOOTSTRAP_FOLDER)


def _paths_in(environment: Environment) -> list[str]:
    return list(filter(None, environment.get(VARIABLE, "").split("\n")))


def _store(manifests: list[str], environment: Environment) -> None:
    if manifests:
        environment[VARIABLE] = "\n".join(manifests)
    else:
        environment.pop(VARIABLE, None)
        environment.pop(processes.PARENT_VARIABLE, None)

    needs_bootstrap = any(job.needs_bootstrap for job in inherited(environment))
    path = environment.get("PYTHONPATH", "").split(os.pathsep)
    if needs_bootstrap and BOOTSTRAP_FOLDER not in path:
        environment["PYTHONPATH"] = os.pathsep.join([BOOTSTRAP_FOLDER, *(path if path != [""] else [])])
    elif not needs_bootstrap and path == [BOOTSTRAP_FOLDER]:
        del environment["PYTHONPATH"]
    elif not needs_bootstrap and BOOTSTRAP_FOLDER in path:
        environment["PYTHONPATH"] = os.pathsep.join(entry for entry in path if entry != BOOTSTRAP_FOLDER)
