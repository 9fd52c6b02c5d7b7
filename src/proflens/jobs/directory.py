"""What a job's folder holds.

A job has one folder or two: one in `<output>.parts`, which all hosts share, and then a temporary one. A log
that cannot be written in the first moves to the second, so a file in a later folder replaces its namesake.

That happens when the program drops root, fills the disk or removes the output's folder. `report` sees such a
log only once `proflens run` has merged it. Removed logs are written again, or restored from spares.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    JobFiles = list[tuple[str, bytes | bytearray]]  # the name and content of each

PARTS_SUFFIX = ".parts"  # after the name of the profile, for the folder that holds those of its jobs

# About one process. These names start with `<host>@<pid>.`
LOG_SUFFIX = ".log"
OPEN_SUFFIX = ".log.open"  # marks a log that lacks its last checkpoint
NOTICE_SUFFIX = ".notice"
ENDED_SUFFIX = ".ended"  # follows an exit status, or minus a signal, as the process's parent saw it
HIDDEN_SUFFIX = ".hidden"  # a Python was started in a way that may keep it from finding the job
TEXTS_SUFFIX = ".log.texts"  # the source files that a log names; these never leave the temporary folder
SPARE_SUFFIX = ".log.spare"  # in the temporary folder: a second name or a copy of a log in the first
OOM_SUFFIX = ".oom"  # while it ran, the kernel killed a process of its cgroup for lack of memory
READ_SUFFIXES = (LOG_SUFFIX, OOM_SUFFIX, OPEN_SUFFIX, NOTICE_SUFFIX, ENDED_SUFFIX, HIDDEN_SUFFIX)

OWN_LOG = "own.log"  # of a process that leads a job, and reports on it
EARLIER = "earlier-"  # starts the names of its logs from before a switch added measures

MANIFEST = "manifest"  # the job takes data while any of its folders has one
REPLACES = "replaces"  # the `version_of` the output when the job began
TEMPORARY = "temporary"  # the path of the job's temporary folder
MET = "met"  # the folders that appeared beside this one while its `proflens run` lived

# An identity says which larger job a folder is a part of. Of these kinds, the first that it has holds.
# Without any, the identities of a process group's members hold, which are named after their ranks.
IDENTITY_SUFFIX = ".identity"
LAUNCHER_IDENTITY = "launcher"  # of the `proflens run` itself, under srun or mpiexec
NODE_IDENTITY = "node"  # of the torchrun below it
RANK_IDENTITY = "rank"  # of the `proflens run` by RANK, which a pod may have from its cluster
IDENTITY_KINDS = (LAUNCHER_IDENTITY, NODE_IDENTITY, RANK_IDENTITY)


class LogPlan:
    """Native code reads these attributes by name. native/log/log_file.h describes them."""

    def __init__(self, folders: list[str], name: str, *, periodic: bool = True, last_words: str = "") -> None:
        self.folders, self.name, self.periodic, self.last_words = folders, name, periodic, last_words


class NoFileSizeSignal:
    """In this block a write past the file size limit only fails, whatever the program does with SIGXFSZ."""

    def __enter__(self) -> None:
        self._mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGXFSZ])

    def __exit__(self, *exception: object) -> None:
        if _signal.SIGXFSZ not in self._mask:
            _signal.sigtimedwait([_signal.SIGXFSZ], 0)
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGXFSZ])


def name_for(pid: int | str, suffix: str = "") -> str:
    return f"{os.uname().nodename}@{pid}{suffix}"


def new_name(suffix: str) -> str:
    """For a file of this process. A pid alone would not do: it outlasts `exec`, and is used again."""
    return name_for(os.getpid(), f".{os.urandom(4).hex()}{suffix}")


def host_and_pid(name: str) -> tuple[str, int]:
    """The pid is 0 for a name of any other form."""
    host, _, rest = name.rpartition("@")
    pid = rest.partition(".")[0]
    return host, int(pid) if pid.isdecimal() else 0


def make_folder_beside(output: str) -> str:
    """Their names sort by the time of their start."""
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    started = time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds))
    name = f"{started}-{nanoseconds // 1000:06}-{os.urandom(4).hex()}"
    folder = os.path.abspath(os.path.join(output + PARTS_SUFFIX, name))
    make_folder(folder)
    write_file(folder, REPLACES, version_of(output).encode())
    return folder


def make_folder(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except FileNotFoundError:  # another job has just found the parent empty, and removed it
        os.makedirs(folder, exist_ok=True)


def version_of(path: str) -> str:
    """Changes when the file is replaced. Empty if there is none."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def write_file(folder: str, name: str, content: bytes | bytearray, mode: int = 0o666) -> bool:
    """Whole or not at all."""
    path = os.path.join(folder, name)
    aside = f"{path}.{os.urandom(4).hex()}.new"
    try:
        with NoFileSizeSignal(), open(aside, "xb", opener=lambda new, how: os.open(new, how, mode)) as file:
            file.write(content)
        os.rename(aside, path)
    except OSError:
        remove_file(aside)
        return False
    return True


def read_file(folder: str, name: str) -> bytes:
    """Empty if there is none."""
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read()
    except OSError:
        return b""


def remove_file(path: str) -> bool:
    """Whether it is gone."""
    try:
        os.unlink(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def names_in(folder: str) -> list[str]:
    """Another process may remove a folder at any time."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def restore_logs(folders: list[str]) -> None:
    """Puts spares in the place of logs that the program has removed."""
    known = paths_by_name(folders)
    for name in names_in(folders[-1]):
        log = name.removesuffix(SPARE_SUFFIX) + LOG_SUFFIX
        if name.endswith(SPARE_SUFFIX) and log not in known:
            write_file(folders[-1], log, read_file(folders[-1], name))


def paths_by_name(folders: Iterable[str]) -> dict[str, str]:
    """The files that a profile is made from, those of texts first."""
    paths: dict[str, str] = {}
    for folder in folders:
        for name in sorted(names_in(folder)):  # a log comes before its mark
            if name.endswith(LOG_SUFFIX):
                paths.pop(name.removesuffix(LOG_SUFFIX) + OPEN_SUFFIX, None)
            if name.endswith((*READ_SUFFIXES, TEXTS_SUFFIX)):
                paths[name] = os.path.join(folder, name)
    return dict(sorted(paths.items(), key=lambda item: not item[0].endswith(TEXTS_SUFFIX)))
