"""Processes of this host: whether one lives, and where this one stands among those of a job."""

from __future__ import annotations

import os

PARENT_VARIABLE = "PROFLENS_PARENT"  # the name of the nearest recorded process, its package and its launch

_lineage: list[Lineage] = []  # this process's; just after a fork, still its parent's


class Lineage:
    """A launch is what a launcher told a process. See `launchers.launch_in`.

    `package` is the one that counts as the user's code, which a worker takes from its parent.
    """

    def __init__(self, parents_entry: str) -> None:
        self.pid, self.name = os.getpid(), os.urandom(8).hex()
        self.parent, _, rest = parents_entry.partition(" ")
        self.package, _, self.parents_launch = rest.partition(" ")

    def entry(self, launch: str) -> str:
        """For `PARENT_VARIABLE`."""
        return f"{self.name} {self.package} {launch}"


def own_lineage() -> Lineage:
    """The same for every recording of this process."""
    if not _lineage:
        _lineage.append(Lineage(os.environ.get(PARENT_VARIABLE, "")))
    elif _lineage[0].pid != os.getpid():
        _lineage[0] = Lineage(_lineage[0].entry(""))
    return _lineage[0]


def is_alive(pid: int) -> bool:
    fields = _status(pid)
    # A process whose first thread has ended looks like a zombie while others run on.
    return bool(fields) and (fields[0] not in ("Z", "X") or int(fields[17]) > 1)


def parent_of(pid: int) -> int:
    fields = _status(pid)
    return int(fields[1]) if fields else 0


def command_of(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")


def _status(pid: int) -> list[str]:
    """From the state on."""
    return _read(pid, "stat").rpartition(")")[2].split()


def _read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
