"""The running recordings of this process: each keeps a log, follows forks, and stops at any exit."""

from __future__ import annotations

import atexit
import os
import sys

from proflens.base import notices
from proflens.jobs import directory, launchers, manifest, processes
from proflens.jobs.child_shutdown import close_job
from proflens.jobs.directory import EARLIER, LOG_SUFFIX, OWN_LOG, LogPlan
from proflens.jobs.manifest import Job, OwnJob
from proflens.recorder import _native, code_objects, entry_package
from proflens.recorder.exclusive import exclusive
from proflens.recorder.request import Request
from proflens.recorder.session import RecordingSession
from proflens.recorder.untracked import run_untracked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType

    from proflens.jobs.directory import JobFiles

_JOB_IS_OVER = 125  # ECANCELED; `errno` is not imported at start-up

running: list[Recorder] = []
before_immediate_exit: list[Callable[[], None]] = []  # `os._exit` runs these, as it runs no `atexit` function


class Recorder(RecordingSession):
    """Records from its creation on. Create and stop it through `run_untracked`.

    With `logs`, it writes into its job's folder; without, it leads the job, and `stop` returns its log and
    those of its child processes.
    """

    @exclusive
    def __init__(
        self,
        request: Request,
        job: Job | None = None,
        chosen: code_objects.CodeSet | None = None,
        *,
        role: str = "main",
        logs: bool = False,
        forked: bool = False,
    ) -> None:
        own = processes.own_lineage()
        if role == "main":  # a worker may be a library's helper, started with `-m`
            own.package = entry_package.of_this_process() or own.package
        chosen = chosen or code_objects.CodeSet()
        super().__init__(request, chosen, own.package, role=role, forked=forked, inherited=logs)
        self.job, self.logs, self.log_name = job, logs, directory.new_name(LOG_SUFFIX)
        self._earlier: JobFiles = []  # its own logs from before measures were added
        self._earlier_to_leave: JobFiles = []  # the same without source files
        running.append(self)
        if job:
            self._take_place_in(job)

    def _take_place_in(self, job: Job) -> None:
        own = processes.own_lineage()
        parent = own.parent if self.logs else None
        rank = launchers.rank_in(os.environ) if self.role == "main" else None
        self.set_metadata(lineage={"name": own.name, "parent": parent, "rank": rank, "forked": self.forked})
        manifest.publish_lineage(os.environ)
        if self.request.window:
            self.request.window.recording_began(self)
        self._start_log(job)
        if self.has_outlived_job:
            self.stop()

    def _start_log(self, job: Job) -> None:
        _watch_endings()
        if self.logs:
            self.session.log_to(LogPlan(job.folders, self.log_name))
            return
        # A leader reports from memory. Its log is for an end that leaves it no time to.
        is_beside_output = len(job.folders) > 1
        path = os.path.dirname(job.folders[0]) if is_beside_output else job.folders[0]
        words = f"proflens: {notices.RECORDING_CUT_SHORT(path=path)}\n"
        self.session.log_to(LogPlan(job.folders, OWN_LOG, periodic=is_beside_output, last_words=words))

    @property
    def has_outlived_job(self) -> bool:
        return self.logs and self.session.log_error() == _JOB_IS_OVER

    @exclusive
    def log_beside(self, output: str) -> None:
        """Has a leader and its children keep logs where `report` finds them, in case it gets SIGKILL."""
        job = self.job
        if not self.logs and isinstance(job, OwnJob) and len(job.folders) == 1 and job.add_beside(output):
            self.session.finish_log()
            for name, content in self._earlier_to_leave:
                job.leave_file(name, content)
            self._start_log(job)

    @exclusive
    def restart(self, request: Request) -> Recorder:
        """A leader goes on with more measures. Its job stays open, so running children go on with theirs."""
        self.stop_measuring()
        name, content = f"{EARLIER}{os.urandom(4).hex()}.{OWN_LOG}", self.snapshot()
        to_leave = name, self.session.snapshot_without_texts()
        self.session.finish_log()
        self.session.discard()
        if self.job:
            for folder in self.job.folders:
                directory.remove_file(os.path.join(folder, OWN_LOG))
            self.job.leave_file(*to_leave)
            self.job.request = request.portable()
            self.job.save()
        successor = Recorder(request, self.job, self.chosen)
        successor._earlier = [*self._earlier, (name, content)]
        successor._earlier_to_leave = [*self._earlier_to_leave, to_leave]
        return successor

    @exclusive
    def stop(self) -> JobFiles:
        """Returns the name and content of each file of a job that it leads."""
        if self not in running:
            return []
        self.stop_measuring()
        if self.logs:
            self._finish_log()
        files = [] if self.logs else [(OWN_LOG, self.snapshot()), *self._earlier, *self._take_job_files()]
        self.session.discard()
        return files

    def stop_measuring(self) -> None:
        running.remove(self)
        super().stop_measuring()

    def _finish_log(self) -> None:
        error_number = self.session.finish_log()
        if error_number not in (0, _JOB_IS_OVER) and self.job and self.job.is_open:
            cause = os.strerror(error_number).lower()
            warning = notices.LOG_NOT_FINISHED(cause=cause, folder=self.job.folders[0])
            try:
                with directory.NoFileSizeSignal():
                    os.write(2, os.fsencode(f"proflens: {warning}\n"))
            except OSError:
                return

    def _take_job_files(self) -> JobFiles:
        if not isinstance(self.job, OwnJob):
            return []
        self.job.withdraw()
        self.session.finish_log()
        close_job(self.job)
        files = self.job.read_files()
        self.job.remove()
        _watch_endings()
        return files


@exclusive
def choose(codes: list[CodeType], chosen: code_objects.CodeSet) -> None:
    """Tells the recordings that follow `chosen` of newly decorated code."""
    for recorder in running:
        if recorder.chosen is chosen:
            recorder.session.choose(codes, True)


def _watch_endings() -> None:
    """Covers the ends that skip `atexit`, and those of children."""
    jobs = [recorder.job for recorder in running if recorder.job]
    with_bootstrap = [job for job in jobs if job.needs_bootstrap]
    _native.watch_endings(_stop_at_immediate_exit, _stop_outlived, _prefixes(jobs), _prefixes(with_bootstrap))


def _prefixes(jobs: list[Job]) -> str:
    start = directory.name_for("")
    return "".join(f"{os.path.join(folder, start)}\0" for job in jobs for folder in job.folders)


def _stop_at_exit() -> None:
    run_untracked(note_uncaught_exception)
    for recorder in reversed(running[:]):
        run_untracked(recorder.stop)


def note_uncaught_exception() -> None:
    """Its type, and never its message, which may hold the program's data."""
    kind, entry = getattr(sys, "last_type", None), getattr(sys, "last_traceback", None)
    # pytest and interactive shells also store what they catch there. Its traceback starts further in.
    if not isinstance(kind, type) or (entry and entry.tb_frame.f_back):
        return
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    lines = []
    while entry:
        lines.append((os.path.abspath(entry.tb_frame.f_code.co_filename), entry.tb_lineno))
        entry = entry.tb_next
    for recorder in running:
        recorder.set_metadata(uncaught=(module + kind.__qualname__, lines))


def _stop_at_immediate_exit(status: int) -> None:
    lines, frame = [], sys._getframe().f_back
    is_routine = frame and str(frame.f_globals.get("__name__")).startswith("multiprocessing.")
    while frame:
        lines.append((os.path.abspath(frame.f_code.co_filename), frame.f_lineno))
        frame = frame.f_back
    for recorder in running:
        recorder.set_metadata(ending=("exit", status & 255))
        if not recorder.forked and not is_routine:  # for a forked child this is the usual way out
            recorder.set_metadata(exited_in=lines[::-1])
    try:
        for function in before_immediate_exit:
            function()
    finally:
        _stop_at_exit()


def _stop_outlived() -> None:
    """The program runs on at full speed."""
    for recorder in running[:]:
        if recorder.has_outlived_job:
            recorder.stop()


def _continue_in_child() -> None:
    """The child starts from nothing, so that the parent's earlier work counts once."""
    parents, running[:] = running[:], []
    _native.after_fork_in_child()
    for parent in parents:
        parent.abandon()
        if parent.job and parent.job.is_open:
            Recorder(parent.request, parent.job, parent.chosen, role="worker", logs=True, forked=True)


atexit.register(_stop_at_exit)
os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=lambda: _native.call_unrecorded(_continue_in_child),
)
