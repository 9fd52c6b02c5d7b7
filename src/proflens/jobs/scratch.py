"""Temporary folders that are named after their process, so that those of a killed one can be removed."""

from __future__ import annotations

import os

from proflens.jobs.directory import OWN_LOG, names_in
from proflens.jobs.processes import is_alive

_TOKEN = os.urandom(4).hex()
_swept: set[str] = set()


def prefix_in(parent: str) -> str:
    """Starts the name of a new folder there. The first call removes the folders of dead processes."""
    try:
        # A pid means something only in its namespace, on one machine, until that reboots.
        with open("/proc/sys/kernel/random/boot_id", "rb") as boot:
            family = f"proflens-{boot.read(8).decode()}{os.stat('/proc/self/ns/pid').st_ino:x}-"
    except OSError:
        return "proflens-"
    if parent not in _swept:
        _swept.add(parent)
        _sweep(parent, family)
    return f"{family}{os.getpid()}-"


def make_job_folder() -> str | None:
    """A new folder inside one whose name this process uses again once it is free. None if that fails."""
    for parent in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/dev/shm")):
        try:
            outer = _make_first_free(os.path.join(os.path.abspath(parent), prefix_in(parent) + _TOKEN))
            folder = os.path.join(outer, os.urandom(12).hex())
            os.mkdir(folder, 0o700)
            if os.geteuid() == 0:  # the program may become another user, who still knows the secret name
                os.chmod(folder, 0o1777)
                os.chmod(outer, 0o711)
        except OSError:
            continue
        return folder
    return None


def _make_first_free(stem: str) -> str:
    number = 0
    while True:
        try:
            os.mkdir(f"{stem}-{number}", 0o700)
        except FileExistsError:
            number += 1
        else:
            return f"{stem}-{number}"


def _sweep(parent: str, family: str) -> None:
    for name in names_in(parent):
        pid, outer = name.removeprefix(family).partition("-")[0], os.path.join(parent, name)
        if name.startswith(family) and pid.isdecimal() and not is_alive(int(pid)) and not _is_kept(outer):
            remove(outer)


def _is_kept(outer: str) -> bool:
    """Its process has told the user where to find that log."""
    return any(os.path.exists(os.path.join(outer, name, OWN_LOG)) for name in names_in(outer))


def remove(folder: str, inside: int | None = None) -> None:
    """Only this user's own, and never through a link."""
    try:
        opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=inside)
        try:
            if os.fstat(opened).st_uid == os.geteuid():
                for name in os.listdir(opened):
                    try:
                        os.unlink(name, dir_fd=opened)
                    except IsADirectoryError:
                        remove(name, opened)
                os.rmdir(folder, dir_fd=inside)
        finally:
            os.close(opened)
    except OSError:  # another process is removing it too, or a surviving child still writes
        return
