"""A recording as part of a job: how it starts, joins, forks and hands over its log."""

from __future__ import annotations

import os
import sys

from proflens.base import notices
from proflens.jobs import launchers
from proflens.jobs.child_shutdown import close_job
from proflens.jobs.job import EARLIER, LOG_SUFFIX, OWN_LOG, Job
from proflens.recorder import _native, code_objects, exits
from proflens.recorder.active import run_untracked, running
from proflens.recorder.request import Request
from proflens.recorder.session import RecordingSession, started_by_multiprocessing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.jobs.job import JobFiles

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
        self._spare_log: str | None = None
        self._earlier: JobFiles = []  # its own logs from before measures were added
        running.append(self)
        if job:
            self._take_place_in(job)

    def _take_place_in(self, job: Job) -> None:
        name, rank = os.urandom(8).hex(), launchers.rank_in(os.environ)
        own_rank = rank if self.role == "main" else None
        self.set_metadata(
            lineage={"name": name, "parent": job.parent, "rank": own_rank, "forked": self.forked}
        )
        job.has_main, job.parent, job.rank = True, name, rank
        job.publish(os.environ)
        exits.watch(signals=self.logs)
        if self.logs and self.session.log_to(job.new_file(LOG_SUFFIX)):
            self.stop()

    def log_beside(self, output: str) -> None:
        """Has a leader and its children keep logs where `report` finds them, in case it is killed."""
        if self.job and not self.logs and not self._spare_log and self.job.move_beside(output, self._earlier):
            self._start_spare_log(self.job)

    def _start_spare_log(self, job: Job) -> None:
        self._spare_log = job.new_file(LOG_SUFFIX)
        exits.watch(signals=True)
        self.session.log_to(self._spare_log)

    def restart(self, request: Request) -> Recorder:
        """A leader goes on with more measures. Its job stays open, so running children go on with theirs."""
        self.stop_measuring()
        name = f"{EARLIER}{os.urandom(4).hex()}.{OWN_LOG}"
        earlier = [*self._earlier, (name, self.snapshot())]
        self.session.finish_log()
        self.session.discard()
        job = self.job and Job(self.job.folder, request.portable(), has_main=True)
        successor = Recorder(request, job, self.chosen)
        successor._earlier = earlier
        if job and self._spare_log:
            job.rename(self._spare_log, name)
            successor._start_spare_log(job)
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
        if earlier_error := self.session.log_error():
            self.set_metadata(ending=("unlogged", earlier_error))
        error_number = self.session.finish_log() or earlier_error
        if error_number not in (0, _JOB_IS_OVER) and self.job and self.job.is_open:
            warning = notices.RECORDING_STOPPED(
                cause=os.strerror(error_number).lower(), folder=self.job.folder
            )
            try:
                os.write(2, os.fsencode(f"proflens: {warning}\n"))
            except OSError:
                return

    def _take_job_files(self) -> JobFiles:
        if not self.job:
            return []
        self.job.withdraw(os.environ)
        self.session.finish_log()
        close_job(self.job.folder)
        own = {os.path.basename(self._spare_log or ""), *dict(self._earlier)}
        return [(name, content) for name, content in self.job.take_files() if name not in own]


def lead(request: Request, chosen: code_objects.CodeSet = code_objects.decorated) -> Recorder:
    """Starts a recording of this process and of those that it starts."""
    job = Job.in_temporary_folder(request.portable())
    try:
        recorder = Recorder(request, job, chosen)
    except BaseException:
        if job:
            os.rmdir(job.folder)
        raise
    if not job:
        recorder.notice(notices.NO_TEMPORARY_FOLDER())
    return recorder


def join(job: Job, chosen: code_objects.CodeSet = code_objects.decorated) -> None:
    """Records this process, until it exits, as part of a job that another one leads."""
    if not job.is_open or "resource_tracker import main" in "".join(sys.orig_argv[-1:]):
        return
    rank = launchers.rank_in(os.environ)
    # A program may set RANK for itself, and its workers then inherit it.
    is_new_rank = rank not in (None, job.rank) and not started_by_multiprocessing()
    if is_new_rank and (seat := launchers.seat_of_node(os.environ)):
        job.take_seat(seat)
    request = Request.from_portable(job.request)
    role = "worker" if job.has_main and not is_new_rank else "main"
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
