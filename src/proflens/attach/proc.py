"""What /proc says of another process. All of it is empty once that has gone."""

import os
import struct
import time
from typing import NamedTuple

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC


class Stat(NamedTuple):
    state: str
    parent: int
    is_forked: bool
    started_ns: int  # since the Unix epoch


def read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def link(pid: int | str, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def stat(pid: int) -> Stat | None:
    fields = read(pid, "stat").rpartition(b")")[2].decode().split()
    if not fields:
        return None
    booted_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    started_ns = booted_ns + int(fields[19]) * 10**9 // os.sysconf("SC_CLK_TCK")
    return Stat(fields[0], int(fields[1]), bool(int(fields[6]) & _FORKED_WITHOUT_EXEC), started_ns)


def status(pid: int | str) -> dict[str, str]:
    lines = (line.partition(":") for line in os.fsdecode(read(pid, "status")).splitlines())
    return {name: value.strip() for name, _, value in lines}


def command(pid: int) -> list[str]:
    return os.fsdecode(read(pid, "cmdline")).rstrip("\0").split("\0")


def environment(pid: int) -> dict[str, str]:
    """As it was when the program started."""
    entries = (entry.partition("=") for entry in os.fsdecode(read(pid, "environ")).split("\0"))
    return {name: value for name, _, value in entries}


def auxiliary_vector(pid: int) -> dict[int, int]:
    return dict(struct.iter_unpack("QQ", read(pid, "auxv")))


def has_gpu_driver(pid: int) -> bool:
    mappings = read(pid, "maps")
    return b"/libcuda.so" in mappings or b"/libamdhip64.so" in mappings


def children(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # a kernel can be built without these files
        others = (int(name) for name in os.listdir("/proc") if name.isdecimal())
        return [other for other in others if (found := stat(other)) and found.parent == pid]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in read(pid, f"task/{thread}/children").split()]
