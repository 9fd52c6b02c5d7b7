"""The memory cgroup of this process, in either version: its limit, and whom the kernel has killed in it."""

from __future__ import annotations

import posix


def memory_limit(root: str = "", pid: int | str = "self") -> int | None:
    """The lowest of its own and those above it. One beyond the machine's memory is none."""
    names = ("memory.max", "memory.limit_in_bytes")
    texts = (_read(f"{folder}/{name}").strip() for folder in _folders(root, pid) for name in names)
    machine = posix.sysconf("SC_PHYS_PAGES") * posix.sysconf("SC_PAGE_SIZE")
    return min((int(text) for text in texts if text.isdecimal() and int(text) < machine), default=None)


def oom_kills(root: str = "") -> int | None:
    """How many of its processes the kernel has ever killed for lack of memory. None if it does not tell."""
    for folder in _folders(root):
        for line in (_read(f"{folder}/memory.events") or _read(f"{folder}/memory.oom_control")).splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return None


def _folders(root: str, pid: int | str = "self") -> list[str]:
    """Its own first. A container sees its own cgroup as the top, whatever path it is told."""
    paths = dict(line.split(":", 2)[1:] for line in _read(f"{root}/proc/{pid}/cgroup").splitlines())
    controllers = next((names for names in paths if "memory" in names.split(",")), "")
    if controllers not in paths:
        return []
    parts = paths[controllers].rstrip("/").split("/")
    return [f"{root}/sys/fs/cgroup/{controllers}{'/'.join(parts[:n])}" for n in range(len(parts), 0, -1)]


def _read(path: str) -> str:
    """Not through `open`, which a test that is being recorded may have mocked."""
    try:
        descriptor = posix.open(path, posix.O_RDONLY)
        try:
            return posix.read(descriptor, 1 << 16).decode(errors="surrogateescape")
        finally:
            posix.close(descriptor)
    except OSError:
        return ""
