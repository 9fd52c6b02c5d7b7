"""Temporary folders that are named after their process, so that those of a killed one can be removed."""

from __future__ import annotations

import os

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


def _sweep(parent: str, family: str) -> None:
    try:
        names = [name for name in os.listdir(parent) if name.startswith(family)]
    except OSError:
        return
    for name in names:
        try:
            os.kill(int(name.removeprefix(family).partition("-")[0]), 0)
        except ProcessLookupError:
            _remove(os.path.join(parent, name))
        except (OSError, OverflowError, ValueError):
            continue


def _remove(folder: str) -> None:
    """Only this user's own, and never through a link. Ours hold nothing but files."""
    try:
        opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(opened).st_uid == os.geteuid():
                for name in os.listdir(opened):
                    os.unlink(name, dir_fd=opened)
                os.rmdir(folder)
        finally:
            os.close(opened)
    except OSError:  # another process is removing it too, or a surviving child still writes
        return
