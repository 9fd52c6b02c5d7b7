"""A recording as part of a job: how it starts, joins, forks and hands over its log."""

from __future__ import annotations

import os
import sys

from proflens.base import notices
from proflens.jobs import directory, launchers, manifest, processes
from proflens.jobs.child_shutdown import close_job
from proflens.jobs.directory import EARLIER, LOG_SUFFIX, OWN_LOG, LogPlan
from proflens.jobs.manifest import Job, OwnJob
from proflens.recorder import _native, code_objects, exits
from proflens.recorder.active import run_untracked, running
from proflens.recorder.request import Request
from proflens.recorder.session import RecordingSession, started_by_multiprocessing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.jobs.directory import JobFiles

_JOB_IS_OVER = 125  # ECANCELED; `errno` is not imported at start-up


class Recorder(RecordingSession):
    """Records from its creation on. Create and stop it through `run_untracked`.

    With `logs`, it writes into its job's folder; without, it leads the job, and `stop` returns its log and
    those of its child processes.
    """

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
        super().__init__(request, chosen or code_objects.CodeSet(), role=role, forked=forked, inherited=logs)
        self.job, self.logs = job, logs
        self._earlier: JobFiles = []  # its own logs from before measures were added
        running.append(self)
        if job:
            self._take_place_in(job)

    def _take_place_in(self, job: Job) -> None:
        own = processes.own_lineage()
        parent = own.parent if self.logs else None
        rank = launchers.rank_in(os.environ) if self.role == "main" else None
        self.set_metadata(lineage={"name": own.name, "parent": parent, "rank": rank, "forked": self.forked})
        manifest.publish_lineage(os.environ)
        self._start_log(job)
        if self.has_outlived_job:
            self.stop()

    def _start_log(self, job: Job) -> None:
        exits.watch()
        if self.logs:
            self.session.log_to(LogPlan(job.folders, directory.new_name(LOG_SUFFIX)))
            return
        # A leader reports from memory. Its log is for an end that leaves it no time to.
        is_beside_output = len(job.folders) > 1
        path = os.path.dirname(job.folders[0]) if is_beside_output else job.folders[0]
        words = f"proflens: {notices.RECORDING_CUT_SHORT(path=path)}\n"
        self.session.log_to(LogPlan(job.folders, OWN_LOG, periodic=is_beside_output, last_words=words))

    @property
    def has_outlived_job(self) -> bool:
        return self.logs and self.session.log_error() == _JOB_IS_OVER

    def log_beside(self, output: str) -> None:
        """Has a leader and its children keep logs where `report` finds them, in case it gets SIGKILL."""
        job = self.job
        if not self.logs and isinstance(job, OwnJob) and len(job.folders) == 1 and job.add_beside(output):
            self.session.finish_log()
            for name, content in self._earlier:
                job.leave_file(name, content)
            self._start_log(job)

    def restart(self, request: Request) -> Recorder:
        """A leader goes on with more measures. Its job stays open, so running children go on with theirs."""
        self.stop_measuring()
        name, content = f"{EARLIER}{os.urandom(4).hex()}.{OWN_LOG}", self.snapshot()
        self.session.finish_log()
        self.session.discard()
        if self.job:
            for folder in self.job.folders:
                directory.remove_file(os.path.join(folder, OWN_LOG))
            self.job.leave_file(name, content)
            self.job.request = request.portable()
            self.job.save()
        successor = Recorder(request, self.job, self.chosen)
        successor._earlier = [*self._earlier, (name, content)]
        return successor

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
        exits.watch()
        return files


def lead(request: Request, chosen: code_objects.CodeSet = code_objects.decorated) -> Recorder:
    """Starts a recording of this process and of those that it starts."""
    job = OwnJob.start(request.portable())
    try:
        recorder = Recorder(request, job, chosen)
    except BaseException:
        if job:
            job.withdraw()
            job.remove()
        raise
    if not job:
        recorder.notice(notices.NO_TEMPORARY_FOLDER())
    return recorder


def join(job: Job, chosen: code_objects.CodeSet = code_objects.decorated) -> None:
    """Records this process, until it exits, as part of a job that another one leads."""
    if not job.is_open or "resource_tracker import main" in "".join(sys.orig_argv[-1:]):
        return
    own, launch = processes.own_lineage(), launchers.launch_in(os.environ)
    # A program may set RANK for itself, and its workers then inherit it.
    is_new_rank = launch not in ("", own.parents_launch) and not started_by_multiprocessing()
    if is_new_rank and (seat := launchers.seat_of_node(os.environ)):
        job.take_seat(directory.NODE_SEAT, seat)
    request = Request.from_portable(job.request)
    role = "main" if is_new_rank or own.parent == job.supervisor else "worker"
    run_untracked(lambda: Recorder(request, job, chosen, role=role, logs=True))


def _continue_in_child() -> None:
    """The child starts from nothing, so that the parent's earlier work counts once."""
    parents, running[:] = running[:], []
    _native.after_fork_in_child()
    for parent in parents:
        parent.abandon()
        if parent.job and parent.job.is_open:
            Recorder(parent.request, parent.job, parent.chosen, role="worker", logs=True, forked=True)


os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=lambda: _native.call_unrecorded(_continue_in_child),
)
