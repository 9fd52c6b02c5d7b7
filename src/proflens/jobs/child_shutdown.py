"""Ending the logs of processes that are still alive when their job is over."""

from __future__ import annotations

import os
import time

from proflens.jobs import launchers
from proflens.jobs.job import CLOSED, OPEN_SUFFIX, host_and_pid

_PATIENCE = 5.0  # seconds; it takes milliseconds unless the process is stalled or stopped


def close_job(folder: str) -> None:
    """Has each living process write a last checkpoint, after which it runs on unrecorded."""
    try:
        open(os.path.join(folder, CLOSED), "wb").close()
        start = time.monotonic()
        while time.monotonic() - start < _PATIENCE and _living_writers(folder):
            time.sleep(0.005)
    except OSError:
        return  # their last checkpoints stand


def _living_writers(folder: str) -> list[int]:
    writers = (host_and_pid(name) for name in os.listdir(folder) if name.endswith(OPEN_SUFFIX))
    return [pid for host, pid in writers if host == os.uname().nodename and is_alive(pid)]


def is_alive(pid: int) -> bool:
    return launchers.process_status(pid)[0] not in ("", "Z", "X")
