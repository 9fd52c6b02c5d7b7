"""Measuring one process: the native session and its probes. It knows nothing of jobs or files."""

from __future__ import annotations

import posix
import sys

from proflens.base import commands
from proflens.base.errors import ProflensError
from proflens.jobs import cgroups
from proflens.recorder import _native, calibration, components, metadata, probes, self_checks
from proflens.recorder.context import Context
from proflens.recorder.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder.code_objects import CodeSet
    from proflens.recorder.request import Request


class RecordingSession(Context):
    """Measures from its creation on.

    `chosen` holds the decorated functions that it measures, and `package` is the user's own, if it has a
    name. `inherited` says that a parent asked for the recording.
    """

    def __init__(
        self, request: Request, chosen: CodeSet, package: str, *, role: str, forked: bool, inherited: bool
    ) -> None:
        self.chosen, self.settings = chosen, Settings(request)
        if package:
            self.settings.include_modules = [*self.settings.include_modules, package]
        if started_by_multiprocessing():  # its `python -c` line is not the user's code
            self.settings.exclude_modules = [*self.settings.exclude_modules, "__main__.<module>"]
        kinds = probes.load(request.measures)
        self._status_at_start = _native.status()
        try:
            self.settings.costs = calibration.costs_of(self.settings, inherited)
            super().__init__(_native.Session(self.settings), request, role, forked)
        except RuntimeError as error:
            raise ProflensError(f"cannot record: {error}") from None
        metadata.writers.append(self)
        self.session.choose(request.exclude.codes, False)
        self.session.choose(request.include.codes + chosen.alive(), True)
        self.session.adopt_running_frames()
        self._describe_process()
        self.probes = [kind(self) for kind in kinds]

    def snapshot(self) -> bytearray:
        """A whole log of all that has been recorded so far."""
        self._describe_components()
        return self.session.snapshot()

    def stop_measuring(self) -> None:
        metadata.writers.remove(self)
        for probe in self.probes:
            probe.before_stop()
        self.session.stop()
        for probe in self.probes:
            probe.stop()
        for sentence in self_checks.run(self, self.settings, self._status_at_start):
            self.notice(sentence)
        self._describe_components()

    def abandon(self) -> None:
        """In a forked child, where the native session is gone."""
        for probe in self.probes:
            probe.abandon()
        if self in metadata.writers:
            metadata.writers.remove(self)

    def _describe_process(self) -> None:
        command = [sys.executable or "python", *sys.orig_argv[1:]]
        self.set_metadata(
            keep_private=self.request.keep_private,
            process={
                "pid": posix.getpid(),
                "host": posix.uname().nodename,
                "role": self.role,
                "command": commands.shown(command, self.request.keep_private),
                "python": ".".join(map(str, sys.version_info[:3])),
                "measures": sorted(self.request.measures),
                "memory_limit": cgroups.memory_limit(),
                "started_ns": _native.time_ns(),
            },
        )
        self._describe_components()

    def _describe_components(self) -> None:
        self.set_metadata(components=components.names_and_units())


def started_by_multiprocessing() -> bool:
    starts = ("multiprocessing.spawn import spawn_main;", "multiprocessing.forkserver import main;")
    return any(start in word for word in sys.orig_argv for start in starts)
