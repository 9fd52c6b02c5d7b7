"""Why a process cannot be read, in one line with its remedy."""

import os
import pwd
import shlex
import sys

from proflens.attach import proc
from proflens.base.errors import ProflensError

_CAP_SYS_PTRACE = 1 << 19
_SUPPORTED = range(11, 16)
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


class Refusal(ProflensError):
    """`may_pass` says that it is not Python now, but may yet become one that can be read."""

    def __init__(self, pid: int, reason: str, *, may_pass: bool = False) -> None:
        super().__init__(f"cannot attach to {pid}: {reason}")
        self.reason, self.may_pass = reason, may_pass


def no_process(pid: int) -> Refusal:
    return Refusal(pid, "there is no such process", may_pass=True)


def exited(pid: int) -> Refusal:
    return Refusal(pid, "it has exited", may_pass=True)


def not_python(pid: int) -> Refusal:
    name = proc.status(pid).get("Name", "it")
    return Refusal(pid, f"{name} is not CPython, and has no Python process below it", may_pass=True)


def not_ready(pid: int) -> Refusal:
    reason = "its interpreter has not started, has shut down, or is a debug build"
    return Refusal(pid, f"{reason}; otherwise run {_command_beside(pid)}", may_pass=True)


def other_version(pid: int, version: tuple[int, ...] | None) -> Refusal:
    """`version` is None for one that is too old to say."""
    if version is None or version[0] != 3 or version[1] not in _SUPPORTED:
        name = f"Python {version[0]}.{version[1]}" if version else "a Python before 3.11"
        return Refusal(pid, f"it runs {name}, and proflens reads 3.{_SUPPORTED[0]} to 3.{_SUPPORTED[-1]}")
    theirs, ours = f"3.{version[1]}", f"3.{sys.version_info.minor}"
    return Refusal(
        pid,
        f"it runs Python {theirs}, and this proflens runs on {ours}; install proflens in any Python "
        f"{theirs}, such as its own, and run {_command_beside(pid)}",
    )


def other_build(pid: int, *, is_free_threaded: bool) -> Refusal:
    if is_free_threaded and sys.version_info < (3, 14):
        return Refusal(pid, "it runs free-threaded Python 3.13, and proflens reads those from 3.14 on")
    builds = ["a Python with a GIL", "a free-threaded Python"]
    theirs, ours = builds[::-1] if is_free_threaded else builds
    return Refusal(
        pid,
        f"it runs {theirs}, and this proflens runs on {ours}; install proflens in its own Python, and run "
        f"{_command_beside(pid)}",
    )


def _command_beside(pid: int) -> str:
    """A virtual environment shows only in the name that its interpreter was started by."""
    started_as, program = proc.command(pid)[0], proc.link(pid, "exe")
    folders = (
        [proc.link(pid, "cwd")] if "/" in started_as else proc.environment(pid).get("PATH", "").split(":")
    )
    paths = (os.path.normpath(os.path.join(folder, started_as)) for folder in folders)
    python = next((path for path in paths if os.path.realpath(path) == program), program)
    if proc.link(pid, "ns/mnt") != proc.link("self", "ns/mnt"):
        inner = proc.status(pid).get("NSpid", str(pid)).split()[-1]
        return f"`{shlex.quote(python)} -m proflens attach {inner}` inside its container"
    return f"`{shlex.quote(python)} -m proflens attach {pid}`"


def no_permission(pid: int) -> Refusal:
    try:
        with open(_YAMA) as file:
            scope = int(file.read())
    except (OSError, ValueError):
        scope = 0
    may_trace = bool(int(proc.status("self").get("CapEff", "0"), 16) & _CAP_SYS_PTRACE)
    owner = int(proc.status(pid).get("Uid", str(os.geteuid())).split()[0])
    return Refusal(pid, f"no permission to read its memory: {remedy(owner, os.geteuid(), scope, may_trace)}")


def remedy(owner: int, user: int, yama_scope: int, may_trace: bool) -> str:
    sudo = f"`sudo {shlex.quote(sys.executable)} -m proflens ...`"
    if yama_scope >= 3:
        return "Yama forbids it until a reboot (kernel.yama.ptrace_scope is 3); start it with `proflens run`"
    if may_trace:
        return "AppArmor, SELinux, seccomp or a user namespace forbids it; attach as root from the host"
    if user == 0:
        return (
            "this container lacks CAP_SYS_PTRACE; start it with `docker run --cap-add SYS_PTRACE`, add "
            "SYS_PTRACE to the pod's securityContext.capabilities, or attach from the host"
        )
    if owner != user:
        return f"it belongs to {_user_name(owner)}; run {sudo}"
    if yama_scope:
        return (
            f"Yama restricts it (kernel.yama.ptrace_scope is {yama_scope}); run {sudo}, or allow it with "
            "`sudo sysctl kernel.yama.ptrace_scope=0`"
        )
    return f"it has changed its user or capabilities, or made itself undumpable; run {sudo}"


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"
