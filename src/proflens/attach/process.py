"""The recording of one other process."""

import dis
import os
import sys
import time
from contextlib import chdir, closing
from functools import cache
from itertools import pairwise

from proflens.attach import proc, refusals
from proflens.attach.symbols import AT_RANDOM, Memory, Symbols
from proflens.base import commands, notices
from proflens.base.measures import FREE_THREADED
from proflens.jobs import cgroups, directory, launchers, processes
from proflens.recorder import _native, entry_package
from proflens.recorder.metadata import MetadataWriter
from proflens.recorder.request import Request
from proflens.recorder.settings import Settings

# Parts of the names of those calls that the interpreter makes without leaving itself.
_INTERPRETED = ("PY", "BOUND", "LEN", "ISINSTANCE", "APPEND", "TYPE", "STR", "TUPLE", "INTRINSIC", "ALLOC")


@cache
def _native_calls() -> bytes:
    opcodes: dict[str, int] = dis._all_opmap  # type: ignore[attr-defined]
    calls = {name: set(name.split("_")) for name in opcodes if "CALL" in name and opcodes[name] < 256}
    return bytes(opcodes[n] for n, parts in calls.items() if "NON" in parts or parts.isdisjoint(_INTERPRETED))


class AttachedProcess:
    """It is sampled from its creation on, which raises a `Refusal` if it cannot be."""

    def __init__(self, pid: int, parent: "AttachedProcess | None", request: Request) -> None:
        self.pid, self.name = pid, os.urandom(8).hex()
        self.log_name = directory.name_for(pid, f".{self.name}{directory.LOG_SUFFIX}")
        self.ending: str | None = None
        words = proc.command(pid)
        if ("proflens", "run") in pairwise(map(os.path.basename, words[:4])):  # it only waits for the job
            raise refusals.not_python(pid)
        self._mark = proc.auxiliary_vector(pid).get(AT_RANDOM, 0)
        self._native, version = _open(pid, self._mark)
        self._log = MetadataWriter(self._native)
        if not (stat := proc.stat(pid)):
            raise refusals.exited(pid)
        self.started_ns = stat.started_ns
        self._is_elsewhere = proc.link(pid, "ns/mnt") != proc.link("self", "ns/mnt")
        self.root = f"/proc/{pid}/root" if self._is_elsewhere else ""

        environment = proc.environment(pid)
        self.launch = launchers.launch_in(environment)
        self.is_main = is_main = not parent or (bool(self.launch) and self.launch != parent.launch)
        with chdir(os.getcwd() if self._is_elsewhere else self._folder()):  # its arguments name files there
            self.package: str = (is_main and entry_package.find(words)) or (parent.package if parent else "")
            command = commands.shown(words, request.keep_private)
        settings = self._settings(request, words)
        self._native.start(settings)
        self._log.set_metadata(
            keep_private=request.keep_private,
            components=[],
            process={
                "pid": pid,
                "host": os.uname().nodename,
                "role": "main" if is_main else "worker",
                "command": command,
                "python": ".".join(map(str, version)),
                "memory_limit": cgroups.memory_limit(pid=pid),
                "measures": ["samples"],
                "started_ns": time.time_ns(),
            },
            lineage={
                "name": self.name,
                "parent": parent.name if parent else None,
                "rank": launchers.rank_in(environment) if is_main else None,
                "forked": stat.is_forked,
            },
        )
        if stat.state in "Tt":
            self._log.notice(notices.PROCESS_STOPPED(pid=pid))

    def _folder(self) -> str:
        folder = proc.link(self.pid, "cwd")
        return folder if os.access(folder, os.X_OK) else os.sep

    def _settings(self, request: Request, words: list[str]) -> Settings:
        settings = Settings(request)
        settings.cpu_memory = settings.gpu_memory = settings.sampled_memory = False
        settings.root_folder, settings.starting_folder = self.root, proc.link(self.pid, "cwd")
        prefix, base_prefix = (self._native.read_path("sys", name) for name in ("prefix", "base_prefix"))
        standard = os.path.dirname(self._native.read_path("os", "__file__"))
        # With -S there may be no `os`.
        standard = standard or f"{base_prefix}/lib/python3.{sys.version_info.minor}"
        settings.library_folders = [standard, f"{prefix}/bin", *settings.library_folders]
        if self.package:
            settings.include_modules = [*settings.include_modules, self.package]
        if any("from multiprocessing." in word for word in words):  # its `python -c` line is not the user's
            settings.exclude_modules = [*settings.exclude_modules, "__main__.<module>"]
        return settings

    def has_ended(self) -> bool:
        if not self.ending and self._native.has_stopped():
            stat = proc.stat(self.pid)
            is_same = stat and abs(stat.started_ns - self.started_ns) < 10**8 and processes.is_alive(self.pid)
            # Its interpreter also goes a moment before it exits.
            is_new = is_same and proc.auxiliary_vector(self.pid).get(AT_RANDOM, 0) not in (0, self._mark)
            self.ending = "exec" if is_new else "gone"
        return self.ending is not None

    def stop(self) -> None:
        self.ending = self.ending if self.has_ended() else "detached"
        self._native.stop()

    def log(self) -> bytearray:
        """All that has been recorded so far."""
        self.has_ended()
        self._log.set_metadata(ending=(self.ending or "detached", 0))
        if not self._native.reads_states():
            self._log.notice(notices.THREAD_STATES_ESTIMATED())
        return self._native.snapshot()


def _open(pid: int, random_bytes: int) -> tuple[_native.Attachment, tuple[int, ...]]:
    try:
        memory = Memory(pid)
    except PermissionError:
        raise (refusals.no_permission(pid) if processes.is_alive(pid) else refusals.exited(pid)) from None
    except OSError:
        is_kernels = proc.stat(pid) and processes.is_alive(pid)
        raise (refusals.not_python(pid) if is_kernels else refusals.exited(pid)) from None
    with closing(memory):
        symbols, version = Symbols(pid, memory), None
        if not symbols.find("Py_Initialize"):
            raise refusals.not_python(pid) if processes.is_alive(pid) else refusals.exited(pid)
        if address := symbols.find("Py_Version"):
            try:
                version = memory.unpack("x3B", address)[::-1]
            except OSError:
                raise refusals.exited(pid) from None
        if not version or version[:2] != sys.version_info[:2]:
            raise refusals.other_version(pid, version)
        if _is_free_threaded(symbols, memory, version) != FREE_THREADED:
            raise refusals.other_build(pid, is_free_threaded=not FREE_THREADED)
        try:
            return _native.Attachment(pid, random_bytes, symbols.find, _native_calls()), version
        except ValueError:
            raise refusals.not_ready(pid) from None


def _is_free_threaded(symbols: Symbols, memory: Memory, version: tuple[int, ...]) -> bool:
    """From 3.13 on, the runtime's struct begins with a cookie, the version and this flag."""
    if version < (3, 13):
        return False
    try:
        cookie, flag = memory.unpack("<8s8xQ", symbols.find("_PyRuntime"))
    except OSError:
        return FREE_THREADED  # the native reader will say that it is not ready
    return bool(flag) if cookie == b"xdebugpy" else FREE_THREADED
