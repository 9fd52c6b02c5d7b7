"""Ending the logs of processes that are still alive when their job is over."""

from __future__ import annotations

import os
from time import monotonic, sleep  # bound now, since the program may patch them

from proflens.jobs import directory
from proflens.jobs.processes import is_alive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.jobs.manifest import Job

_PATIENCE = 5.0  # seconds; it takes a twentieth of one unless the process is stalled or stopped


def close_job(job: Job) -> None:
    """Each living process finds the manifest gone, writes a last checkpoint, and runs on unrecorded."""
    deadline = monotonic() + _PATIENCE
    removed = [directory.remove_file(manifest) for manifest in job.manifests]
    while all(removed) and _has_living_writer(job) and monotonic() < deadline:
        sleep(0.005)


def _has_living_writer(job: Job) -> bool:
    marks = (name for name in directory.paths_by_name(job.folders) if name.endswith(directory.OPEN_SUFFIX))
    writers = map(directory.host_and_pid, marks)
    return any(host == os.uname().nodename and is_alive(pid) for host, pid in writers)
