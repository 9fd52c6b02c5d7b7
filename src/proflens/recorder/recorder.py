"""One recording in one process, from its start to its log."""

from __future__ import annotations

import atexit
import os
import sys
import time

from proflens.errors import ProflensError
from proflens.recorder import _native, calibration, code_objects, components, probes, self_checks
from proflens.recorder.job import LOG_SUFFIX, NOTICE_SUFFIX, Job
from proflens.recorder.request import Request
from proflens.recorder.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any, TypeVar

    T = TypeVar("T")

running: list[Recorder] = []


class Recorder:
    """Records from its creation on. Create and stop it through `aside`.

    `chosen` holds the decorated functions that it measures. With `logs`, it writes into its job's folder;
    without, it leads the job, and `stop` returns its log and those of its child processes.
    """

    def __init__(
        self, request: Request, job: Job | None, chosen: code_objects.CodeSet, *, role: str, logs: bool
    ) -> None:
        self.request, self.job, self.chosen, self.role, self.logs = request, job, chosen, role, logs
        self.settings = Settings(request)
        self._status_at_start = _native.status()
        try:
            self.settings.costs = calibration.costs_of(self.settings)
            self.session = _native.Session(self.settings)
        except RuntimeError as error:
            raise ProflensError(f"cannot record: {error}") from None
        running.append(self)
        self.session.choose(request.exclude.codes, False)
        self.session.choose(request.include.codes + chosen.alive(), True)
        self.session.adopt_running_frames()
        self._describe_process()
        self._probes = probes.start_all(self)
        if job:
            job.has_main = True
            job.publish(os.environ)
        if job and logs and (error_number := self.session.log_to(job.new_file(LOG_SUFFIX))):
            self.session.stop()
            self._report_lost_log(error_number)

    def notice(self, sentence: str) -> None:
        self.tell(f"notice:{sentence}", sentence)

    def add_rows(self, table: str, rows: list[dict[str, Any]]) -> None:
        """Rows of a table of the model, without their `process`. They replace those given before."""
        self.tell(f"rows:{table}", rows)

    def tell(self, key: str, value: object) -> None:
        """Puts plain data into the log."""
        self.session.set_fact(key, ascii(value))

    def snapshot(self) -> bytearray:
        self.tell("components", components.names_and_units())
        return self.session.snapshot()

    def stop(self) -> list[tuple[str, bytes | bytearray]]:
        """Returns the name and content of each file of a job that it leads."""
        if self not in running:
            return []
        self.session.stop()
        running.remove(self)
        for probe in self._probes:
            probe.stop()
        for sentence in self_checks.notices(self, self._status_at_start):
            self.notice(sentence)
        if self.logs:
            self.tell("components", components.names_and_units())
            self._report_lost_log(self.session.finish_log())
            return []
        return [(f"own{LOG_SUFFIX}", self.snapshot()), *self._take_job_files()]

    def _describe_process(self) -> None:
        process = {
            "pid": os.getpid(),
            "host": os.uname().nodename,
            "role": self.role,
            "command": " ".join([os.path.basename(sys.executable or "python"), *sys.orig_argv[1:]]),
            "python": ".".join(map(str, sys.version_info[:3])),
            "measures": sorted(self.request.measures),
            "started_ns": time.time_ns(),
        }
        self.tell("process", process)
        self.tell("components", components.names_and_units())

    def _report_lost_log(self, error_number: int) -> None:
        if error_number and self.job and os.path.isdir(self.job.folder):  # else the job is over
            cause = os.strerror(error_number).lower()
            try:
                os.write(2, os.fsencode(f"proflens: the recording stopped: {cause} in {self.job.folder}\n"))
            except OSError:
                return

    def _take_job_files(self) -> list[tuple[str, bytes | bytearray]]:
        if not self.job:
            return []
        self.job.withdraw(os.environ)
        files: list[tuple[str, bytes | bytearray]] = []
        taken = f"{self.job.folder}.done"  # renamed first, so that a living child adds nothing more
        try:
            os.rename(self.job.folder, taken)
            for name in sorted(os.listdir(taken)):
                if name.endswith((LOG_SUFFIX, NOTICE_SUFFIX)):
                    with open(os.path.join(taken, name), "rb") as file:
                        files.append((name, file.read()))
                os.unlink(os.path.join(taken, name))
            os.rmdir(taken)
        except OSError as error:
            files.append((NOTICE_SUFFIX, f"Logs of child processes were lost: {error}.".encode()))
        return files


def aside(function: Callable[..., T], *arguments: object) -> T:
    """Runs the recorder's own work where no recording sees it, and torch.compile does not trace it."""
    if "torch._dynamo.decorators" in sys.modules and hasattr(sys.modules["torch._dynamo"], "disable"):
        unrecorded = sys.modules["torch._dynamo"].disable(_native.call_unrecorded)
        return unrecorded(function, *arguments)  # type: ignore[no-any-return]
    return _native.call_unrecorded(function, *arguments)


def lead(request: Request, chosen: code_objects.CodeSet = code_objects.decorated) -> Recorder:
    """Starts a recording of this process and of those that it starts."""
    job = Job.in_temporary_folder(request.portable())
    try:
        recorder = Recorder(request, job, chosen, role="main", logs=False)
    except BaseException:
        if job:
            os.rmdir(job.folder)
        raise
    if not job:
        recorder.notice("Child processes are not recorded: no temporary folder can be written. Set TMPDIR.")
    return recorder


def join(job: Job, chosen: code_objects.CodeSet = code_objects.decorated) -> None:
    """Records this process, until it exits, as part of a job that another one leads."""
    if os.path.isdir(job.folder):
        request, role = Request.from_portable(job.request), "worker" if job.has_main else "main"
        aside(lambda: Recorder(request, job, chosen, role=role, logs=True))


def choose(codes: list[CodeType], chosen: code_objects.CodeSet) -> None:
    """Tells the recordings that follow `chosen` of newly decorated code."""
    for recorder in running:
        if recorder.chosen is chosen:
            recorder.session.choose(codes, True)


def _continue_in_child() -> None:
    """The child starts from nothing, so that the parent's earlier work counts once."""
    parents, running[:] = running[:], []
    _native.after_fork_in_child()
    for parent in parents:
        for probe in parent._probes:
            probe.abandon()
        if parent.job and os.path.isdir(parent.job.folder):
            Recorder(parent.request, parent.job, parent.chosen, role="worker", logs=True)


def _stop_at_exit() -> None:
    for recorder in reversed(running[:]):
        aside(recorder.stop)


os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=lambda: _native.call_unrecorded(_continue_in_child),
)
atexit.register(_stop_at_exit)
