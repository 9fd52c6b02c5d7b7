"""One recording in one process, from its start to its log."""

from __future__ import annotations

import os
import sys
import time

from proflens.base.errors import ProflensError
from proflens.jobs import launchers
from proflens.jobs.child_shutdown import close_job
from proflens.jobs.job import EARLIER, LOG_SUFFIX, OWN_LOG, Job
from proflens.recorder import _native, calibration, code_objects, components, exits, probes, self_checks
from proflens.recorder.active import run_untracked, running
from proflens.recorder.request import Request
from proflens.recorder.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.jobs.job import JobFiles

_JOB_IS_OVER = 125  # ECANCELED; `errno` is not imported at start-up


class Recorder:
    """Records from its creation on. Create and stop it through `aside`.

    `chosen` holds the decorated functions that it measures. With `logs`, it writes into its job's folder;
    without, it leads the job, and `stop` returns its log and those of its child processes.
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
        self.request, self.job, self.role, self.logs, self.forked = request, job, role, logs, forked
        self.chosen = chosen or code_objects.CodeSet()
        self._spare_log: str | None = None
        self._earlier: JobFiles = []  # its own logs from before measures were added
        self.settings = Settings(request)
        if _started_by_multiprocessing():  # its `python -c` line is not the user's code
            self.settings.exclude_modules = [*self.settings.exclude_modules, "__main__.<module>"]
        self._status_at_start = _native.status()
        try:
            self.settings.costs = calibration.costs_of(self.settings, inherited=logs)
            self.session = _native.Session(self.settings)
        except RuntimeError as error:
            raise ProflensError(f"cannot record: {error}") from None
        running.append(self)
        self.session.choose(request.exclude.codes, False)
        self.session.choose(request.include.codes + self.chosen.alive(), True)
        self.session.adopt_running_frames()
        self._describe_process()
        self.probes = probes.start_all(self)
        if job:
            self._take_place_in(job)

    def _take_place_in(self, job: Job) -> None:
        name, rank = os.urandom(8).hex(), launchers.rank_in(os.environ)
        own_rank = rank if self.role == "main" else None
        self.tell("lineage", {"name": name, "parent": job.parent, "rank": own_rank, "forked": self.forked})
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
        self._stop_measuring()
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

    def stop(self) -> JobFiles:
        """Returns the name and content of each file of a job that it leads."""
        if self not in running:
            return []
        self._stop_measuring()
        if self.logs:
            self.tell("components", components.names_and_units())
            self._finish_log()
        files = [] if self.logs else [(OWN_LOG, self.snapshot()), *self._earlier, *self._take_job_files()]
        self.session.discard()
        return files

    def _stop_measuring(self) -> None:
        running.remove(self)
        self.session.stop()
        for probe in self.probes:
            probe.stop()
        for sentence in self_checks.notices(self, self._status_at_start):
            self.notice(sentence)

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

    def _finish_log(self) -> None:
        if earlier_error := self.session.log_error():
            self.tell("ending", ("unlogged", earlier_error))
        error_number = self.session.finish_log() or earlier_error
        if error_number not in (0, _JOB_IS_OVER) and self.job and self.job.is_open:
            cause = os.strerror(error_number).lower()
            try:
                os.write(2, os.fsencode(f"proflens: the recording stopped: {cause} in {self.job.folder}\n"))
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
        recorder.notice("Child processes are not recorded: no temporary folder can be written. Set TMPDIR.")
    return recorder


def join(job: Job, chosen: code_objects.CodeSet = code_objects.decorated) -> None:
    """Records this process, until it exits, as part of a job that another one leads."""
    if not job.is_open or "resource_tracker import main" in "".join(sys.orig_argv[-1:]):
        return
    rank = launchers.rank_in(os.environ)
    # A program may set RANK for itself, and its workers then inherit it.
    is_new_rank = rank not in (None, job.rank) and not _started_by_multiprocessing()
    if is_new_rank and (seat := launchers.seat_of_node(os.environ)):
        job.take_seat(seat)
    request = Request.from_portable(job.request)
    role = "worker" if job.has_main and not is_new_rank else "main"
    run_untracked(lambda: Recorder(request, job, chosen, role=role, logs=True))


def _started_by_multiprocessing() -> bool:
    starts = ("multiprocessing.spawn import spawn_main;", "multiprocessing.forkserver import main;")
    return any(start in word for word in sys.orig_argv for start in starts)


def _continue_in_child() -> None:
    """The child starts from nothing, so that the parent's earlier work counts once."""
    parents, running[:] = running[:], []
    _native.after_fork_in_child()
    for parent in parents:
        for probe in parent.probes:
            probe.abandon()
        if parent.job and parent.job.is_open:
            Recorder(parent.request, parent.job, parent.chosen, role="worker", logs=True, forked=True)


os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=lambda: _native.call_unrecorded(_continue_in_child),
)
