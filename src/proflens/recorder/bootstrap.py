"""The two ways in which a process begins to record: as the root of a job, or by joining one."""

from __future__ import annotations

import os
import sys

from proflens.base import notices
from proflens.jobs import directory, launchers, processes
from proflens.jobs.manifest import Job, OwnJob
from proflens.recorder import code_objects
from proflens.recorder.exclusive import exclusive
from proflens.recorder.lifecycle import Recorder
from proflens.recorder.request import Request
from proflens.recorder.session import started_by_multiprocessing
from proflens.recorder.untracked import run_untracked


@exclusive
def start_root(request: Request, chosen: code_objects.CodeSet = code_objects.decorated) -> Recorder:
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
    if is_new_rank and (identity := launchers.identity_of_node(os.environ)):
        job.set_identity(directory.NODE_IDENTITY, identity)
    request = Request.from_portable(job.request)
    if request.steps:
        from proflens.recorder.step_window import StepWindow

        request = StepWindow(request, job, request.steps).first_request()
    role = "main" if is_new_rank or own.parent == job.supervisor else "worker"
    run_untracked(lambda: Recorder(request, job, chosen, role=role, logs=True))
