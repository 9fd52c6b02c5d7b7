"""Stops the running recordings however the process ends, and notes where it was."""

from __future__ import annotations

import atexit
import os
import sys

from proflens.jobs import directory
from proflens.recorder import _native
from proflens.recorder.active import run_untracked, running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from proflens.jobs.manifest import Job

before_immediate_exit: list[Callable[[], None]] = []  # `os._exit` runs these, as it runs no `atexit` function


def watch() -> None:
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


atexit.register(_stop_at_exit)
